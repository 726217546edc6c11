#include "io/datasets/mask_classes.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "io/class_names.hpp"
#include "io/messages.hpp"

namespace transom {
namespace {

using Cells = std::vector<std::string_view>;

constexpr std::string_view kAround = " \t\"'()[]";

std::optional<uint32_t> number_in(std::string_view cell) {
  cell = strings::trim(cell, kAround);
  // As a table of floats writes a whole number.
  if (cell.ends_with(".0")) cell.remove_suffix(2);
  return strings::to_number<uint32_t>(cell);
}

std::optional<uint32_t> hex_colour_in(std::string_view cell) {
  uint32_t colour = 0;
  const char* end = cell.data() + cell.size();
  if (cell.size() != 7 || cell[0] != '#' ||
      std::from_chars(cell.data() + 1, end, colour, 16).ptr != end)
    return std::nullopt;
  return colour;
}

/// Numbers beside a name belong to the name, as in "zone 2", unless they lead it or are a colour.
void take_cell(std::string_view cell, std::vector<std::string>& names, Cells& numbers) {
  Cells words = strings::words(cell, " ");
  const auto is_word = [](std::string_view word) {
    return !number_in(word) && !hex_colour_in(word);
  };
  const auto first = std::find_if(words.begin(), words.end(), is_word);
  auto last = std::find_if(words.rbegin(), std::make_reverse_iterator(first), is_word).base();
  if (words.end() - last < 3 && !(last != words.end() && hex_colour_in(words.back())))
    last = words.end();
  numbers.insert(numbers.end(), words.begin(), first);
  numbers.insert(numbers.end(), last, words.end());
  if (first != last) names.push_back(strings::join({first, last}, " "));
}

MaskClass class_in(std::string_view line) {
  std::vector<std::string> names;
  Cells cells;
  for (const std::string_view cell : strings::words(line, ",;:=|\t"))
    take_cell(strings::trim(cell, " \"'"), names, cells);
  // In a table, further columns of text are no part of the name.
  if (!cells.empty() && !names.empty()) names.resize(1);
  MaskClass found{strings::join(names)};
  std::vector<uint32_t> numbers;
  for (const std::string_view cell : cells) {
    if (const auto number = number_in(cell)) {
      numbers.push_back(*number);
    } else {
      found.colour = hex_colour_in(cell);
    }
  }
  const bool has_levels = numbers.size() >= 3;
  if (numbers.size() == 2 || numbers.size() > 4 ||
      (has_levels && *std::max_element(numbers.end() - 3, numbers.end()) > 255)) {
    fail("'{}' should be a name, with a class number or with red, green and blue from 0 to 255",
         excerpt(line));
  }
  if (has_levels) found.colour = numbers.end()[-3] << 16 | numbers.end()[-2] << 8 | numbers.back();
  if (numbers.size() == 1 || numbers.size() == 4) found.number = numbers.front();
  if (found.name.empty()) found.name = line;
  return found;
}

bool is_heading(const MaskClass& first, const MaskClass& second) {
  const std::string name = strings::lower(first.name);
  return !first.number && !first.colour &&
         (second.number || second.colour || name == "name" || name == "class" || name == "label");
}

}  // namespace

bool names_mask_classes(std::string_view file_name) {
  constexpr auto kStems = std::to_array<std::string_view>(
      {"classes", "classnames", "classdict", "labelmap", "labelnames", "labelcolors"});
  std::string name = strings::lower(file_name);
  std::erase_if(name, [](char letter) { return letter == '_' || letter == '-' || letter == ' '; });
  // A labels.csv usually has a row for each picture.
  if (name == "labels.txt") return true;
  return (name.ends_with(".txt") || name.ends_with(".csv") || name.ends_with(".tsv")) &&
         std::ranges::count(kStems, name.substr(0, name.size() - 4)) > 0;
}

std::vector<MaskClass> parse_mask_classes(std::string_view text) {
  std::string plain(text);
  constexpr std::string_view kNoBreakSpace = "\u00A0";
  for (size_t at = 0; (at = plain.find(kNoBreakSpace, at)) != std::string::npos;)
    std::fill_n(&plain[at], kNoBreakSpace.size(), ' ');
  std::vector<MaskClass> classes;
  for (const std::string& line : parse_class_names(plain)) {
    const bool is_comment = line.starts_with('#') && !hex_colour_in(line.substr(0, 7));
    // labelme's lists begin with a line for the pixels that have no class.
    if (is_comment || line == "__ignore__" || strings::trim(line, " \t,;\"").empty()) continue;
    classes.push_back(class_in(line));
  }
  if (classes.size() > 1 && is_heading(classes[0], classes[1])) classes.erase(classes.begin());
  if (classes.empty()) fail("it names no class");
  std::set<std::string_view> names;
  std::set<uint32_t> numbers;
  std::set<uint32_t> colours;
  for (const MaskClass& each : classes) {
    if (each.number.has_value() != classes[0].number.has_value() ||
        each.colour.has_value() != classes[0].colour.has_value()) {
      fail("only one of '{}' and '{}' has a number or a colour", excerpt(classes[0].name),
           excerpt(each.name));
    }
    if (!names.insert(each.name).second || (each.number && !numbers.insert(*each.number).second) ||
        (each.colour && !colours.insert(*each.colour).second))
      fail("'{}' has the name, number or colour of an earlier class", excerpt(each.name));
  }
  return classes;
}

}  // namespace transom
