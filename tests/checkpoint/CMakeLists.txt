add_executable(load_and_save load_and_save.cc)
berth_configure_target(load_and_save)
target_compile_options(load_and_save PRIVATE -O0)
target_link_libraries(load_and_save PRIVATE berth)

set(programs BERTH_PROGRAM=$<TARGET_FILE:berth_cli>
             BERTH_LOAD_AND_SAVE=$<TARGET_FILE:load_and_save>
             BERTH_MODEL_SERVER=$<TARGET_FILE:model_server>)
if(BERTH_HAS_CUDA)
  list(APPEND programs BERTH_FAKE_CUDA_DIR=${PROJECT_BINARY_DIR}/fake_cuda)
endif()
foreach(suite WrittenFiles HubModels)
  add_test(NAME packages.${suite}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with-packages
                   ${CMAKE_CURRENT_BINARY_DIR}/python
                   ${CMAKE_CURRENT_SOURCE_DIR}/against_packages.py ${suite})
  set_tests_properties(packages.${suite} PROPERTIES ENVIRONMENT "${programs}"
    SKIP_RETURN_CODE 77 RESOURCE_LOCK python_packages TIMEOUT 900)
endforeach()
