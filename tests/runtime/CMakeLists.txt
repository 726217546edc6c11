transom_add_tests(runtime_tests transom::ops)
