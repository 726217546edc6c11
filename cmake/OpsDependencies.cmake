# What transom::ops links. Read by the build and by the installed package alike.
find_package(Threads QUIET)
find_package(fmt 9 QUIET)
find_package(hwy QUIET)

if(NOT TARGET Threads::Threads OR NOT TARGET fmt::fmt OR NOT TARGET hwy::hwy)
  string(APPEND transom_NOT_FOUND_MESSAGE
    "Transom's operators need fmt 9 or later, and Highway 1.0.3 or later.\n"
    "  Debian, Ubuntu: apt install g++ libfmt-dev libhwy-dev\n"
    "  conda-forge:    conda install cxx-compiler fmt libhwy\n")
endif()
