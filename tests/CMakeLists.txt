find_package(GTest REQUIRED)
include(GoogleTest)

set(BERTH_SHARED_DIR ${PROJECT_SOURCE_DIR}/../shared CACHE PATH
    "A folder with the public traces under traces/; tests skip without it")

add_library(test_support STATIC support/bytes.cc)
berth_configure_target(test_support)
target_compile_options(test_support PRIVATE -O2)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC berth GTest::gmock)

# Test bodies spend their time in the library, so they are not optimised, which
# makes them several times quicker to build.
function(berth_configure_test_code target)
  berth_configure_target(${target})
  target_compile_options(${target} PRIVATE -O0)
  target_link_libraries(${target} PRIVATE test_support GTest::gmock_main)
endfunction()

function(berth_add_test_program name)
  add_executable(${name} ${ARGN})
  berth_configure_test_code(${name})
endfunction()

berth_add_test_program(unit_test
  allocators/arena_test.cc
  checkpoint/open_test.cc
  checkpoint/split_test.cc
  core/admission_limiter_test.cc
  core/block_test.cc
  core/future_test.cc
  core/object_cache_test.cc
  core/values_test.cc
  host/pinned_cap_test.cc
  memory/pool_test.cc
  memory/range_allocator_test.cc
  memory/spill_table_test.cc
  memory/synchronized_pool_test.cc
  memory/tenant_history_test.cc
  messages/request_ring_test.cc
  placement/backfill_test.cc
  placement/placer_test.cc
  placement/policies_test.cc
  service/deep_queue_test.cc
  service/options_test.cc
  service/spill_on_cpu_test.cc
  transfer/conflicts_test.cc
  transfer/host_order_test.cc
  transfer/poll_list_test.cc
  transfer/route_chooser_test.cc
  transfer/transfer_test.cc)
gtest_discover_tests(unit_test)
add_subdirectory(interop)

# One suite for every back end. The environment says which.
find_path(RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)
add_library(conformance_suite OBJECT
  conformance/allocation_test.cc
  conformance/backend_test.cc
  conformance/checkpoint_test.cc
  conformance/copy_test.cc
  conformance/file_test.cc
  conformance/launch_test.cc
  conformance/lifetime_test.cc
  conformance/order_test.cc
  conformance/pinned_test.cc
  conformance/placement_test.cc
  conformance/pointers_test.cc
  conformance/process_test.cc
  conformance/random_test.cc
  conformance/registry_test.cc
  conformance/residency_test.cc
  conformance/rows_test.cc
  conformance/sharing_test.cc
  conformance/spill_test.cc
  conformance/spillable_checkpoint_test.cc
  conformance/statistics_test.cc
  conformance/stream_test.cc
  conformance/supervision_test.cc
  conformance/tenant_test.cc)
berth_configure_test_code(conformance_suite)
target_include_directories(conformance_suite SYSTEM PRIVATE
                           ${RANDOM123_INCLUDE_DIR})
berth_add_test_program(conformance_test $<TARGET_OBJECTS:conformance_suite>)
gtest_discover_tests(conformance_test TEST_PREFIX cpu.)

# The same suite on a back end that sees only the public headers.
add_subdirectory(../examples/backend example_backend)
berth_add_test_program(example_conformance_test conformance/example_backend.cc
                       $<TARGET_OBJECTS:conformance_suite>)
target_link_libraries(example_conformance_test PRIVATE scratchpad_backend)
add_test(NAME scratchpad.Conformance COMMAND example_conformance_test)
set_tests_properties(scratchpad.Conformance PROPERTIES ENVIRONMENT
                     "BERTH_TEST_BACKEND=scratchpad;BERTH_TEST_REQUIRE_BACKEND=1")

add_executable(exit_in_flight conformance/exit_in_flight.cc)
berth_configure_target(exit_in_flight)
target_link_libraries(exit_in_flight PRIVATE berth)
set(repeat ${CMAKE_CURRENT_SOURCE_DIR}/conformance/repeat)
set(exit_in_flight $<TARGET_FILE:exit_in_flight>)
add_test(NAME cpu.ExitWithCopiesInFlight
         COMMAND ${repeat} 100 ${exit_in_flight} cpu=2x64MiB)
# A child leaves its parent's objects alone, which a leak checker objects to.
if(NOT BERTH_SANITIZE)
  add_test(NAME cpu.AForkedChildExits
           COMMAND ${repeat} 20 ${exit_in_flight} cpu=2x64MiB fork)
endif()

if(BERTH_HAS_CUDA)
  add_subdirectory(fake_cuda)
  add_subdirectory(cuda)
endif()
if(BERTH_HAS_OPENCL)
  add_subdirectory(opencl)
endif()
if(BERTH_BUILD_CLI)
  add_subdirectory(workload)
  add_subdirectory(checkpoint)
  add_subdirectory(cli)
  add_subdirectory(cluster)
  add_subdirectory(limits)
endif()
if(BERTH_BUILD_PYTHON)
  add_subdirectory(python)
endif()
add_subdirectory(simulation)
add_subdirectory(reliability)
add_subdirectory(gpu_bundle)

if(NOT BERTH_SANITIZE)
  add_test(NAME install.ConsumerBuildsAndRuns
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/consumer/check
                   ${PROJECT_BINARY_DIR})
endif()
