find_package(nlohmann_json 3.11 REQUIRED)

add_library(berth_workload STATIC
  csv.cc
  generate.cc
  line_reader.cc
  mooncake_reader.cc
  number.cc
  payload.cc
  read_trace.cc
  replay.cc
  schedule.cc
  table.cc
  table_formats.cc
  table_reader.cc
  text.cc
  token_model.cc
  trace_builder.cc
  verifier.cc)
berth_configure_target(berth_workload)
target_link_libraries(berth_workload
  PUBLIC berth::berth absl::flat_hash_map
  PRIVATE absl::int128 absl::str_format absl::strings absl::time
          nlohmann_json::nlohmann_json)
