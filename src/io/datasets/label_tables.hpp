#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "io/datasets/readers.hpp"

// Labels from a file beside the pictures, such as labels.csv or Hugging Face's metadata.jsonl.

namespace transom {

/// Whether a file of this name may be such a table.
bool may_hold_labels(std::string_view file_name);

struct TableQuery {
  Files tables;
  Files pictures;
  /// Where folders are splits: the one that `pictures` are, and the pictures of the others.
  std::string_view split;
  Files other_pictures;
  /// The tables that lie in the split's own folder.
  Files own_tables;

  bool lies_in_split(const FileTree::File& table) const;
  bool is_for_other_split(const FileTree::File& table) const;
};

struct TableLabels {
  struct Entry {
    std::string label;
    /// Those that the table's name or one of its columns gives.
    std::set<std::string_view> splits;
  };

  /// Empty unless some picture has a label.
  std::map<const FileTree::File*, Entry> entries;
  /// The tables that name pictures.
  Files used;
  std::vector<std::string> notes;
  /// Set if a table gives no usable labels. It says why.
  std::string doubt;
};

TableLabels read_label_tables(const FileTree& tree, const TableQuery& query);

}  // namespace transom
