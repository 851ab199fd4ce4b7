include(CMakeFindDependencyMacro)

find_dependency(Threads)
find_dependency(absl)
list(PREPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})
find_dependency(CAF 0.17...<0.18)
find_dependency(Hwloc)
list(POP_FRONT CMAKE_MODULE_PATH)

include(${CMAKE_CURRENT_LIST_DIR}/berth-targets.cmake)
