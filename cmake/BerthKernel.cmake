# Compiles the CUDA file NAME.cu to machine code for each major architecture
# that this nvcc knows, with PTX for later ones, and lets `target` include that
# from NAME_image.h as the array `symbol`. Further arguments are its headers.
function(berth_embed_kernel target source symbol)
  cmake_path(GET source STEM name)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${folder})
  find_program(BERTH_BIN2C bin2c HINTS ${CUDAToolkit_BIN_DIR} REQUIRED)
  add_custom_command(
    OUTPUT ${folder}/${name}_image.h
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -fatbin -arch=all-major -std=c++17
            -Wno-deprecated-gpu-targets -ccbin ${CMAKE_CXX_COMPILER}
            "$<$<BOOL:${BERTH_WERROR}>:-Werror;all-warnings>"
            -I${PROJECT_SOURCE_DIR}/src -o ${folder}/${name}.fatbin ${source}
    COMMAND ${BERTH_BIN2C} --const --static --type longlong --name ${symbol}
            ${folder}/${name}.fatbin > ${folder}/${name}_image.h
    DEPENDS ${source} ${ARGN}
    COMMENT "Compiling ${name}.cu"
    COMMAND_EXPAND_LISTS)
  target_sources(${target} PRIVATE ${folder}/${name}_image.h)
  target_include_directories(${target} SYSTEM PRIVATE ${folder})
endfunction()
