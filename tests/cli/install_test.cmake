# Installs the build tree, then builds and runs examples/ against it as an outside project would.

# Runs a command, which must succeed and print something that matches `pattern`.
function(expect pattern)
  execute_process(COMMAND ${ARGN} RESULT_VARIABLE status OUTPUT_VARIABLE text ERROR_VARIABLE text)
  if(NOT status EQUAL 0 OR NOT text MATCHES "${pattern}")
    message(FATAL_ERROR "${ARGN}\nshould print '${pattern}', but gave ${status} and:\n${text}")
  endif()
endfunction()

file(REMOVE_RECURSE ${WORK})
expect("transom-config.cmake" ${CMAKE_COMMAND} --install ${BUILD} --prefix ${WORK}/first-prefix)
# The package must not depend on where it was installed.
file(RENAME ${WORK}/first-prefix ${WORK}/prefix)
expect("Generating done" ${CMAKE_COMMAND} -S ${EXAMPLES} -B ${WORK}/build -G ${GENERATOR}
  -DCMAKE_PREFIX_PATH=${WORK}/prefix -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_CXX_FLAGS=${FLAGS})
expect("transom_demo" ${CMAKE_COMMAND} --build ${WORK}/build)

expect("ceil_mode:\n2 3\n5 1\n.*SAME:\n2 3 3\n5 3 3\n5 3 1\nRefused: " ${WORK}/build/transom_first)
expect("1x8x16x16\n.* gives 27\n.* gives 54\n.* gives 0\n" ${WORK}/build/transom_plans)

file(MAKE_DIRECTORY ${WORK}/data)
expect("wrote" ${WORK}/prefix/bin/transom run "MaxPool2d(1)" 12x12 -o ${WORK}/data/ramp.png)
expect("1x4x6x6.*images per second" ${WORK}/build/transom_demo ${WORK}/data ${WORK}/pictures)
expect("^[0-9.]+\n$" ${WORK}/prefix/bin/transom run "MaxPool2d(36)" ${WORK}/pictures/4-upsampled.png)

# A project for which Transom is optional goes on without it when a dependency is absent.
file(WRITE ${WORK}/optional/CMakeLists.txt [[
cmake_minimum_required(VERSION 3.22)
project(optional CXX)
find_package(transom QUIET COMPONENTS formats)
message("found: ${transom_FOUND}; ${transom_NOT_FOUND_MESSAGE}")
]])
foreach(absent hwy PNG)
  expect("found: (0|FALSE); Transom's .* need" ${CMAKE_COMMAND} -S ${WORK}/optional
    -B ${WORK}/optional/${absent} -G ${GENERATOR} -DCMAKE_PREFIX_PATH=${WORK}/prefix
    -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_DISABLE_FIND_PACKAGE_${absent}=ON)
endforeach()

file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${WORK}/build/transom_first
  RESOLVED_DEPENDENCIES_VAR libraries UNRESOLVED_DEPENDENCIES_VAR others)
if("${libraries};${others}" MATCHES "libarchive|libcurl")
  message(FATAL_ERROR "A program that opens no archive loads ${CMAKE_MATCH_0}")
endif()
file(REMOVE_RECURSE ${WORK})
