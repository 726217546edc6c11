// Runs a fuzz target on the given files, in builds without libFuzzer. Unlike the search, it knows
// what each input should do: it fails on a refusal that refusals.txt does not list, and on a listed
// one that does not happen.

#include <fmt/format.h>

#include <set>
#include <sstream>
#include <string>

#include "fuzz/target.hpp"
#include "transom/files.hpp"

namespace transom::fuzz {
namespace {

/// The lines of refusals.txt that begin with `prefix`.
std::set<std::string> listed_refusals(const std::string& prefix) {
  std::istringstream list(read_file(TRANSOM_FUZZ_REFUSALS));
  std::set<std::string> lines;
  for (std::string line; std::getline(list, line);) {
    if (line.starts_with(prefix)) lines.insert(line);
  }
  return lines;
}

bool replay(const std::filesystem::path& path) {
  fmt::print(stderr, "Running: {}\n", path.string());
  const std::string prefix = (path.parent_path().filename() / path.filename()).string() + ": ";
  std::set<std::string> listed = listed_refusals(prefix);
  bool as_listed = true;
  for (const auto& [step, message] : refusals_of(read_file(path))) {
    if (listed.erase(prefix + step) > 0) continue;
    fmt::print(stderr, "Refused, but not in refusals.txt: {}{}\n  {}\n", prefix, step, message);
    as_listed = false;
  }
  for (const std::string& line : listed) {
    fmt::print(stderr, "In refusals.txt, but not refused: {}\n", line);
  }
  return as_listed && listed.empty();
}

}  // namespace
}  // namespace transom::fuzz

int main(int count, char** paths) {
  bool passed = count > 1;
  for (int i = 1; i < count; ++i) passed &= transom::fuzz::replay(paths[i]);
  return passed ? 0 : 1;
}
