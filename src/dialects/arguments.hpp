#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "geometry/layout.hpp"
#include "transom/ints.hpp"
#include "transom/size_rules.hpp"
#include "transom/tensor.hpp"

// What the dialects' checks have in common. `op` starts each message, and `name` is the argument's.

namespace transom {

/// What a framework calls an operator on signals, on images and on volumes.
using OperatorNames = std::array<std::string_view, kMaxSpatialAxes>;

/// One of those three.
struct WindowOperator {
  /// Throws unless there are one to three axes.
  WindowOperator(const OperatorNames& names, int axes);

  /// "length", "height, width" or "depth, height, width".
  std::string_view axis_names() const;

  std::string_view name;
  int spatial_axes;
};

/// Each number of an argument is at least `least` and at most `kMaxWindowArgument`.
void check_numbers(std::string_view op, std::string_view name, const Ints& values, int64_t least);

/// A number for each spatial axis, from as many or from one.
Shape broadcast_to_axes(const Ints& values, int spatial_axes);

/// The named sizes of an input of the right rank, none of whose spatial axes is empty.
ImageAxes input_axes(const WindowOperator& op, const Shape& input, Layout layout);

/// A positive size for each spatial axis and two more. `axes` names them for the message, with `{}`
/// for the spatial ones.
void check_weight_shape(const WindowOperator& op, std::string_view name, const Shape& weights,
                        std::string_view axes);

/// Runs a convolution once, after checks whose messages use the call's own names.
Tensor convolve_checked(std::string_view op, const Convolution& convolution, const Tensor& input,
                        std::string_view weight_name, const Tensor& weights, const Tensor& bias,
                        bool exact);

/// The reverse of `sizes_of`.
void set_sizes(Axes& axes, int64_t Axis::*member, const Shape& sizes);
/// Windows without padding or an output size.
Axes windows_over(const Shape& input, const Shape& kernel, const Shape& stride);
void pad_both_ends(Axes& axes, const Shape& padding);
void pad_same(std::string_view op, Axes& axes);
/// Sets the output sizes from the padding. Throws unless at least one window fits.
void fit_windows(std::string_view op, Axes& axes, bool ceil_mode = false);

/// The input sizes that each axis may have, when only its output is known.
class PossibleSizes {
 public:
  PossibleSizes(const Axes& axes, SizeRange (*rule)(const Axis&));

  bool empty() const;
  bool contains(const Shape& sizes) const;
  /// Such as "the height can be 9 or 10 and the width 7".
  std::string describe() const;

 private:
  std::array<SizeRange, kMaxSpatialAxes> ranges_;
  int spatial_axes_;
};

}  // namespace transom
