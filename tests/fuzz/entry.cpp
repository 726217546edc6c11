#include <fmt/format.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <utility>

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

std::map<std::string, std::string> refusals;

}  // namespace

bool attempt(const std::string& step, const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const Error& refusal) {
    require(*refusal.what() != '\0', "a refusal has a message");
    refusals[step] = refusal.what();
    return false;
  }
}

std::map<std::string, std::string> refusals_of(std::string_view bytes) {
  attempt("input", [&] { try_input(bytes); });
  return std::exchange(refusals, {});
}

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
  transom::fuzz::refusals_of({reinterpret_cast<const char*>(data), size});
  return 0;
}
