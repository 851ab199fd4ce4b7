add_library(fake_cuda SHARED
  address_space.cc
  capture.cc
  contexts.cc
  controls.cc
  copies.cc
  copy_kernel.cc
  devices.cc
  entry_points.cc
  enumeration.cc
  graphs.cc
  host_functions.cc
  memory.cc
  memory_accessor.cc
  modules.cc
  sharing.cc
  state.cc
  streams.cc
  uniform_kernel.cc
  virtual_memory.cc
  work_queue.cc)
berth_configure_target(fake_cuda)
set_target_properties(fake_cuda PROPERTIES
  OUTPUT_NAME cuda
  SOVERSION 1
  CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake_cuda)
target_include_directories(fake_cuda PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_include_directories(fake_cuda SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(fake_cuda PRIVATE Threads::Threads)
# The streams' threads may outlive a dlclose, so the code has to stay loaded.
target_link_options(fake_cuda PRIVATE LINKER:-z,nodelete)
# One CPU thread runs a whole grid, which is too slow unoptimised.
set_source_files_properties(copy_kernel.cc uniform_kernel.cc
  PROPERTIES COMPILE_OPTIONS -O2)

add_executable(fake_cuda_exporter tests/exporter.cc)
berth_configure_target(fake_cuda_exporter)
target_link_libraries(fake_cuda_exporter PRIVATE fake_cuda)

add_executable(fake_cuda_test
  tests/controls_test.cc
  tests/copies_test.cc
  tests/devices_test.cc
  tests/graphs_test.cc
  tests/kernels_test.cc
  tests/memory_test.cc
  tests/process_test.cc
  tests/sharing_test.cc
  tests/streams_test.cc)
berth_configure_target(fake_cuda_test)
add_dependencies(fake_cuda_test fake_cuda_exporter)
target_compile_options(fake_cuda_test PRIVATE -O0)
target_compile_definitions(fake_cuda_test PRIVATE
  FAKE_CUDA_EXPORTER="$<TARGET_FILE:fake_cuda_exporter>")
target_link_libraries(fake_cuda_test PRIVATE
  fake_cuda absl::statusor GTest::gmock_main ${CMAKE_DL_LIBS})
gtest_discover_tests(fake_cuda_test)
