add_executable(workload_test
  cluster_simulator_test.cc
  generate_test.cc
  number_test.cc
  payload_test.cc
  public_traces_test.cc
  read_trace_test.cc
  replay_test.cc
  schedule_test.cc
  simulator_test.cc
  sweep_test.cc
  trace_formats_test.cc)
berth_configure_target(workload_test)
target_compile_options(workload_test PRIVATE -O0)
target_include_directories(workload_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
set_source_files_properties(public_traces_test.cc simulator_test.cc PROPERTIES
  COMPILE_DEFINITIONS BERTH_SHARED_DIR="${BERTH_SHARED_DIR}")
target_link_libraries(workload_test PRIVATE berth_workload GTest::gmock_main)
gtest_discover_tests(workload_test)
