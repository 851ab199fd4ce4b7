# The bundle's runner is a script, so sanitizers have nothing to find in it.
if(BERTH_SANITIZE)
  return()
endif()
foreach(name
    RunsEveryStepAndSharesOneProcessAmongTests
    RunsOnOpenClWhereThereIsADriver
    GoesOnAfterAFailureAndNamesTheFeature
    FailsIfAFilterSelectsNoTest
    ReportsAFailureAtExit
    GoesOnWithoutAFeatureThatStopsEverything
    AHangCostsOneTest
    EndsInTimeWhenEverythingHangs)
  add_test(NAME gpu_bundle.${name}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${name})
endforeach()
