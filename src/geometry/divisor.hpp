#pragma once

#include <algorithm>
#include <cstdint>

#include "geometry/windows.hpp"

namespace transom {

/// A running float32 sum of like terms drifts by about 1e-8 of itself with each. Windows of up to
/// this many taps are summed that way, as the frameworks do, and longer ones more carefully.
constexpr int64_t kLongestRunningSum = 512;

/// Whether an input can lie in more windows than that, so that its gradient is such a long sum.
inline bool has_long_gradient_sums(const PoolGeometry& geometry) {
  double windows = 1;
  for (const Axis& axis : all_axes(geometry)) {
    // Each tap of a dilated window reaches an input from one output at most.
    const int64_t stride = axis.dilation == 1 ? axis.stride : 1;
    const int64_t most = geometry.adaptive ? axis.output / std::max<int64_t>(axis.input, 1) + 2
                                           : (axis.kernel - 1) / stride + 1;
    windows *= static_cast<double>(std::min(most, axis.output));
  }
  return windows > kLongestRunningSum;
}

/// What the sum of the window at an output's `row` and `column` is divided by.
constexpr int64_t divisor_of(const Pooling& pooling, int64_t row, int64_t column) {
  if (pooling.divisor == Divisor::fixed) return pooling.fixed_divisor;
  return counted_taps(pooling, pooling.geometry.height, row) *
         counted_taps(pooling, pooling.geometry.width, column);
}

constexpr int64_t divisor_of(const Pooling& pooling, const Point& output) {
  if (pooling.divisor == Divisor::fixed) return pooling.fixed_divisor;
  return counted_taps(pooling, pooling.geometry.depth, output[0]) *
         divisor_of(pooling, output[1], output[2]);
}

}  // namespace transom
