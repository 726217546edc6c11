# What the CUDA back end links. Read by the build and by the installed package alike.
find_package(CUDAToolkit 12 QUIET)
if(NOT CUDAToolkit_FOUND)
  string(APPEND transom_NOT_FOUND_MESSAGE
    "Transom's CUDA back end needs the CUDA toolkit 12 or later. Set CUDAToolkit_ROOT to its folder.\n")
  return()
endif()

# NVIDIA's wheels, which PyTorch installs, hold the library under its versioned name only. Without
# NAMES_PER_DIR the toolkit's unversioned library would win over that of CUDNN_ROOT.
set(transom_cudnn_hints ${CUDNN_ROOT} $ENV{CUDNN_ROOT} ${CUDAToolkit_BIN_DIR}/..)
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${transom_cudnn_hints} PATH_SUFFIXES include)
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 NAMES_PER_DIR HINTS ${transom_cudnn_hints}
  PATH_SUFFIXES lib lib64)
if(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  string(APPEND transom_NOT_FOUND_MESSAGE
    "Transom's CUDA back end needs cuDNN 9. Set CUDNN_ROOT to the folder that holds its include "
    "and lib; beside PyTorch that is site-packages/nvidia/cudnn.\n")
  return()
endif()

if(NOT TARGET transom::cudnn)
  add_library(transom::cudnn SHARED IMPORTED GLOBAL)
  set_target_properties(transom::cudnn PROPERTIES
    IMPORTED_LOCATION ${CUDNN_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${CUDNN_INCLUDE_DIR})
endif()
set(TRANSOM_CUDA_LIBRARIES CUDA::cudart_static transom::cudnn)
