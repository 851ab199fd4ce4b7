# Installs the library, its headers, and the files for find_package(berth) and
# pkg-config. Other targets add themselves to the berth-targets export.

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

# The library is static, so berth.pc names all that it links to. Its paths are
# relative to itself, so the tree can be moved.
block()
  get_target_property(modules berth LINK_LIBRARIES)
  list(FILTER modules INCLUDE REGEX "^absl::")
  list(TRANSFORM modules REPLACE "::" "_")
  list(JOIN modules " " absl_modules)
  set(libdir ${CMAKE_INSTALL_FULL_LIBDIR})
  file(RELATIVE_PATH to_includedir ${libdir} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  cmake_path(GET CAF_CORE_LIBRARY PARENT_PATH caf_libdir)
  set(packages berth)
  if(TARGET berth::cluster)
    list(APPEND packages berth-cluster)
  endif()
  if(TARGET berth::simulate)
    list(APPEND packages berth-simulate)
  endif()
  foreach(package ${packages})
    configure_file(${CMAKE_CURRENT_LIST_DIR}/${package}.pc.in ${package}.pc @ONLY)
    install(FILES ${PROJECT_BINARY_DIR}/${package}.pc
            DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
  endforeach()
endblock()
