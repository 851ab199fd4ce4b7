find_package(CAF 0.17...<0.18 REQUIRED COMPONENTS openssl)
find_package(nlohmann_json 3.11 REQUIRED)

add_executable(busy_client busy_client.cc)
berth_configure_target(busy_client)
target_link_libraries(busy_client PRIVATE berth::cluster)

berth_add_test_program(cluster_test
  allocation_test.cc
  child.cc
  copy_test.cc
  failure_test.cc
  gateway_test.cc
  host_memory_test.cc
  isolation_test.cc
  membership_test.cc
  node_id_test.cc
  placer_test.cc
  program_test.cc
  rig.cc
  stock_peer.cc
  strangers_test.cc
  values_test.cc
  waiting_test.cc)
target_compile_definitions(cluster_test PRIVATE
  BERTH_PROGRAM="$<TARGET_FILE:berth_cli>"
  BERTH_BUSY_CLIENT="$<TARGET_FILE:busy_client>"
  BERTH_SHARED_DIR="${BERTH_SHARED_DIR}")
target_link_libraries(cluster_test PRIVATE
  berth::cluster CAF::openssl nlohmann_json::nlohmann_json)
add_dependencies(cluster_test berth_cli busy_client)
if(BERTH_HAS_CUDA)
  target_compile_definitions(cluster_test PRIVATE
    BERTH_FAKE_CUDA_DIR="$<TARGET_FILE_DIR:fake_cuda>")
  add_dependencies(cluster_test fake_cuda)
endif()
gtest_discover_tests(cluster_test TEST_PREFIX cluster.)
