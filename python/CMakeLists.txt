# The extension module and the command, as scikit-build-core puts them in a wheel.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Module NumPy)
if(NOT TARGET Python::Module OR NOT TARGET Python::NumPy)
  message(FATAL_ERROR
    "Transom's Python package needs the headers of Python and of NumPy.\n"
    "  Debian, Ubuntu: apt install python3-dev\n"
    "pip brings NumPy and nanobind itself, unless it is run with --no-build-isolation.\n")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN transom)
transom_add_sources(_core src)
transom_configure(_core PUBLIC_HEADERS_ONLY)
target_link_libraries(_core PRIVATE transom::transom fmt::fmt Python::NumPy ${CMAKE_DL_LIBS})
# It is also the plug-in for ONNX Runtime, so that a wheel holds the library once.
if(TARGET transom_provider_objects)
  target_link_libraries(_core PRIVATE transom_provider_objects)
endif()

install(TARGETS _core LIBRARY DESTINATION transom COMPONENT python)
if(SKBUILD)
  # The command is part of the extension, so that the wheel holds the library once.
  target_sources(_core PRIVATE command/python_host.cpp)
  target_compile_definitions(_core PRIVATE TRANSOM_WITH_COMMAND)
  target_link_libraries(_core PRIVATE transom_command)
  # Libraries from outside the system's folders, such as conda's, must still be found when installed.
  set_target_properties(_core PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
