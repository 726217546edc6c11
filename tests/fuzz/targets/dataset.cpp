// Recognising and reading data sets. The input lists the files of a tar archive: a name, a line
// end and the content of each, with "\n--\n" between them.

#include "transom/dataset.hpp"

#include <fmt/format.h>

#include <numeric>

#include "fuzz/tensors.hpp"
#include "transom/loader.hpp"

namespace transom::fuzz {
namespace {

std::string tar_member(std::string_view name, std::string_view content) {
  constexpr size_t kBlock = 512;
  constexpr size_t kNameBytes = 100;
  constexpr size_t kSizeAt = 124;
  constexpr size_t kChecksumAt = 148;
  std::string member(kBlock, '\0');
  name.copy(member.data(), kNameBytes);
  fmt::format_to(&member[kSizeAt], "{:011o}", content.size());
  member.replace(kChecksumAt, 8, 8, ' ');
  const auto add = [](unsigned sum, unsigned char byte) { return sum + byte; };
  const unsigned checksum = std::accumulate(member.begin(), member.end(), 0U, add);
  fmt::format_to(&member[kChecksumAt], "{:06o}", checksum);
  return member.append(content).append((kBlock - content.size() % kBlock) % kBlock, '\0');
}

std::string tar_of(std::string_view list) {
  constexpr std::string_view kBetween = "\n--\n";
  std::string tar;
  while (!list.empty()) {
    const std::string_view file = list.substr(0, list.find(kBetween));
    const std::string_view name = file.substr(0, file.find('\n'));
    tar += tar_member(name, file.substr(std::min(name.size() + 1, file.size())));
    list.remove_prefix(std::min(file.size() + kBetween.size(), list.size()));
  }
  return tar;
}

}  // namespace

void try_input(std::string_view bytes) {
  const Dataset dataset = Dataset::open(as_file(tar_of(bytes), "files.tar"), {.split = "test"});
  require(dataset.size() > 0, "a data set has images");
  const int64_t classes = std::ssize(dataset.class_names());
  for (int64_t index = 0; index < dataset.size(); ++index) {
    const int64_t label = dataset.label(index);
    require(classes == 0 ? label == -1 : label >= 0 && label < classes, "a label names a class");
  }
  const Loader loader(dataset, {.batch_size = 3, .shuffle = true});
  show(loader.batch(loader.batches() - 1).images);
}

}  // namespace transom::fuzz
