find_package(nlohmann_json 3.11 REQUIRED)

add_executable(cli_test cli_test.cc run_berth.cc)
berth_configure_target(cli_test)
target_compile_options(cli_test PRIVATE -O0)
target_include_directories(cli_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(cli_test PRIVATE
  BERTH_PROGRAM="$<TARGET_FILE:berth_cli>"
  BERTH_SHARED_DIR="${BERTH_SHARED_DIR}"
  BERTH_VERSION="${PROJECT_VERSION}")
target_link_libraries(cli_test PRIVATE
  absl::status absl::str_format GTest::gmock_main nlohmann_json::nlohmann_json)
add_dependencies(cli_test berth_cli)

if(BERTH_HAS_CUDA)
  target_compile_definitions(cli_test PRIVATE
    BERTH_FAKE_CUDA_DIR="${PROJECT_BINARY_DIR}/fake_cuda")
  add_dependencies(cli_test fake_cuda)
endif()

if(BERTH_HAS_OPENCL)
  target_sources(cli_test PRIVATE opencl_test.cc)
  target_compile_definitions(cli_test PRIVATE
    BERTH_OPENCL_LAYER="$<TARGET_FILE:opencl_test_layer>")
  add_dependencies(cli_test opencl_test_layer)
endif()

gtest_discover_tests(cli_test)
