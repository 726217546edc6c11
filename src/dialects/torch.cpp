#include "transom/torch.hpp"

#include <algorithm>
#include <functional>

#include "dialects/arguments.hpp"
#include "geometry/validate.hpp"
#include "ops/checks.hpp"
#include "ops/dropout.hpp"
#include "runtime/integer_math.hpp"
#include "transom/one_shot.hpp"

namespace transom::torch {
namespace {

constexpr OperatorNames kConv{"conv1d", "conv2d", "conv3d"};
constexpr OperatorNames kConvTranspose{"conv_transpose1d", "conv_transpose2d", "conv_transpose3d"};
constexpr OperatorNames kMaxPool{"max_pool1d", "max_pool2d", "max_pool3d"};
constexpr OperatorNames kAvgPool{"avg_pool1d", "avg_pool2d", "avg_pool3d"};
constexpr OperatorNames kAdaptiveMaxPool{"adaptive_max_pool1d", "adaptive_max_pool2d",
                                         "adaptive_max_pool3d"};
constexpr OperatorNames kAdaptiveAvgPool{"adaptive_avg_pool1d", "adaptive_avg_pool2d",
                                         "adaptive_avg_pool3d"};
constexpr OperatorNames kMaxUnpool{"max_unpool1d", "max_unpool2d", "max_unpool3d"};

std::string accepted_sizes(const WindowOperator& op) {
  return op.spatial_axes == 1 ? "one number" : fmt::format("one number or ({})", op.axis_names());
}

Shape read_sizes(const WindowOperator& op, std::string_view name, const Ints& values,
                 int64_t least) {
  if (values.empty()) fail("{}: {} is required: give {}", op.name, name, accepted_sizes(op));
  if (values.size() != 1 && values.size() != op.spatial_axes) {
    fail("{}: {} must be {}, but is {}", op.name, name, accepted_sizes(op), to_string(values));
  }
  check_numbers(op.name, name, values, least);
  return broadcast_to_axes(values, op.spatial_axes);
}

bool exceeds(const Shape& sizes, const Shape& most) {
  return !std::equal(sizes.begin(), sizes.end(), most.begin(), std::less_equal());
}

/// The input of a call.
struct Input {
  int64_t batch;
  int64_t channels;
  Shape spatial;
  bool batched;
};

Input read_input(const WindowOperator& op, const Shape& input) {
  const bool batched = input.rank() == op.spatial_axes + 2;
  if (!batched && input.rank() != op.spatial_axes + 1) {
    fail("{0}: input must be (batch, channels, {1}) or (channels, {1}), but has the shape {2}",
         op.name, op.axis_names(), to_string(input));
  }
  const ImageAxes size = input_axes(op, input, Layout::nchw);
  if (size.channels == 0) {
    fail("{}: input must have at least one channel, but has the shape {}", op.name,
         to_string(input));
  }
  return {size.batch, size.channels, size.spatial(op.spatial_axes), batched};
}

/// Advice for an input whose last axis, not its channel axis, has the size that the weight wants.
std::string_view layout_hint(const Input& input, int64_t wanted_channels) {
  constexpr std::array<std::string_view, kMaxSpatialAxes> kHints{
      "; if the input is (N, L, C), pass input.permute(0, 2, 1)",
      "; if the input is (N, H, W, C), pass input.permute(0, 3, 1, 2)",
      "; if the input is (N, D, H, W, C), pass input.permute(0, 4, 1, 2, 3)"};
  const int last = input.spatial.rank() - 1;
  return input.spatial[last] == wanted_channels ? kHints[last] : "";
}

PadMode read_padding_mode(std::string_view op, std::string_view name) {
  if (name == "zeros") return PadMode::zeros;
  if (name == "reflect") return PadMode::reflect;
  if (name == "replicate") return PadMode::replicate;
  if (name == "circular") return PadMode::circular;
  fail("{}: padding_mode must be 'zeros', 'reflect', 'replicate' or 'circular', but is '{}'", op,
       name);
}

template <class Options>
Axes convolution_windows(const WindowOperator& op, const Input& input, const Shape& weight,
                         const Options& options) {
  const Shape kernel(std::span(weight.begin() + 2, weight.end()));
  Axes axes = windows_over(input.spatial, kernel, read_sizes(op, "stride", options.stride, 1));
  set_sizes(axes, &Axis::dilation, read_sizes(op, "dilation", options.dilation, 1));
  return axes;
}

void pad_convolution(const WindowOperator& op, Axes& axes, const ConvOptions& options) {
  const std::optional<std::string>& name = options.padding.name;
  if (!name) {
    pad_both_ends(axes, read_sizes(op, "padding", options.padding.sizes, 0));
  } else if (*name == "same") {
    if (std::any_of(axes.begin(), axes.end(), [](const Axis& axis) { return axis.stride != 1; })) {
      fail(
          "{0}: padding='same' needs stride 1, but stride is {1}; give the padding as numbers, or "
          "use TensorFlow's {0} with padding='SAME'",
          op.name, to_string(options.stride));
    }
    pad_same(op.name, axes);
  } else if (*name != "valid") {
    fail("{}: padding must be 'same', 'valid'{} {}, but is '{}'", op.name,
         op.spatial_axes == 1 ? " or" : ",", accepted_sizes(op), *name);
  }
}

/// A reflection or a wrap-around may cross the input only once.
void check_padding_reach(std::string_view op, const Axes& axes, PadMode mode,
                         std::string_view mode_name) {
  if (mode != PadMode::reflect && mode != PadMode::circular) return;
  Ints most;
  for (const Axis& axis : axes) most.push_back(axis.input - (mode == PadMode::reflect ? 1 : 0));
  const Ints padding = sizes_of(axes, &Axis::pad_after);
  if (exceeds(padding, most)) {
    fail("{}: with padding_mode='{}', padding can be at most {} on a {}{} input, but is {}", op,
         mode_name, to_string(most), to_string(sizes_of(axes, &Axis::input)),
         axes.size() == 1 ? "-element" : "", to_string(padding));
  }
}

/// The spatial sizes in an `output_size`, which may also be a whole shape of `rank` axes.
Shape read_output_size(const WindowOperator& op, const Ints& given, int rank,
                       const PossibleSizes& possible) {
  if (given.size() != op.spatial_axes && given.size() != rank) {
    fail("{}: output_size must be ({}) or a whole shape of {} axes, but is {}", op.name,
         op.axis_names(), rank, to_string(given));
  }
  const Ints sizes(std::span(given.end() - op.spatial_axes, given.end()));
  if (!possible.contains(sizes)) {
    fail("{}: output_size {} is impossible with these arguments; {}", op.name, to_string(sizes),
         possible.describe());
  }
  return sizes;
}

/// The size that windows starting at `axis.output` places cover, less the padding.
int64_t covered_size(const Axis& axis) {
  return transposed_sizes(axis).largest - (axis.stride - 1);
}

/// Makes `axes` those of the forward operator, of which the output, and not yet the input, is
/// known.
void reverse(Axes& axes) {
  for (Axis& axis : axes) axis.output = std::exchange(axis.input, 0);
}

void set_reversed_sizes(std::string_view op, Axes& axes, const Shape& sizes) {
  if (*std::min_element(sizes.begin(), sizes.end()) < 1) {
    fail("{}: padding {} would leave an output of {}; use less padding", op,
         to_string(Ints(sizes_of(axes, &Axis::pad_before))), to_string(sizes));
  }
  set_sizes(axes, &Axis::input, sizes);
}

Shape transposed_size(const WindowOperator& op, const Axes& axes, int rank,
                      const ConvTransposeOptions& options) {
  if (!options.output_size.empty())
    return read_output_size(op, options.output_size, rank, {axes, transposed_sizes});
  Shape sizes = read_sizes(op, "output_padding", options.output_padding, 0);
  Ints most;
  for (const Axis& axis : axes) most.push_back(std::max(axis.stride, axis.dilation) - 1);
  if (exceeds(sizes, most)) {
    fail(
        "{}: output_padding must be smaller than the stride or the dilation, so at most {}, but is "
        "{}",
        op.name, to_string(most), to_string(options.output_padding));
  }
  for (int i = 0; i < axes.size(); ++i) sizes[i] = checked_add(covered_size(axes[i]), sizes[i]);
  return sizes;
}

SizeRange unpooled_sizes(const Axis& axis) {
  const int64_t middle = covered_size(axis);
  return {std::max<int64_t>(middle - axis.stride + 1, 1), middle + axis.stride - 1};
}

Pooling pooling_of(const Input& input, const Axes& axes, Pooling::Kind kind) {
  Pooling pooling{
      .geometry = {input.batch, input.channels}, .kind = kind, .batched = input.batched};
  set_axes(pooling.geometry, axes);
  return pooling;
}

template <class Options>
Axes pooling_windows(const WindowOperator& op, const Input& input, const Options& options) {
  const Shape kernel = read_sizes(op, "kernel_size", options.kernel_size, 1);
  Axes axes =
      windows_over(input.spatial, kernel,
                   options.stride.empty() ? kernel : read_sizes(op, "stride", options.stride, 1));
  pad_both_ends(axes, read_sizes(op, "padding", options.padding, 0));
  return axes;
}

template <class Options>
void fit_pooling(std::string_view op, Axes& axes, const Options& options) {
  Ints most;
  for (const Axis& axis : axes) most.push_back(axis.kernel / 2);
  if (exceeds(sizes_of(axes, &Axis::pad_before), most)) {
    fail("{}: padding must be at most half of kernel_size, so at most {}, but is {}", op,
         to_string(most), to_string(options.padding));
  }
  fit_windows(op, axes, options.ceil_mode);
}

/// Alone among PyTorch's poolings, avg_pool3d wants its kernel to fit without the padding.
void check_kernel_fits_volume(std::string_view op, const Axes& axes) {
  const Shape kernel = sizes_of(axes, &Axis::kernel);
  const Shape input = sizes_of(axes, &Axis::input);
  if (exceeds(kernel, input)) {
    fail(
        "{}: the {} kernel is larger than the {} input, which PyTorch refuses whatever the "
        "padding; use a smaller kernel or a larger input",
        op, to_string(kernel), to_string(input));
  }
}

Pooling resolve_adaptive(const WindowOperator& op, const Shape& shape, const OutputSize& output,
                         Pooling::Kind kind) {
  const Input input = read_input(op, shape);
  if (output.count != 1 && output.count != op.spatial_axes) {
    fail("{}: output_size must be {}, but has {} numbers", op.name, accepted_sizes(op),
         output.count);
  }
  Axes axes;
  for (int i = 0; i < op.spatial_axes; ++i) {
    const int64_t size = output.sizes[output.count == 1 ? 0 : i].value_or(input.spatial[i]);
    check_range(op.name, "output_size", size, 1, kMaxAxisSize);
    axes.push_back({.input = input.spatial[i], .output = size});
  }
  Pooling pooling = pooling_of(input, axes, kind);
  pooling.geometry.adaptive = true;
  check_elements(op.name, "output", pooling.output_shape());
  return pooling;
}

/// The checks on a pooling's tensor, with the call's own name in their messages.
Pooling checked(const OperatorNames& names, const Pooling& pooling, const Tensor& input) {
  const WindowOperator op(names, pooling.geometry.spatial_axes);
  if (pooling.geometry.adaptive) check_floating(op.name, input.dtype());
  check_dtype(op.name, pooling, input.dtype());
  check_axes(op.name, op.spatial_axes, input.device());
  return pooling;
}

}  // namespace

Convolution resolve_conv(int spatial_axes, const Shape& input, const Shape& weight,
                         const ConvOptions& options) {
  const WindowOperator op(kConv, spatial_axes);
  const Input size = read_input(op, input);
  check_weight_shape(op, "weight", weight, "(out_channels, in_channels / groups, {})");
  const int64_t groups = options.groups;
  check_range(op.name, "groups", groups, 1, kMaxWindowArgument);
  if (weight[1] * groups != size.channels) {
    fail("{}: weight {} with groups={} needs an input of {} channels, but input {} has {}{}",
         op.name, to_string(weight), groups, weight[1] * groups, to_string(input), size.channels,
         layout_hint(size, weight[1] * groups));
  }
  if (weight[0] % groups != 0) {
    fail("{}: groups must divide the {} output channels of weight {}, but is {}", op.name,
         weight[0], to_string(weight), groups);
  }
  Axes axes = convolution_windows(op, size, weight, options);
  pad_convolution(op, axes, options);
  const PadMode mode = read_padding_mode(op.name, options.padding_mode);
  check_padding_reach(op.name, axes, mode, options.padding_mode);
  fit_windows(op.name, axes);
  Convolution convolution{.geometry = {size.batch, size.channels, weight[0], groups},
                          .batched = size.batched};
  convolution.geometry.pad_mode = mode;
  set_axes(convolution.geometry, axes);
  return convolution;
}

Tensor conv(int spatial_axes, const Tensor& input, const Tensor& weight, const Tensor& bias,
            const ConvOptions& options) {
  return convolve_checked(WindowOperator(kConv, spatial_axes).name,
                          resolve_conv(spatial_axes, input.shape(), weight.shape(), options), input,
                          "weight", weight, bias, options.exact);
}

Convolution resolve_conv_transpose(int spatial_axes, const Shape& input, const Shape& weight,
                                   const ConvTransposeOptions& options) {
  const WindowOperator op(kConvTranspose, spatial_axes);
  const Input size = read_input(op, input);
  check_weight_shape(op, "weight", weight, "(in_channels, out_channels / groups, {})");
  const int64_t groups = options.groups;
  check_range(op.name, "groups", groups, 1, kMaxWindowArgument);
  if (weight[0] != size.channels) {
    fail(
        "{}: weight {}, whose first axis is in_channels, needs an input of {} channels, but input "
        "{} has {}{}",
        op.name, to_string(weight), weight[0], to_string(input), size.channels,
        layout_hint(size, weight[0]));
  }
  if (size.channels % groups != 0) {
    fail("{}: groups must divide the {} input channels, but is {}", op.name, size.channels, groups);
  }
  Axes axes = convolution_windows(op, size, weight, options);
  pad_both_ends(axes, read_sizes(op, "padding", options.padding, 0));
  reverse(axes);
  set_reversed_sizes(op.name, axes, transposed_size(op, axes, input.rank(), options));
  Convolution convolution{.geometry = {size.batch, weight[1] * groups, size.channels, groups},
                          .transposed = true,
                          .batched = size.batched};
  set_axes(convolution.geometry, axes);
  return convolution;
}

Tensor conv_transpose(int spatial_axes, const Tensor& input, const Tensor& weight,
                      const Tensor& bias, const ConvTransposeOptions& options) {
  return convolve_checked(
      WindowOperator(kConvTranspose, spatial_axes).name,
      resolve_conv_transpose(spatial_axes, input.shape(), weight.shape(), options), input, "weight",
      weight, bias, options.exact);
}

Pooling resolve_max_pool(int spatial_axes, const Shape& input, const MaxPoolOptions& options) {
  const WindowOperator op(kMaxPool, spatial_axes);
  const Shape dilation = read_sizes(op, "dilation", options.dilation, 1);
  const Input size = read_input(op, input);
  Axes axes = pooling_windows(op, size, options);
  set_sizes(axes, &Axis::dilation, dilation);
  fit_pooling(op.name, axes, options);
  return pooling_of(size, axes, Pooling::Kind::max);
}

Pooling resolve_avg_pool(int spatial_axes, const Shape& input, const AvgPoolOptions& options) {
  const WindowOperator op(kAvgPool, spatial_axes);
  const Input size = read_input(op, input);
  Axes axes = pooling_windows(op, size, options);
  if (spatial_axes == 3) check_kernel_fits_volume(op.name, axes);
  fit_pooling(op.name, axes, options);
  Pooling pooling = pooling_of(size, axes, Pooling::Kind::average);
  pooling.divisor = options.count_include_pad ? Divisor::padded_taps : Divisor::input_taps;
  if (options.divisor_override) {
    if (*options.divisor_override == 0) {
      fail("{}: divisor_override must not be 0; 1 gives each window's sum", op.name);
    }
    pooling.divisor = Divisor::fixed;
    pooling.fixed_divisor = *options.divisor_override;
  }
  return pooling;
}

Pooling resolve_adaptive_max_pool(int spatial_axes, const Shape& input,
                                  const AdaptivePoolOptions& options) {
  return resolve_adaptive({kAdaptiveMaxPool, spatial_axes}, input, options.output_size,
                          Pooling::Kind::max);
}

Pooling resolve_adaptive_avg_pool(int spatial_axes, const Shape& input,
                                  const AdaptivePoolOptions& options) {
  return resolve_adaptive({kAdaptiveAvgPool, spatial_axes}, input, options.output_size,
                          Pooling::Kind::average);
}

Tensor max_pool(int spatial_axes, const Tensor& input, const MaxPoolOptions& options) {
  return pool(checked(kMaxPool, resolve_max_pool(spatial_axes, input.shape(), options), input),
              input);
}

ValuesAndIndices max_pool_with_indices(int spatial_axes, const Tensor& input,
                                       const MaxPoolOptions& options) {
  return pool_with_indices(
      checked(kMaxPool, resolve_max_pool(spatial_axes, input.shape(), options), input), input);
}

Tensor avg_pool(int spatial_axes, const Tensor& input, const AvgPoolOptions& options) {
  return pool(checked(kAvgPool, resolve_avg_pool(spatial_axes, input.shape(), options), input),
              input);
}

Tensor adaptive_max_pool(int spatial_axes, const Tensor& input,
                         const AdaptivePoolOptions& options) {
  return pool(checked(kAdaptiveMaxPool,
                      resolve_adaptive_max_pool(spatial_axes, input.shape(), options), input),
              input);
}

ValuesAndIndices adaptive_max_pool_with_indices(int spatial_axes, const Tensor& input,
                                                const AdaptivePoolOptions& options) {
  return pool_with_indices(
      checked(kAdaptiveMaxPool, resolve_adaptive_max_pool(spatial_axes, input.shape(), options),
              input),
      input);
}

Tensor adaptive_avg_pool(int spatial_axes, const Tensor& input,
                         const AdaptivePoolOptions& options) {
  return pool(checked(kAdaptiveAvgPool,
                      resolve_adaptive_avg_pool(spatial_axes, input.shape(), options), input),
              input);
}

Pooling resolve_max_unpool(int spatial_axes, const Shape& input, const MaxUnpoolOptions& options) {
  const WindowOperator op(kMaxUnpool, spatial_axes);
  const Input size = read_input(op, input);
  Axes axes = pooling_windows(op, size, options);
  reverse(axes);
  Shape sizes;
  for (const Axis& axis : axes) sizes.push_back(covered_size(axis));
  if (!options.output_size.empty())
    sizes = read_output_size(op, options.output_size, spatial_axes + 2, {axes, unpooled_sizes});
  set_reversed_sizes(op.name, axes, sizes);
  return pooling_of(size, axes, Pooling::Kind::max);
}

Tensor max_unpool(int spatial_axes, const Tensor& input, const Tensor& indices,
                  const MaxUnpoolOptions& options) {
  check_floating(WindowOperator(kMaxUnpool, spatial_axes).name, input.dtype());
  return unpool(resolve_max_unpool(spatial_axes, input.shape(), options), input, indices);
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
