find_package(nlohmann_json 3.11 REQUIRED)

add_library(berth_workload STATIC
  cluster_simulator.cc
  fleet.cc
  generate.cc
  model_fleet.cc
  model_pool.cc
  outcome_counter.cc
  payload.cc
  replay.cc
  schedule.cc
  simulate.cc
  simulator.cc
  traces/csv.cc
  traces/line_reader.cc
  traces/mooncake_reader.cc
  traces/number.cc
  traces/read_trace.cc
  traces/table.cc
  traces/table_formats.cc
  traces/table_reader.cc
  traces/text.cc
  traces/token_model.cc
  traces/trace_builder.cc
  verifier.cc)
add_library(berth::simulate ALIAS berth_workload)
berth_configure_target(berth_workload)
set_target_properties(berth_workload PROPERTIES
  EXPORT_NAME simulate
  POSITION_INDEPENDENT_CODE ON)
target_compile_options(berth_workload PRIVATE -fno-semantic-interposition)
target_link_libraries(berth_workload
  PUBLIC berth::berth absl::flat_hash_map
  PRIVATE berth::cluster absl::btree absl::inlined_vector absl::int128
          absl::str_format absl::strings absl::time Threads::Threads
          $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# Its one installed header is <berth/simulate.h>.
install(TARGETS berth_workload EXPORT berth-targets)
