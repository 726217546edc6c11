// Our code about the picture libraries: sizes, alpha, the EXIF turn, channels and resizing.

#define ZLIB_CONST
#include <zlib.h>

#include "fuzz/tensors.hpp"
#include "io/formats.hpp"
#include "transom/loader.hpp"

namespace transom::fuzz {
namespace {

// A valid file of a few kilobytes can hold more, at great cost and by no other path.
constexpr int64_t kMostPixels = 1 << 16;

uint32_t big_endian_at(std::string_view bytes, size_t at) {
  return __builtin_bswap32(little_endian<uint32_t>(bytes.substr(at)));
}

/// No change to a chunk would get past its checksum.
std::string with_png_checksums(std::string png) {
  constexpr size_t kFrameBytes = 12;  // Length, type and checksum.
  for (size_t at = 8; at + kFrameBytes <= png.size();) {
    const size_t length = big_endian_at(png, at);
    if (length > png.size() - at - kFrameBytes) break;
    const uint32_t checksum =
        __builtin_bswap32(crc32_z(0, reinterpret_cast<const Bytef*>(&png[at + 4]), length + 4));
    std::memcpy(&png[at + 8 + length], &checksum, sizeof checksum);
    at += kFrameBytes + length;
  }
  return png;
}

}  // namespace

void try_input(std::string_view bytes) {
  const Tensor picture = decode_image(
      format_of(bytes) == Format::png ? with_png_checksums(std::string(bytes)) : bytes);
  if (picture.elements() > kMostPixels) return;
  require(have_same_bits(picture, accepted([&] { return decode_image(encode_png(picture)); })),
          "a picture reads back the same");
  const ImageSize size{1 + std::ssize(bytes) % 7, 1 + std::ssize(bytes) % 11};
  const Tensor resized = resize_picture(with_channels(picture, 4 - picture.shape()[2]), size);
  show(picture_grid(to_unit_range(resized), {.layout = Layout::nhwc}));

  const Shape& shape = picture.shape();
  if (std::max(shape[0], shape[1]) > 64 * std::min(shape[0], shape[1])) return;
  const Dataset cropped(picture.reshape({1, shape[0], shape[1], shape[2]}), {}, {},
                        {.resize = size, .crop = 0.875});
  const Augmentation changes = Augmentation::parse("flip,crop,rotate,zoom,contrast,saturation,hue");
  show(Loader(cropped, {.seed = bytes.size(), .augmentation = changes}).batch(0).images);
}

}  // namespace transom::fuzz
