#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "io/strings.hpp"
#include "runtime/fail.hpp"

namespace transom {

/// Calls `read()`, and puts the file's name in front of any error.
template <class Read>
auto naming_file(std::string_view name, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    fail("{}: {}", name, error.what());
  }
}

/// Text from a file, made fit for a message: short, and without control characters.
inline std::string excerpt(std::string_view text) {
  constexpr size_t kLongest = 60;  // Leaves room for the rest of the message on a line or two.
  size_t length = std::min(text.size(), kLongest);
  const auto continues_a_character = [](char byte) { return (byte & 0xC0) == 0x80; };
  while (length > 0 && length < text.size() && continues_a_character(text[length])) --length;
  const std::string shown = strings::printable(text.substr(0, length));
  return shown + (length < text.size() ? "..." : "");
}

/// Excerpts of the first names, and how many more there are.
std::string excerpt_list(const std::vector<std::string>& names, size_t most = 10);

/// Such as "1 file" or "3 classes".
std::string count_in_words(int64_t count, std::string_view noun);

}  // namespace transom
