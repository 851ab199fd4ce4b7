# Stops with one message that names every missing package, since find_package
# stops at the first, and does not say where to get it.

block()
  set(missing "")
  macro(berth_check_package debian_package name)
    find_package(${name} ${ARGN} QUIET)
    if(NOT ${name}_FOUND)
      list(APPEND missing ${debian_package})
    endif()
  endmacro()

  if(NOT TARGET absl::status)
    berth_check_package(libabsl-dev absl)
  endif()
  berth_check_package(libboost-dev Boost 1.74)
  berth_check_package(libcaf-dev CAF 0.17...<0.18)
  berth_check_package(libhwloc-dev Hwloc)
  berth_check_package(nlohmann-json3-dev nlohmann_json 3.11)
  if(BERTH_BUILD_CLI)
    # Prefer the static libarchive, which needs libzstd. The shared one loads
    # 35 MB of XML and Unicode libraries, which a wheel would have to contain.
    find_library(BERTH_ZSTD_LIBRARY zstd)
    if(BERTH_ZSTD_LIBRARY)
      find_library(LibArchive_LIBRARY libarchive.a)
    endif()
    berth_check_package(libarchive-dev LibArchive)
    berth_check_package(zlib1g-dev ZLIB)
    berth_check_package(libcli11-dev CLI11 2.1)
    berth_check_package(pkgconf PkgConfig)
    berth_check_package(libcpp-httplib-dev Httplib)
    berth_check_package(libssl-dev OpenSSL 3)
  endif()
  if(BERTH_BUILD_PYTHON)
    berth_check_package(python3-dev Python 3.11 COMPONENTS Interpreter Development.Module)
  endif()

  if(missing)
    list(JOIN missing " " missing)
    message(FATAL_ERROR
      "Berth cannot be built without these system packages, which are missing "
      "or too old. On Debian 12, run:\n  sudo apt-get install ${missing}\n")
  endif()
endblock()
