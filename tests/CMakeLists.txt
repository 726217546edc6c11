find_package(GTest REQUIRED)
include(GoogleTest)

# One test program from every .cpp file of the current folder, linked to the given libraries.
function(transom_add_tests target)
  add_executable(${target})
  transom_add_sources(${target} .)
  transom_configure(${target})
  target_compile_definitions(${target} PRIVATE TRANSOM_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  # The work is done in the library. Unoptimised test code compiles three times as fast.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  target_link_libraries(${target} PRIVATE test_support ${ARGN} GTest::gtest_main)
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST)
endfunction()

if(TRANSOM_OPS_ONLY)
  set(suites gradients/CMakeLists.txt kernels/CMakeLists.txt ops/CMakeLists.txt
    runtime/CMakeLists.txt support/CMakeLists.txt tensor/CMakeLists.txt)
else()
  file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
endif()
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
