#pragma once

#include <cstdint>
#include <vector>

#include "kernels/cpu/range.hpp"
#include "kernels/kernel.hpp"

namespace transom::cpu {

/// The caller's weights, wherever they lie.
struct FilterView {
  const float* data = nullptr;
  int64_t group_stride = 0, out_stride = 0, in_stride = 0, row_stride = 0, column_stride = 0;
};

/// The outputs `first, first + step, ...` along one axis of the whole result.
struct Placement {
  int64_t first = 0;
  int64_t step = 1;
};

/// What the algorithms compute: a forward convolution whose outputs lie on a regular grid of the
/// result. A convolution is one of these. A transposed convolution is one for each phase of its
/// stride, each with the taps that reach that phase, so that no inserted zero is ever multiplied.
/// One whose taps lie mostly in the padding is likewise one for each region of its result.
struct Correlation {
  /// A padding may be negative. A kernel size of 0 marks outputs that no tap reaches.
  ConvGeometry geometry;
  FilterView weights;
  Placement rows;
  Placement columns;

  int64_t group_inputs() const { return geometry.in_channels / geometry.groups; }
  int64_t group_outputs() const { return geometry.out_channels / geometry.groups; }
  int64_t taps() const { return geometry.height.kernel * geometry.width.kernel; }
  /// The terms of one output's sum.
  int64_t depth() const { return taps() * group_inputs(); }

  /// Some of one group's filters as images: output channel, kernel row, kernel column, input.
  ImageView<const float> filters(int64_t group, Range outputs) const;
  /// This correlation's outputs within the whole result.
  template <class T>
  ImageView<T> place(ImageView<T> result) const {
    if (result.data != nullptr) result.data = result.at(0, rows.first, columns.first);
    result.row_stride *= rows.step;
    result.column_stride *= columns.step;
    return result;
  }
};

/// Correlations that cover each output once; the one with the most taps comes first. With
/// `pooled`, they may leave out an odd last row or column.
std::vector<Correlation> correlations_of(const ConvProblem& problem, bool pooled);

/// The whole filters of the problem, one for each channel of its result. Only `filters` may be
/// used.
Correlation whole_filters(const ConvProblem& problem);

}  // namespace transom::cpu
