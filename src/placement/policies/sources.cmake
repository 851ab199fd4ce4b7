target_sources(berth PRIVATE
  ${CMAKE_CURRENT_LIST_DIR}/affinity.cc
  ${CMAKE_CURRENT_LIST_DIR}/best_fit.cc
  ${CMAKE_CURRENT_LIST_DIR}/least_fragmentation.cc
  ${CMAKE_CURRENT_LIST_DIR}/least_loaded.cc
  ${CMAKE_CURRENT_LIST_DIR}/packer.cc
  ${CMAKE_CURRENT_LIST_DIR}/round_robin.cc
  ${CMAKE_CURRENT_LIST_DIR}/sampler.cc
  ${CMAKE_CURRENT_LIST_DIR}/shape_histogram.cc)
