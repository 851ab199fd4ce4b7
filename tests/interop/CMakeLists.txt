find_package(dlpack REQUIRED)

berth_add_test_program(interop_test
  ../allocators/per_thread_stream_test.cc
  dlpack_test.cc
  event_loop_test.cc
  gateway_test.cc
  when_all_test.cc)
# This file defines a macro that changes Berth's headers.
set_source_files_properties(../allocators/per_thread_stream_test.cc PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON)
# Only the Python build has a header with DLPack 1.x.
target_link_libraries(interop_test PRIVATE
  berth::caf $<IF:$<BOOL:${BERTH_BUILD_PYTHON}>,berth_dlpack1,dlpack::dlpack>)
gtest_discover_tests(interop_test)
if(BERTH_BUILD_CLI)
  target_sources(interop_test PRIVATE observability_test.cc)
  target_link_libraries(interop_test PRIVATE berth::simulate)
endif()

if(NOT BERTH_HAS_CUDA)
  return()
endif()

berth_add_test_program(cuda_interop_test
  ../cuda/busy_stream.cc
  allocator_hooks_test.cc
  cccl_test.cc)
berth_embed_kernel(cuda_interop_test ${PROJECT_SOURCE_DIR}/tests/cuda/spin_kernel.cu
                   kSpinKernelImage)
target_include_directories(cuda_interop_test SYSTEM PRIVATE
  ${CUDAToolkit_INCLUDE_DIRS}/cccl)
# Thrust's algorithms run on the host here, over the memory of a cpu device.
target_compile_definitions(cuda_interop_test PRIVATE
  LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
  THRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP)
target_link_libraries(cuda_interop_test PRIVATE
  berth_allocator dlpack::dlpack fake_cuda)
gtest_discover_tests(cuda_interop_test)
# A CUDA 12.2 driver has no cuCtxRecordEvent.
add_test(NAME fake.HooksOnCuda12 COMMAND cuda_interop_test
         --gtest_filter=*DefaultHooksTest*)
set_tests_properties(fake.HooksOnCuda12 PROPERTIES
  ENVIRONMENT FAKE_CUDA_VERSION=12020
  FAIL_REGULAR_EXPRESSION "Running 0 tests")

# The CCCL and Thrust adapters as users build them: with nvcc, for a real GPU.
add_executable(thrust_gpu_test)
berth_configure_target(thrust_gpu_test)
berth_add_cuda_source(thrust_gpu_test thrust_gpu_test.cu)
target_link_libraries(thrust_gpu_test PRIVATE berth::berth)
add_test(NAME gpu.thrust_gpu_test
         COMMAND ${PROJECT_SOURCE_DIR}/tests/cuda/on-gpu
                 $<TARGET_FILE:thrust_gpu_test>)
set_tests_properties(gpu.thrust_gpu_test PROPERTIES
  SKIP_RETURN_CODE 77 RESOURCE_LOCK gpu)

# NVTX loads this in place of a profiler.
add_library(nvtx_printer MODULE nvtx_printer.cc)
berth_configure_target(nvtx_printer)
target_include_directories(nvtx_printer SYSTEM PRIVATE
                           ${CUDAToolkit_INCLUDE_DIRS})
add_test(NAME nvtx.AProfilerSeesTheRanges COMMAND conformance_test
         --gtest_filter=LaunchTest.FillSetsEveryElementAndNoOther)
set_tests_properties(nvtx.AProfilerSeesTheRanges PROPERTIES
  ENVIRONMENT NVTX_INJECTION64_PATH=$<TARGET_FILE:nvtx_printer>
  PASS_REGULAR_EXPRESSION "grow pool .*upload 16383.*within 16383.*stage 524288")
