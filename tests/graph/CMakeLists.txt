transom_add_tests(graph_tests transom::transom)
