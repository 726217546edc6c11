#pragma once

#include <cstdint>

#include "geometry/windows.hpp"
#include "tensor/image_view.hpp"

namespace transom {

/// A batch of volumes. Each is a stack of planes, which kernels take as a batch of images.
template <class T>
struct VolumeView {
  /// The planes of the first volume.
  ImageView<T> planes;
  int64_t volumes = 1;
  int64_t volume_stride = 0;

  constexpr ImageView<T> operator[](int64_t volume) const {
    ImageView<T> own = planes;
    if (own.data != nullptr) own.data += volume * volume_stride;
    return own;
  }
  constexpr T* at(int64_t volume, const Point& point, int64_t channel = 0) const {
    return planes.at(point[0], point[1], point[2], channel) + volume * volume_stride;
  }
  constexpr Point sizes() const { return {planes.images, planes.rows, planes.columns}; }
  constexpr int64_t points() const { return planes.images * planes.rows * planes.columns; }

  constexpr operator VolumeView<const T>() const requires(!std::is_const_v<T>) {
    return {planes, volumes, volume_stride};
  }
};

/// The view of a tensor of T whose axes are N, D, H, W, C, or N, H, W, C for volumes of one plane.
template <class T>
VolumeView<T> volume_view(const Tensor& tensor) {
  const Shape& size = tensor.shape();
  const Strides& stride = tensor.strides();
  if (size.rank() < 5) {
    ImageView<T> planes = image_view<T>(tensor);
    planes.images = 1;
    return {planes, size[0], stride[0]};
  }
  return {{static_cast<T*>(tensor.raw_data()), size[1], size[2], size[3], size[4], stride[1],
           stride[2], stride[3], stride[4]},
          size[0],
          stride[0]};
}

}  // namespace transom
