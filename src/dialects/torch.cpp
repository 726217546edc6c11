#include "transom/torch.hpp"

#include <algorithm>

#include "dialects/arguments.hpp"
#include "geometry/validate.hpp"
#include "ops/checks.hpp"
#include "ops/dropout.hpp"
#include "runtime/integer_math.hpp"
#include "transom/one_shot.hpp"

namespace transom::torch {
namespace {

HeightWidth read_pair(std::string_view op, std::string_view name, const Ints& values,
                      int64_t least) {
  if (values.empty()) fail("{}: {} is required: give one number or (height, width)", op, name);
  if (values.size() > 2) {
    fail("{}: {} must be one number or (height, width), but is {}", op, name, to_string(values));
  }
  check_numbers(op, name, values, least);
  return {values[0], values[values.size() - 1]};
}

ImageAxes read_input(std::string_view op, const Shape& input) {
  if (input.rank() != 3 && input.rank() != 4) {
    fail(
        "{}: input must be (batch, channels, height, width) or (channels, height, width), but has "
        "the shape {}",
        op, to_string(input));
  }
  const ImageAxes size = input_axes(op, input, Layout::nchw);
  if (size.channels == 0) {
    fail("{}: input must have at least one channel, but has the shape {}", op, to_string(input));
  }
  return size;
}

/// Advice for an input whose last axis, not its channel axis, has the size that the weight wants.
std::string_view layout_hint(const ImageAxes& input, int64_t wanted_channels) {
  return input.width == wanted_channels
             ? "; if the input is (N, H, W, C), pass input.permute(0, 3, 1, 2)"
             : "";
}

PadMode read_padding_mode(std::string_view op, std::string_view name) {
  if (name == "zeros") return PadMode::zeros;
  if (name == "reflect") return PadMode::reflect;
  if (name == "replicate") return PadMode::replicate;
  if (name == "circular") return PadMode::circular;
  fail("{}: padding_mode must be 'zeros', 'reflect', 'replicate' or 'circular', but is '{}'", op,
       name);
}

void pad_convolution(std::string_view op, Plane& plane, const Conv2dOptions& options) {
  const std::optional<std::string>& name = options.padding.name;
  if (!name) {
    plane.pad(read_pair(op, "padding", options.padding.sizes, 0));
  } else if (*name == "same") {
    if (plane.height.stride != 1 || plane.width.stride != 1) {
      fail(
          "{}: padding='same' needs stride 1, but stride is {}; give the padding as numbers, or "
          "use TensorFlow's conv2d with padding='SAME'",
          op, to_string(options.stride));
    }
    plane.pad_same(op);
  } else if (*name != "valid") {
    fail("{}: padding must be 'same', 'valid', one number or (height, width), but is '{}'", op,
         *name);
  }
}

/// A reflection or a wrap-around may cross the input only once.
void check_padding_reach(std::string_view op, const Plane& plane, PadMode mode,
                         std::string_view mode_name) {
  if (mode != PadMode::reflect && mode != PadMode::circular) return;
  const int64_t edge = mode == PadMode::reflect ? 1 : 0;
  const auto& [height, width] = plane;
  if (height.pad_after > height.input - edge || width.pad_after > width.input - edge) {
    fail(
        "{}: with padding_mode='{}', padding can be at most [{}, {}] on a {}x{} input, but is "
        "[{}, {}]",
        op, mode_name, height.input - edge, width.input - edge, height.input, width.input,
        height.pad_after, width.pad_after);
  }
}

/// The last two numbers of an `output_size`, which may also be a whole shape of `rank` axes.
HeightWidth read_output_size(std::string_view op, const Ints& size, int rank) {
  if (size.size() != 2 && size.size() != rank) {
    fail("{}: output_size must be (height, width) or a whole shape of {} axes, but is {}", op, rank,
         to_string(size));
  }
  return {size[size.size() - 2], size[size.size() - 1]};
}

void check_output_size(std::string_view op, HeightWidth size, SizeRange heights, SizeRange widths) {
  if (!heights.contains(size.height) || !widths.contains(size.width)) {
    fail(
        "{}: output_size [{}, {}] is impossible with these arguments; the height can be {} and "
        "the width {}",
        op, size.height, size.width, to_string(heights), to_string(widths));
  }
}

/// The size that windows starting at `axis.output` places cover, less the padding.
int64_t covered_size(const Axis& axis) {
  return transposed_sizes(axis).largest - (axis.stride - 1);
}

/// The axes of a forward operator of which the output, and not yet the input, is known.
Plane reversed_plane(const ImageAxes& output, HeightWidth kernel, HeightWidth stride,
                     HeightWidth dilation, HeightWidth padding) {
  Plane plane({}, kernel, stride, dilation);
  plane.pad(padding);
  plane.height.output = output.height;
  plane.width.output = output.width;
  return plane;
}

void set_reversed_size(std::string_view op, Plane& plane, HeightWidth size) {
  if (size.height < 1 || size.width < 1) {
    fail("{}: padding [{}, {}] would leave an output of {}x{}; use less padding", op,
         plane.height.pad_before, plane.width.pad_before, size.height, size.width);
  }
  plane.height.input = size.height;
  plane.width.input = size.width;
}

HeightWidth transposed_size(std::string_view op, const Plane& plane, int rank,
                            const ConvTranspose2dOptions& options) {
  const auto& [height, width] = plane;
  if (!options.output_size.empty()) {
    const HeightWidth size = read_output_size(op, options.output_size, rank);
    check_output_size(op, size, transposed_sizes(height), transposed_sizes(width));
    return size;
  }
  const HeightWidth extra = read_pair(op, "output_padding", options.output_padding, 0);
  const HeightWidth most{std::max(height.stride, height.dilation) - 1,
                         std::max(width.stride, width.dilation) - 1};
  if (extra.height > most.height || extra.width > most.width) {
    fail(
        "{}: output_padding must be smaller than the stride or the dilation, so at most [{}, {}], "
        "but is {}",
        op, most.height, most.width, to_string(options.output_padding));
  }
  return {checked_add(covered_size(height), extra.height),
          checked_add(covered_size(width), extra.width)};
}

Pooling pooling_of(const Shape& input, const Plane& plane, Pooling::Kind kind) {
  const ImageAxes size = name_axes(input, Layout::nchw, 2);
  return {.geometry = {size.batch, size.channels, plane.height, plane.width},
          .kind = kind,
          .batched = input.rank() == 4};
}

template <class Options>
Plane pooling_plane(std::string_view op, const Shape& input, const Options& options,
                    HeightWidth dilation) {
  const ImageAxes size = read_input(op, input);
  const HeightWidth kernel = read_pair(op, "kernel_size", options.kernel_size, 1);
  const HeightWidth stride =
      options.stride.empty() ? kernel : read_pair(op, "stride", options.stride, 1);
  const HeightWidth padding = read_pair(op, "padding", options.padding, 0);
  if (padding.height > kernel.height / 2 || padding.width > kernel.width / 2) {
    fail("{}: padding must be at most half of kernel_size, so at most [{}, {}], but is {}", op,
         kernel.height / 2, kernel.width / 2, to_string(options.padding));
  }
  Plane plane({size.height, size.width}, kernel, stride, dilation);
  plane.pad(padding);
  plane.fit_windows(op, options.ceil_mode);
  return plane;
}

Pooling resolve_adaptive(std::string_view op, const Shape& input, const OutputSize& output,
                         Pooling::Kind kind) {
  const ImageAxes size = read_input(op, input);
  Plane plane({size.height, size.width}, {1, 1}, {1, 1});
  plane.height.output = output.height.value_or(size.height);
  plane.width.output = output.width.value_or(size.width);
  check_range(op, "output_size", plane.height.output, 1, kMaxAxisSize);
  check_range(op, "output_size", plane.width.output, 1, kMaxAxisSize);
  Pooling pooling = pooling_of(input, plane, kind);
  pooling.geometry.adaptive = true;
  check_elements(op, "output", pooling.output_shape());
  return pooling;
}

}  // namespace

Convolution resolve_conv2d(const Shape& input, const Shape& weight, const Conv2dOptions& options) {
  constexpr std::string_view kOp = "conv2d";
  const ImageAxes size = read_input(kOp, input);
  check_weight_shape(kOp, "weight", weight, "(out_channels, in_channels / groups, height, width)");
  const int64_t groups = options.groups;
  check_range(kOp, "groups", groups, 1, kMaxWindowArgument);
  if (weight[1] * groups != size.channels) {
    fail("{}: weight {} with groups={} needs an input of {} channels, but input {} has {}{}", kOp,
         to_string(weight), groups, weight[1] * groups, to_string(input), size.channels,
         layout_hint(size, weight[1] * groups));
  }
  if (weight[0] % groups != 0) {
    fail("{}: groups must divide the {} output channels of weight {}, but is {}", kOp, weight[0],
         to_string(weight), groups);
  }
  Plane plane({size.height, size.width}, {weight[2], weight[3]},
              read_pair(kOp, "stride", options.stride, 1),
              read_pair(kOp, "dilation", options.dilation, 1));
  pad_convolution(kOp, plane, options);
  const PadMode mode = read_padding_mode(kOp, options.padding_mode);
  check_padding_reach(kOp, plane, mode, options.padding_mode);
  plane.fit_windows(kOp);
  return {
      .geometry = {size.batch, size.channels, weight[0], groups, plane.height, plane.width, mode},
      .batched = input.rank() == 4};
}

Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias,
              const Conv2dOptions& options) {
  return convolve_checked("conv2d", resolve_conv2d(input.shape(), weight.shape(), options), input,
                          "weight", weight, bias, options.exact);
}

Convolution resolve_conv_transpose2d(const Shape& input, const Shape& weight,
                                     const ConvTranspose2dOptions& options) {
  constexpr std::string_view kOp = "conv_transpose2d";
  const ImageAxes size = read_input(kOp, input);
  check_weight_shape(kOp, "weight", weight, "(in_channels, out_channels / groups, height, width)");
  const int64_t groups = options.groups;
  check_range(kOp, "groups", groups, 1, kMaxWindowArgument);
  if (weight[0] != size.channels) {
    fail(
        "{}: weight {}, whose first axis is in_channels, needs an input of {} channels, but input "
        "{} has {}{}",
        kOp, to_string(weight), weight[0], to_string(input), size.channels,
        layout_hint(size, weight[0]));
  }
  if (size.channels % groups != 0) {
    fail("{}: groups must divide the {} input channels, but is {}", kOp, size.channels, groups);
  }
  Plane plane =
      reversed_plane(size, {weight[2], weight[3]}, read_pair(kOp, "stride", options.stride, 1),
                     read_pair(kOp, "dilation", options.dilation, 1),
                     read_pair(kOp, "padding", options.padding, 0));
  set_reversed_size(kOp, plane, transposed_size(kOp, plane, input.rank(), options));
  return {.geometry = {size.batch, weight[1] * groups, size.channels, groups, plane.height,
                       plane.width},
          .transposed = true,
          .batched = input.rank() == 4};
}

Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose2dOptions& options) {
  return convolve_checked("conv_transpose2d",
                          resolve_conv_transpose2d(input.shape(), weight.shape(), options), input,
                          "weight", weight, bias, options.exact);
}

Pooling resolve_max_pool2d(const Shape& input, const MaxPool2dOptions& options) {
  constexpr std::string_view kOp = "max_pool2d";
  const HeightWidth dilation = read_pair(kOp, "dilation", options.dilation, 1);
  return pooling_of(input, pooling_plane(kOp, input, options, dilation), Pooling::Kind::max);
}

Tensor max_pool2d(const Tensor& input, const MaxPool2dOptions& options) {
  return pool(resolve_max_pool2d(input.shape(), options), input);
}

ValuesAndIndices max_pool2d_with_indices(const Tensor& input, const MaxPool2dOptions& options) {
  return pool_with_indices(resolve_max_pool2d(input.shape(), options), input);
}

Pooling resolve_avg_pool2d(const Shape& input, const AvgPool2dOptions& options) {
  constexpr std::string_view kOp = "avg_pool2d";
  Pooling pooling =
      pooling_of(input, pooling_plane(kOp, input, options, {1, 1}), Pooling::Kind::average);
  pooling.divisor = options.count_include_pad ? Divisor::padded_taps : Divisor::input_taps;
  if (options.divisor_override) {
    if (*options.divisor_override == 0) {
      fail("{}: divisor_override must not be 0; 1 gives each window's sum", kOp);
    }
    pooling.divisor = Divisor::fixed;
    pooling.fixed_divisor = *options.divisor_override;
  }
  return pooling;
}

Tensor avg_pool2d(const Tensor& input, const AvgPool2dOptions& options) {
  const Pooling pooling = resolve_avg_pool2d(input.shape(), options);
  check_dtype("avg_pool2d", pooling, input.dtype());
  return pool(pooling, input);
}

Pooling resolve_adaptive_max_pool2d(const Shape& input, const AdaptivePool2dOptions& options) {
  return resolve_adaptive("adaptive_max_pool2d", input, options.output_size, Pooling::Kind::max);
}

Tensor adaptive_max_pool2d(const Tensor& input, const AdaptivePool2dOptions& options) {
  check_floating("adaptive_max_pool2d", input.dtype());
  return pool(resolve_adaptive_max_pool2d(input.shape(), options), input);
}

ValuesAndIndices adaptive_max_pool2d_with_indices(const Tensor& input,
                                                  const AdaptivePool2dOptions& options) {
  check_floating("adaptive_max_pool2d", input.dtype());
  return pool_with_indices(resolve_adaptive_max_pool2d(input.shape(), options), input);
}

Pooling resolve_adaptive_avg_pool2d(const Shape& input, const AdaptivePool2dOptions& options) {
  return resolve_adaptive("adaptive_avg_pool2d", input, options.output_size,
                          Pooling::Kind::average);
}

Tensor adaptive_avg_pool2d(const Tensor& input, const AdaptivePool2dOptions& options) {
  check_floating("adaptive_avg_pool2d", input.dtype());
  return pool(resolve_adaptive_avg_pool2d(input.shape(), options), input);
}

Pooling resolve_max_unpool2d(const Shape& input, const MaxUnpool2dOptions& options) {
  constexpr std::string_view kOp = "max_unpool2d";
  const HeightWidth kernel = read_pair(kOp, "kernel_size", options.kernel_size, 1);
  const HeightWidth stride =
      options.stride.empty() ? kernel : read_pair(kOp, "stride", options.stride, 1);
  Plane plane = reversed_plane(read_input(kOp, input), kernel, stride, {1, 1},
                               read_pair(kOp, "padding", options.padding, 0));
  HeightWidth size{covered_size(plane.height), covered_size(plane.width)};
  if (!options.output_size.empty()) {
    const auto within_a_stride = [](int64_t middle, int64_t step) {
      return SizeRange{std::max<int64_t>(middle - step + 1, 1), middle + step - 1};
    };
    const HeightWidth wanted = read_output_size(kOp, options.output_size, 4);
    check_output_size(kOp, wanted, within_a_stride(size.height, stride.height),
                      within_a_stride(size.width, stride.width));
    size = wanted;
  }
  set_reversed_size(kOp, plane, size);
  return pooling_of(input, plane, Pooling::Kind::max);
}

Tensor max_unpool2d(const Tensor& input, const Tensor& indices, const MaxUnpool2dOptions& options) {
  check_floating("max_unpool2d", input.dtype());
  return unpool(resolve_max_unpool2d(input.shape(), options), input, indices);
}

double resolve_dropout(const DropoutOptions& options) {
  if (!(options.p >= 0 && options.p <= 1)) {
    fail("dropout: p, the probability of dropping, must be from 0 to 1, but is {}", options.p);
  }
  return options.training ? options.p : 0;
}

Tensor dropout(const Tensor& input, const DropoutOptions& options) {
  check_defined("dropout", "input", input);
  const double rate = resolve_dropout(options);
  if (rate == 0) return input;
  if (options.inplace) check_writable("dropout", "input", input);
  // PyTorch rounds 1 - p to the type that it computes in, and divides then.
  const double kept = input.dtype() == DType::float64 ? 1 - rate : static_cast<float>(1 - rate);
  Tensor result = drop_and_scale(input, rate, rate < 1 ? 1 / kept : 0, seed_or_fresh(options.seed));
  if (!options.inplace) return result;
  input.copy_from(result);
  return input;
}

}  // namespace transom::torch
