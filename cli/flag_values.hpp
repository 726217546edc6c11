#pragma once

#include <algorithm>
#include <charconv>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "output.hpp"
#include "transom/inputs.hpp"

// From the text of a flag to its value.

namespace transom::cli {

/// The decimal number that all of `text` spells, if it does and T can hold it.
template <class T>
std::optional<T> parse_number(const std::string& text) {
  T value{};
  const char* end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, value);
  return result.ec == std::errc{} && result.ptr == end ? std::optional(value) : std::nullopt;
}

/// Such as "0,2" or "(0.49, 0.48, 0.45)". Empty unless all are numbers.
template <class T>
std::vector<T> parse_list(std::string text) {
  std::replace_if(
      text.begin(), text.end(),
      [](char letter) { return std::string_view("[](),").find(letter) != std::string_view::npos; },
      ' ');
  std::vector<T> numbers;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    const std::optional<T> number = parse_number<T>(word);
    if (!number) return {};
    numbers.push_back(*number);
  }
  return numbers;
}

inline std::vector<float> parse_per_channel(std::string_view flag, const std::string& text) {
  std::vector<float> numbers = parse_list<float>(text);
  if (numbers.empty()) fail("{} takes one number, or one a channel, but got '{}'", flag, text);
  return numbers;
}

/// "32" or "48x64", as height and width.
inline ImageSize parse_image_size(const std::string& text) {
  const std::optional<int64_t> side = parse_number<int64_t>(text);
  const Shape shape = side ? Shape{*side, *side} : parse_shape(text).value_or(Shape{});
  if (shape.rank() != 2 || shape[0] < 1 || shape[1] < 1) {
    fail("--resize takes a size such as 32, or height x width such as 48x64, but got '{}'", text);
  }
  return {shape[0], shape[1]};
}

}  // namespace transom::cli
