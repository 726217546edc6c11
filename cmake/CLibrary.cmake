# The C interface, as libtransom.so.
add_library(transom_c SHARED src/c/transom.cpp)
add_library(transom::c ALIAS transom_c)
transom_configure(transom_c)
target_include_directories(transom_c INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(transom_c PRIVATE transom::transom fmt::fmt)
# The workers outlive any call, so dlclose must leave their code in place.
target_link_options(transom_c PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/c/exports.map LINKER:-z,nodelete)
set_target_properties(transom_c PROPERTIES
  EXPORT_NAME c
  OUTPUT_NAME transom
  VERSION ${PROJECT_VERSION}
  # Goes up when a function or a struct of transom.h changes, and not when one is added.
  SOVERSION 0
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  LINK_DEPENDS ${PROJECT_SOURCE_DIR}/src/c/exports.map
  INSTALL_RPATH_USE_LINK_PATH ON)
if(SKBUILD)
  set_target_properties(transom_c PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
