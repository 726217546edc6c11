# The Python tests compare what this writes with PyTorch's gradients.
add_executable(write_gradients write_gradients.cpp)
transom_configure(write_gradients)
target_link_libraries(write_gradients PRIVATE transom::transom)
