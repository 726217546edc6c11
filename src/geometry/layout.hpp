#pragma once

#include <cstdint>

#include "transom/operation.hpp"

namespace transom {

/// One number for each axis of a batch of signals, images or volumes, whatever their order.
struct ImageAxes {
  int64_t batch = 1;
  int64_t height = 1;
  int64_t width = 1;
  int64_t channels = 1;
  int64_t depth = 1;

  /// The last `spatial_axes` of the depth, the height and the width.
  Shape spatial(int spatial_axes) const {
    const int64_t all[]{depth, height, width};
    return Shape(std::span(all).last(std::clamp(spatial_axes, 1, kMaxSpatialAxes)));
  }

  static ImageAxes of(int64_t batch, const Shape& spatial, int64_t channels) {
    const int count = spatial.rank();
    return {batch, count > 1 ? spatial[count - 2] : 1, spatial[count - 1], channels,
            count > 2 ? spatial[0] : 1};
  }
};

/// Names the sizes or strides of a tensor, which has a batch axis if its rank leaves room for one.
inline ImageAxes name_axes(const Shape& values, Layout layout, int spatial_axes) {
  const int first = values.rank() - 1 - spatial_axes;
  const bool channels_last = layout == Layout::nhwc;
  const int64_t* spatial = values.begin() + first + (channels_last ? 0 : 1);
  return ImageAxes::of(first == 1 ? values[0] : 1, Shape(std::span(spatial, spatial_axes)),
                       values[channels_last ? values.rank() - 1 : first]);
}

/// The reverse of `name_axes`.
inline Shape order_axes(const ImageAxes& axes, Layout layout, int spatial_axes,
                        bool batched = true) {
  Shape values;
  if (batched) values.push_back(axes.batch);
  if (layout == Layout::nchw) values.push_back(axes.channels);
  for (const int64_t value : axes.spatial(spatial_axes)) values.push_back(value);
  if (layout == Layout::nhwc) values.push_back(axes.channels);
  return values;
}

/// One number of each spatial axis, as in `sizes_of(axes, &Axis::kernel)`.
inline Shape sizes_of(const Axes& axes, int64_t Axis::*member) {
  Shape sizes;
  for (const Axis& axis : axes) sizes.push_back(axis.*member);
  return sizes;
}

/// "depth", "height" or "width"; a signal's one axis is its "length".
constexpr const char* axis_name(int axis, int spatial_axes) {
  constexpr const char* kNames[]{"depth", "height", "width"};
  return spatial_axes == 1 ? "length" : kNames[kMaxSpatialAxes - spatial_axes + axis];
}

}  // namespace transom
