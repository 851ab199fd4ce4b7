# Installs the library, its headers, and the files for find_package(berth).

include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/berth)
install(TARGETS berth EXPORT berth-targets)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/berth TYPE INCLUDE)
install(EXPORT berth-targets NAMESPACE berth:: DESTINATION ${package_dir})

write_basic_package_version_file(
  ${PROJECT_BINARY_DIR}/berth-config-version.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES
  ${PROJECT_BINARY_DIR}/berth-config-version.cmake
  ${CMAKE_CURRENT_LIST_DIR}/berth-config.cmake
  ${CMAKE_CURRENT_LIST_DIR}/FindCAF.cmake
  ${CMAKE_CURRENT_LIST_DIR}/FindHwloc.cmake
  DESTINATION ${package_dir})
