# Finds cpp-httplib as a compiled library, and defines Httplib::Httplib. Its
# pkg-config file has the macros that the library was built with.

find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  pkg_check_modules(HTTPLIB QUIET IMPORTED_TARGET GLOBAL cpp-httplib)
endif()
include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(Httplib REQUIRED_VARS HTTPLIB_LINK_LIBRARIES)
if(Httplib_FOUND AND NOT TARGET Httplib::Httplib)
  add_library(Httplib::Httplib ALIAS PkgConfig::HTTPLIB)
endif()
