find_package(Httplib REQUIRED)

function(berth_add_example name)
  add_executable(${name} ${ARGN})
  berth_configure_target(${name})
  target_link_libraries(${name} PRIVATE berth::berth)
endfunction()

set(readme ${PROJECT_SOURCE_DIR}/README.md)
set(extract ${PROJECT_SOURCE_DIR}/cmake/ExtractProgram.cmake)
add_custom_command(
  OUTPUT readme.cc
  COMMAND ${CMAKE_COMMAND} -D PAGE=${readme} -D PROGRAM=readme.cc -P ${extract}
  DEPENDS ${readme} ${extract})
berth_add_example(readme readme.cc)

berth_add_example(kv_offload kv_offload.cc)

berth_add_example(tensor_server tensor_server/main.cc)
target_link_libraries(tensor_server PRIVATE Httplib::Httplib)

berth_add_example(scheduler scheduler/main.cc)
target_link_libraries(scheduler PRIVATE berth::caf)
berth_add_example(model_server model_server/main.cc)
if(BERTH_HAS_CUDA)
  berth_add_cuda_source(scheduler scheduler/collatz.cu)
  berth_add_cuda_source(model_server model_server/score.cu)
else()
  target_sources(model_server PRIVATE model_server/no_gpu.cc)
  target_sources(scheduler PRIVATE scheduler/no_cuda.cc)
endif()
find_package(OpenCL QUIET)
if(BERTH_HAS_OPENCL AND OpenCL_FOUND)
  target_sources(scheduler PRIVATE scheduler/collatz_opencl.cc)
  target_compile_definitions(scheduler PRIVATE CL_TARGET_OPENCL_VERSION=300)
  target_link_libraries(scheduler PRIVATE OpenCL::OpenCL)
  add_test(NAME opencl.example.Scheduler
           COMMAND scheduler opencl:0=2x2MiB,cpu=2MiB)
  add_test(NAME opencl.example.KvOffload COMMAND kv_offload opencl)
else()
  target_sources(scheduler PRIVATE scheduler/no_opencl.cc)
endif()

# `auto` is the GPUs where there are any.
add_test(NAME example.Readme COMMAND readme)
add_test(NAME example.KvOffload COMMAND kv_offload auto)
add_test(NAME example.Scheduler COMMAND scheduler auto)
add_test(NAME example.ModelServer COMMAND model_server cpu)
# Too small for all the jobs at once, so most wait for memory.
add_test(NAME example.SchedulerWhenFull COMMAND scheduler cpu=4x2MiB)
set(check_server ${CMAKE_CURRENT_SOURCE_DIR}/tensor_server/check
                 $<TARGET_FILE:tensor_server>)
add_test(NAME example.TensorServer COMMAND ${check_server} cpu=2x16MiB)

set_tests_properties(example.Readme PROPERTIES
  PASS_REGULAR_EXPRESSION "^1.5 came back")

# The scheduler and the model server are left out, because the fake driver runs
# no kernel but Berth's.
if(TARGET fake_cuda)
  # The program would pass on the CPU too. So a second run sets a bad value that
  # only the cuda back end reads, and must report it.
  add_test(NAME fake.example.Readme COMMAND sh -c
    [["$0" && BERTH_CUDA_DISABLE=bad "$0" 2>&1 | grep -q BERTH_CUDA_DISABLE]]
    $<TARGET_FILE:readme>)
  add_test(NAME fake.example.KvOffload COMMAND kv_offload cuda)
  add_test(NAME fake.example.TensorServer
           COMMAND ${check_server} cuda:0=16MiB,cuda:1=16MiB)
  set_tests_properties(
    fake.example.Readme fake.example.KvOffload fake.example.TensorServer
    PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fake_cuda>)
endif()
