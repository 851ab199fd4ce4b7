find_package(nlohmann_json 3.11 REQUIRED)
find_package(Boost 1.74 REQUIRED)
find_package(LibArchive REQUIRED)
find_package(ZLIB REQUIRED)

add_library(berth_workload STATIC
  cluster_simulator.cc
  fleet.cc
  generate.cc
  model_fleet.cc
  model_pool.cc
  outcome_counter.cc
  payload.cc
  replay.cc
  report/charts.cc
  report/csv_report.cc
  report/figures.cc
  report/html_report.cc
  report/replace_file.cc
  report/svg_plot.cc
  schedule.cc
  simulate.cc
  simulator.cc
  sweep.cc
  traces/byte_reader.cc
  traces/column_map.cc
  traces/csv.cc
  traces/json_formats.cc
  traces/json_record.cc
  traces/line_reader.cc
  traces/notation.cc
  traces/number.cc
  traces/read_trace.cc
  traces/rmm_log.cc
  traces/table.cc
  traces/table_formats.cc
  traces/table_reader.cc
  traces/text.cc
  traces/timestamp.cc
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
  PUBLIC berth::berth absl::flat_hash_map absl::inlined_vector
  PRIVATE berth::cluster absl::btree absl::int128
          absl::str_format absl::strings absl::time Threads::Threads
          $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>
          $<BUILD_INTERFACE:Boost::headers>
          $<BUILD_INTERFACE:LibArchive::LibArchive> $<INSTALL_INTERFACE:archive>
          $<BUILD_INTERFACE:ZLIB::ZLIB> $<INSTALL_INTERFACE:z>)
if(LibArchive_LIBRARY MATCHES "[.]a$")
  target_link_libraries(berth_workload PRIVATE
    $<BUILD_INTERFACE:${BERTH_ZSTD_LIBRARY}>)
endif()

# Its one installed header is <berth/simulate.h>.
install(TARGETS berth_workload EXPORT berth-targets)
