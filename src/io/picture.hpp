#pragma once

#include <string_view>
#include <vector>

#include "tensor/image_view.hpp"
#include "transom/image.hpp"

// What the codecs and the code that works on pictures share.

namespace transom {

/// 16384 x 16384: above any camera's pictures, and 3 GiB as float32 RGB.
constexpr int64_t kMaxPixels = int64_t{1} << 28;

/// Throws unless both sides are positive and the area is within `kMaxPixels`.
void check_picture_size(int64_t height, int64_t width);

/// Throws, in the name of `function`, unless the tensor is a picture on the CPU.
void check_picture(std::string_view function, const Tensor& picture);

/// Throws if a file is shorter than the `least` bytes that its header's claim of `size` needs.
void check_can_hold(std::string_view file, int64_t least, ImageSize size);

/// A picture as a batch of one.
template <class T>
ImageView<T> picture_view(const Tensor& picture) {
  const Shape& size = picture.shape();
  const Strides& stride = picture.strides();
  return {picture.data<T>(), 1, size[0], size[1], size[2], 0, stride[0], stride[1], stride[2]};
}

/// A row, a matrix, an image or a batch, as a view with the axes N, C, H, W.
Tensor as_nchw(const Tensor& tensor, Layout layout);

/// What a JPEG has in front of its EXIF block.
constexpr std::string_view kExifMark("Exif\0\0", 6);

/// The first frame or page of a file.
struct StoredPicture {
  /// Row-major grey or RGB. A second or fourth channel is alpha.
  Tensor pixels;
  /// From the TIFF header on; empty if the file has none.
  std::string exif;
  /// EXIF's code, for a format that holds it outside such a block.
  int orientation = 1;
  /// Not empty if the pixels are one channel of indices into it.
  std::vector<Colour> palette;
};

/// A file's pixels without alpha, not yet turned upright, and with `orientation` taken from EXIF.
/// A mask keeps the indices of the palette of a PNG, TIFF or BMP, and is its alpha if it has
/// nothing else.
StoredPicture decode_unturned(std::string_view bytes, bool is_mask = false);
Tensor turned_upright(const Tensor& pixels, int orientation);

StoredPicture decode_png(std::string_view bytes, bool keeps_indices = false);
StoredPicture decode_jpeg(std::string_view bytes);
StoredPicture decode_gif(std::string_view bytes);
StoredPicture decode_webp(std::string_view bytes);
StoredPicture decode_tiff(std::string_view bytes, bool keeps_indices = false);
StoredPicture decode_bmp(std::string_view bytes, bool keeps_indices = false);
StoredPicture decode_pnm(std::string_view bytes);

}  // namespace transom
