#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace transom {

/// A name on each line, as editors and spreadsheets save such a list.
std::vector<std::string> parse_class_names(std::string_view text);
std::vector<std::string> read_class_names(const std::filesystem::path& path);

}  // namespace transom
