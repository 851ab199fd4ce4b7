add_executable(berth_simulation
  address_space.cc
  audit.cc
  buffer_set.cc
  byte_model.cc
  copy_client.cc
  free_memory_model.cc
  machine.cc
  main.cc
  memory_client.cc
  reply_checker.cc
  simulated_backend.cc
  simulated_runtime.cc
  simulation.cc
  spill_client.cc
  spillable_bytes.cc
  world.cc)
berth_configure_target(berth_simulation)
target_include_directories(berth_simulation PRIVATE ..)
target_link_libraries(berth_simulation PRIVATE
  berth absl::str_format absl::strings Boost::headers)
# It builds in half the time of -O3, and runs about as fast.
target_compile_options(berth_simulation PRIVATE $<$<CONFIG:Release>:-O1>)

add_test(NAME simulation.QuickSet COMMAND berth_simulation --seeds 300)
add_test(NAME simulation.ASeedReplaysExactly
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/replays
                 $<TARGET_FILE:berth_simulation> 20)
add_test(NAME simulation.TheFaultsCanStillBePlanted
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/planted_faults.py --dry-run)
