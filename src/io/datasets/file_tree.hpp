#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "io/archive.hpp"

namespace transom {

/// The files below a folder or inside an archive, without hidden ones such as .DS_Store.
class FileTree {
 public:
  struct File {
    /// From the root, with '/' between the parts. Files are sorted by folder, then by name.
    std::string folder;
    std::string name;
  };

  /// `deep` takes in the sub-folders. Only files whose name is `listed` are.
  static FileTree of_folder(const std::filesystem::path& folder, bool deep,
                            const NameFilter& listed);
  /// Only files whose name is `wanted` can be read.
  static FileTree of_archive(const std::filesystem::path& archive, const NameFilter& wanted);

  const std::filesystem::path& root() const { return root_; }
  const std::vector<File>& files() const { return files_; }
  /// From the root. It includes those that hold no file.
  const std::vector<std::string>& folders() const { return folders_; }
  bool is_archive() const { return is_archive_; }

  /// For messages and, in a folder, for opening.
  std::string path_of(const File& file) const;
  Bytes read(const File& file) const;
  bool is_empty(const File& file) const;

 private:
  std::filesystem::path root_;
  std::vector<File> files_;
  std::vector<std::string> folders_;
  bool is_archive_ = false;
  /// Of an archive's files, in the same order.
  std::vector<Bytes> contents_;
};

/// "a/b" and "c" for "a/b/c"; "" and "c" for "c".
FileTree::File split_last_part(std::string_view path);

}  // namespace transom
