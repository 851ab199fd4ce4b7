find_package(nlohmann_json 3.11 REQUIRED)
if(NOT TARGET berth_workload)
  add_subdirectory(${PROJECT_SOURCE_DIR}/src/workload workload)
endif()

add_executable(berth_bench
  allocation.cc
  berth_copies.cc
  caf_peer.cc
  copies.cc
  cpu_experiments.cc
  frozen_page.cc
  heap_experiments.cc
  instruction_count.cc
  isolate.cc
  main.cc
  measure.cc
  output_json.cc
  output_text.cc
  placement_experiments.cc
  row.cc
  settings.cc
  team.cc
  waiting.cc)
berth_configure_target(berth_bench)
set_target_properties(berth_bench PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_include_directories(berth_bench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(berth_bench PRIVATE
  berth_workload absl::btree absl::str_format absl::strings absl::time CAF::core
  nlohmann_json::nlohmann_json Threads::Threads)
# It is slow to optimise, and no clock sees it.
set_source_files_properties(output_json.cc PROPERTIES COMPILE_OPTIONS -O0)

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
