# The driver is loaded at run time, so berth_bench starts without it.
add_library(berth_bench_gpu OBJECT
  at_rest.cc
  bulk_copies.cc
  device_memory.cc
  direct_copies.cc
  gpu.cc
  peer_allocators.cc
  pinned_memory.cc
  rig.cc
  route_sweep.cc
  small_copies.cc
  spilling.cc)
berth_configure_target(berth_bench_gpu)
target_include_directories(berth_bench_gpu PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(berth_bench_gpu SYSTEM PRIVATE
  ${CUDAToolkit_INCLUDE_DIRS})
berth_embed_kernel(berth_bench_gpu ${CMAKE_CURRENT_SOURCE_DIR}/spin_kernel.cu
                   kSpinKernelImage)
target_link_libraries(berth_bench_gpu PRIVATE berth::berth ${CMAKE_DL_LIBS})
target_link_libraries(berth_bench PRIVATE berth_bench_gpu)

set(BERTH_RMM_ROOT "" CACHE PATH
    "The DIR of `pip install --no-deps --target DIR librmm-cu13 rapids-logger`")
if(NOT BERTH_RMM_ROOT)
  return()
endif()

set(rmm ${BERTH_RMM_ROOT}/librmm)
set(logger ${BERTH_RMM_ROOT}/rapids_logger)
set(rmm_libraries ${rmm}/lib64/librmm.so ${logger}/lib64/librapids_logger.so)
foreach(library ${rmm_libraries})
  if(NOT EXISTS ${library})
    message(FATAL_ERROR "BERTH_RMM_ROOT: there is no ${library}")
  endif()
endforeach()

add_library(berth_bench_rmm MODULE rmm_module.cc)
berth_configure_target(berth_bench_rmm)
# RMM is optional, so this file is hidden from clang-tidy.
set_target_properties(berth_bench_rmm PROPERTIES
  EXPORT_COMPILE_COMMANDS OFF
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_include_directories(berth_bench_rmm PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(berth_bench_rmm SYSTEM PRIVATE
  ${rmm}/include ${rmm}/include/rapids ${logger}/include)
target_link_libraries(berth_bench_rmm PRIVATE
  ${rmm_libraries} CUDA::cudart_static)
# librmm.so cannot find the logger by itself, so the module has to name it.
target_link_options(berth_bench_rmm PRIVATE LINKER:--no-as-needed)
add_dependencies(berth_bench berth_bench_rmm)
