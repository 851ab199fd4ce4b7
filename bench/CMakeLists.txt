find_package(nlohmann_json 3.11 REQUIRED)
if(NOT TARGET berth_workload)
  add_subdirectory(${PROJECT_SOURCE_DIR}/src/workload workload)
endif()

# What both programs have. It must build against earlier revisions too: see
# compared_experiments.cc.
add_library(berth_bench_common OBJECT
  allocation.cc
  berth_copies.cc
  caf_peer.cc
  copies.cc
  cpu_experiments.cc
  frozen_page.cc
  heap_allocations.cc
  isolate.cc
  main.cc
  measure.cc
  output_json.cc
  output_text.cc
  row.cc
  settings.cc
  team.cc
  waiting.cc)
berth_configure_target(berth_bench_common)
target_include_directories(berth_bench_common PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(berth_bench_common PUBLIC
  berth::berth absl::str_format absl::strings absl::time CAF::core
  nlohmann_json::nlohmann_json Threads::Threads)
# It is slow to optimise, and no clock sees it.
set_source_files_properties(output_json.cc PROPERTIES COMPILE_OPTIONS -O0)
add_subdirectory(host_cost)

add_executable(berth_bench
  all_experiments.cc
  heap_experiments.cc
  instruction_count.cc
  ordering/arena_streams.cc
  ordering/blocked_work.cc
  ordering/cancellation.cc
  ordering/experiments.cc
  ordering/lists.cc
  ordering/snapshot.cc
  placement_experiments.cc)
target_link_libraries(berth_bench PRIVATE berth_workload absl::btree)

# With payload.cc alone, it needs no other library than berth itself.
add_executable(berth_bench_compared
  compared_experiments.cc
  no_gpu.cc
  ${PROJECT_SOURCE_DIR}/src/workload/payload.cc)

foreach(program berth_bench berth_bench_compared)
  berth_configure_target(${program})
  set_target_properties(${program} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
    # Where the modules that it loads are.
    BUILD_RPATH ${PROJECT_BINARY_DIR}/lib)
  target_link_libraries(${program} PRIVATE
    berth_bench_common berth_bench_host_cost)
  if(TARGET berth_null_driver)
    add_dependencies(${program} berth_null_driver)
  endif()
endforeach()

if(BERTH_HAS_CUDA)
  add_subdirectory(gpu)
else()
  target_sources(berth_bench PRIVATE no_gpu.cc)
endif()

add_subdirectory(published)

# These show that it runs and that the bytes are right. Speed fails no test.
if(BERTH_BUILD_TESTS)
  add_test(NAME bench.RunsOnTheCpu
           COMMAND berth_bench --quick --filter cpu/,heap/,placement/
                   --model-traces ${CMAKE_CURRENT_SOURCE_DIR}/traces)
  add_test(NAME bench.RunsTheOrderingScenarios
           COMMAND berth_bench --quick --filter ordering/)
endif()
if(BERTH_BUILD_TESTS AND TARGET berth_null_driver)
  add_test(NAME bench.RunsOverTheNullDriver
           COMMAND berth_bench --quick --filter host-cost/)
  set_tests_properties(bench.RunsOverTheNullDriver PROPERTIES
    FAIL_REGULAR_EXPRESSION "not measured")
endif()
if(TARGET fake_cuda)
  add_dependencies(berth_bench fake_cuda)
  add_test(NAME bench.RunsOverTheFakeDriver
           COMMAND berth_bench --quick --filter gpu/)
  # The batch call has another signature there.
  add_test(NAME bench.RunsOverAnOlderFakeDriver
           COMMAND berth_bench --quick --filter "gpu/copy-many 4")
  # Without the driver every row would be skipped, and that is no error.
  set_tests_properties(
    bench.RunsOverTheFakeDriver bench.RunsOverAnOlderFakeDriver
    PROPERTIES
      ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fake_cuda>
      FAIL_REGULAR_EXPRESSION "not measured")
  set_property(TEST bench.RunsOverAnOlderFakeDriver APPEND PROPERTY
    ENVIRONMENT FAKE_CUDA_VERSION=12080)
endif()
