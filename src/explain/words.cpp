#include "explain/words.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace transom::explaining {

std::string with_commas(Count count) {
  if (count >= 0x1p63L) return fmt::format("{:.3g}", static_cast<double>(count));
  std::string digits = std::to_string(static_cast<int64_t>(count));
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

std::string counted(Count count, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(count), noun,
                     count == 1            ? ""
                     : noun.ends_with('s') ? "es"
                                           : "s");
}

std::string byte_size(Count bytes) {
  if (bytes < 1024) return with_commas(bytes) + " B";
  std::string_view prefixes = "KMGTPE";
  while ((bytes /= 1024) >= 1024 && prefixes.size() > 1) prefixes.remove_prefix(1);
  return fmt::format("{:.1f} {}iB", static_cast<double>(bytes), prefixes[0]);
}

std::string number(double value) {
  // Beyond this, doubles are too far apart to say that one was meant as a whole number.
  constexpr double kLargestExact = 0x1p53;
  if (std::isnan(value)) return "nan";
  const bool whole = value == std::floor(value) || std::abs(value) >= 1000;
  if (whole && std::abs(value) <= kLargestExact) return fmt::format("{:.0f}", value + 0.0);
  return fmt::format("{:.4g}", value);
}

std::string in_words(const std::vector<std::string>& items) {
  if (items.size() < 2) return strings::join(items, "");
  return strings::join({items.begin(), items.end() - 1}, ", ") + " and " + items.back();
}

std::string_view cell_name(size_t axis, size_t spatial_axes) {
  constexpr std::array kNames{"plane", "row", "column"};
  return kNames.at(kNames.size() - spatial_axes + axis);
}

std::array<std::string_view, 2> side_names(size_t axis, size_t spatial_axes) {
  constexpr std::array<std::string_view, 2> kNames[]{
      {"front", "back"}, {"top", "bottom"}, {"left", "right"}};
  return kNames[std::size(kNames) - spatial_axes + axis];
}

std::string styled(std::string_view text, Style style, bool colour) {
  // Reverse video and the terminal's own palette read well on a light or a dark background.
  constexpr std::string_view kCodes[] = {"", "1", "2", "1;7", "1;31"};
  if (!colour || style == Style::plain) return std::string(text);
  return fmt::format("\x1B[{}m{}\x1B[0m", kCodes[static_cast<int>(style)], text);
}

std::string format_facts(const std::vector<Fact>& facts, bool colour) {
  size_t indent = 0;
  for (const Fact& fact : facts) indent = std::max(indent, fact.label.size() + 2);
  const size_t width = kTextColumns - indent;
  std::string text;
  for (const Fact& fact : facts) {
    std::string margin = styled(fact.label, fact.warning ? Style::warning : Style::bold, colour) +
                         std::string(indent - fact.label.size(), ' ');
    for (std::string_view line : fact.lines) {
      while (!line.empty()) {
        size_t end = line.size() <= width ? line.size() : line.rfind(' ', width);
        if (end == std::string_view::npos) end = std::min(line.find(' '), line.size());
        text += fmt::format("{}{}\n", margin, line.substr(0, end));
        margin.assign(indent, ' ');
        line.remove_prefix(std::min(end + 1, line.size()));
      }
    }
  }
  return text;
}

}  // namespace transom::explaining
