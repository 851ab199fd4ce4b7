add_library(berth_bench_host_cost OBJECT experiments.cc null_gpu.cc)
berth_configure_target(berth_bench_host_cost)
target_include_directories(berth_bench_host_cost PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(berth_bench_host_cost PRIVATE
  berth::berth ${CMAKE_DL_LIBS})

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  find_package(zydis 4 REQUIRED)
  target_sources(berth_bench_host_cost PRIVATE shared_writes.cc write_trace.cc)
  target_link_libraries(berth_bench_host_cost PRIVATE Zydis::Zydis)
endif()

if(BERTH_HAS_CUDA)
  add_library(berth_null_driver MODULE null_driver.cc)
  berth_configure_target(berth_null_driver)
  set_target_properties(berth_null_driver PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  target_include_directories(berth_null_driver PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(berth_null_driver SYSTEM PRIVATE
    ${CUDAToolkit_INCLUDE_DIRS})
  # Only the soname is libcuda.so.1. If the file had that name too, a search of
  # the library path could mistake it for the real driver.
  target_link_options(berth_null_driver PRIVATE LINKER:-soname,libcuda.so.1)
endif()
