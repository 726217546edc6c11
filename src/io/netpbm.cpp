// Netpbm's PBM, PGM and PPM: "P1" to "P3" spell their values out, and "P4" to "P6" store bytes.

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "io/picture.hpp"
#include "runtime/fail.hpp"
#include "runtime/integer_math.hpp"

namespace transom {
namespace {

[[noreturn]] void refuse() {
  fail("cannot decode the PPM or PGM: the file is cut short or damaged");
}

/// Takes a number from the front, behind any spaces and comments. A bitmap's need no spaces between
/// them, and so are `one_digit`.
int64_t take_number(std::string_view& text, bool one_digit = false) {
  const auto skip_to = [&](size_t at) {
    if (at == std::string_view::npos) refuse();
    text.remove_prefix(at);
  };
  while (skip_to(text.find_first_not_of(" \t\r\n\v\f")), text.front() == '#') {
    skip_to(text.find_first_of("\r\n"));
  }
  uint32_t value = 0;
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + (one_digit ? 1 : text.size()), value);
  if (error != std::errc()) refuse();
  text.remove_prefix(end - text.data());
  return value;
}

/// What each stored value becomes. In a bitmap, 1 is black.
std::array<uint8_t, 256> levels_for(int64_t largest, bool is_bitmap) {
  if (is_bitmap) return {255};
  std::array<uint8_t, 256> levels{};
  for (int value = 0; value < 256; ++value) {
    levels[value] = std::min(std::lrint(static_cast<double>(value) / largest * 255), 255L);
  }
  return levels;
}

}  // namespace

StoredPicture decode_pnm(std::string_view bytes) {
  const int kind = bytes[1] - '1';
  const bool is_text = kind < 3;
  const bool is_bitmap = kind % 3 == 0;
  const int64_t channels = kind % 3 == 2 ? 3 : 1;
  std::string_view rest = bytes.substr(2);
  const int64_t width = take_number(rest);
  const int64_t height = take_number(rest);
  const int64_t largest = is_bitmap ? 1 : take_number(rest);
  if (largest < 1 || largest > 255) {
    fail("the white of the PPM or PGM is {}, not from 1 to 255: save it as PNG", largest);
  }
  check_picture_size(height, width);
  // One space ends the header.
  if (rest.empty()) refuse();
  rest.remove_prefix(1);
  const int64_t row_bytes = is_bitmap && !is_text ? ceil_div(width, 8) : width * channels;
  check_can_hold(bytes, std::ssize(bytes) - std::ssize(rest) + height * row_bytes, {height, width});

  const std::array<uint8_t, 256> levels = levels_for(largest, is_bitmap);
  const Tensor pixels = Tensor::empty({height, width, channels}, DType::uint8);
  const auto* stored = reinterpret_cast<const uint8_t*>(rest.data());
  uint8_t* to = pixels.data<uint8_t>();
  for (int64_t row = 0; row < height; ++row, stored += row_bytes) {
    for (int64_t at = 0; at < width * channels; ++at) {
      const int64_t value = is_text     ? take_number(rest, is_bitmap)
                            : is_bitmap ? stored[at / 8] >> (7 - at % 8) & 1
                                        : stored[at];
      if (is_text && value > largest) refuse();
      *to++ = levels[value];
    }
  }
  return {pixels};
}

}  // namespace transom
