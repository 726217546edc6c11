#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "io/datasets/readers.hpp"

// Telling which folders of a download are splits, which are classes, and which only wrap others.

namespace transom {

struct Folder;
using Folders = std::vector<const Folder*>;

struct Folder {
  std::string name;
  /// Those that lie in the folder itself.
  Files pictures;
  Files other_files;
  std::map<std::string, std::unique_ptr<Folder>, std::less<>> children;
  /// The children with pictures at any depth, in sorted order.
  Folders pictured;
  /// These count the sub-folders in.
  int64_t picture_count = 0;
  int64_t file_count = 0;

  /// Appends one of the two lists of files, of this folder and of all below it.
  void collect(Files Folder::*list, Files& files) const;
};

/// The root of the tree's folders. It points into `tree`.
Folder folders_of(const FileTree& tree);

struct SplitLayout {
  /// Empty if there are no folders for splits.
  std::map<std::string_view, Folders> splits;
  /// Set if the folders could be splits as well as classes. It says what was found.
  std::string doubt;
};

SplitLayout find_splits(const Folder& root);

struct ClassLayout {
  /// With those that are empty. None if the pictures have no folders for their classes.
  Folders classes;
  /// Set if there are folders, but they are not safely classes. It says what was found.
  std::string doubt;
};

/// For one split, or for data without any. `known` has the classes of the training split.
ClassLayout find_classes(const Folder& start, const std::set<std::string>& known);

}  // namespace transom
