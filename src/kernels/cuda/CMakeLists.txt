if(NOT TRANSOM_CUDA)
  target_sources(transom_ops PRIVATE absent.cpp)
  return()
endif()

# Machine code for the A100 and H100 generations, and PTX that the driver compiles for later ones.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
enable_language(CUDA)
transom_find_dependencies(Cuda)

# An object library keeps the CUDA language to this folder: what links transom::ops is plain C++.
add_library(transom_cuda OBJECT
  conv.cpp cudnn.cpp gradients.cpp pool.cpp runtime.cpp
  average_pool.cu elementwise.cu max_pool.cu pool_gradient.cu)
transom_configure(transom_cuda)
set_target_properties(transom_cuda PROPERTIES CUDA_VISIBILITY_PRESET hidden)
target_include_directories(transom_cuda PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(transom_cuda PRIVATE fmt::fmt ${TRANSOM_CUDA_LIBRARIES})
# Kernels call the geometry's constexpr functions, and round as the CPU's do: without fusing.
# CUDA_STANDARD would select C++20 only from CMake 3.25.2 on.
target_compile_options(transom_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20;--expt-relaxed-constexpr;--fmad=false>")
# fmt 9 turns constexpr off for nvcc, and then fails to compile as C++20. Warning 554 takes
# ImageView's constrained conversion for a mistake.
target_compile_options(transom_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:-DFMT_USE_CONSTEXPR=1;--diag-suppress=554>")

target_sources(transom_ops PRIVATE $<TARGET_OBJECTS:transom_cuda>)
target_link_libraries(transom_ops PRIVATE ${TRANSOM_CUDA_LIBRARIES})
