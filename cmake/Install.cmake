# The package that outside projects find with find_package(transom).
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/transom)
set(dependency_files cmake/OpsDependencies.cmake)
install(TARGETS transom_ops EXPORT transom-targets)
if(NOT TRANSOM_OPS_ONLY)
  install(TARGETS transom transom_c EXPORT transom-targets)
  list(APPEND dependency_files cmake/FormatDependencies.cmake)

  # With paths from the file's own place, it is right wherever the tree is installed or moved.
  set(libdir ${CMAKE_INSTALL_PREFIX})
  set(includedir ${CMAKE_INSTALL_PREFIX})
  cmake_path(APPEND libdir ${CMAKE_INSTALL_LIBDIR})
  cmake_path(APPEND includedir ${CMAKE_INSTALL_INCLUDEDIR})
  file(RELATIVE_PATH pc_prefix ${libdir}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  file(RELATIVE_PATH pc_includedir ${libdir}/pkgconfig ${includedir})
  configure_file(cmake/transom.pc.in transom.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/transom.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()
if(TRANSOM_CUDA)
  list(APPEND dependency_files cmake/CudaDependencies.cmake)
endif()

configure_file(cmake/transom-config.cmake.in transom-config.cmake @ONLY)
write_basic_package_version_file(transom-config-version.cmake COMPATIBILITY SameMinorVersion)

install(DIRECTORY include/transom TYPE INCLUDE)
install(EXPORT transom-targets NAMESPACE transom:: DESTINATION ${package_dir})
install(FILES
  ${dependency_files}
  ${PROJECT_BINARY_DIR}/transom-config.cmake
  ${PROJECT_BINARY_DIR}/transom-config-version.cmake
  DESTINATION ${package_dir})
