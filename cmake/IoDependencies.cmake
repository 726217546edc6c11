# What transom::transom links beyond the operators. Read by the build and by the installed package.
find_package(PNG QUIET)
find_package(JPEG QUIET)
find_package(TIFF 4.5 QUIET)
find_package(GIF 5.1 QUIET)
find_package(ZLIB QUIET)
find_package(LibArchive QUIET)
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(TRANSOM_EXIF QUIET IMPORTED_TARGET libexif)
  pkg_check_modules(TRANSOM_WEBP QUIET IMPORTED_TARGET libwebpdemux libwebp)
  pkg_check_modules(TRANSOM_LEPTONICA QUIET IMPORTED_TARGET lept)
endif()

set(TRANSOM_IO_LIBRARIES
  PNG::PNG JPEG::JPEG TIFF::TIFF GIF::GIF PkgConfig::TRANSOM_WEBP PkgConfig::TRANSOM_LEPTONICA
  PkgConfig::TRANSOM_EXIF ZLIB::ZLIB LibArchive::LibArchive)
set(transom_needed ${TRANSOM_IO_LIBRARIES})

# The installed package needs neither the header-only libraries nor those of the command.
if(PROJECT_NAME STREQUAL "transom")
  find_package(nlohmann_json QUIET)
  find_path(TRANSOM_PROTOZERO_DIR protozero/pbf_writer.hpp)
  if(TRANSOM_PROTOZERO_DIR)
    add_library(protozero::protozero INTERFACE IMPORTED)
    target_include_directories(protozero::protozero INTERFACE ${TRANSOM_PROTOZERO_DIR})
  endif()
  find_package(CURL QUIET)
  find_package(OpenSSL QUIET COMPONENTS Crypto)

  set(TRANSOM_DOWNLOAD_LIBRARIES CURL::libcurl OpenSSL::Crypto)
  list(APPEND transom_needed
    nlohmann_json::nlohmann_json protozero::protozero ${TRANSOM_DOWNLOAD_LIBRARIES})
  list(APPEND TRANSOM_IO_LIBRARIES
    $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> $<BUILD_INTERFACE:protozero::protozero>)
  # libarchive brings 31 MB of ICU with it. This keeps it out of programs that open no archive.
  list(PREPEND TRANSOM_IO_LIBRARIES -Wl,--as-needed)
endif()

set(transom_missing)
foreach(library IN LISTS transom_needed)
  if(NOT TARGET ${library})
    list(APPEND transom_missing ${library})
  endif()
endforeach()
if(transom_missing)
  list(JOIN transom_missing ", " transom_missing)
  string(APPEND transom_NOT_FOUND_MESSAGE
    "Transom's file formats need libraries that were not found: ${transom_missing}.\n"
    "  Debian, Ubuntu: apt install pkg-config libpng-dev libjpeg-dev libexif-dev zlib1g-dev"
    " libtiff-dev libgif-dev libwebp-dev libleptonica-dev"
    " libarchive-dev nlohmann-json3-dev libprotozero-dev libcurl4-openssl-dev libssl-dev\n"
    "  conda-forge:    conda install pkg-config libpng libjpeg-turbo libexif zlib libarchive"
    " libtiff giflib libwebp-base leptonica"
    " nlohmann_json protozero libcurl openssl\n"
    "The operators alone need none of them: configure with -DTRANSOM_OPS_ONLY=ON.\n")
endif()
