# The transom command.
find_package(CLI11 QUIET)
if(NOT TARGET CLI11::CLI11)
  message(FATAL_ERROR
    "The transom command needs CLI11.\n"
    "  Debian, Ubuntu: apt install libcli11-dev\n"
    "  conda-forge:    conda install cli11\n")
endif()

# All but its host. In a wheel, that is the Python extension.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/native_host[.]cpp$")
add_library(transom_command OBJECT ${sources})
transom_configure(transom_command PUBLIC_HEADERS_ONLY)
transom_compile_quickly(transom_command)
transom_compile_together(transom_command cli EXCEPT main native_host)
target_link_libraries(transom_command PRIVATE
  transom::transom fmt::fmt CLI11::CLI11 nlohmann_json::nlohmann_json)
# It only reads arguments, and CLI11 takes three times as long to compile when optimised.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
if(SKBUILD)
  return()
endif()

find_package(CURL QUIET)
find_package(OpenSSL QUIET COMPONENTS Crypto)
if(NOT TARGET CURL::libcurl OR NOT TARGET OpenSSL::Crypto)
  message(FATAL_ERROR
    "The transom command needs libcurl and OpenSSL.\n"
    "  Debian, Ubuntu: apt install libcurl4-openssl-dev libssl-dev\n"
    "  conda-forge:    conda install libcurl openssl\n")
endif()
add_executable(transom_cli native_host.cpp)
transom_configure(transom_cli PUBLIC_HEADERS_ONLY)
set_target_properties(transom_cli PROPERTIES
  OUTPUT_NAME transom
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(transom_cli PRIVATE
  transom_command transom::transom fmt::fmt CURL::libcurl OpenSSL::Crypto)
install(TARGETS transom_cli)
