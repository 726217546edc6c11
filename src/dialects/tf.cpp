#include "transom/tf.hpp"

#include <algorithm>
#include <limits>

#include "dialects/arguments.hpp"
#include "ops/checks.hpp"
#include "ops/dropout.hpp"
#include "runtime/integer_math.hpp"
#include "transom/one_shot.hpp"

namespace transom::tf {
namespace {

constexpr OperatorNames kConv{"conv1d", "conv2d", "conv3d"};
constexpr OperatorNames kConvTranspose{"conv1d_transpose", "conv2d_transpose", "conv3d_transpose"};
constexpr OperatorNames kMaxPool{"max_pool", "max_pool", "max_pool"};
constexpr OperatorNames kAvgPool{"avg_pool", "avg_pool", "avg_pool"};
// These two exist only for images.
constexpr OperatorNames kDepthwiseConv{"", "depthwise_conv2d"};
constexpr OperatorNames kMaxPoolWithArgmax{"", "max_pool_with_argmax"};

using DataFormat = std::optional<std::string>;
using FormatNames = std::array<std::string_view, kMaxSpatialAxes>;
constexpr FormatNames kChannelsLast{"NWC", "NHWC", "NDHWC"};
constexpr FormatNames kChannelsFirst{"NCW", "NCHW", "NCDHW"};

Layout read_layout(const WindowOperator& op, const DataFormat& data_format) {
  const std::string_view last = kChannelsLast[op.spatial_axes - 1];
  const std::string_view first = kChannelsFirst[op.spatial_axes - 1];
  if (!data_format || data_format == last) return Layout::nhwc;
  if (data_format == first) return Layout::nchw;
  // TensorFlow's conv1d also takes the names for images.
  if (op.name == kConv[0] && data_format == kChannelsLast[1]) return Layout::nhwc;
  if (op.name == kConv[0] && data_format == kChannelsFirst[1]) return Layout::nchw;
  fail("{}: data_format must be '{}' or '{}', but is '{}'", op.name, last, first, *data_format);
}

/// The number of spatial axes that `max_pool` and `avg_pool` work on.
int pooled_axes(const Shape& input, const DataFormat& data_format) {
  for (int i = 0; i < kMaxSpatialAxes; ++i) {
    if (data_format == kChannelsLast[i] || data_format == kChannelsFirst[i]) return i + 1;
  }
  // Any other rank is refused as that of an image.
  const int between_batch_and_channels = input.rank() - 2;
  return between_batch_and_channels == 1 || between_batch_and_channels == 3
             ? between_batch_and_channels
             : 2;
}

/// The input of a call, read in its `data_format`.
struct Input {
  Input(const WindowOperator& called, const Shape& shape, const DataFormat& data_format)
      : op(called), layout(read_layout(op, data_format)) {
    if (shape.rank() != rank()) {
      constexpr std::array<std::string_view, kMaxSpatialAxes> kNouns{"signal", "image", "volume"};
      fail("{}: input must have the {} axes {}, but has the shape {}{}", op.name, rank(),
           axis_names(), to_string(shape),
           shape.rank() == rank() - 1 ? fmt::format("; for one {}, add a batch axis of size 1",
                                                    kNouns[op.spatial_axes - 1])
                                      : "");
    }
    size = input_axes(op, shape, layout);
  }

  int rank() const { return op.spatial_axes + 2; }
  Shape spatial(const ImageAxes& axes) const { return axes.spatial(op.spatial_axes); }
  ImageAxes name(const Shape& values) const { return name_axes(values, layout, op.spatial_axes); }
  Shape order(const ImageAxes& axes) const { return order_axes(axes, layout, op.spatial_axes); }
  std::string axis_names() const {
    return layout == Layout::nhwc ? fmt::format("[batch, {}, channels]", op.axis_names())
                                  : fmt::format("[batch, channels, {}]", op.axis_names());
  }

  WindowOperator op;
  Layout layout;
  ImageAxes size;
};

/// The sizes of a convolution's filters, named for the forward convolution.
struct Filters {
  Filters(const WindowOperator& op, std::string_view name, const Shape& shape,
          std::string_view axes) {
    check_weight_shape(op, name, shape, axes);
    kernel = Shape(std::span(shape.begin(), op.spatial_axes));
    inputs = shape[op.spatial_axes];
    outputs = shape[op.spatial_axes + 1];
  }

  Shape kernel;
  int64_t inputs = 0;
  int64_t outputs = 0;
};

ImageAxes read_per_axis(const Input& input, std::string_view name, const Ints& values) {
  const WindowOperator& op = input.op;
  if (values.size() != 1 && values.size() != op.spatial_axes && values.size() != input.rank()) {
    fail("{}: {} must be one number{} or {}, but is {}", op.name, name,
         op.spatial_axes > 1 ? fmt::format(", [{}]", op.axis_names()) : "", input.axis_names(),
         to_string(values));
  }
  check_numbers(op.name, name, values, 1);
  if (values.size() == input.rank()) return input.name(values);
  return ImageAxes::of(1, broadcast_to_axes(values, op.spatial_axes), 1);
}

Shape read_spatial(const Input& input, std::string_view name, const Ints& values) {
  const ImageAxes axes = read_per_axis(input, name, values);
  if (axes.batch != 1 || axes.channels != 1) {
    fail("{}: {} is {}, but must be 1 for the batch and the channels, in the order {}",
         input.op.name, name, to_string(values), input.axis_names());
  }
  return input.spatial(axes);
}

void refuse_pairs(std::string_view op, const Padding& padding, std::string_view reason) {
  if (padding.pairs) fail("{}: padding must be 'SAME' or 'VALID'; {}", op, reason);
}

constexpr std::string_view kNoPairsInThisPooling = "only max_pool and the convolutions take pairs";

void read_pairs(const Input& input, std::span<const Padding::Pair> pairs, Axes& axes) {
  const std::string_view op = input.op.name;
  if (std::ssize(pairs) != input.rank()) {
    std::string spatial;
    for (int i = 0; i < axes.size(); ++i) spatial += "[1, 1], ";
    fail(
        "{}: padding must have a pair for each of the {} axes, as in [[0, 0], {}[0, 0]], but has "
        "{}",
        op, input.rank(), spatial, pairs.size());
  }
  Shape befores;
  Shape afters;
  for (const Padding::Pair& pair : pairs) {
    check_numbers(op, "each pair of padding", {pair.before, pair.after}, 0);
    befores.push_back(pair.before);
    afters.push_back(pair.after);
  }
  const ImageAxes before = input.name(befores);
  const ImageAxes after = input.name(afters);
  if (before.batch + after.batch + before.channels + after.channels != 0) {
    fail(
        "{}: padding must be [0, 0] for the batch and the channels, in the order {}, but is "
        "[{}, {}] and [{}, {}]",
        op, input.axis_names(), before.batch, after.batch, before.channels, after.channels);
  }
  set_sizes(axes, &Axis::pad_before, input.spatial(before));
  set_sizes(axes, &Axis::pad_after, input.spatial(after));
}

/// Reads `padding` into the axes, unless it is SAME, which depends on the size. Says if it is.
bool read_padding(const Input& input, const Padding& padding, Axes& axes) {
  if (padding.pairs) {
    read_pairs(input, *padding.pairs, axes);
    return false;
  }
  if (padding.name != "SAME" && padding.name != "VALID") {
    fail("{}: padding must be 'SAME' or 'VALID', in capitals{}, but is '{}'", input.op.name,
         axes.size() == 2 ? ", or a pair for each axis" : "", padding.name);
  }
  return padding.name == "SAME";
}

void pad_and_fit(const Input& input, const Padding& padding, Axes& axes) {
  if (read_padding(input, padding, axes)) {
    pad_same(input.op.name, axes);
  } else {
    fit_windows(input.op.name, axes);
  }
}

template <class Options>
Axes convolution_windows(const Input& input, const Filters& filters, const Options& options) {
  if (input.op.spatial_axes != 2)
    refuse_pairs(input.op.name, options.padding,
                 "TensorFlow takes pairs only for images, so pad the input first");
  const Shape dilation =
      read_spatial(input, "dilations", options.dilations.empty() ? 1 : options.dilations);
  Axes axes = windows_over(input.spatial(input.size), filters.kernel,
                           read_spatial(input, "strides", options.strides));
  set_sizes(axes, &Axis::dilation, dilation);
  return axes;
}

Convolution convolution_of(const Input& input, ConvGeometry geometry, const Axes& axes,
                           WeightLayout weight_layout = WeightLayout::hwio) {
  set_axes(geometry, axes);
  return {.geometry = geometry, .layout = input.layout, .weight_layout = weight_layout};
}

/// Advice for an input that has the wanted number of channels in the other `data_format`.
std::string format_hint(const Input& input, int64_t wanted_channels) {
  const Shape spatial = input.spatial(input.size);
  const int last = spatial.rank() - 1;
  if (input.layout == Layout::nhwc) {
    return spatial[0] == wanted_channels
               ? fmt::format("; is data_format='{}' missing?", kChannelsFirst[last])
               : "";
  }
  return spatial[last] == wanted_channels
             ? fmt::format("; should data_format be '{}'?", kChannelsLast[last])
             : "";
}

/// The sizes in `output_shape`. With only the spatial ones there is one group.
ImageAxes read_output_shape(const Input& input, const Ints& shape, const Filters& filters,
                            const Shape& filter_shape) {
  const WindowOperator& op = input.op;
  if (shape.size() == op.spatial_axes)
    return ImageAxes::of(input.size.batch, shape, filters.inputs);
  if (shape.size() != input.rank()) {
    fail("{}: output_shape must be {} or [{}], but is {}", op.name, input.axis_names(),
         op.axis_names(), to_string(shape));
  }
  const ImageAxes size = input.name(shape);
  if (size.batch != input.size.batch) {
    fail("{}: output_shape is {}, but its batch size must be the input's, {}", op.name,
         to_string(shape), input.size.batch);
  }
  if (size.channels < 1 || size.channels % filters.inputs != 0 ||
      filters.outputs % (size.channels / filters.inputs) != 0) {
    fail(
        "{}: output_shape {} has {} channels, but filters {}, which are [{}, out_channels, "
        "in_channels], give {} (for each group, if there are several)",
        op.name, to_string(shape), size.channels, to_string(filter_shape), op.axis_names(),
        filters.inputs);
  }
  return size;
}

/// Turns the axes of a transposed convolution's input into those of the forward convolution.
void reverse(const Input& input, const ConvTransposeOptions& options, const ImageAxes& output,
             Axes& axes) {
  const WindowOperator& op = input.op;
  const bool same = read_padding(input, options.padding, axes);
  const Shape given = input.spatial(input.size);
  const Shape wanted = input.spatial(output);
  set_sizes(axes, &Axis::output, given);
  set_sizes(axes, &Axis::input, wanted);
  const PossibleSizes possible(axes, same ? same_transposed_sizes : transposed_sizes);
  if (possible.empty()) {
    fail("{}: padding leaves no output of a {} input; use less padding", op.name, to_string(given));
  }
  if (!possible.contains(wanted)) {
    fail(
        "{}: output_shape {} is impossible: {} with these arguments would not turn {} into the "
        "input's {}; {}",
        op.name, to_string(options.output_shape), kConv[op.spatial_axes - 1], to_string(wanted),
        to_string(given), possible.describe());
  }
  input_axes(op, input.order(output), input.layout);
  if (same) pad_same(op.name, axes);
}

/// Pooling over the spatial axes.
template <class Options>
Pooling resolve_pool(const Input& input, const Options& options, Pooling::Kind kind) {
  const Shape window = read_spatial(input, "ksize", options.ksize);
  Axes axes = windows_over(input.spatial(input.size), window,
                           read_spatial(input, "strides", options.strides));
  pad_and_fit(input, options.padding, axes);
  Pooling pooling{
      .geometry = {input.size.batch, input.size.channels}, .kind = kind, .layout = input.layout};
  set_axes(pooling.geometry, axes);
  return pooling;
}

void check_pool_padding(std::string_view op, const PoolGeometry& geometry) {
  for (const Axis& axis : axes_of(geometry)) {
    if (std::max(axis.pad_before, axis.pad_after) >= axis.kernel) {
      fail("{}: padding must be smaller than ksize, but is [{}, {}] where ksize is {}", op,
           axis.pad_before, axis.pad_after, axis.kernel);
    }
  }
}

/// Maxima over runs of channels or of images.
Pooling resolve_runs(const Input& input, const PoolOptions& options, const ImageAxes& window,
                     const ImageAxes& stride) {
  const std::string_view op = input.op.name;
  const bool across_channels = window.channels > 1;
  if (window.batch > 1 && input.op.spatial_axes == 1) {
    fail("{}: ksize is {}, but must be 1 for a batch of signals, where TensorFlow would ignore it",
         op, to_string(options.ksize));
  }
  const std::string_view axis = across_channels ? "channels" : "images";
  const ImageAxes run =
      across_channels ? ImageAxes{.channels = window.channels} : ImageAxes{.batch = window.batch};
  const Ints alone = input.order(run);
  if (input.order(window) != alone || input.order(stride) != alone) {
    fail(
        "{}: pooling across {} needs ksize and strides both {}, but they are {} and {}; pool the "
        "other axes in a second call",
        op, axis, to_string(alone), to_string(options.ksize), to_string(options.strides));
  }
  if (input.size.channels % run.channels != 0 || input.size.batch % run.batch != 0) {
    fail("{}: ksize {} pools runs of {} {}, which must divide the input's {}", op,
         to_string(options.ksize), run.channels * run.batch, axis,
         across_channels ? input.size.channels : input.size.batch);
  }
  Pooling pooling =
      resolve_pool(input, PoolOptions{.ksize = 1, .padding = options.padding}, Pooling::Kind::max);
  pooling.geometry.channel_window = run.channels;
  pooling.geometry.batch_window = run.batch;
  return pooling;
}

/// A convolution of an input with several batch axes.
Tensor conv_of_batches(int spatial_axes, const Tensor& input, const Tensor& filters,
                       const ConvOptions& options) {
  const Shape& shape = input.shape();
  const int batch_axes = shape.rank() - spatial_axes - 1;
  Shape result_shape(std::span(shape.begin(), batch_axes));
  Shape one_batch{result_shape.elements()};
  for (int axis = batch_axes; axis < shape.rank(); ++axis) one_batch.push_back(shape[axis]);
  const Tensor result = conv(spatial_axes, input.reshape(one_batch), filters, options);
  for (int axis = 1; axis < result.rank(); ++axis) result_shape.push_back(result.shape()[axis]);
  return result.reshape(result_shape);
}

Tensor pool_checked(std::string_view op, const Pooling& pooling, const Tensor& input) {
  check_dtype(op, pooling, input.dtype());
  check_axes(op, pooling.geometry.spatial_axes, input.device());
  return pool(pooling, input);
}

}  // namespace

Convolution resolve_conv(int spatial_axes, const Shape& input, const Shape& filters,
                         const ConvOptions& options) {
  const WindowOperator op(kConv, spatial_axes);
  const Input data(op, input, options.data_format);
  const Filters bank(op, "filters", filters, "[{}, in_channels, out_channels]");
  const int64_t channels = data.size.channels;
  if (channels == 0 || channels % bank.inputs != 0) {
    fail(
        "{}: filters {} need an input of {} channels (or a multiple, for groups), but input {} "
        "has {}{}",
        op.name, to_string(filters), bank.inputs, to_string(input), channels,
        format_hint(data, bank.inputs));
  }
  const int64_t groups = channels / bank.inputs;
  if (bank.outputs % groups != 0) {
    fail(
        "{}: filters {} read {} of the input's {} channels, which makes {} groups, but that does "
        "not divide the {} output channels",
        op.name, to_string(filters), bank.inputs, channels, groups, bank.outputs);
  }
  Axes axes = convolution_windows(data, bank, options);
  pad_and_fit(data, options.padding, axes);
  return convolution_of(data, {data.size.batch, channels, bank.outputs, groups}, axes);
}

Tensor conv(int spatial_axes, const Tensor& input, const Tensor& filters,
            const ConvOptions& options) {
  const WindowOperator op(kConv, spatial_axes);
  if (input.rank() > spatial_axes + 2)
    return conv_of_batches(spatial_axes, input, filters, options);
  return convolve_checked(op.name,
                          resolve_conv(spatial_axes, input.shape(), filters.shape(), options),
                          input, "the filter", filters, {}, options.exact);
}

Convolution resolve_depthwise_conv2d(const Shape& input, const Shape& filter,
                                     const DepthwiseConv2dOptions& options) {
  const WindowOperator op(kDepthwiseConv, 2);
  const Input data(op, input, options.data_format);
  const Filters bank(op, "filter", filter, "[{}, channels, multiplier]");
  const int64_t channels = data.size.channels;
  if (channels != bank.inputs) {
    fail("{}: filter {} needs an input of {} channels, but input {} has {}{}", op.name,
         to_string(filter), bank.inputs, to_string(input), channels,
         format_hint(data, bank.inputs));
  }
  Axes axes = convolution_windows(data, bank, options);
  pad_and_fit(data, options.padding, axes);
  return convolution_of(data, {data.size.batch, channels, channels * bank.outputs, channels}, axes,
                        WeightLayout::hwcm);
}

Tensor depthwise_conv2d(const Tensor& input, const Tensor& filter,
                        const DepthwiseConv2dOptions& options) {
  return convolve_checked("depthwise_conv2d",
                          resolve_depthwise_conv2d(input.shape(), filter.shape(), options), input,
                          "the filter", filter, {}, options.exact);
}

Convolution resolve_conv_transpose(int spatial_axes, const Shape& input, const Shape& filters,
                                   const ConvTransposeOptions& options) {
  const WindowOperator op(kConvTranspose, spatial_axes);
  const Input data(op, input, options.data_format);
  const Filters bank(op, "filters", filters, "[{}, out_channels, in_channels]");
  if (data.size.channels != bank.outputs) {
    fail(
        "{}: filters {}, which are [{}, out_channels, in_channels], need an input of {} channels, "
        "but input {} has {}{}",
        op.name, to_string(filters), op.axis_names(), bank.outputs, to_string(input),
        data.size.channels, format_hint(data, bank.outputs));
  }
  const ImageAxes output = read_output_shape(data, options.output_shape, bank, filters);
  Axes axes = convolution_windows(data, bank, options);
  reverse(data, options, output, axes);
  Convolution convolution = convolution_of(
      data, {output.batch, output.channels, bank.outputs, output.channels / bank.inputs}, axes);
  convolution.transposed = true;
  return convolution;
}

Tensor conv_transpose(int spatial_axes, const Tensor& input, const Tensor& filters,
                      const ConvTransposeOptions& options) {
  return convolve_checked(
      WindowOperator(kConvTranspose, spatial_axes).name,
      resolve_conv_transpose(spatial_axes, input.shape(), filters.shape(), options), input,
      "the filter", filters, {}, options.exact);
}

Pooling resolve_max_pool(int spatial_axes, const Shape& input, const PoolOptions& options) {
  const WindowOperator op(kMaxPool, spatial_axes);
  const Input data(op, input, options.data_format);
  const bool volume = spatial_axes == 3;
  if (volume) refuse_pairs(op.name, options.padding, "TensorFlow takes no pairs for volumes");
  const ImageAxes window = read_per_axis(data, "ksize", options.ksize);
  const Pooling pooling =
      volume || (window.batch == 1 && window.channels == 1)
          ? resolve_pool(data, options, Pooling::Kind::max)
          : resolve_runs(data, options, window, read_per_axis(data, "strides", options.strides));
  check_pool_padding(op.name, pooling.geometry);
  return pooling;
}

Pooling resolve_max_pool(const Shape& input, const PoolOptions& options) {
  return resolve_max_pool(pooled_axes(input, options.data_format), input, options);
}

Tensor max_pool(const Tensor& input, const PoolOptions& options) {
  return pool_checked("max_pool", resolve_max_pool(input.shape(), options), input);
}

Pooling resolve_avg_pool(int spatial_axes, const Shape& input, const PoolOptions& options) {
  const WindowOperator op(kAvgPool, spatial_axes);
  refuse_pairs(op.name, options.padding, kNoPairsInThisPooling);
  return resolve_pool({op, input, options.data_format}, options, Pooling::Kind::average);
}

Pooling resolve_avg_pool(const Shape& input, const PoolOptions& options) {
  return resolve_avg_pool(pooled_axes(input, options.data_format), input, options);
}

Tensor avg_pool(const Tensor& input, const PoolOptions& options) {
  return pool_checked("avg_pool", resolve_avg_pool(input.shape(), options), input);
}

Pooling resolve_max_pool_with_argmax(const Shape& input, const MaxPoolWithArgmaxOptions& options) {
  const WindowOperator op(kMaxPoolWithArgmax, 2);
  refuse_pairs(op.name, options.padding, kNoPairsInThisPooling);
  const Input images(op, input, options.data_format);
  Pooling pooling = resolve_pool(images, options, Pooling::Kind::max);
  pooling.indexing = options.include_batch_in_index ? Indexing::batch : Indexing::image;
  if (options.output_dtype == DType::int64) return pooling;
  if (options.output_dtype != DType::int32) {
    fail<TypeError>("{}: output_dtype must be int64 or int32, but is {}", op.name,
                    name_of(options.output_dtype));
  }
  const auto [batch, height, width, channels, depth] = images.size;
  const int64_t places = (options.include_batch_in_index ? batch : 1) * height * width * channels;
  if (places - 1 > std::numeric_limits<int32_t>::max()) {
    fail("{}: output_dtype int32 cannot number {} elements; use int64", op.name, places);
  }
  return pooling;
}

ValuesAndIndices max_pool_with_argmax(const Tensor& input,
                                      const MaxPoolWithArgmaxOptions& options) {
  ValuesAndIndices result =
      pool_with_indices(resolve_max_pool_with_argmax(input.shape(), options), input);
  result.indices = result.indices.to(options.output_dtype);
  return result;
}

double resolve_dropout(const DropoutOptions& options) {
  if (options.rate.has_value() == options.keep_prob.has_value()) {
    fail("dropout: give either rate, the probability of dropping, or keep_prob, which is 1 - rate");
  }
  if (options.keep_prob) {
    if (!(*options.keep_prob > 0 && *options.keep_prob <= 1)) {
      fail("dropout: keep_prob must be above 0 and at most 1, but is {}", *options.keep_prob);
    }
    return 1 - *options.keep_prob;
  }
  if (!(*options.rate >= 0 && *options.rate < 1)) {
    fail("dropout: rate, the probability of dropping, must be at least 0 and below 1, but is {}",
         *options.rate);
  }
  return *options.rate;
}

Tensor dropout(const Tensor& x, const DropoutOptions& options) {
  const double rate = resolve_dropout(options);
  // With nothing to drop, TensorFlow does not look at noise_shape.
  return drop(x, rate, seed_or_fresh(options.seed), rate > 0 ? options.noise_shape : Ints());
}

}  // namespace transom::tf
