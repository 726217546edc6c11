#pragma once

#include <optional>
#include <vector>

#include "explain/study.hpp"
#include "geometry/samples.hpp"
#include "geometry/windows.hpp"

namespace transom::explaining {

/// The axes of a `Point`.
enum : uint8_t { kDepth, kHeight, kWidth };

/// One channel of one sample of the input.
struct InputMap {
  int64_t image = 0;
  int64_t channel = 0;
};

/// A call run on the first image, by the kernels that `transom run` uses.
struct Sample {
  const Layer* layer = nullptr;
  int spatial_axes = 2;
  /// The depth, the height and the width, with a single cell along those that the layer lacks.
  /// Dropout has windows of one cell.
  std::optional<WindowAxes> axes;
  std::array<std::optional<Survey>, kMaxSpatialAxes> surveys;
  /// N, D, H, W, C if there are `axes`, else as the call has them.
  Tensor input;
  Tensor output;
  /// `output` before a Keras layer's activation.
  Tensor sums;
  /// What a pooling returns, or what unpooling takes.
  Tensor indices;
  /// O, I, D, H, W of the forward convolution.
  Tensor weights;
  Tensor bias;
  /// What was made up, a sentence each.
  std::vector<std::string> notes;

  /// The outermost of the `axes` that the layer has.
  size_t first_axis() const { return kMaxSpatialAxes - spatial_axes; }
  /// Such as "0,1": a number for each axis that the layer has.
  std::string name_of(const Point& point) const;
  bool takes_maxima() const;
  /// Whether an output is a sum over several input channels.
  bool has_subtotals() const { return weights.defined() && map_count() > 1; }
  /// The outputs that a transposed convolution crops away before and after those that it keeps,
  /// along one of the `axes`. Of very many, it counts the nearest.
  std::array<int64_t, 2> cropped(size_t axis) const;

  /// The maps that one channel of the output reads: how many, and each of them.
  int64_t map_count() const;
  InputMap map(int64_t output_channel, int64_t index) const;
  std::string map_name(InputMap map) const;
  /// Nothing where the position is padding without a value of its own.
  std::optional<double> value(InputMap map, Point position) const;
  double weight(int64_t output_channel, int64_t map_index, const Point& tap) const;
};

/// Nothing if the result is empty, or would take too long or too much memory.
std::optional<Sample> run_sample(const CallStudy& study);

/// The first `images` of the operand; for a shape, a count from 1 along rows, then down, then
/// through channels and images.
Tensor first_images(const Operand& operand, int64_t images, Layout layout, DType dtype);

/// Whether running something of this size is a matter of seconds and fits in a small machine.
bool is_affordable(Count values, Count multiply_adds);

/// A view with the axes N, D, H, W, C that, unlike `nhwc_view`, keeps the memory alive.
Tensor as_ndhwc(const Tensor& images, Layout layout, int spatial_axes);

/// One element of any type.
double element(const Tensor& tensor, const Shape& index);
/// Of the first sample of such a view.
double element(const Tensor& tensor, const Point& point, int64_t channel);

inline Point point_of(const OutputCell& cell) {
  return {cell.plane, cell.row, cell.column};
}

/// The grids and, with `--at`, the arithmetic of one output. Empty for a large input.
std::string grids_text(const CallStudy& study, bool colour);

}  // namespace transom::explaining
