#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/cpu/range.hpp"
#include "tensor/volume_view.hpp"

namespace transom::cpu {

/// The same pixels as elements of another size.
template <class To, class From>
ImageView<To> view_as(const ImageView<From>& view) {
  const auto scaled = [](int64_t stride) {
    return stride * int64_t{sizeof(From)} / int64_t{sizeof(To)};
  };
  return {reinterpret_cast<To*>(view.data),
          view.images,
          view.rows,
          view.columns,
          view.channels,
          scaled(view.image_stride),
          scaled(view.row_stride),
          scaled(view.column_stride),
          scaled(view.channel_stride)};
}

/// Images whose type is known only at run time. The strides of `bytes` count bytes.
template <class Byte>
struct AnyImages {
  ImageView<Byte> bytes;
  DType dtype;

  AnyImages(const ImageView<Byte>& view, DType type) : bytes(view), dtype(type) {}
  template <class T>
  AnyImages(const ImageView<T>& view)
      : bytes(view_as<Byte>(view)), dtype(dtype_of<std::remove_const_t<T>>()) {}

  /// Whether kernels that take consecutive channels of T can use it where it lies.
  template <class T>
  bool holds_pixels_of() const {
    return dtype == dtype_of<T>() && (bytes.channel_stride == sizeof(T) || bytes.channels == 1);
  }
  AnyImages channels(Range range) const { return {some_channels(bytes, range), dtype}; }
};

using Source = AnyImages<const std::byte>;
using Destination = AnyImages<std::byte>;

/// The stacks of a view from `stacks_of<std::byte>`, whose strides count elements of `dtype`.
template <class Byte>
VolumeView<Byte> in_bytes(VolumeView<Byte> view, DType dtype) {
  ImageView<Byte>& planes = view.planes;
  for (int64_t* stride : {&view.volume_stride, &planes.image_stride, &planes.row_stride,
                          &planes.column_stride, &planes.channel_stride}) {
    *stride *= size_of(dtype);
  }
  return view;
}

}  // namespace transom::cpu
