# A project of its own, as yours would be:
#   cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=WHERE_TRANSOM_IS_INSTALLED
cmake_minimum_required(VERSION 3.22)
project(transom_examples LANGUAGES CXX)

if(NOT TARGET transom::ops)
  find_package(transom REQUIRED)
endif()

# The operators alone.
add_executable(transom_plans plans.cpp)
target_link_libraries(transom_plans PRIVATE transom::ops)

# Models and arrays.
if(TARGET transom::transom)
  add_executable(transom_run_model run_model.cpp)
  target_link_libraries(transom_run_model PRIVATE transom::transom)
endif()

# With pictures, data sets and training.
if(transom_formats_FOUND OR TARGET transom_command)
  add_executable(transom_first first.cpp)
  target_link_libraries(transom_first PRIVATE transom::transom)

  add_executable(transom_train train.cpp)
  target_link_libraries(transom_train PRIVATE transom::transom)

  add_executable(transom_own_layer own_layer.cpp)
  target_link_libraries(transom_own_layer PRIVATE transom::transom)

  add_executable(transom_demo demo.cpp)
  target_link_libraries(transom_demo PRIVATE transom::transom)
endif()
