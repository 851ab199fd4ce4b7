find_package(CLI11 2.1 REQUIRED)
find_package(Httplib REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(OpenSSL 3 REQUIRED)

add_executable(berth_cli
  arguments.cc
  bench_command.cc
  bench_transfers.cc
  certs_commands.cc
  cluster_arguments.cc
  cluster_commands.cc
  commands.cc
  config_file.cc
  console.cc
  flags.cc
  holders.cc
  json_output.cc
  load_command.cc
  main.cc
  metrics_server.cc
  serve_command.cc
  simulate_command.cc
  text_output.cc
  text_table.cc
  top_output.cc)
berth_configure_target(berth_cli)
set_target_properties(berth_cli PROPERTIES
  OUTPUT_NAME berth
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set_source_files_properties(arguments.cc PROPERTIES
  COMPILE_DEFINITIONS BERTH_VERSION="${PROJECT_VERSION}")
target_link_libraries(berth_cli PRIVATE
  berth::cluster berth_workload absl::flat_hash_set absl::str_format
  absl::strings absl::time CLI11::CLI11 Httplib::Httplib nlohmann_json::nlohmann_json
  OpenSSL::Crypto)

install(TARGETS berth_cli RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
