# The shipped networks: installed as files to read and change, and built into the library, so that
# nets/digits.net means the same wherever Transom runs.
file(GLOB networks CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/nets/*.net)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${networks})
set(cases "")
foreach(network IN LISTS networks)
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${network})
  file(READ ${network} text)
  string(APPEND cases "  if (path == \"${name}\") return R\"net(${text})net\";\n")
endforeach()
file(CONFIGURE OUTPUT shipped_networks.cpp @ONLY CONTENT [[
#include "network/shipped_networks.hpp"

std::string_view transom::network::shipped_network(std::string_view path) {
@cases@  return {};
}
]])
target_sources(transom PRIVATE ${PROJECT_BINARY_DIR}/shipped_networks.cpp)

if(TRANSOM_PYTHON)
  install(FILES ${networks} DESTINATION transom/nets COMPONENT python)
else()
  install(FILES ${networks} DESTINATION ${CMAKE_INSTALL_DATADIR}/transom/nets)
endif()
