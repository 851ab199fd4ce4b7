# These tests change process-wide limits, so they have a program of their own.
berth_add_test_program(limits_test
  ../cluster/child.cc
  ../cluster/rig.cc
  addresses_test.cc
  descriptors_test.cc
  signals_test.cc
  threads_test.cc)
target_compile_definitions(limits_test PRIVATE
  BERTH_PROGRAM="$<TARGET_FILE:berth_cli>")
target_link_libraries(limits_test PRIVATE
  berth::caf berth::cluster berth::simulate ${CMAKE_DL_LIBS})
add_dependencies(limits_test berth_cli)
gtest_discover_tests(limits_test TEST_PREFIX limits.)
