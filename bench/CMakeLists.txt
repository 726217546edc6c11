# The C++ side of the layer benchmark, which layers.py loads. oneDNN is looked for under
# TRANSOM_RIVALS alone: that folder also holds other versions of our own dependencies.
find_path(DNNL_INCLUDE_DIR dnnl.hpp HINTS ${TRANSOM_RIVALS}/include REQUIRED)
find_library(DNNL_LIBRARY dnnl HINTS ${TRANSOM_RIVALS}/lib REQUIRED)

add_library(transom_bench MODULE EXCLUDE_FROM_ALL
  native/ceilings.cpp native/exports.cpp native/onednn_runner.cpp native/transom_runner.cpp)
transom_configure(transom_bench)
target_include_directories(transom_bench PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(transom_bench PRIVATE -idirafter${DNNL_INCLUDE_DIR})
# layers.py runs in that environment, whose Python finds the library by itself.
set_target_properties(transom_bench PROPERTIES SKIP_BUILD_RPATH ON)
target_link_libraries(transom_bench PRIVATE transom::ops fmt::fmt hwy::hwy ${DNNL_LIBRARY})

# The programs that contention.py and networks.py start.
foreach(program runner tracer)
  add_executable(transom_${program} EXCLUDE_FROM_ALL workloads/${program}.cpp workloads/workload.cpp)
  transom_configure(transom_${program})
  target_link_libraries(transom_${program} PRIVATE transom::transom nlohmann_json::nlohmann_json)
endforeach()
add_executable(transom_steps EXCLUDE_FROM_ALL workloads/steps.cpp)
transom_configure(transom_steps)
target_link_libraries(transom_steps PRIVATE transom::transom fmt::fmt)
# At a fixed address, so that addr2line can name the functions that it reports.
target_link_options(transom_tracer PRIVATE -no-pie)
