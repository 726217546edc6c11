#pragma once

#include <cstdint>
#include <string_view>

#include "geometry/layout.hpp"
#include "transom/ints.hpp"
#include "transom/size_rules.hpp"
#include "transom/tensor.hpp"

// What the dialects' checks have in common. `op` starts each message, and `name` is the argument's.

namespace transom {

struct HeightWidth {
  int64_t height;
  int64_t width;

  friend bool operator==(HeightWidth, HeightWidth) = default;
};

/// Each number of an argument is at least `least` and at most `kMaxWindowArgument`.
void check_numbers(std::string_view op, std::string_view name, const Ints& values, int64_t least);

/// The named sizes of an input of rank 3 or 4, whose images have pixels.
ImageAxes input_axes(std::string_view op, const Shape& input, Layout layout);

/// Four positive sizes. `axes` names them for the message.
void check_weight_shape(std::string_view op, std::string_view name, const Shape& weights,
                        std::string_view axes);

/// Runs a convolution once, after checks whose messages use the call's own names.
Tensor convolve_checked(std::string_view op, const Convolution& convolution, const Tensor& input,
                        std::string_view weight_name, const Tensor& weights, const Tensor& bias,
                        bool exact);

/// The two axes of a window operator, while a dialect fills them in.
struct Plane {
  Axis height;
  Axis width;

  /// Without padding or an output size.
  Plane(HeightWidth input, HeightWidth kernel, HeightWidth stride, HeightWidth dilation = {1, 1});

  void pad(HeightWidth padding);
  void pad_same(std::string_view op);
  /// Sets the output size from the padding. Throws unless at least one window fits.
  void fit_windows(std::string_view op, bool ceil_mode = false);
};

}  // namespace transom
