add_executable(berth_published
  cluster.cc
  main.cc
  packing.cc
  packing_command.cc
  supermarket.cc
  supermarket_command.cc
  variants.cc)
berth_configure_target(berth_published)
set_target_properties(berth_published PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_include_directories(berth_published PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(berth_published PRIVATE
  berth_workload absl::str_format absl::strings)

if(BERTH_BUILD_TESTS)
  # At a lower load the queues settle within a short run.
  add_test(NAME published.ShortSupermarketAgreesWithTheFormula
           COMMAND berth_published supermarket --jobs 100000 --load-percent 60)

  set(lists ${BERTH_SHARED_DIR}/traces/alibaba-gpu-2023)
  set(packing_test published.LeastFragmentationBeatsBestFitOnASubset)
  if(EXISTS ${lists})
    add_test(NAME ${packing_test}
             COMMAND berth_published packing ${lists}/openb_pod_list_default.csv
                     ${lists}/openb_node_list_gpu_node.csv --seeds 1 --thin 10)
  else()
    add_test(NAME ${packing_test}
             COMMAND ${CMAKE_COMMAND} -E echo "Skipped: there is no ${lists}")
    set_tests_properties(${packing_test} PROPERTIES
      SKIP_REGULAR_EXPRESSION "Skipped")
  endif()
endif()
