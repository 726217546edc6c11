#include "output_folder.hpp"

#include <map>
#include <set>

#include "output.hpp"
#include "output_file.hpp"

namespace transom::cli {

namespace fs = std::filesystem;

bool names_folder(const std::string& output) {
  std::error_code absent;
  return output.ends_with('/') || fs::is_directory(output, absent);
}

std::vector<std::string> claim_results(const PictureList& pictures, const std::string& folder,
                                       const std::string& ending) {
  std::error_code absent;
  if (const fs::path place = (fs::path(folder) / "").parent_path();
      fs::exists(place, absent) && !fs::is_directory(place, absent))
    fail("cannot write into {}: it is a file", folder);
  const auto stem_of = [&](int64_t index) {
    return fs::path(pictures.name(index)).replace_extension().string();
  };
  // Names are compared in lower case, as the disks of cameras, macOS and Windows compare them.
  std::map<std::string, std::set<std::string>> names_by_stem;
  for (int64_t index = 0; index < pictures.size(); ++index)
    names_by_stem[lower_case(stem_of(index))].insert(lower_case(pictures.name(index)));

  // For each name that is taken, the last number that was tried behind it.
  std::map<std::string, int64_t> taken;
  std::vector<std::string> paths;
  paths.reserve(pictures.size());
  for (int64_t index = 0; index < pictures.size(); ++index) {
    const bool is_shared = names_by_stem[lower_case(stem_of(index))].size() > 1;
    const std::string wanted = is_shared ? pictures.name(index) : stem_of(index);
    std::string name = wanted;
    if (const auto [first, is_new] = taken.emplace(lower_case(wanted), 1); !is_new) {
      // Another picture may have such a name of its own.
      do {
        name = fmt::format("{}-{}", wanted, ++first->second);
      } while (names_by_stem.contains(lower_case(name)) ||
               !taken.emplace(lower_case(name), 1).second);
    }
    paths.push_back((fs::path(folder) / (name + ending)).string());
    if (name != stem_of(index)) {
      print_message("{} goes to {}, as it shares its name\n", printable(pictures.path(index)),
                    printable(paths.back()));
    }
  }
  output_guard().claim_all(paths);
  return paths;
}

}  // namespace transom::cli
