// BMP, and Netpbm's PBM, PGM and PPM, through Leptonica.

#include <allheaders.h>

#include <memory>

#include "io/bytes.hpp"
#include "io/picture.hpp"
#include "runtime/fail.hpp"

namespace transom {
namespace {

struct PixDeleter {
  void operator()(PIX* pix) const { pixDestroy(&pix); }
};
using Pix = std::unique_ptr<PIX, PixDeleter>;

/// Leptonica would print its complaints, and the setting is the whole process's.
void silence_leptonica() {
  [[maybe_unused]] static const int earlier = setMsgSeverity(L_SEVERITY_NONE);
}

const l_uint8* data_of(std::string_view bytes) {
  return reinterpret_cast<const l_uint8*>(bytes.data());
}

/// Neither format is compressed, so a pixel takes at least a bit.
void check_claim(std::string_view bytes, ImageSize size) {
  check_picture_size(size.height, size.width);
  check_can_hold(bytes, size.height * size.width / 8, size);
}

StoredPicture pixels_of(const Pix& stored) {
  // A palette of greys gives 8 bits, and any other palette 32.
  const Pix pix(pixConvertTo8Or32(stored.get(), L_CLONE, /*warnflag=*/0));
  if (!pix) throw std::bad_alloc();
  const int64_t height = pixGetHeight(pix.get());
  const int64_t width = pixGetWidth(pix.get());
  const int64_t stored_channels = pixGetDepth(pix.get()) / 8;
  const int64_t channels = stored_channels == 1 ? 1 : 3;
  // Leptonica keeps the first byte in the top of a 32-bit word.
  pixEndianByteSwap(pix.get());
  const auto* first = reinterpret_cast<const uint8_t*>(pixGetData(pix.get()));
  const int64_t row_bytes = int64_t{4} * pixGetWpl(pix.get());
  return {
      Tensor::borrow(first, {height, width, channels}, {row_bytes, stored_channels, 1}).clone()};
}

/// Where a BMP's header has its fields. The masks of red, green, blue and alpha follow each other.
enum BmpField : uint8_t {
  kPixelsAt = 10,
  kHeaderBytes = 14,
  kWidth = 18,
  kHeight = 22,
  kBits = 28,
  kCompression = 30,
  kMasks = 54
};

/// Leptonica 1.82 swaps the red and blue of these, and refuses those with masks. They are a plain
/// array of blue, green, red and alpha, from the bottom row up unless the height is negative.
StoredPicture pixels_of_32_bit_bmp(std::string_view bytes, ImageSize size) {
  const auto field = [&](size_t at) {
    return at + 4 <= bytes.size() ? little_endian<uint32_t>(bytes.substr(at)) : 0;
  };
  constexpr uint32_t kWithMasks = 3;
  const bool has_masks = field(kCompression) == kWithMasks && field(kMasks) == 0xFF0000 &&
                         field(kMasks + 4) == 0xFF00 && field(kMasks + 8) == 0xFF;
  if (field(kCompression) != 0 && !has_masks)
    fail("the BMP packs its colours in a rare way: save it as PNG");
  check_can_hold(bytes, field(kPixelsAt) + 4 * size.height * size.width, size);
  const bool has_alpha = has_masks && kHeaderBytes + field(kHeaderBytes) >= kMasks + 16 &&
                         field(kMasks + 12) == 0xFF000000;
  const Shape shape{size.height, size.width, has_alpha ? 4 : 3};
  const auto* first = reinterpret_cast<const uint8_t*>(&bytes[field(kPixelsAt)]);
  const Tensor pixels = Tensor::borrow(first, shape, {4 * size.width, 4, 1}).clone();
  const std::span values(pixels.data<uint8_t>(), pixels.elements());
  for (size_t at = 0; at < values.size(); at += shape[2]) std::swap(values[at], values[at + 2]);
  constexpr int kUpsideDown = 4;
  return {.pixels = pixels,
          .orientation = static_cast<int32_t>(field(kHeight)) > 0 ? kUpsideDown : 1};
}

}  // namespace

StoredPicture decode_bmp(std::string_view bytes) {
  silence_leptonica();
  // Leptonica tells a BMP's size only by decoding it.
  if (bytes.size() < kMasks) fail("cannot decode the BMP: the file is cut short");
  const int bits = little_endian<uint16_t>(bytes.substr(kBits));
  constexpr uint32_t kMinHeaderBytes = kMasks - kHeaderBytes;
  if (bits == 16 || little_endian<uint32_t>(bytes.substr(kHeaderBytes)) < kMinHeaderBytes) {
    fail("the BMP has 16 bits a pixel or the header of OS/2: save it as PNG");
  }
  const int64_t height = little_endian<int32_t>(bytes.substr(kHeight));
  const ImageSize size{std::abs(height), little_endian<int32_t>(bytes.substr(kWidth))};
  check_claim(bytes, size);
  if (bits == 32) return pixels_of_32_bit_bmp(bytes, size);
  const Pix pix(pixReadMemBmp(data_of(bytes), bytes.size()));
  if (!pix) fail("cannot decode the BMP: it is cut short, damaged or compressed; save it as PNG");
  return pixels_of(pix);
}

StoredPicture decode_pnm(std::string_view bytes) {
  silence_leptonica();
  int height = 0;
  int width = 0;
  int bits = 0;
  if (readHeaderMemPnm(data_of(bytes), bytes.size(), &width, &height, nullptr, nullptr, &bits,
                       nullptr) != 0 ||
      bits > 8) {
    fail("cannot decode the PPM or PGM: it is damaged, or its white is not 255; save it as PNG");
  }
  check_claim(bytes, {height, width});
  const Pix pix(pixReadMemPnm(data_of(bytes), bytes.size()));
  if (!pix) fail("cannot decode the PPM or PGM: the file is cut short or damaged");
  return pixels_of(pix);
}

}  // namespace transom
