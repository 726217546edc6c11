#include "dialects/arguments.hpp"

#include <algorithm>

#include "geometry/validate.hpp"
#include "ops/checks.hpp"
#include "runtime/fail.hpp"
#include "transom/one_shot.hpp"

namespace transom {
namespace {

/// "a", "a and b" or "a, b and c", where `item` gives the text for an axis.
template <class Item>
std::string list_axes(int spatial_axes, Item item) {
  std::string text;
  for (int i = 0; i < spatial_axes; ++i) {
    if (i > 0) text += i + 1 == spatial_axes ? " and " : ", ";
    text += item(i);
  }
  return text;
}

[[noreturn]] void refuse_window(std::string_view op, const Axes& axes) {
  Shape extents;
  Shape padded;
  for (const Axis& axis : axes) {
    extents.push_back(axis.extent());
    padded.push_back(axis.input + axis.pad_before + axis.pad_after);
  }
  const auto describe = [&](std::string_view what, const Shape& sizes) {
    return axes.size() == 1 ? fmt::format("{} of length {}", what, sizes[0])
                            : fmt::format("{} {}", to_string(sizes), what);
  };
  const Shape kernels = sizes_of(axes, &Axis::kernel);
  std::string kernel = describe("kernel", kernels);
  const bool dilated = extents != kernels;
  if (dilated) {
    kernel += fmt::format(" ({} with dilation {})", to_string(extents),
                          to_string(sizes_of(axes, &Axis::dilation)));
  }
  const Shape inputs = sizes_of(axes, &Axis::input);
  std::string input = describe("input", inputs);
  if (padded != inputs) input += fmt::format(" ({} with padding)", to_string(padded));
  fail("{}: the {} is larger than the {}; use a smaller kernel{}, more padding or a larger input",
       op, kernel, input, dilated ? " or dilation" : "");
}

}  // namespace

WindowOperator::WindowOperator(const OperatorNames& names, int axes) : spatial_axes(axes) {
  check_range(names[1], "spatial_axes", axes, 1, kMaxSpatialAxes);
  name = names[axes - 1];
}

std::string_view WindowOperator::axis_names() const {
  constexpr OperatorNames kNames{"length", "height, width", "depth, height, width"};
  return kNames[spatial_axes - 1];
}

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

Shape broadcast_to_axes(const Ints& values, int spatial_axes) {
  Shape sizes = values;
  while (sizes.rank() < spatial_axes) sizes.push_back(values[0]);
  return sizes;
}

ImageAxes input_axes(const WindowOperator& op, const Shape& input, Layout layout) {
  input.elements();
  const int count = op.spatial_axes;
  const ImageAxes size = name_axes(input, layout, count);
  const Shape spatial = size.spatial(count);
  const auto [smallest, largest] = std::minmax_element(spatial.begin(), spatial.end());
  if (*smallest < 1 || *largest > kMaxAxisSize) {
    fail("{}: the input's {} must be from 1 to 2^40, but in {} {} {}", op.name,
         list_axes(count, [&](int i) { return axis_name(i, count); }), to_string(input),
         count == 1 ? "it is" : "they are",
         list_axes(count, [&](int i) { return std::to_string(spatial[i]); }));
  }
  return size;
}

void check_weight_shape(const WindowOperator& op, std::string_view name, const Shape& weights,
                        std::string_view axes) {
  if (weights.rank() != op.spatial_axes + 2) {
    fail("{}: {} must have the {} axes {}, but has the shape {}", op.name, name,
         op.spatial_axes + 2, fmt::format(fmt::runtime(axes), op.axis_names()), to_string(weights));
  }
  for (const int64_t size : weights) {
    if (size < 1 || size > kMaxWindowArgument) {
      fail("{}: each size of {} must be from 1 to {}, but its shape is {}", op.name, name,
           kMaxWindowArgument, to_string(weights));
    }
  }
}

Tensor convolve_checked(std::string_view op, const Convolution& convolution, const Tensor& input,
                        std::string_view weight_name, const Tensor& weights, const Tensor& bias,
                        bool exact) {
  check_dtype(op, convolution, input.dtype());
  check_axes(op, convolution.geometry.spatial_axes, input.device());
  check_tensor(op, weight_name, weights, weights.shape(), like("input", input));
  check_bias(op, convolution, bias, like("input", input));
  check_elements(op, "output", convolution.output_shape());
  return convolve(convolution, input, weights, bias, exact);
}

void set_sizes(Axes& axes, int64_t Axis::*member, const Shape& sizes) {
  for (int i = 0; i < axes.size(); ++i) axes[i].*member = sizes[i];
}

Axes windows_over(const Shape& input, const Shape& kernel, const Shape& stride) {
  Axes axes;
  for (int i = 0; i < input.rank(); ++i) axes.push_back({input[i], kernel[i], stride[i]});
  return axes;
}

void pad_both_ends(Axes& axes, const Shape& padding) {
  set_sizes(axes, &Axis::pad_before, padding);
  set_sizes(axes, &Axis::pad_after, padding);
}

void pad_same(std::string_view op, Axes& axes) {
  for (Axis& axis : axes) {
    axis = with_same_padding(axis);
    if (axis.pad_after > kMaxWindowArgument) {
      fail("{}: a kernel of {} with dilation {} needs a padding of {}, but the limit is {}", op,
           axis.kernel, axis.dilation, axis.pad_after, kMaxWindowArgument);
    }
  }
}

void fit_windows(std::string_view op, Axes& axes, bool ceil_mode) {
  for (Axis& axis : axes) {
    axis.output = output_size(axis, ceil_mode);
    if (axis.output < 1) refuse_window(op, axes);
  }
}

PossibleSizes::PossibleSizes(const Axes& axes, SizeRange (*rule)(const Axis&))
    : spatial_axes_(axes.size()) {
  std::transform(axes.begin(), axes.end(), ranges_.begin(), rule);
}

bool PossibleSizes::empty() const {
  return std::any_of(ranges_.begin(), ranges_.begin() + spatial_axes_,
                     [](SizeRange range) { return range.empty(); });
}

bool PossibleSizes::contains(const Shape& sizes) const {
  return std::equal(sizes.begin(), sizes.end(), ranges_.begin(),
                    [](int64_t size, SizeRange range) { return range.contains(size); });
}

std::string PossibleSizes::describe() const {
  return list_axes(spatial_axes_, [&](int i) {
    return fmt::format("the {} {}{}", axis_name(i, spatial_axes_), i == 0 ? "can be " : "",
                       to_string(ranges_[i]));
  });
}

}  // namespace transom
