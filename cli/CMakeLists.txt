# The transom command.
find_package(CLI11 QUIET)
if(NOT TARGET CLI11::CLI11)
  message(FATAL_ERROR
    "The transom command needs CLI11.\n"
    "  Debian, Ubuntu: apt install libcli11-dev\n"
    "  conda-forge:    conda install cli11\n")
endif()

# In a wheel, the extension takes these objects and is their host.
if(SKBUILD)
  add_library(transom_cli OBJECT)
  set_source_files_properties(native_host.cpp PROPERTIES HEADER_FILE_ONLY ON)
else()
  find_package(CURL QUIET)
  find_package(OpenSSL QUIET COMPONENTS Crypto)
  if(NOT TARGET CURL::libcurl OR NOT TARGET OpenSSL::Crypto)
    message(FATAL_ERROR
      "The transom command needs libcurl and OpenSSL.\n"
      "  Debian, Ubuntu: apt install libcurl4-openssl-dev libssl-dev\n"
      "  conda-forge:    conda install libcurl openssl\n")
  endif()
  add_executable(transom_cli)
  set_target_properties(transom_cli PROPERTIES
    OUTPUT_NAME transom
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(transom_cli PRIVATE CURL::libcurl OpenSSL::Crypto)
  install(TARGETS transom_cli)
endif()

transom_add_sources(transom_cli .)
transom_configure(transom_cli PUBLIC_HEADERS_ONLY)
transom_compile_quickly(transom_cli)
target_link_libraries(transom_cli PRIVATE
  transom::transom fmt::fmt CLI11::CLI11 nlohmann_json::nlohmann_json)
# It only reads arguments, and CLI11 takes three times as long to compile when optimised.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
