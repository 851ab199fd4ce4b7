# `cpack` in the build folder makes a .deb of all that is installed.

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_DESCRIPTION
    "A C++20 library that allocates and copies GPU memory through one actor for
each GPU, with its headers and the berth program.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)

# Debian requires a maintainer. Whoever distributes the package should set it.
set(CPACK_PACKAGE_CONTACT "none (local build)" CACHE STRING
    "The Maintainer field of the .deb")

# dpkg-shlibdeps finds what the programs load. These are what linking to the
# static libraries takes. The CUDA driver is optional, and loaded at run time.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS
    "libabsl-dev, libcaf-dev (>= 0.17), libcaf-dev (<< 0.18), libhwloc-dev")
if(TARGET berth::cluster)
  string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", libssl-dev")
endif()
if(TARGET berth::simulate)
  string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", libarchive-dev, zlib1g-dev")
endif()
set(CPACK_DEBIAN_PACKAGE_SUGGESTS libdlpack-dev)

# The files of the system service. Only the package has them, as their paths are
# fixed, whatever the prefix of `cmake --install`.
if(TARGET berth_cli)
  set(packaging ${PROJECT_SOURCE_DIR}/packaging)
  set(service COMPONENT service EXCLUDE_FROM_ALL)
  install(FILES ${packaging}/berth.service DESTINATION /lib/systemd/system ${service})
  install(FILES ${packaging}/berth.sysusers DESTINATION /usr/lib/sysusers.d
          RENAME berth.conf ${service})
  install(FILES ${packaging}/serve.conf DESTINATION /etc/berth ${service})
  set(CPACK_INSTALL_CMAKE_PROJECTS
      ${PROJECT_BINARY_DIR} berth ALL / ${PROJECT_BINARY_DIR} berth service /)
  set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${packaging}/conffiles ${packaging}/postinst)
endif()

include(CPack)
