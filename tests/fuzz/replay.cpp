// Runs a fuzz target on the given files, in builds without libFuzzer.

#include <cstdint>
#include <cstdio>
#include <string>

#include "transom/files.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

int main(int count, char** paths) {
  for (int i = 1; i < count; ++i) {
    std::fprintf(stderr, "Running: %s\n", paths[i]);
    const std::string bytes = transom::read_file(paths[i]);
    LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  }
}
