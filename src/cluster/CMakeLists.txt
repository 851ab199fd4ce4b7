# The transport uses undocumented CAF classes, so it needs this exact version.
find_package(CAF 0.17.6 EXACT REQUIRED COMPONENTS io)

add_library(berth_cluster STATIC
  client/cluster.cc
  client/cluster_allocator.cc
  client/cluster_client.cc
  client/cluster_ledger.cc
  client/cluster_matcher.cc
  client/cluster_placer.cc
  client/copy_scheduler.cc
  client/drain_notifier.cc
  client/drain_requests.cc
  client/frontend.cc
  client/host_conflicts.cc
  client/membership.cc
  client/renumber.cc
  client/stats_collector.cc
  identity/authority.cc
  identity/certificates.cc
  identity/credentials.cc
  identity/identity.cc
  identity/revocation_watcher.cc
  identity/tls.cc
  node/drain_control.cc
  node/largest_holders.cc
  node/node.cc
  node/node_server.cc
  node/node_stats.cc
  node/session.cc
  transport/address.cc
  transport/connection_manager.cc
  transport/network.cc
  transport/node_id.cc
  transport/protocol.cc
  transport/socket.cc
  transport/source_filter.cc
  transport/tls_connection.cc)
add_library(berth::cluster ALIAS berth_cluster)
berth_configure_target(berth_cluster)
set_target_properties(berth_cluster PROPERTIES
  EXPORT_NAME cluster
  POSITION_INDEPENDENT_CODE ON)
target_compile_options(berth_cluster PRIVATE -fno-semantic-interposition)
# g++ 12 wrongly warns of a branch of CAF's serializer that is never taken.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set_source_files_properties(transport/protocol.cc PROPERTIES
    COMPILE_OPTIONS "-Wno-array-bounds;-Wno-stringop-overread")
endif()
target_link_libraries(berth_cluster
  PUBLIC berth::berth
  PRIVATE absl::btree absl::cleanup absl::flat_hash_map absl::inlined_vector
          absl::str_format absl::strings CAF::io Threads::Threads $<BUILD_INTERFACE:Boost::headers>)

install(TARGETS berth_cluster EXPORT berth-targets)

if(BERTH_BUILD_BENCH)
  add_subdirectory(${PROJECT_SOURCE_DIR}/bench/cluster bench)
endif()
