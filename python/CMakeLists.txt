# The Python package. It is laid out in the build folder too, so that the tests
# can import it from there.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)

# Sets `variable` to the folder of a Python package, without importing it.
function(berth_find_python_package variable package)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
      "import importlib.util as u; print(u.find_spec('${package}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${variable} ${folder} PARENT_SCOPE)
endfunction()

berth_find_python_package(nanobind_folder nanobind)
find_package(nanobind 3.1 CONFIG REQUIRED HINTS ${nanobind_folder}/cmake)

# Debian's DLPack is 0.6. Apache TVM FFI is the PyPI package with a 1.x header.
berth_find_python_package(tvm_ffi_folder tvm_ffi)
find_path(BERTH_DLPACK1_DIR dlpack/dlpack.h HINTS ${tvm_ffi_folder}/include REQUIRED)
add_library(berth_dlpack1 INTERFACE)
target_include_directories(berth_dlpack1 SYSTEM INTERFACE ${BERTH_DLPACK1_DIR})

nanobind_add_module(berth_python
  STABLE_ABI NOMINSIZE NOSTRIP PROTECT_STACK NB_SUPPRESS_WARNINGS
  bindings/allocate.cc
  bindings/arguments.cc
  bindings/array.cc
  bindings/array_views.cc
  bindings/buffer.cc
  bindings/callback.cc
  bindings/checkpoint.cc
  bindings/cluster.cc
  bindings/copy.cc
  bindings/copy_list.cc
  bindings/dtype.cc
  bindings/errors.cc
  bindings/export_array.cc
  bindings/future.cc
  bindings/import_array.cc
  bindings/interpreter.cc
  bindings/launches.cc
  bindings/module.cc
  bindings/options.cc
  bindings/policy.cc
  bindings/process.cc
  bindings/service.cc
  bindings/simulate.cc
  bindings/spill.cc
  bindings/statistics.cc
  bindings/streams.cc)
berth_configure_target(berth_python)
set(package ${CMAKE_CURRENT_BINARY_DIR}/berth)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/bindings/exports.map)
set_target_properties(berth_python PROPERTIES
  OUTPUT_NAME _core
  LIBRARY_OUTPUT_DIRECTORY ${package}
  LINK_DEPENDS ${exports}
  UNITY_BUILD_BATCH_SIZE 13)
target_include_directories(berth_python PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(berth_python PRIVATE BERTH_VERSION="${PROJECT_VERSION}")
# Most of the code only declares names, and -O3 takes much longer over it.
target_compile_options(berth_python PRIVATE $<$<CONFIG:Release>:-O2>)
target_link_libraries(berth_python PRIVATE
  berth_hooks berth::cluster berth::simulate berth_dlpack1 absl::cleanup
  absl::inlined_vector Boost::headers)
target_link_options(berth_python PRIVATE LINKER:--version-script=${exports})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS
     RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/berth berth/*.py berth/py.typed)
foreach(source ${sources})
  cmake_path(GET source PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/berth/${source} ${package}/${source} SYMBOLIC)
endforeach()

nanobind_add_stub(berth_python_stub
  MODULE berth._core
  OUTPUT ${package}/_core.pyi
  PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR}
  PATTERN_FILE ${CMAKE_CURRENT_SOURCE_DIR}/stub_patterns.txt
  DEPENDS berth_python)

if(SKBUILD)
  install(TARGETS berth_python LIBRARY DESTINATION berth COMPONENT python)
  install(FILES ${package}/_core.pyi DESTINATION berth COMPONENT python)
  install(TARGETS berth_cli RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR}
          COMPONENT python)
endif()
