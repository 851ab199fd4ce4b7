find_package(OpenCL REQUIRED)

add_library(opencl_test_layer SHARED layer.cc)
berth_configure_target(opencl_test_layer)
target_include_directories(opencl_test_layer PRIVATE ..)
target_compile_definitions(opencl_test_layer PUBLIC CL_TARGET_OPENCL_VERSION=300)

berth_add_test_program(opencl_test application_test.cc layer_test.cc)
target_link_libraries(opencl_test PRIVATE opencl_test_layer OpenCL::OpenCL)

set(on_driver BERTH_TEST_BACKEND=opencl BERTH_TEST_REQUIRE_BACKEND=1)
set(on_pocl ${on_driver} OCL_ICD_VENDORS=pocl.icd
            POCL_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/pocl_cache)
set(two_devices "POCL_DEVICES=pthread pthread")
set(layer OPENCL_LAYERS=$<TARGET_FILE:opencl_test_layer>)

# add_opencl_test(NAME COMMAND [VARIABLE=VALUE]...)
function(add_opencl_test name command)
  add_test(NAME opencl.${name} COMMAND ${command})
  set_tests_properties(opencl.${name} PROPERTIES
    ENVIRONMENT "${on_pocl};${ARGN}" FAIL_REGULAR_EXPRESSION " 0 tests")
endfunction()

set(application opencl_test --gtest_filter=OpenClTest.*)
add_opencl_test(Conformance conformance_test ${two_devices})
add_opencl_test(Application "${application}")
add_opencl_test(ExitWithCopiesInFlight
                "${repeat};10;${exit_in_flight};opencl:0=64MiB")

set(discrete ${two_devices} ${layer}
             "BERTH_TEST_OPENCL_DEVICES=discrete discrete")
add_opencl_test(ConformanceOnDiscreteGpus conformance_test ${discrete})
add_opencl_test(ApplicationOnADiscreteGpu "${application}" ${discrete})
# With the copy kernel as it is built for a GPU.
add_opencl_test(CopiesOnIntegratedGpus
  "conformance_test;--gtest_filter=*Backend*:*Copy*:*List*" ${two_devices} ${layer}
  "BERTH_TEST_OPENCL_DEVICES=intel intel")
add_opencl_test(HardwareAndFaults "opencl_test;--gtest_filter=OpenClLayerTest.*"
  "POCL_DEVICES=pthread pthread pthread pthread" ${layer}
  "BERTH_TEST_OPENCL_DEVICES=cpu old discrete intel")
