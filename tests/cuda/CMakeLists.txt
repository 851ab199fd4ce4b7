find_package(dlpack REQUIRED)

set(fake_path LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/fake_cuda)

# Tests that need the fake driver's controls.
berth_add_test_program(fake_driver_test
  accelerator_test.cc
  early_reply_test.cc
  engine_test.cc
  event_test.cc
  exit_test.cc
  fault_test.cc
  features_test.cc
  host_process_test.cc
  memory_test.cc
  query_error_test.cc
  shared_host_memory_test.cc
  spill_test.cc)
target_link_libraries(fake_driver_test PRIVATE fake_cuda)
gtest_discover_tests(fake_driver_test)

# Tests that use CUDA beside Berth, as an application does. The library path
# picks the driver, so the program has no run path.
berth_add_test_program(cuda_app_test application_test.cc busy_stream.cc)
berth_embed_kernel(cuda_app_test ${CMAKE_CURRENT_SOURCE_DIR}/spin_kernel.cu
                   kSpinKernelImage)
target_link_libraries(cuda_app_test PRIVATE CUDA::cuda_driver dlpack::dlpack)
set_target_properties(cuda_app_test PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests SKIP_BUILD_RPATH ON)
add_dependencies(cuda_app_test fake_cuda)
add_dependencies(conformance_test fake_cuda)

function(add_fake_run name program)
  add_test(NAME ${name} COMMAND ${program})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT
    "${fake_path};FAKE_CUDA_GPU_BYTES=34359738368;BERTH_TEST_BACKEND=cuda;BERTH_TEST_REQUIRE_BACKEND=1;${ARGN}")
endfunction()
add_fake_run(fake.Conformance conformance_test)
add_fake_run(fake.ConformanceOnCuda12 conformance_test FAKE_CUDA_VERSION=12020)
add_fake_run(fake.Application cuda_app_test)
set(fault_test $<TARGET_FILE:cuda_app_test> --gtest_filter=*.AnIllegalAddress*)
add_fake_run(fake.IllegalAddress "${fault_test}")
# GoogleTest exits with 0 if the filter matches nothing or the test is skipped.
set_tests_properties(fake.IllegalAddress PROPERTIES
  FAIL_REGULAR_EXPRESSION "SKIPPED| 0 tests")
add_fake_run(fake.ExitWithCopiesInFlight
             "${repeat};100;${exit_in_flight};cuda:0=64MiB,cuda:1=64MiB")
set(scenarios leaked several from_callback late_use)
# A forked child never frees its parent's objects, which a leak checker reports.
if(NOT BERTH_SANITIZE)
  list(APPEND scenarios fork)
endif()
foreach(scenario ${scenarios})
  add_fake_run(fake.Exit.${scenario}
               "${repeat};5;${exit_in_flight};cuda:0=64MiB;${scenario}")
endforeach()
# These scenarios are slow, since each runs past its stall timeout.
foreach(scenario endless_stream slow_callback)
  add_fake_run(fake.Exit.${scenario} "${exit_in_flight};cuda:0=64MiB;${scenario}")
  set_tests_properties(fake.Exit.${scenario} PROPERTIES TIMEOUT 60)
endforeach()

# The same programs on a real GPU, where there is one.
foreach(program conformance_test cuda_app_test)
  add_test(NAME gpu.${program}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/on-gpu $<TARGET_FILE:${program}>)
  set_tests_properties(gpu.${program} PROPERTIES SKIP_RETURN_CODE 77
                       RESOURCE_LOCK gpu)
endforeach()
add_test(NAME gpu.ExitWithCopiesInFlight
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/on-gpu ${repeat} 100
                 ${exit_in_flight} cuda:0=64MiB)
add_test(NAME gpu.IllegalAddress
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/on-gpu ${fault_test})
set_tests_properties(gpu.ExitWithCopiesInFlight gpu.IllegalAddress
                     PROPERTIES SKIP_RETURN_CODE 77 RESOURCE_LOCK gpu)
