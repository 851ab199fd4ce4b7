find_package(CAF 0.17...<0.18 REQUIRED COMPONENTS openssl)
find_package(nlohmann_json 3.11 REQUIRED)

foreach(client busy_client steady_client)
  add_executable(${client} ${client}.cc)
  berth_configure_target(${client})
  target_link_libraries(${client} PRIVATE berth::cluster)
endforeach()

berth_add_test_program(cluster_test
  allocation_test.cc
  child.cc
  concurrency_test.cc
  copy_test.cc
  drain_test.cc
  failure_test.cc
  holders_test.cc
  host_memory_test.cc
  identity_test.cc
  isolation_test.cc
  membership_test.cc
  node_id_test.cc
  node_server_test.cc
  placer_test.cc
  program_test.cc
  rig.cc
  rolling_restart_test.cc
  serve_test.cc
  stock_peer.cc
  tls_test.cc
  values_test.cc
  waiting_test.cc)
target_compile_definitions(cluster_test PRIVATE
  BERTH_PROGRAM="$<TARGET_FILE:berth_cli>"
  BERTH_BUSY_CLIENT="$<TARGET_FILE:busy_client>"
  BERTH_STEADY_CLIENT="$<TARGET_FILE:steady_client>"
  BERTH_SHARED_DIR="${BERTH_SHARED_DIR}")
target_link_libraries(cluster_test PRIVATE
  berth::cluster CAF::openssl nlohmann_json::nlohmann_json)
add_dependencies(cluster_test berth_cli busy_client steady_client)
if(BERTH_HAS_CUDA)
  target_compile_definitions(cluster_test PRIVATE
    BERTH_FAKE_CUDA_DIR="$<TARGET_FILE_DIR:fake_cuda>")
  add_dependencies(cluster_test fake_cuda)
endif()
gtest_discover_tests(cluster_test TEST_PREFIX cluster.)

# The part that ./dev tsan runs. Its nodes are all in the test's own process, so
# the berth program need not be built.
if(BERTH_SANITIZE MATCHES "thread")
  berth_add_test_program(cluster_stress_test
    child.cc concurrency_test.cc drain_test.cc rig.cc waiting_test.cc)
  target_compile_definitions(cluster_stress_test PRIVATE BERTH_PROGRAM="")
  target_link_libraries(cluster_stress_test PRIVATE berth::cluster tsan_bridge)
  gtest_discover_tests(cluster_stress_test PROPERTIES LABELS stress)
endif()
