find_package(Threads REQUIRED)
transom_add_tests(c_tests transom::c Threads::Threads)
