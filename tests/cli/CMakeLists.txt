find_package(Threads REQUIRED)
transom_add_tests(cli_tests transom::transom Threads::Threads)
add_dependencies(cli_tests transom_cli transom_c)
target_compile_definitions(cli_tests PRIVATE TRANSOM_COMMAND="$<TARGET_FILE:transom_cli>")

add_test(NAME Install.BuildsAndRunsTheExamples
  COMMAND ${CMAKE_COMMAND}
    -DBUILD=${PROJECT_BINARY_DIR}
    -DEXAMPLES=${PROJECT_SOURCE_DIR}/examples
    -DWORK=${CMAKE_CURRENT_BINARY_DIR}/installed
    -DGENERATOR=${CMAKE_GENERATOR}
    -DCOMPILER=${CMAKE_CXX_COMPILER}
    -DFLAGS=${CMAKE_CXX_FLAGS}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/install_test.cmake)
