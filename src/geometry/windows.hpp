#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "runtime/integer_math.hpp"
#include "transom/operation.hpp"

// Which inputs one window reads.

namespace transom {

/// The input positions `first, first + step, ...`, `count` in all.
struct Window {
  int64_t first = 0;
  int64_t count = 0;
  int64_t step = 1;
};

/// A plane, a row and a column. Images have one plane, and signals one row.
using Point = std::array<int64_t, kMaxSpatialAxes>;
using Box = std::array<Window, kMaxSpatialAxes>;

/// The axes that a `Point` lies along, those that the geometry lacks included.
template <class Geometry>
constexpr std::array<Axis, kMaxSpatialAxes> all_axes(const Geometry& geometry) {
  return {geometry.depth, geometry.height, geometry.width};
}

constexpr Box box_of(const Point& sizes) {
  return {{{0, sizes[0]}, {0, sizes[1]}, {0, sizes[2]}}};
}

constexpr int64_t count_points(const Box& box) {
  return box[0].count * box[1].count * box[2].count;
}

/// Point number `index` of a grid of these sizes, in row-major order.
constexpr Point point_at(int64_t index, const Point& sizes) {
  return {index / sizes[2] / sizes[1] % sizes[0], index / sizes[2] % sizes[1], index % sizes[2]};
}

/// The reverse of `point_at`.
constexpr int64_t index_of(const Point& point, const Point& sizes) {
  return (point[0] * sizes[1] + point[1]) * sizes[2] + point[2];
}

/// Calls `body(point)` in row-major order.
template <class Body>
constexpr void for_each_point(const Box& box, const Body& body) {
  const auto at = [&](int axis, int64_t i) { return box[axis].first + i * box[axis].step; };
  for (int64_t z = 0; z < box[0].count; ++z) {
    for (int64_t y = 0; y < box[1].count; ++y) {
      for (int64_t x = 0; x < box[2].count; ++x) body(Point{at(0, z), at(1, y), at(2, x)});
    }
  }
}

/// The taps of output `index` that fall inside [begin, end).
constexpr Window taps_within(const Axis& axis, int64_t index, int64_t begin, int64_t end) {
  const int64_t start = axis.position(index, 0);
  if (start >= begin && start + axis.extent() <= end) return {start, axis.kernel, axis.dilation};
  const int64_t first_tap = std::max<int64_t>(0, ceil_div(begin - start, axis.dilation));
  const int64_t end_tap = std::min(axis.kernel, ceil_div(end - start, axis.dilation));
  if (end_tap <= first_tap) return {0, 0, axis.dilation};
  return {axis.position(index, first_tap), end_tap - first_tap, axis.dilation};
}

/// Which tap of output `index` is the first of these.
constexpr int64_t first_tap_of(const Axis& axis, int64_t index, const Window& taps) {
  return taps.count == 0 ? 0 : (taps.first - axis.position(index, 0)) / axis.dilation;
}

/// The inputs that output `index` of a pooling reads; padding is left out.
constexpr Window pool_window(const Axis& axis, bool adaptive, int64_t index) {
  if (!adaptive) return taps_within(axis, index, 0, axis.input);
  const int64_t first = index * axis.input / axis.output;
  return {first, ceil_div((index + 1) * axis.input, axis.output) - first, 1};
}

constexpr Box pool_box(const PoolGeometry& geometry, const Point& output) {
  Box box;
  for (int i = 0; i < kMaxSpatialAxes; ++i)
    box[i] = pool_window(all_axes(geometry)[i], geometry.adaptive, output[i]);
  return box;
}

/// One axis's share of an average's divisor, unless that is `Divisor::fixed`.
constexpr int64_t counted_taps(const Pooling& pooling, const Axis& axis, int64_t index) {
  if (pooling.divisor == Divisor::padded_taps && !pooling.geometry.adaptive) {
    return taps_within(axis, index, -axis.pad_before, axis.input + axis.pad_after).count;
  }
  return pool_window(axis, pooling.geometry.adaptive, index).count;
}

/// The number that `Pooling::indexing` gives to an input element. In a volume, `row` counts through
/// the planes.
constexpr int64_t element_index(const Pooling& pooling, int64_t image, int64_t row, int64_t column,
                                int64_t channel) {
  const PoolGeometry& geometry = pooling.geometry;
  if (pooling.indexing == Indexing::batch)
    row += image * geometry.depth.input * geometry.height.input;
  const int64_t pixel = row * geometry.width.input + column;
  return pooling.indexing == Indexing::plane ? pixel : pixel * geometry.channels + channel;
}

constexpr int64_t kZeroPadding = -1;

/// The input that a convolution reads at `position` of an axis of `size`, or `kZeroPadding`.
constexpr int64_t padded_source(int64_t position, int64_t size, PadMode mode) {
  if (position >= 0 && position < size) return position;
  switch (mode) {
    case PadMode::zeros:
      break;
    case PadMode::reflect: {
      const int64_t period = std::max<int64_t>(2 * (size - 1), 1);
      const int64_t phase = position - floor_div(position, period) * period;
      return phase < size ? phase : period - phase;
    }
    case PadMode::replicate:
      return position < 0 ? 0 : size - 1;
    case PadMode::circular:
      return position - floor_div(position, size) * size;
  }
  return kZeroPadding;
}

}  // namespace transom
