#pragma once

#include <cstdint>

#include "geometry/windows.hpp"

namespace transom {

/// A running float32 sum of like terms drifts by about 1e-8 of itself with each. Windows of up to
/// this many taps are summed that way, as the frameworks do, and longer ones more carefully.
constexpr int64_t kLongestRunningSum = 512;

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
