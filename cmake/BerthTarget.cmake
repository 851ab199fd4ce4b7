# Gives one of the project's own targets its language level, include root,
# warnings and sanitizers. None of it reaches consumers.
function(berth_configure_target target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
  # Most of the time for one source goes to the same headers as for the others,
  # so compiling them in batches takes a third as long.
  if(NOT DEFINED CMAKE_UNITY_BUILD)
    set_target_properties(${target} PROPERTIES
      UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)
  endif()
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
    -Wnon-virtual-dtor $<$<BOOL:${BERTH_WERROR}>:-Werror>)
  if(BERTH_SANITIZE)
    target_compile_options(${target} PRIVATE -fsanitize=${BERTH_SANITIZE}
      -fno-sanitize-recover=all -fno-omit-frame-pointer)
    # These checks are over a quarter of the time to compile, so only the product
    # has them.
    if(CMAKE_CURRENT_SOURCE_DIR MATCHES "/tests(/[a-z_]+)?$")
      target_compile_options(${target} PRIVATE
        -fno-sanitize=null,vptr,alignment,pointer-overflow)
    endif()
    target_link_options(${target} PRIVATE -fsanitize=${BERTH_SANITIZE})
  endif()
endfunction()
