#include <fmt/format.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>

#include "fuzz/target.hpp"
#include "transom/error.hpp"

namespace transom::fuzz {
namespace {

struct Folder {
  Folder() { std::filesystem::create_directory(path); }
  ~Folder() { std::filesystem::remove_all(path); }

  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / fmt::format("transom-fuzz-{}", getpid());
};

}  // namespace

void require(bool holds, std::string_view claim) {
  if (holds) return;
  fmt::print(stderr, "This does not hold: {}\n", claim);
  std::abort();
}

std::filesystem::path as_file(std::string_view bytes, const std::filesystem::path& name) {
  static const Folder folder;
  std::filesystem::path path = folder.path / name;
  std::filesystem::create_directories(path.parent_path());
  require(static_cast<bool>(std::ofstream(path, std::ios::binary) << bytes), "the file is written");
  return path;
}

}  // namespace transom::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    transom::fuzz::try_input({reinterpret_cast<const char*>(data), size});
  } catch (const transom::Error& refusal) {
    transom::fuzz::require(*refusal.what() != '\0', "a refusal has a message");
  }
  return 0;
}
