// BMP without compression: a header, a palette, and rows that are padded to four bytes.

#include <algorithm>
#include <array>

#include "io/bytes.hpp"
#include "io/picture.hpp"
#include "runtime/fail.hpp"
#include "runtime/integer_math.hpp"

namespace transom {
namespace {

/// Where the header has its fields. The masks of red, green, blue and alpha follow each other.
enum Field : uint8_t {
  kPixelsAt = 10,
  kHeaderBytes = 14,
  kWidth = 18,
  kHeight = 22,
  kBits = 28,
  kCompression = 30,
  kColours = 46,
  kMasks = 54
};

/// 0 if the file ends before it.
int64_t field(std::string_view bytes, size_t at) {
  return at + 4 <= bytes.size() ? little_endian<uint32_t>(bytes.substr(at)) : 0;
}

/// Throws unless the pixels are indices, or bytes in the order blue, green, red.
void check_packing(std::string_view bytes, int bits) {
  if (bits == 16 || kHeaderBytes + field(bytes, kHeaderBytes) < kMasks) {
    fail("the BMP has 16 bits a pixel or the header of OS/2: save it as PNG");
  }
  if (bits != 1 && bits != 2 && bits != 4 && bits != 8 && bits != 24 && bits != 32) {
    fail("cannot decode the BMP: it is damaged, as it claims {} bits a pixel", bits);
  }
  constexpr int64_t kWithMasks = 3;
  const bool has_usual_masks =
      bits == 32 && field(bytes, kCompression) == kWithMasks && field(bytes, kMasks) == 0xFF0000 &&
      field(bytes, kMasks + 4) == 0xFF00 && field(bytes, kMasks + 8) == 0xFF;
  if (field(bytes, kCompression) != 0 && !has_usual_masks) {
    fail("the BMP is compressed, or packs its colours in a rare way: save it as PNG");
  }
}

bool has_alpha(std::string_view bytes) {
  return field(bytes, kCompression) != 0 &&
         kHeaderBytes + field(bytes, kHeaderBytes) >= kMasks + 16 &&
         field(bytes, kMasks + 12) == 0xFF000000;
}

/// Blue, green and red. Indices past the palette's end are black, as in Pillow.
using Palette = std::array<std::array<uint8_t, 3>, 256>;

Palette palette_of(std::string_view bytes, int bits, ImageSize size) {
  const int64_t start = kHeaderBytes + field(bytes, kHeaderBytes);
  const int64_t listed = field(bytes, kColours);
  const int64_t colours = listed > 0 ? std::min<int64_t>(listed, 1 << bits) : 1 << bits;
  check_can_hold(bytes, start + 4 * colours, size);
  Palette palette{};
  for (int64_t index = 0; index < colours; ++index) {
    std::copy_n(&bytes[start + 4 * index], 3, palette[index].begin());
  }
  return palette;
}

bool is_grey(const Palette& palette) {
  return std::all_of(palette.begin(), palette.end(), [](const auto& colour) {
    return colour[0] == colour[1] && colour[1] == colour[2];
  });
}

}  // namespace

StoredPicture decode_bmp(std::string_view bytes, bool keeps_indices) {
  if (bytes.size() < kMasks) fail("cannot decode the BMP: the file is cut short");
  const int bits = little_endian<uint16_t>(bytes.substr(kBits));
  check_packing(bytes, bits);
  const int64_t height = static_cast<int32_t>(field(bytes, kHeight));
  const ImageSize size{std::abs(height), static_cast<int32_t>(field(bytes, kWidth))};
  check_picture_size(size.height, size.width);
  const int64_t row_bytes = 4 * ceil_div(size.width * bits, 32);
  check_can_hold(bytes, field(bytes, kPixelsAt) + size.height * row_bytes, size);

  const bool has_palette = bits <= 8;
  Palette palette = has_palette ? palette_of(bytes, bits, size) : Palette{};
  // The format has no grey or black-and-white pictures but those with such a palette.
  const bool is_plain_grey = is_grey(palette) && (bits == 1 || palette[1][0] == 1);
  std::vector<Colour> kept;
  for (size_t index = 0; keeps_indices && has_palette && !is_plain_grey && index < palette.size();
       ++index) {
    kept.push_back({palette[index][2], palette[index][1], palette[index][0]});
    palette[index].fill(static_cast<uint8_t>(index));
  }
  const int channels = has_palette && is_grey(palette) ? 1 : has_alpha(bytes) ? 4 : 3;
  const Tensor pixels = Tensor::empty({size.height, size.width, channels}, DType::uint8);
  const auto* stored = reinterpret_cast<const uint8_t*>(&bytes[field(bytes, kPixelsAt)]);
  uint8_t* to = pixels.data<uint8_t>();
  for (int64_t row = 0; row < size.height; ++row) {
    // The bottom row comes first, unless the height is negative.
    const uint8_t* line = stored + (height > 0 ? size.height - 1 - row : row) * row_bytes;
    for (int64_t bit = 0; bit < size.width * bits; bit += bits) {
      const uint8_t* colour = line + bit / 8;
      if (has_palette) colour = palette[*colour >> (8 - bits - bit % 8) & ((1 << bits) - 1)].data();
      to = std::reverse_copy(colour, colour + std::min(channels, 3), to);
      if (channels == 4) *to++ = colour[3];
    }
  }
  return {.pixels = pixels, .palette = kept};
}

}  // namespace transom
