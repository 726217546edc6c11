#pragma once

#include <string_view>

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

/// Pixels of uint8 or uint16, in any shape, as the nearest uint8.
Tensor to_eight_bits(const Tensor& pixels);

/// A picture as a batch of one.
template <class T>
ImageView<T> picture_view(const Tensor& picture) {
  const Shape& size = picture.shape();
  const Strides& stride = picture.strides();
  return {picture.data<T>(), 1, size[0], size[1], size[2], 0, stride[0], stride[1], stride[2]};
}

/// A row, a matrix, an image or a batch, as a view with the axes N, C, H, W.
Tensor as_nchw(const Tensor& tensor, Layout layout);

/// Pixels as the file stores them, and its EXIF block from the TIFF header on, if it has one.
struct StoredPicture {
  Tensor pixels;
  std::string exif;
};

StoredPicture decode_png(std::string_view bytes);
StoredPicture decode_jpeg(std::string_view bytes);

}  // namespace transom
