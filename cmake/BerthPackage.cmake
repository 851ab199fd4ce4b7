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

include(CPack)
