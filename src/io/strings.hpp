#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace transom::strings {

constexpr std::string_view kSpaces = " \t\r\n";

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

inline std::string_view trim(std::string_view text, std::string_view unwanted = kSpaces) {
  const size_t first = text.find_first_not_of(unwanted);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(unwanted) + 1 - first);
}

/// Changes ASCII letters only, whatever the locale.
inline std::string lower(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return result;
}

/// With '?' for each control character, which a terminal would obey.
inline std::string printable(std::string_view text) {
  std::string result;
  for (const unsigned char byte : text) {
    // UTF-8 spells U+0080 to U+009F in two bytes.
    const bool is_high_control = result.ends_with('\xC2') && byte >= 0x80 && byte < 0xA0;
    if (is_high_control) result.pop_back();
    result += is_high_control || byte < ' ' || byte == 0x7F ? '?' : static_cast<char>(byte);
  }
  return result;
}

/// The pieces between any of the separators, empty ones included.
inline std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  for (size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find_first_of(separators);
    pieces.push_back(text.substr(0, end));
  }
  return pieces;
}

/// The same without the empty ones.
inline std::vector<std::string_view> words(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  while (true) {
    const size_t start = text.find_first_not_of(separators);
    if (start == std::string_view::npos) return pieces;
    text.remove_prefix(start);
    text.remove_prefix(pieces.emplace_back(text.substr(0, text.find_first_of(separators))).size());
  }
}

inline std::string join(const std::vector<std::string>& pieces, std::string_view between = ", ") {
  std::string text;
  for (const std::string& piece : pieces) {
    if (&piece != pieces.data()) text += between;
    text += piece;
  }
  return text;
}

/// The number that all of `text` spells, if it does and T can hold it.
template <class T>
std::optional<T> to_number(std::string_view text) {
  T value{};
  const char* end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, value);
  return result.ec == std::errc{} && result.ptr == end ? std::optional(value) : std::nullopt;
}

}  // namespace transom::strings
