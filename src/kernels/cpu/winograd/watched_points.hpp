#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/cpu/simd/winograd_matrices.hpp"

// The guards look at only some of a tile's points, which tell enough about the rest.

namespace transom::cpu::winograd {

/// Points along one axis.
struct WatchedPoints {
  using Set = std::array<bool, kMostPoints>;

  /// Between them, these depend on all the inputs of a tile, and on all its output gradients.
  Set for_inputs{};
  Set for_gradients{};
  /// All but the second of two opposite points, which meets an outlier with the same factors.
  Set for_products{};
  /// The largest factor with which each point enters a tap of a weight gradient.
  std::array<float, kMostPoints> tap_factors{};
};

/// Some rows of `matrix` that leave no column without a factor.
constexpr WatchedPoints::Set covering_rows(const Matrix& matrix) {
  WatchedPoints::Set rows{};
  WatchedPoints::Set covered{};
  // Row 0 belongs to the point 0, which covers the least.
  for (int i = 1; i <= matrix.rows; ++i) {
    const int row = i % matrix.rows;
    for (int column = 0; column < matrix.columns; ++column) {
      if (matrix.at[row][column] != 0 && !covered[column]) covered[column] = rows[row] = true;
    }
  }
  return rows;
}

constexpr WatchedPoints watched_points(Tiling tiling) {
  const Matrices m = matrices(tiling);
  WatchedPoints watched{covering_rows(m.input), covering_rows(m.output.transposed())};
  const Matrix pairs = share_opposite_rows(m.input).second;
  for (int point = 0; point < tiling.points(); ++point) {
    watched.for_products[point] = pairs.at[point][point] > 0;
    for (const double factor : m.filter.at[point]) {
      watched.tap_factors[point] =
          std::max(watched.tap_factors[point], static_cast<float>(magnitude(factor)));
    }
  }
  return watched;
}

/// In the order of `kTilings`.
inline constexpr auto kWatchedPoints = [] {
  std::array<WatchedPoints, kTilings.size()> all;
  std::transform(kTilings.begin(), kTilings.end(), all.begin(), watched_points);
  return all;
}();

/// The points of a whole tile whose products are watched, counted row by row.
struct WatchedProducts {
  WatchedProducts(const WatchedPoints& down, const WatchedPoints& across, int row_length) {
    for (int row = 0; row < kMostPoints; ++row) {
      for (int column = 0; down.for_products[row] && column < row_length; ++column) {
        if (!across.for_products[column]) continue;
        points[count] = row * row_length + column;
        tap_factors[count++] = down.tap_factors[row] * across.tap_factors[column];
      }
    }
  }

  int count = 0;
  int32_t points[kMostPoints * kMostPoints];
  float tap_factors[kMostPoints * kMostPoints];
};

}  // namespace transom::cpu::winograd
