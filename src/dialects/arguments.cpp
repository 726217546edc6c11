#include "dialects/arguments.hpp"

#include <algorithm>

#include "geometry/validate.hpp"
#include "ops/checks.hpp"
#include "runtime/fail.hpp"
#include "transom/one_shot.hpp"

namespace transom {
namespace {

[[noreturn]] void refuse_window(std::string_view op, const Axis& height, const Axis& width) {
  const auto padded = [](const Axis& axis) {
    return axis.input + axis.pad_before + axis.pad_after;
  };
  std::string kernel = fmt::format("{}x{} kernel", height.kernel, width.kernel);
  const bool dilated = height.extent() != height.kernel || width.extent() != width.kernel;
  if (dilated) {
    kernel += fmt::format(" ({}x{} with dilation {}x{})", height.extent(), width.extent(),
                          height.dilation, width.dilation);
  }
  std::string input = fmt::format("{}x{} input", height.input, width.input);
  if (padded(height) != height.input || padded(width) != width.input) {
    input += fmt::format(" ({}x{} with padding)", padded(height), padded(width));
  }
  fail("{}: the {} is larger than the {}; use a smaller kernel{}, more padding or a larger input",
       op, kernel, input, dilated ? " or dilation" : "");
}

}  // namespace

void check_numbers(std::string_view op, std::string_view name, const Ints& values, int64_t least) {
  for (const int64_t value : values) {
    if (value < least) {
      fail("{}: {} must be at least {}, but is {}", op, name, least, to_string(values));
    }
    if (value > kMaxWindowArgument) {
      fail("{}: {} must be at most {}, but is {}", op, name, kMaxWindowArgument, to_string(values));
    }
  }
}

ImageAxes input_axes(std::string_view op, const Shape& input, Layout layout) {
  input.elements();
  const ImageAxes size = name_axes(input, layout, 2);
  if (std::min(size.height, size.width) < 1 || std::max(size.height, size.width) > kMaxAxisSize) {
    fail("{}: the input's height and width must be from 1 to 2^40, but in {} they are {} and {}",
         op, to_string(input), size.height, size.width);
  }
  return size;
}

void check_weight_shape(std::string_view op, std::string_view name, const Shape& weights,
                        std::string_view axes) {
  if (weights.rank() != 4) {
    fail("{}: {} must have the 4 axes {}, but has the shape {}", op, name, axes,
         to_string(weights));
  }
  for (const int64_t size : weights) {
    if (size < 1 || size > kMaxWindowArgument) {
      fail("{}: each size of {} must be from 1 to {}, but its shape is {}", op, name,
           kMaxWindowArgument, to_string(weights));
    }
  }
}

Tensor convolve_checked(std::string_view op, const Convolution& convolution, const Tensor& input,
                        std::string_view weight_name, const Tensor& weights, const Tensor& bias,
                        bool exact) {
  check_dtype(op, convolution, input.dtype());
  check_tensor(op, weight_name, weights, weights.shape(), like("input", input));
  check_bias(op, convolution, bias, like("input", input));
  check_elements(op, "output", convolution.output_shape());
  return convolve(convolution, input, weights, bias, exact);
}

Plane::Plane(HeightWidth input, HeightWidth kernel, HeightWidth stride, HeightWidth dilation)
    : height{input.height, kernel.height, stride.height, dilation.height},
      width{input.width, kernel.width, stride.width, dilation.width} {}

void Plane::pad(HeightWidth padding) {
  height.pad_before = height.pad_after = padding.height;
  width.pad_before = width.pad_after = padding.width;
}

void Plane::pad_same(std::string_view op) {
  for (Axis* axis : {&height, &width}) {
    *axis = with_same_padding(*axis);
    if (axis->pad_after > kMaxWindowArgument) {
      fail("{}: a kernel of {} with dilation {} needs a padding of {}, but the limit is {}", op,
           axis->kernel, axis->dilation, axis->pad_after, kMaxWindowArgument);
    }
  }
}

void Plane::fit_windows(std::string_view op, bool ceil_mode) {
  height.output = output_size(height, ceil_mode);
  width.output = output_size(width, ceil_mode);
  if (height.output < 1 || width.output < 1) refuse_window(op, height, width);
}

}  // namespace transom
