if(NOT BERTH_HAS_OPENCL)
  berth_leave_out_backend(opencl "it was made without the OpenCL headers")
  return()
endif()

berth_add_backend(opencl
  allocation_table.cc api.cc awaited_events.cc context.cc device_facts.cc
  kernels.cc opencl_backend.cc opencl_device.cc opencl_event.cc
  opencl_memory.cc opencl_processor.cc opencl_queue.cc opencl_stream.cc)
target_include_directories(berth SYSTEM PRIVATE ${BERTH_OPENCL_INCLUDE_DIR})
target_compile_definitions(berth PRIVATE CL_TARGET_OPENCL_VERSION=300)
target_link_libraries(berth PRIVATE ${CMAKE_DL_LIBS})

# The driver compiles the kernels at run time, from this text.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
             ${CMAKE_CURRENT_LIST_DIR}/kernels.cl)
file(READ ${CMAKE_CURRENT_LIST_DIR}/kernels.cl opencl_kernels)
file(CONFIGURE OUTPUT ${BERTH_GENERATED_DIR}/opencl_kernel_source.h CONTENT [[
inline constexpr char kOpenClKernelSource[] = R"cl(@opencl_kernels@)cl";
]] @ONLY)
