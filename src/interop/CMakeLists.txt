target_sources(berth PRIVATE
  arena_adapter.cc
  completion_queue.cc
  exported_buffer.cc
  gateway.cc
  metrics.cc
  prometheus_writer.cc
  recorder.cc
  tensor.cc)
if(BERTH_HAS_OPENCL)
  target_sources(berth PRIVATE opencl.cc)
endif()

# For users of <berth/caf.h>, who need CAF's headers too.
add_library(berth_caf INTERFACE)
add_library(berth::caf ALIAS berth_caf)
set_target_properties(berth_caf PROPERTIES EXPORT_NAME caf)
target_link_libraries(berth_caf INTERFACE berth::berth CAF::core)
install(TARGETS berth_caf EXPORT berth-targets)

# The allocator hooks, which the Python module has too.
add_library(berth_hooks OBJECT EXCLUDE_FROM_ALL
  allocator_hooks.cc process_arenas.cc)
berth_configure_target(berth_hooks)
set_target_properties(berth_hooks PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(berth_hooks PUBLIC
  berth::berth absl::flat_hash_map absl::str_format absl::strings)

if(NOT BERTH_HAS_CUDA)
  return()
endif()

# The hooks as a shared library, for PyTorch and CuPy to load.
add_library(berth_allocator SHARED)
berth_configure_target(berth_allocator)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/allocator_hooks.map)
set_target_properties(berth_allocator PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  LINK_DEPENDS ${exports})
target_link_libraries(berth_allocator PRIVATE berth_hooks)
# Its threads outlive a dlclose, so the code has to stay loaded.
target_link_options(berth_allocator PRIVATE
  LINKER:--version-script=${exports} LINKER:-z,nodelete)
install(TARGETS berth_allocator)
