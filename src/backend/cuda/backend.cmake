if(NOT BERTH_HAS_CUDA)
  berth_leave_out_backend(cuda "it was made without the CUDA Toolkit")
  return()
endif()

# Machine code for each major architecture that this nvcc knows, and PTX for
# later ones, embedded as an array.
set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/copy_kernel.fatbin)
set(image ${BERTH_GENERATED_DIR}/copy_kernel_image.h)
find_program(BERTH_BIN2C bin2c HINTS ${CUDAToolkit_BIN_DIR} REQUIRED)
add_custom_command(
  OUTPUT ${image}
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -fatbin -arch=all-major -std=c++17
          -Wno-deprecated-gpu-targets -ccbin ${CMAKE_CXX_COMPILER}
          "$<$<BOOL:${BERTH_WERROR}>:-Werror;all-warnings>"
          -I${PROJECT_SOURCE_DIR}/src -o ${fatbin}
          ${CMAKE_CURRENT_LIST_DIR}/copy_kernel.cu
  COMMAND ${BERTH_BIN2C} --const --static --type longlong
          --name kCopyKernelImage ${fatbin} > ${image}
  DEPENDS ${CMAKE_CURRENT_LIST_DIR}/copy_kernel.cu
          ${CMAKE_CURRENT_LIST_DIR}/copy_kernel_body.h
  COMMENT "Compiling the copy kernel"
  COMMAND_EXPAND_LISTS)

target_sources(berth PRIVATE ${image})
target_include_directories(berth SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(berth PRIVATE ${CMAKE_DL_LIBS})
berth_add_backend(cuda
  context.cc copy_kernel.cc cuda_backend.cc cuda_fence.cc cuda_memory.cc
  cuda_processor.cc cuda_queue.cc driver_api.cc)
