set(pytest ${Python_EXECUTABLE} -B -m pytest --quiet ${CMAKE_CURRENT_SOURCE_DIR}
           --ignore ${CMAKE_CURRENT_SOURCE_DIR}/frameworks)
set(environment PYTHONPATH=${PROJECT_BINARY_DIR}/python
                BERTH_PROGRAM=$<TARGET_FILE:berth_cli>)

add_test(NAME python.cpu COMMAND ${pytest})
set_tests_properties(python.cpu PROPERTIES ENVIRONMENT "${environment}")

if(BERTH_HAS_CUDA)
  add_test(NAME python.fake COMMAND ${pytest})
  set_tests_properties(python.fake PROPERTIES ENVIRONMENT
    "${environment};BERTH_TEST_BACKEND=cuda;LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/fake_cuda")
endif()
