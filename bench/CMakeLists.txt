find_package(nlohmann_json 3.11 REQUIRED)
if(NOT TARGET berth_workload)
  add_subdirectory(${PROJECT_SOURCE_DIR}/src/workload workload)
endif()

# The sources shared by berth_bench and berth_bench_compared. They must build
# against earlier revisions too: see compared_experiments.cc.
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
# The JSON output is slow to compile with optimisation, and is never timed.
set_source_files_properties(output_json.cc PROPERTIES COMPILE_OPTIONS -O0)
# It defines malloc, which must not be inlined into the measured code.
set_source_files_properties(heap_allocations.cc PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON)
add_subdirectory(host_cost)

add_executable(berth_bench
  all_experiments.cc
  checkpoint/experiments.cc
  checkpoint/model_file.cc
  heap_experiments.cc
  instruction_count.cc
  ordering/arena_streams.cc
  ordering/blocked_work.cc
  ordering/cancellation.cc
  ordering/experiments.cc
  ordering/lists.cc
  ordering/snapshot.cc
  placement_experiments.cc
  spill/experiments.cc
  spill/model.cc)
target_link_libraries(berth_bench PRIVATE berth_workload absl::btree Boost::headers)

# Compiling payload.cc in directly saves linking to berth_workload.
add_executable(berth_bench_compared
  compared_experiments.cc
  no_gpu.cc
  ${PROJECT_SOURCE_DIR}/src/workload/payload.cc)

foreach(program berth_bench berth_bench_compared)
  berth_configure_target(${program})
  set_target_properties(${program} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
    # So that dlopen finds the null driver and the RMM module.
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

if(BERTH_HAS_OPENCL)
  target_sources(berth_bench PRIVATE opencl_experiments.cc)
  target_compile_definitions(berth_bench PRIVATE
    BERTH_HAS_OPENCL CL_TARGET_OPENCL_VERSION=300)
endif()

add_subdirectory(published)

# These check that the benchmark runs and copies correctly, not its speed.
if(BERTH_BUILD_TESTS)
  add_test(NAME bench.RunsOnTheCpu
           COMMAND berth_bench --quick
                   --filter cpu/,checkpoint/,spill/,heap/,placement/
                   --model-traces ${CMAKE_CURRENT_SOURCE_DIR}/traces)
  # berth_bench skips, with exit status 0, a folder that holds no traces.
  set_tests_properties(bench.RunsOnTheCpu PROPERTIES
    FAIL_REGULAR_EXPRESSION "heap/model: not measured")
  add_test(NAME bench.RunsTheOrderingScenarios
           COMMAND berth_bench --quick --filter ordering/)
endif()
if(BERTH_BUILD_TESTS AND BERTH_HAS_OPENCL)
  add_test(NAME opencl.BenchmarkRuns COMMAND berth_bench --quick --filter opencl/)
  set_tests_properties(opencl.BenchmarkRuns PROPERTIES
    FAIL_REGULAR_EXPRESSION "not measured")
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
  # cuMemcpyBatchAsync has another signature in CUDA 12.8.
  add_test(NAME bench.RunsOverAnOlderFakeDriver
           COMMAND berth_bench --quick --filter "gpu/copy-many 4")
  # If the fake driver did not load, berth_bench would skip every row and pass.
  set_tests_properties(
    bench.RunsOverTheFakeDriver bench.RunsOverAnOlderFakeDriver
    PROPERTIES
      ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fake_cuda>
      FAIL_REGULAR_EXPRESSION "not measured")
  set_property(TEST bench.RunsOverAnOlderFakeDriver APPEND PROPERTY
    ENVIRONMENT FAKE_CUDA_VERSION=12080)
endif()

add_executable(berth_python_peer python/peer.cc)
berth_configure_target(berth_python_peer)
set_target_properties(berth_python_peer PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(berth_python_peer PRIVATE berth::berth)
