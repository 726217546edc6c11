# What transom::transom links for pictures and archives. Read by the build and by the installed
# package alike.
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
endif()

set(TRANSOM_FORMAT_LIBRARIES
  PNG::PNG JPEG::JPEG TIFF::TIFF GIF::GIF PkgConfig::TRANSOM_WEBP
  PkgConfig::TRANSOM_EXIF ZLIB::ZLIB LibArchive::LibArchive)

set(transom_missing)
foreach(library IN LISTS TRANSOM_FORMAT_LIBRARIES)
  if(NOT TARGET ${library})
    list(APPEND transom_missing ${library})
  endif()
endforeach()
if(transom_missing)
  list(JOIN transom_missing ", " transom_missing)
  string(APPEND transom_NOT_FOUND_MESSAGE
    "Transom's pictures and archives need libraries that were not found: ${transom_missing}.\n"
    "  Debian, Ubuntu: apt install pkg-config libpng-dev libjpeg-dev libexif-dev zlib1g-dev"
    " libtiff-dev libgif-dev libwebp-dev libarchive-dev\n"
    "  conda-forge:    conda install pkg-config libpng libjpeg-turbo libexif zlib"
    " libtiff giflib libwebp-base libarchive\n"
    "Running models needs none of them: build Transom with -DTRANSOM_RUNNER_ONLY=ON.\n")
endif()
