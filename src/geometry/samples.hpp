#pragma once

#include "geometry/layout.hpp"

// Signals, images and volumes as users give them and speak of them.

namespace transom {

/// "signal", "image" or "volume".
constexpr const char* sample_name(int spatial_axes) {
  constexpr const char* kNames[]{"signal", "image", "volume"};
  return kNames[spatial_axes - 1];
}

/// The index of the outermost spatial axis, with or without a batch axis. The others follow it.
constexpr int first_spatial_axis(int rank, Layout layout, int spatial_axes) {
  return rank - spatial_axes - (layout == Layout::nhwc ? 1 : 0);
}

inline Shape with_batch_axis(const Shape& sample) {
  Shape batch{1};
  for (const int64_t size : sample) batch.push_back(size);
  return batch;
}

/// Whether a shape has too few axes for a batch or for channels: a matrix, the planes of a volume,
/// or a lone row for a signal.
inline bool is_bare(const Shape& shape, int spatial_axes) {
  return shape.rank() == 2 || shape.rank() == spatial_axes;
}

/// A bare shape as a batch of one with one channel; any other as it is. For signals, a matrix that
/// is more than one row or column has the channels and the length in `layout`'s order.
inline Shape as_batch(const Shape& shape, Layout layout, int spatial_axes) {
  if (!is_bare(shape, spatial_axes)) return shape;
  if (shape.rank() <= spatial_axes)
    return order_axes(ImageAxes::of(1, shape, 1), layout, spatial_axes);
  if (shape[0] != 1 && shape[1] != 1) return with_batch_axis(shape);
  return order_axes({.width = shape[0] * shape[1]}, layout, spatial_axes);
}

/// A bare shape as one filter for one channel; any other as it is.
inline Shape as_filters(const Shape& shape, WeightLayout layout, int spatial_axes) {
  if (!is_bare(shape, spatial_axes)) return shape;
  const bool is_oihw = layout == WeightLayout::oihw;
  if (shape.rank() > spatial_axes && shape[0] != 1 && shape[1] != 1) {
    // The rows of a signal's filter are its channels in PyTorch, and its taps in TensorFlow.
    return is_oihw ? Shape{1, shape[0], shape[1]} : Shape{shape[0], shape[1], 1};
  }
  const Shape window = spatial_axes == 1 ? Shape{shape.elements()}
                                         : ImageAxes::of(1, shape, 1).spatial(spatial_axes);
  Shape filters = is_oihw ? Shape{1, 1} : Shape{};
  for (const int64_t size : window) filters.push_back(size);
  while (filters.rank() < spatial_axes + 2) filters.push_back(1);
  return filters;
}

}  // namespace transom
