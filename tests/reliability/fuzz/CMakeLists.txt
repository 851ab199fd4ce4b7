# With clang and BERTH_FUZZ, each target is a libFuzzer program, built from only
# the sources that it tests. Otherwise it is a test that runs its corpus.
option(BERTH_FUZZ "Link the fuzz targets with libFuzzer" OFF)

add_custom_target(fuzzers)
if(NOT BERTH_FUZZ)
  add_library(run_corpus OBJECT run_corpus.cc)
  berth_configure_test_code(run_corpus)
endif()

# berth_add_fuzzer(NAME LIBRARY SOURCES...), with the sources under src/.
function(berth_add_fuzzer name library)
  set(target ${name}_fuzzer)
  add_executable(${target} ${target}.cc)
  add_dependencies(fuzzers ${target})
  if(BERTH_FUZZ)
    list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/src/)
    berth_configure_target(${target})
    target_sources(${target} PRIVATE ${ARGN})
    target_include_directories(${target} PRIVATE
      ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/tests)
    # The linker drops unused functions, so what they call need not be listed.
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer -ffunction-sections)
    target_link_options(${target} PRIVATE -fsanitize=fuzzer LINKER:--gc-sections)
    target_link_libraries(${target} PRIVATE absl::flat_hash_map absl::int128
      absl::statusor absl::str_format absl::strings absl::time)
  else()
    berth_configure_test_code(${target})
    target_link_libraries(${target} PRIVATE run_corpus ${library})
    add_test(NAME corpus.${name}
             COMMAND ${target} ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
  endif()
endfunction()

berth_add_fuzzer(size berth core/size.cc)
berth_add_fuzzer(device_list berth
  core/errors.cc core/size.cc service/device_list.cc)
berth_add_fuzzer(random_state berth accelerator/random_state.cc)
berth_add_fuzzer(checkpoint berth
  checkpoint/element_types.cc
  checkpoint/gguf.cc
  checkpoint/header.cc
  checkpoint/safetensors.cc
  checkpoint/shard_index.cc
  core/block.cc
  core/descriptors.cc
  core/errors.cc
  core/file_block.cc
  core/host_limits.cc
  core/size.cc
  core/view.cc)
if(BERTH_BUILD_CLI)
  berth_add_fuzzer(trace berth_workload
    workload/traces/byte_reader.cc
    workload/traces/column_map.cc
    workload/traces/csv.cc
    workload/traces/json_formats.cc
    workload/traces/json_record.cc
    workload/traces/line_reader.cc
    workload/traces/notation.cc
    workload/traces/number.cc
    workload/traces/read_trace.cc
    workload/traces/rmm_log.cc
    workload/traces/table.cc
    workload/traces/table_formats.cc
    workload/traces/table_reader.cc
    workload/traces/text.cc
    workload/traces/timestamp.cc
    workload/traces/token_model.cc
    workload/traces/trace_builder.cc)
endif()
