# What reads models. Both are headers alone, so the installed package needs neither.
find_package(nlohmann_json QUIET)
find_path(TRANSOM_PROTOZERO_DIR protozero/pbf_writer.hpp)
if(NOT TARGET nlohmann_json::nlohmann_json OR NOT TRANSOM_PROTOZERO_DIR)
  string(APPEND transom_NOT_FOUND_MESSAGE
    "Transom's models need nlohmann-json and protozero.\n"
    "  Debian, Ubuntu: apt install nlohmann-json3-dev libprotozero-dev\n"
    "  conda-forge:    conda install nlohmann_json protozero\n"
    "The operators alone need neither: configure with -DTRANSOM_OPS_ONLY=ON.\n")
  return()
endif()

add_library(protozero::protozero INTERFACE IMPORTED)
target_include_directories(protozero::protozero INTERFACE ${TRANSOM_PROTOZERO_DIR})
set(TRANSOM_MODEL_LIBRARIES
  $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> $<BUILD_INTERFACE:protozero::protozero>)
