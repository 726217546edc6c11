#pragma once

#include <cstdint>
#include <memory>

#include "kernels/cpu/conv/block_kernel.hpp"

namespace transom::cpu {

/// Matrices of weights as `multiply_panel` streams them: for each unit of output channels a panel
/// of `depth` rows, each padded with zeros to whole vectors.
class Panels {
 public:
  Panels(const Task& task, const ChannelUnits& units, int64_t depth, int64_t matrices = 1);

  static ChannelUnits units_of(const Task& task);
  /// Panels of like widths and, if they are few, an even number of them, so that threads can share
  /// the weights evenly. They may be too narrow for skipping zeros.
  static ChannelUnits even_units_of(const Task& task);

  const ChannelUnits& units() const { return units_; }
  void allocate();
  float* panel(int64_t unit, int64_t matrix = 0) const;
  /// The floats in a row of a unit's panel.
  int64_t width(int64_t unit) const;
  int64_t matrix_floats() const { return matrix_floats_; }
  double floats() const { return static_cast<double>(matrix_floats_) * matrices_; }
  /// The size of such panels for the whole layer.
  double layer_bytes() const { return floats() * sizeof(float) * phases_; }

  /// Writes a unit's panel from the caller's weights: a row for each tap and input.
  void pack_filters(const Correlation& correlation, int64_t unit) const;

  /// Whether `multiply` cuts the sums into pieces. The cuts follow the runs, so a caller must then
  /// describe every block with the same runs.
  bool is_deep() const { return depth_ > most_depth_; }
  int64_t piece_depth() const { return most_depth_; }
  /// Runs the product for some units of one group. It fills in the weights and the channels, and
  /// moves the bias, the output and the addend on from unit to unit. At their first use, each
  /// panel is fetched while the one before it is multiplied.
  void multiply(PixelProduct product, Range units, bool is_first_use = false) const;
  /// The same with every matrix, for outputs with room for whole vectors. The input and the output
  /// move on by these strides from one matrix to the next. Of the last matrix, only the first
  /// `last_runs` runs are not zero.
  void multiply_each(PixelProduct product, Range units, int64_t input_stride, int64_t output_stride,
                     int64_t last_runs) const;

  /// The multiply-adds of `pixels` pixels in `runs` runs against `units` units of every matrix.
  double tile_cycles(int64_t pixels, int64_t runs, int64_t units) const;
  /// Reading the weights of so many units once.
  double fetch_cycles(int64_t units) const;

 private:
  void pack_plane(const ImageView<const float>& filters, float* rows, int64_t row) const;
  void multiply_in_pieces(const PixelProduct& product) const;

  const Simd* simd_;
  ChannelUnits units_;
  int64_t depth_;
  int64_t matrices_;
  int64_t phases_;
  double network_bytes_;
  SpareMemory* spare_memory_;
  int64_t padded_group_;
  int64_t matrix_floats_;
  int64_t most_depth_;
  std::shared_ptr<void> memory_;
};

}  // namespace transom::cpu
