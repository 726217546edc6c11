#include "port/python_text.hpp"

#include <fmt/ranges.h>

#include <cmath>

#include "io/strings.hpp"

namespace transom::porting {
namespace {

constexpr size_t kLineWidth = 100;
constexpr size_t kIndent = 4;

/// Lays out the line's longest list of arguments or items below it, as Python's formatters do.
std::string broken(const std::string& line, size_t margin) {
  const std::string pad(margin, ' ');
  if (margin + line.size() <= kLineWidth || line.starts_with('#')) return pad + line + "\n";
  // The opening bracket, the commas and the closing bracket.
  std::vector<size_t> longest;
  std::vector<size_t> marks;
  int depth = 0;
  for (size_t i = 0; i < line.size(); ++i) {
    const char letter = line[i];
    if (letter == '"') {
      for (++i; i < line.size() && line[i] != '"'; ++i) i += line[i] == '\\' ? 1 : 0;
    } else if (letter == '(' || letter == '[') {
      if (depth++ == 0) marks = {i};
    } else if (letter == ',' && depth == 1) {
      marks.push_back(i);
    } else if ((letter == ')' || letter == ']') && --depth == 0) {
      marks.push_back(i);
      if (longest.empty() || i - marks[0] > longest.back() - longest[0]) longest = marks;
    }
  }
  if (longest.empty()) return pad + line + "\n";
  const auto between = [&](size_t before, size_t after) {
    return std::string(
        strings::trim(std::string_view(line).substr(before + 1, after - before - 1)));
  };
  std::string text = pad + line.substr(0, longest[0] + 1) + "\n";
  const std::string inside = between(longest[0], longest.back());
  if (longest.size() == 2 || margin + kIndent + inside.size() <= kLineWidth) {
    text += broken(inside, margin + kIndent);
  } else {
    for (size_t i = 1; i < longest.size(); ++i)
      text += broken(between(longest[i - 1], longest[i]) + ",", margin + kIndent);
  }
  return text + pad + line.substr(longest.back()) + "\n";
}

}  // namespace

std::string number(double value) {
  const auto single = static_cast<float>(value);
  return fmt::format(fmt::runtime(std::isfinite(single) ? "{}" : R"(float("{}"))"), single);
}

std::string plus(int64_t value) {
  return value == 0 ? "" : fmt::format(" {} {}", value < 0 ? '-' : '+', std::abs(value));
}

std::string compact(const Shape& numbers) {
  const bool are_alike = std::count(numbers.begin(), numbers.end(), numbers[0]) == numbers.rank();
  return are_alike ? std::to_string(numbers[0]) : tuple(numbers);
}

std::string list(const Shape& numbers) {
  return fmt::format("[{}]", fmt::join(numbers, ", "));
}

std::string tuple(const Shape& numbers) {
  return fmt::format("({}{})", fmt::join(numbers, ", "), numbers.rank() == 1 ? "," : "");
}

Shape from_axis(const Shape& numbers, int first) {
  return Shape(std::span(numbers.begin() + first, numbers.end()));
}

std::string quoted(std::string_view text) {
  // This escapes as Python does: quotes, control characters, and bytes that are not UTF-8.
  return fmt::format("{:?}", text);
}

std::string snake_case(std::string_view name) {
  std::string words;
  for (const char letter : strings::lower(name)) {
    if ((letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9')) {
      words += letter;
    } else if (!words.ends_with('_')) {
      words += '_';
    }
  }
  return std::string(strings::trim(words, "_"));
}

std::string indented(const std::vector<std::string>& lines, int depth) {
  std::string text;
  for (const std::string& line : lines) {
    const size_t own = line.find_first_not_of(' ');
    text += line.empty() ? "\n" : broken(line.substr(own), depth * kIndent + own);
  }
  return text;
}

}  // namespace transom::porting
