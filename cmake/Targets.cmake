# The settings that every target of the project shares.

# Warnings, access to the private headers, and arithmetic exactly as written: a multiply and an add
# are fused only where a kernel asks for it, so that results do not depend on the optimiser.
function(transom_configure target)
  if(NOT PUBLIC_HEADERS_ONLY IN_LIST ARGN)
    target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  endif()
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-ffp-contract=off>"
    "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${TRANSOM_WERROR}>>:-Werror>")
  # GCC 12 sees overlapping copies inside std::string where there are none.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Wno-restrict>)
  endif()
endfunction()

function(transom_add_library target)
  cmake_parse_arguments(arg "" EXPORT_NAME "" ${ARGN})
  add_library(${target} STATIC)
  add_library(transom::${arg_EXPORT_NAME} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${arg_EXPORT_NAME})
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  transom_configure(${target})
  if(TRANSOM_FUZZ)
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link
      -fsanitize-coverage-ignorelist=${PROJECT_SOURCE_DIR}/tests/fuzz/unguided.txt)
    # Highway's fallback of one lane. That of four takes minutes to compile with the sanitizers.
    target_compile_definitions(${target} PRIVATE HWY_BROKEN_EMU128=1)
  endif()
endfunction()

# For the sanitized tests, whose time would otherwise go to compiling and not to running.
function(transom_compile_quickly target)
  if(TRANSOM_QUICK_COMPILE)
    target_compile_options(${target} PRIVATE -O0)
    target_precompile_headers(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled.hpp)
  endif()
endfunction()

# For code that only reads models, which then takes two thirds of the room. A program that runs models
# must stay under 5 MiB. The arguments are patterns of files.
function(transom_optimise_for_size)
  if(CMAKE_BUILD_TYPE STREQUAL Release AND NOT TRANSOM_QUICK_COMPILE)
    file(GLOB sources ${ARGN})
    set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS -Os)
  endif()
endfunction()

# Compiles a folder's files as one, in a third of the time: most of it goes to the headers and
# templates that they share. Their private names must differ, or the files be listed after EXCEPT.
function(transom_compile_together target folder)
  cmake_parse_arguments(arg FOR_SIZE "" EXCEPT ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cpp)
  if(arg_FOR_SIZE)
    transom_optimise_for_size(${sources})
  endif()
  if(NOT TRANSOM_UNITY)
    return()
  endif()
  if(arg_EXCEPT)
    list(JOIN arg_EXCEPT "|" names)
    list(FILTER sources EXCLUDE REGEX "/(${names})[.]cpp$")
  endif()
  set_property(SOURCE ${sources} PROPERTY HEADER_FILE_ONLY ON)
  set(text "")
  foreach(source IN LISTS sources)
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${source})
    string(APPEND text "#include \"${name}\"\n")
  endforeach()
  set(whole ${CMAKE_CURRENT_BINARY_DIR}/together/${folder}/all.cpp)
  file(CONFIGURE OUTPUT ${whole} CONTENT "${text}")
  target_sources(${target} PRIVATE ${whole})
  set_property(SOURCE ${whole} PROPERTY INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR})
  # GCC takes the files for headers. With a section for each function, the linker can still leave
  # out what a program does not call.
  set_property(SOURCE ${whole} PROPERTY COMPILE_OPTIONS -ffunction-sections -fdata-sections
    $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  if(arg_FOR_SIZE)
    transom_optimise_for_size(${whole})
  endif()
endfunction()

# Adds every .cpp file below the given folders.
function(transom_add_sources target)
  foreach(folder IN LISTS ARGN)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/*.cpp)
    target_sources(${target} PRIVATE ${sources})
  endforeach()
endfunction()

# Reads cmake/<part>Dependencies.cmake, and stops if it says that something is absent. Those files
# do not stop by themselves, as the installed package reads them too and may be optional.
macro(transom_find_dependencies part)
  include(${PROJECT_SOURCE_DIR}/cmake/${part}Dependencies.cmake)
  if(transom_NOT_FOUND_MESSAGE)
    message(FATAL_ERROR "${transom_NOT_FOUND_MESSAGE}")
  endif()
endmacro()
