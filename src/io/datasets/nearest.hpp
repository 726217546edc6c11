#pragma once

#include "io/picture.hpp"

namespace transom {

/// Each new pixel is the old one under its centre, so classes are never mixed. The tensor is
/// height x width x any channels of T.
template <class T>
Tensor resize_nearest(const Tensor& picture, ImageSize size) {
  const ImageView<const T> from = picture_view<const T>(picture);
  if (size == ImageSize{from.rows, from.columns}) return picture;
  Tensor result = Tensor::empty({size.height, size.width, from.channels}, picture.dtype());
  T* to = result.data<T>();
  for (int64_t row = 0; row < size.height; ++row) {
    const int64_t y = (2 * row + 1) * from.rows / (2 * size.height);
    for (int64_t column = 0; column < size.width; ++column) {
      const int64_t x = (2 * column + 1) * from.columns / (2 * size.width);
      for (int64_t channel = 0; channel < from.channels; ++channel)
        *to++ = *from.at(0, y, x, channel);
    }
  }
  return result;
}

}  // namespace transom
