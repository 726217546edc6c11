#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The file that names the classes of masks, such as classes.txt or class_dict.csv.

namespace transom {

struct MaskClass {
  std::string name;
  std::optional<uint32_t> number;
  /// As 0xRRGGBB.
  std::optional<uint32_t> colour;
};

bool names_mask_classes(std::string_view file_name);

/// A class on each line: its name and, on every line or on none, its number and its colour.
std::vector<MaskClass> parse_mask_classes(std::string_view text);

}  // namespace transom
