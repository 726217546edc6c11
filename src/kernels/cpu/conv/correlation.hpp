#pragma once

#include <cstdint>
#include <vector>

#include "kernels/cpu/range.hpp"
#include "kernels/kernel.hpp"
#include "tensor/volume_view.hpp"

namespace transom::cpu {

/// The kernels work on stacks of images, whose axis is the depth. A volume is one stack. So is a
/// whole batch of signals or images, with a window of one tap along it. `batch` counts the stacks.
ConvGeometry stacked(ConvGeometry geometry);

/// The same for a back end's tensor.
template <class T>
VolumeView<T> stacks_of(const Tensor& tensor) {
  return tensor.rank() == 5 ? volume_view<T>(tensor) : VolumeView<T>{image_view<T>(tensor)};
}

/// The caller's weights, wherever they lie and of whatever type.
struct FilterView {
  const void* data = nullptr;
  int64_t first = 0;
  int64_t group_stride = 0, out_stride = 0, in_stride = 0;
  int64_t plane_stride = 0, row_stride = 0, column_stride = 0;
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
  /// It is `stacked`. A padding may be negative. A kernel size of 0 marks outputs that no tap
  /// reaches.
  ConvGeometry geometry;
  FilterView weights;
  Placement planes;
  Placement rows;
  Placement columns;

  int64_t group_inputs() const { return geometry.in_channels / geometry.groups; }
  int64_t group_outputs() const { return geometry.out_channels / geometry.groups; }
  int64_t plane_taps() const { return geometry.height.kernel * geometry.width.kernel; }
  int64_t taps() const { return geometry.depth.kernel * plane_taps(); }
  /// The terms of one output's sum.
  int64_t terms() const { return taps() * group_inputs(); }

  /// One plane of some of a group's filters, as images: output, kernel row, kernel column, input.
  template <class T = float>
  ImageView<const T> filters(int64_t group, Range outputs, int64_t plane) const {
    const FilterView& w = weights;
    return {static_cast<const T*>(w.data) + w.first + group * w.group_stride +
                outputs.begin * w.out_stride + plane * w.plane_stride,
            outputs.size(),
            geometry.height.kernel,
            geometry.width.kernel,
            group_inputs(),
            w.out_stride,
            w.row_stride,
            w.column_stride,
            w.in_stride};
  }
  /// This correlation's outputs within a whole stack of the result.
  template <class T>
  ImageView<T> place(ImageView<T> result) const {
    if (result.data != nullptr) result.data = result.at(planes.first, rows.first, columns.first);
    result.image_stride *= planes.step;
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
