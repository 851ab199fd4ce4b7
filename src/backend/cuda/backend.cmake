if(NOT BERTH_HAS_CUDA)
  berth_leave_out_backend(cuda "it was made without the CUDA Toolkit")
  return()
endif()

berth_add_backend(cuda
  capabilities.cc context.cc cuda_backend.cc cuda_event.cc cuda_fence.cc
  cuda_memory.cc cuda_processor.cc cuda_queue.cc cuda_stream.cc driver_api.cc
  event_relays.cc features.cc self_tests.cc)
berth_embed_kernel(berth ${CMAKE_CURRENT_LIST_DIR}/copy_kernel.cu
                   kCopyKernelImage
                   ${CMAKE_CURRENT_LIST_DIR}/copy_kernel_body.h)
berth_embed_kernel(berth ${CMAKE_CURRENT_LIST_DIR}/uniform_kernel.cu
                   kUniformKernelImage
                   ${CMAKE_CURRENT_LIST_DIR}/../uniform.h)
target_include_directories(berth SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(berth PRIVATE ${CMAKE_DL_LIBS})
# NVTX is only headers, which come with the toolkit.
target_compile_definitions(berth PRIVATE BERTH_HAS_NVTX)
