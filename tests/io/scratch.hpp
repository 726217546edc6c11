#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <set>
#include <string>

#include "support/refusal.hpp"
#include "transom/files.hpp"

namespace transom::test {

/// A test with an empty folder of its own.
class InScratchFolder : public testing::Test {
 protected:
  InScratchFolder() {
    std::string name = (std::filesystem::temp_directory_path() / "transom-test-XXXXXX").string();
    if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("no temporary folder");
    folder = name;
  }
  ~InScratchFolder() override { std::filesystem::remove_all(folder); }

  /// Writes a file, and the folders above it.
  std::filesystem::path put(const std::string& name, std::string_view bytes) const {
    std::filesystem::path path = folder / name;
    std::filesystem::create_directories(path.parent_path());
    write_file(path, bytes);
    return path;
  }

  /// Everything below the folder, but not folders themselves.
  std::set<std::string> files() const {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      if (!entry.is_directory()) names.insert(entry.path().lexically_relative(folder).string());
    }
    return names;
  }

  std::filesystem::path folder;
};

#define EXPECT_REFUSED(statement, cause) \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, cause, ::transom::test::refusal([&] { statement; }))

/// An IDX file of uint8.
inline std::string idx_file(std::initializer_list<uint32_t> sizes, std::string_view values) {
  std::string file{'\0', '\0', '\x08', static_cast<char>(sizes.size())};
  for (const uint32_t size : sizes) {
    for (const int shift : {24, 16, 8, 0}) file += static_cast<char>(size >> shift);
  }
  return file.append(values);
}

/// Binary CIFAR-10 records. Image i has the label i % 10, and i, i + 1, i + 2 as red, green, blue.
inline std::string cifar_file(int images) {
  std::string file;
  for (int i = 0; i < images; ++i) {
    file += static_cast<char>(i % 10);
    for (int channel = 0; channel < 3; ++channel) file.append(1024, static_cast<char>(i + channel));
  }
  return file;
}

}  // namespace transom::test
