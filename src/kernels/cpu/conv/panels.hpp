#pragma once

#include <cstdint>
#include <memory>

#include "kernels/cpu/conv/block_kernel.hpp"

namespace transom::cpu {

/// Matrices of weights as `multiply_panel` streams them: for each unit of output channels a panel
/// of `depth` rows, each padded with zeros to whole vectors.
class Panels {
 public:
  Panels(const Task& task, int64_t depth, int64_t matrices = 1);

  static ChannelUnits units_of(const Task& task);

  const ChannelUnits& units() const { return units_; }
  void allocate();
  float* panel(int64_t unit, int64_t matrix = 0) const;
  /// The floats in a row of a unit's panel.
  int64_t width(int64_t unit) const;
  int64_t matrix_floats() const { return matrix_floats_; }
  double floats() const { return static_cast<double>(matrix_floats_) * matrices_; }
  /// The size of such panels for the whole layer.
  double layer_bytes() const { return floats() * sizeof(float) * phases_; }

  /// Writes a unit's panel from the caller's weights: rows by kernel row, kernel column, input.
  void pack_filters(const Correlation& correlation, int64_t unit) const;

  /// Whether `multiply` cuts the sums into pieces. The cuts follow the runs, so a caller must then
  /// describe every block with the same runs.
  bool is_deep() const { return depth_ > most_depth_; }
  /// Fills in the weights and the channels, and runs the product.
  void multiply(PixelProduct product, int64_t unit) const;
  /// The same for an output with room for whole vectors.
  void multiply_padded(PixelProduct product, int64_t unit, int64_t matrix) const;
  /// For `pixels` pixels in `runs` runs against `units` units of every matrix.
  double cycles(int64_t pixels, int64_t runs, int64_t units) const;

 private:
  void multiply_in_pieces(PixelProduct& product) const;

  const Simd* simd_;
  ChannelUnits units_;
  int64_t depth_;
  int64_t matrices_;
  int64_t phases_;
  int64_t padded_group_;
  int64_t matrix_floats_;
  int64_t most_depth_;
  std::shared_ptr<void> memory_;
};

}  // namespace transom::cpu
