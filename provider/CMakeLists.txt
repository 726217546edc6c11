# The execution provider for ONNX Runtime. It needs that one's C headers, and links none of it.
find_path(TRANSOM_ONNXRUNTIME_HEADERS onnxruntime_ep_c_api.h
  PATH_SUFFIXES onnxruntime onnxruntime/core/session
  DOC "The folder with the C headers of ONNX Runtime 1.23 or later")
if(NOT TRANSOM_ONNXRUNTIME_HEADERS)
  message(STATUS "Without ONNX Runtime's headers, there is no execution provider: see docs/session.md")
  return()
endif()

# The Python extension takes these objects too, and is then a plug-in itself.
add_library(transom_provider_objects OBJECT)
transom_add_sources(transom_provider_objects .)
transom_configure(transom_provider_objects)
target_include_directories(transom_provider_objects SYSTEM PRIVATE ${TRANSOM_ONNXRUNTIME_HEADERS})
target_link_libraries(transom_provider_objects PRIVATE transom::transom fmt::fmt)

if(NOT SKBUILD)
  add_library(transom_provider MODULE)
  target_link_libraries(transom_provider PRIVATE transom_provider_objects)
  target_link_options(transom_provider PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--gc-sections
    LINKER:--as-needed)
  set_target_properties(transom_provider PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  install(TARGETS transom_provider LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
