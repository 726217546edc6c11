#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace transom {

/// A name on each line, as editors and spreadsheets save such a list.
std::vector<std::string> parse_class_names(std::string_view text);

/// ImageNet's lists put a WordNet number in front of each name, as in "n01440764 tench".
struct ClassName {
  std::string_view wordnet_id;
  /// What people read: the rest, if there is any.
  std::string_view words;
};

ClassName split_class_name(std::string_view name);

}  // namespace transom
