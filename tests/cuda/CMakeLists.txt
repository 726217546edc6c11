transom_add_tests(cuda_tests transom::ops)
if(TRANSOM_CUDA)
  # The tests make streams of their own.
  find_package(CUDAToolkit REQUIRED)
  target_link_libraries(cuda_tests PRIVATE CUDA::cudart_static)
  target_compile_definitions(cuda_tests PRIVATE TRANSOM_CUDA)
  # planning_test.cpp stands in for a GPU.
  foreach(name cudnnCreate cudnnSetStream cudnnBackendExecute cudnnBackendSetAttribute)
    target_link_options(cuda_tests PRIVATE LINKER:--wrap=${name})
  endforeach()
  add_subdirectory(${PROJECT_SOURCE_DIR}/bench/cuda_plans bench)
endif()
