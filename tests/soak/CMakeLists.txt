# Checks that need minutes or 18 GiB of memory. `make soak` builds and runs them; CI does not.
add_executable(soak_tests EXCLUDE_FROM_ALL huge_test.cpp)
transom_configure(soak_tests)
target_link_libraries(soak_tests PRIVATE test_support GTest::gtest_main)
