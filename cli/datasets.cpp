#include "datasets.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "download.hpp"
#include "output.hpp"

namespace transom::cli {
namespace {

namespace fs = std::filesystem;

struct PublishedFile {
  std::string_view dataset;
  /// Empty if the file serves both splits.
  std::string_view split;
  std::string_view site;
  std::string_view name;
  std::string_view md5;
};

// The addresses and checksums are those that torchvision uses.
constexpr std::string_view kMnist = "https://ossci-datasets.s3.amazonaws.com/mnist";
constexpr std::string_view kFashion = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com";
constexpr std::string_view kCifar = "https://www.cs.toronto.edu/~kriz";

constexpr std::array<PublishedFile, 10> kPublishedFiles{{
    {"mnist", "train", kMnist, "train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"},
    {"mnist", "train", kMnist, "train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"},
    {"mnist", "test", kMnist, "t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"},
    {"mnist", "test", kMnist, "t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"},
    {"fashion-mnist", "train", kFashion, "train-images-idx3-ubyte.gz",
     "8d4fb7e6c68d591d4c3dfef9ec88bf0d"},
    {"fashion-mnist", "train", kFashion, "train-labels-idx1-ubyte.gz",
     "25c81989df183df01b3e8a0aad5dffbe"},
    {"fashion-mnist", "test", kFashion, "t10k-images-idx3-ubyte.gz",
     "bef4ecab320f06d8554ea6380940ec79"},
    {"fashion-mnist", "test", kFashion, "t10k-labels-idx1-ubyte.gz",
     "bb300cfdad3c16e7a12a480ee83cd310"},
    {"cifar10", "", kCifar, "cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"},
    {"cifar100", "", kCifar, "cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"},
}};

std::string letters_and_digits(std::string_view name) {
  std::string plain = lower_case(std::string(name));
  std::erase_if(plain, [](char letter) { return letter == '-' || letter == '_'; });
  return plain;
}

/// Empty unless the argument names a published data set, as "CIFAR-10" or "FashionMNIST" do.
std::vector<PublishedFile> files_of(std::string_view argument) {
  std::vector<PublishedFile> files;
  for (const PublishedFile& file : kPublishedFiles) {
    if (letters_and_digits(file.dataset) == letters_and_digits(argument)) files.push_back(file);
  }
  return files;
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

fs::path cache_folder() {
  if (fs::path own = environment("TRANSOM_CACHE"); !own.empty()) return own;
  if (const fs::path xdg = environment("XDG_CACHE_HOME"); !xdg.empty()) return xdg / "transom";
  if (const fs::path home = environment("HOME"); !home.empty()) return home / ".cache/transom";
  fail("there is no home folder to keep data sets in: set TRANSOM_CACHE");
}

std::string address_of(const PublishedFile& file) {
  std::string mirror = environment("TRANSOM_MIRROR");
  if (mirror.empty()) return fmt::format("{}/{}", file.site, file.name);
  while (mirror.ends_with('/')) mirror.pop_back();
  return fmt::format("{}/{}/{}", mirror, file.dataset, file.name);
}

fs::path cached(const std::vector<PublishedFile>& files, std::string_view split, bool download) {
  fs::path folder = cache_folder() / files.front().dataset;
  if (split != "train" && split != "test") {
    fail("{} has only the splits train and test", files.front().dataset);
  }
  for (const PublishedFile& file : files) {
    if (!file.split.empty() && file.split != split) continue;
    const fs::path path = folder / file.name;
    std::error_code absent;
    const bool present = fs::exists(path, absent);
    if (!present && !download) {
      fail(
          "{} is no file or folder here, and its {} split is not in {}: add --download to fetch it",
          file.dataset, split, folder.string());
    }
    if (download && !(present && has_checksum(path, file.md5))) {
      download_file(address_of(file), file.md5, path);
    }
  }
  return folder;
}

}  // namespace

bool InputArgument::is_published() const {
  std::error_code absent;
  return !files_of(text).empty() && (download || !fs::exists(text, absent));
}

std::string InputArgument::located(const std::string& split) const {
  if (is_published())
    return cached(files_of(text), split.empty() ? "test" : standard_split(split), download);
  if (download)
    fail("--download fetches mnist, fashion-mnist, cifar10 or cifar100, given in place of '{}'",
         text);
  return text;
}

}  // namespace transom::cli
