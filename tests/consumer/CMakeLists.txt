# A user's project. It takes Berth from BERTH_URL, a git repository, from
# BERTH_FOLDER, a checkout, or else from the installed package.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)
enable_testing()

set(settings CMAKE_BUILD_TYPE CMAKE_CXX_FLAGS CMAKE_CXX_STANDARD
    CMAKE_MODULE_PATH CMAKE_POSITION_INDEPENDENT_CODE CMAKE_PROJECT_VERSION
    BUILD_SHARED_LIBS BUILD_TESTING CPACK_GENERATOR)
foreach(setting ${settings})
  set(before_${setting} "${${setting}}")
endforeach()

if(BERTH_URL)
  include(FetchContent)
  FetchContent_Declare(berth GIT_REPOSITORY ${BERTH_URL} GIT_TAG main)
  FetchContent_MakeAvailable(berth)
elseif(BERTH_FOLDER)
  add_subdirectory(${BERTH_FOLDER} berth)
else()
  find_package(berth 0.1 REQUIRED)
  add_executable(own_policy own_policy.cc)
  target_link_libraries(own_policy PRIVATE berth::simulate)
  add_executable(cluster cluster.cc)
  target_link_libraries(cluster PRIVATE berth::cluster)
  add_executable(own_actor own_actor.cc)
  target_link_libraries(own_actor PRIVATE berth::caf)
endif()

foreach(setting ${settings})
  if(NOT "${${setting}}" STREQUAL "${before_${setting}}")
    message(FATAL_ERROR "Berth changed ${setting} to ${${setting}}")
  endif()
endforeach()

add_executable(consumer main.cc)
target_link_libraries(consumer PRIVATE berth::berth)
install(TARGETS consumer)

if(NOT TARGET berth::caf)
  message(FATAL_ERROR "There is no berth::caf")
endif()
