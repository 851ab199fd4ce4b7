add_library(clients STATIC
  client.cc client_pool.cc control_actions.cc work_actions.cc)
berth_configure_test_code(clients)

berth_add_test_program(stress_test
  planted_race_test.cc spill_stress_test.cc stress_test.cc)
target_link_libraries(stress_test PRIVATE clients)
gtest_discover_tests(stress_test PROPERTIES LABELS stress)

# The bridge is compiled in every build, so that it is linted, but linked only
# under ThreadSanitizer.
add_library(tsan_bridge OBJECT tsan_bridge.cc)
berth_configure_test_code(tsan_bridge)
target_link_libraries(tsan_bridge PRIVATE CAF::core ${CMAKE_DL_LIBS})
if(BERTH_SANITIZE MATCHES "thread")
  target_link_libraries(stress_test PRIVATE tsan_bridge)
endif()

if(BERTH_HAS_CUDA)
  target_sources(clients PRIVATE fake_gpus.cc)
  target_link_libraries(clients PUBLIC fake_cuda)
  target_compile_definitions(clients PUBLIC BERTH_HAS_FAKE_CUDA)

  berth_add_test_program(sweep_test sweep_test.cc)
  target_link_libraries(sweep_test PRIVATE clients)
  gtest_discover_tests(sweep_test)

  berth_add_test_program(soak process_usage.cc soak.cc)
  target_link_libraries(soak PRIVATE clients absl::strings)
  add_test(NAME soak.AFewSeconds COMMAND soak --seconds=3)
endif()

add_subdirectory(fuzz)
