# Adds each back end that has a src/backend/NAME/backend.cmake, and writes the
# list that the registry reads. A back end defines NAME::MakeBackend().

set(built_backends "")
set(left_out_backends "")

# berth_add_backend(NAME SOURCE...) compiles a back end into the library.
macro(berth_add_backend name)
  foreach(source ${ARGN})
    target_sources(berth PRIVATE ${CMAKE_CURRENT_LIST_DIR}/${source})
  endforeach()
  string(APPEND built_backends " X(${name})")
endmacro()

# Users who ask for the back end are told why it is missing.
macro(berth_leave_out_backend name why)
  string(APPEND left_out_backends " X(${name}, \"${why}\")")
endmacro()

file(GLOB backend_files CONFIGURE_DEPENDS
     ${PROJECT_SOURCE_DIR}/src/backend/*/backend.cmake)
# Of equal ranks the first is preferred, and opencl must come before cpu.
list(SORT backend_files ORDER DESCENDING)
foreach(backend_file ${backend_files})
  include(${backend_file})
endforeach()

file(CONFIGURE OUTPUT ${BERTH_GENERATED_DIR}/backend_list.h CONTENT [[
#define BERTH_BUILT_BACKENDS(X)@built_backends@
#define BERTH_LEFT_OUT_BACKENDS(X)@left_out_backends@
]] @ONLY)
