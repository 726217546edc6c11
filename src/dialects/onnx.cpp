#include "dialects/onnx.hpp"

#include <algorithm>

#include "geometry/layout.hpp"
#include "geometry/validate.hpp"
#include "runtime/integer_math.hpp"
#include "transom/size_rules.hpp"

namespace transom::onnx {
namespace {

constexpr std::string_view kOp = "its window";

/// Entry `index` of an attribute that has `count`, each at least `least`, which is its default too.
int64_t entry(std::string_view name, const std::vector<int64_t>& values, size_t index, size_t count,
              int64_t least) {
  if (values.empty()) return least;
  if (values.size() != count)
    fail("{} must have {} values, but has {}", name, count, values.size());
  check_range(name, "each value", values[index], least, kMaxWindowArgument);
  return values[index];
}

/// ONNX's tensors always have a batch and channels, and then their spatial axes.
int spatial_axes_of(const Shape& input) {
  if (input.rank() < 3 || input.rank() > 2 + kMaxSpatialAxes)
    fail("the input must have 3 to {} axes, but is {}", 2 + kMaxSpatialAxes, to_string(input));
  return input.rank() - 2;
}

const char* name_of(int index, const Shape& input) {
  return axis_name(index, spatial_axes_of(input));
}

bool pads_to_same(const WindowAttributes& window) {
  const std::string& mode = window.auto_pad;
  if (mode.empty() || mode == "NOTSET") return false;
  if (mode != "VALID" && mode != "SAME_UPPER" && mode != "SAME_LOWER") {
    fail("auto_pad must be NOTSET, VALID, SAME_UPPER or SAME_LOWER");
  }
  if (std::any_of(window.pads.begin(), window.pads.end(), [](int64_t pad) { return pad != 0; })) {
    fail("pads cannot be given together with auto_pad={}", mode);
  }
  return mode != "VALID";
}

/// With the attributes as they are written, and no output yet.
Axis written_axis(int index, const Shape& input, int64_t kernel, const WindowAttributes& window) {
  const size_t axes = spatial_axes_of(input);
  check_range(kOp, "the kernel", kernel, 1, kMaxWindowArgument);
  check_range("the input", name_of(index, input), input[2 + index], 1, kMaxAxisSize);
  if (!window.kernel_shape.empty() &&
      entry("kernel_shape", window.kernel_shape, index, axes, 1) != kernel) {
    fail("kernel_shape has a {} of {}, but the weights have {}", name_of(index, input),
         window.kernel_shape[index], kernel);
  }
  return {.input = input[2 + index],
          .kernel = kernel,
          .stride = entry("strides", window.strides, index, axes, 1),
          .dilation = entry("dilations", window.dilations, index, axes, 1),
          .pad_before = entry("pads", window.pads, index, 2 * axes, 0),
          .pad_after = entry("pads", window.pads, index + axes, 2 * axes, 0)};
}

Axis forward_axis(int index, const Shape& input, int64_t kernel, const WindowAttributes& window) {
  Axis axis = written_axis(index, input, kernel, window);
  if (pads_to_same(window)) {
    axis = with_same_padding(axis);
    if (window.auto_pad == "SAME_LOWER") std::swap(axis.pad_before, axis.pad_after);
    return axis;
  }
  axis.output = output_size(axis, window.ceil_mode);
  if (axis.output < 1) {
    fail("the input {} is too small: its padded {} is {}, but the window spans {}",
         to_string(input), name_of(index, input), axis.input + axis.pad_before + axis.pad_after,
         axis.extent());
  }
  return axis;
}

/// As the axis of the forward convolution, so the result's size is its `input`.
Axis backward_axis(int index, const Shape& input, int64_t kernel, const WindowAttributes& window) {
  Axis axis = written_axis(index, input, kernel, window);
  const size_t axes = spatial_axes_of(input);
  axis.output = axis.input;
  const int64_t extra = entry("output_padding", window.output_padding, index, axes, 0);
  check_range("output_padding", "each value", extra, 0, std::max(axis.stride, axis.dilation) - 1);
  const int64_t stretched = checked_mul(axis.output, axis.stride);
  const int64_t full = checked_add(stretched - axis.stride, axis.extent() + extra);
  const std::vector<int64_t>& wanted = window.output_shape;
  if (!pads_to_same(window) && wanted.empty()) {
    axis.input = full - axis.pad_before - axis.pad_after;
    if (axis.input < 1)
      fail("pads leave nothing of the result's {} of {}", name_of(index, input), full);
    return axis;
  }
  // Some exporters write the batch and the channels too.
  const size_t skipped = wanted.size() == axes + 2 ? 2 : 0;
  axis.input = wanted.empty() ? stretched
                              : entry("output_shape", wanted, skipped + index, skipped + axes, 1);
  check_range("output_shape", name_of(index, input), axis.input, 1,
              std::max(full, checked_add(stretched, axis.extent() - 1)));
  const int64_t total = std::max<int64_t>(full - axis.input, 0);
  axis.pad_before = window.auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
  axis.pad_after = total - axis.pad_before;
  return axis;
}

Convolution resolve(bool transposed, const Shape& input, const Shape& weights,
                    const WindowAttributes& window) {
  const int count = spatial_axes_of(input);
  if (weights.rank() != input.rank()) {
    fail("the weights {} are for an input of {} axes, but the input is {}", to_string(weights),
         weights.rank(), to_string(input));
  }
  check_range(kOp, "group", window.group, 1, kMaxAxisSize);
  Axes axes;
  for (int i = 0; i < count; ++i)
    axes.push_back((transposed ? backward_axis : forward_axis)(i, input, weights[2 + i], window));
  Convolution convolution{
      .geometry = {input[0], checked_mul(weights[1], window.group), weights[0], window.group},
      .transposed = transposed};
  set_axes(convolution.geometry, axes);
  if (convolution.input_shape() != input) {
    fail("the input {} has {} channels, but weights of {} with group={} take {}", to_string(input),
         input[1], to_string(weights), window.group, convolution.input_shape()[1]);
  }
  validate(kOp, convolution);
  return convolution;
}

}  // namespace

Convolution resolve_conv(const Shape& input, const Shape& weights, const WindowAttributes& window) {
  return resolve(/*transposed=*/false, input, weights, window);
}

Convolution resolve_conv_transpose(const Shape& input, const Shape& weights,
                                   const WindowAttributes& window) {
  return resolve(/*transposed=*/true, input, weights, window);
}

Pooling resolve_pool(Pooling::Kind kind, const Shape& input, const WindowAttributes& window) {
  const int count = spatial_axes_of(input);
  if (window.kernel_shape.empty()) fail("kernel_shape is missing");
  if (std::ssize(window.kernel_shape) != count) {
    fail("its kernel_shape is for an input of {} axes, but the input is {}",
         window.kernel_shape.size() + 2, to_string(input));
  }
  Axes axes;
  for (int i = 0; i < count; ++i) {
    axes.push_back(
        forward_axis(i, input, entry("kernel_shape", window.kernel_shape, i, count, 1), window));
    check_range("pads", "each value", std::max(axes[i].pad_before, axes[i].pad_after), 0,
                axes[i].extent() - 1);
  }
  Pooling pooling{.geometry = {input[0], input[1]},
                  .kind = kind,
                  .divisor = window.count_include_pad ? Divisor::padded_taps : Divisor::input_taps};
  set_axes(pooling.geometry, axes);
  validate(kOp, pooling);
  return pooling;
}

}  // namespace transom::onnx
