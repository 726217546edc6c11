#pragma once

#include <map>
#include <string>
#include <vector>

#include "io/datasets/readers.hpp"

// Telling which folders hold images and their targets, and which two files are a pair.

namespace transom {

struct FilePair {
  const FileTree::File* image;
  const FileTree::File* target;
};

struct PairLayout {
  struct Split {
    std::vector<FilePair> pairs;
    /// Name the files that have no partner.
    std::vector<std::string> notes;
  };

  /// None if no such folders were found.
  Targets kind = Targets::none;
  /// Such as "images/ and masks/".
  std::string folders;
  /// Data without splits has one, whose name is empty.
  std::map<std::string_view, Split> splits;
};

/// Throws if a pairing is in doubt. With `may_reconstruct`, folders that could as well be classes
/// are no pairs.
PairLayout find_pairs(const FileTree& tree, bool may_reconstruct);

}  // namespace transom
