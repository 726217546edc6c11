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

/// The input of a call, read in its `data_format`.
struct Images {
  Layout layout;
  ImageAxes size;

  HeightWidth pixels() const { return {size.height, size.width}; }
  std::string_view axis_names() const {
    return layout == Layout::nhwc ? "[batch, height, width, channels]"
                                  : "[batch, channels, height, width]";
  }
};

Images read_input(std::string_view op, const Shape& input, std::string_view data_format) {
  if (data_format != "NHWC" && data_format != "NCHW") {
    fail("{}: data_format must be 'NHWC' or 'NCHW', but is '{}'", op, data_format);
  }
  Images images{data_format == "NHWC" ? Layout::nhwc : Layout::nchw};
  if (input.rank() != 4) {
    fail("{}: input must have the 4 axes {}, but has the shape {}{}", op, images.axis_names(),
         to_string(input), input.rank() == 3 ? "; for one image, add a batch axis of size 1" : "");
  }
  images.size = input_axes(op, input, images.layout);
  return images;
}

ImageAxes read_per_axis(std::string_view op, std::string_view name, const Ints& values,
                        const Images& images) {
  if (values.size() != 1 && values.size() != 2 && values.size() != 4) {
    fail("{}: {} must be one number, [height, width] or {}, but is {}", op, name,
         images.axis_names(), to_string(values));
  }
  check_numbers(op, name, values, 1);
  if (values.size() == 4) return name_axes(values, images.layout, 2);
  return {.height = values[0], .width = values[values.size() - 1]};
}

HeightWidth read_spatial(std::string_view op, std::string_view name, const Ints& values,
                         const Images& images) {
  const ImageAxes axes = read_per_axis(op, name, values, images);
  if (axes.batch != 1 || axes.channels != 1) {
    fail("{}: {} is {}, but must be 1 for the batch and the channels, in the order {}", op, name,
         to_string(values), images.axis_names());
  }
  return {axes.height, axes.width};
}

/// Reads `padding` into the plane, unless it is SAME, which depends on the size. Says if it is.
bool read_padding(std::string_view op, const Padding& padding, const Images& images, Plane& plane) {
  if (!padding.pairs) {
    if (padding.name != "SAME" && padding.name != "VALID") {
      fail(
          "{}: padding must be 'SAME' or 'VALID', in capitals, or a pair for each axis, but is "
          "'{}'",
          op, padding.name);
    }
    return padding.name == "SAME";
  }
  const auto& [p0, p1, p2, p3] = *padding.pairs;
  for (const Padding::Pair& pair : *padding.pairs) {
    check_numbers(op, "each pair of padding", {pair.before, pair.after}, 0);
  }
  const ImageAxes before =
      name_axes({p0.before, p1.before, p2.before, p3.before}, images.layout, 2);
  const ImageAxes after = name_axes({p0.after, p1.after, p2.after, p3.after}, images.layout, 2);
  if (before.batch + after.batch + before.channels + after.channels != 0) {
    fail(
        "{}: padding must be [0, 0] for the batch and the channels, in the order {}, but is "
        "[{}, {}] and [{}, {}]",
        op, images.axis_names(), before.batch, after.batch, before.channels, after.channels);
  }
  plane.height.pad_before = before.height;
  plane.height.pad_after = after.height;
  plane.width.pad_before = before.width;
  plane.width.pad_after = after.width;
  return false;
}

void pad_and_fit(std::string_view op, const Padding& padding, const Images& images, Plane& plane) {
  if (read_padding(op, padding, images, plane)) {
    plane.pad_same(op);
  } else {
    plane.fit_windows(op);
  }
}

template <class Options>
Plane convolution_plane(std::string_view op, const Images& images, const Shape& filters,
                        const Options& options) {
  const HeightWidth dilation = options.dilations.empty()
                                   ? HeightWidth{1, 1}
                                   : read_spatial(op, "dilations", options.dilations, images);
  return {images.pixels(),
          {filters[0], filters[1]},
          read_spatial(op, "strides", options.strides, images),
          dilation};
}

/// Advice for an input that has the wanted number of channels in the other `data_format`.
std::string_view format_hint(const Images& images, int64_t wanted_channels) {
  if (images.layout == Layout::nhwc) {
    return images.size.height == wanted_channels ? "; is data_format='NCHW' missing?" : "";
  }
  return images.size.width == wanted_channels ? "; should data_format be 'NHWC'?" : "";
}

/// The sizes in `output_shape`. With only a height and a width there is one group.
ImageAxes read_output_shape(std::string_view op, const Ints& shape, const Images& images,
                            const Shape& filters) {
  if (shape.size() == 2) return {images.size.batch, shape[0], shape[1], filters[2]};
  if (shape.size() != 4) {
    fail("{}: output_shape must be {} or [height, width], but is {}", op, images.axis_names(),
         to_string(shape));
  }
  const ImageAxes size = name_axes(shape, images.layout, 2);
  if (size.batch != images.size.batch) {
    fail("{}: output_shape is {}, but its batch size must be the input's, {}", op, to_string(shape),
         images.size.batch);
  }
  if (size.channels < 1 || size.channels % filters[2] != 0 ||
      filters[3] % (size.channels / filters[2]) != 0) {
    fail(
        "{}: output_shape {} has {} channels, but filters {}, which are [height, width, "
        "out_channels, in_channels], give {} (for each group, if there are several)",
        op, to_string(shape), size.channels, to_string(filters), filters[2]);
  }
  return size;
}

/// Turns the plane of a transposed convolution's input into that of the forward convolution.
void reverse_plane(std::string_view op, const Conv2dTransposeOptions& options, const Images& images,
                   const ImageAxes& output, Plane& plane) {
  const bool same = read_padding(op, options.padding, images, plane);
  plane.height.output = std::exchange(plane.height.input, output.height);
  plane.width.output = std::exchange(plane.width.input, output.width);
  const auto possible = same ? same_transposed_sizes : transposed_sizes;
  const SizeRange heights = possible(plane.height);
  const SizeRange widths = possible(plane.width);
  if (heights.empty() || widths.empty()) {
    fail("{}: padding leaves no output of a {}x{} input; use less padding", op, images.size.height,
         images.size.width);
  }
  if (!heights.contains(output.height) || !widths.contains(output.width)) {
    fail(
        "{}: output_shape {} is impossible: conv2d with these arguments would not turn {}x{} into "
        "the input's {}x{}; the height can be {} and the width {}",
        op, to_string(options.output_shape), output.height, output.width, images.size.height,
        images.size.width, to_string(heights), to_string(widths));
  }
  input_axes(op, order_axes(output, images.layout, 2), images.layout);
  if (same) plane.pad_same(op);
}

/// Pooling over height and width.
template <class Options>
Pooling resolve_pool(std::string_view op, const Images& images, const Options& options,
                     Pooling::Kind kind) {
  const HeightWidth window = read_spatial(op, "ksize", options.ksize, images);
  Plane plane(images.pixels(), window, read_spatial(op, "strides", options.strides, images));
  pad_and_fit(op, options.padding, images, plane);
  return {.geometry = {images.size.batch, images.size.channels, plane.height, plane.width},
          .kind = kind,
          .layout = images.layout};
}

void refuse_pairs(std::string_view op, const Padding& padding) {
  if (padding.pairs) {
    fail("{}: padding must be 'SAME' or 'VALID'; only max_pool and the convolutions take pairs",
         op);
  }
}

void check_pool_padding(std::string_view op, const PoolGeometry& geometry) {
  for (const Axis& axis : {geometry.height, geometry.width}) {
    if (std::max(axis.pad_before, axis.pad_after) >= axis.kernel) {
      fail("{}: padding must be smaller than ksize, but is [{}, {}] where ksize is {}", op,
           axis.pad_before, axis.pad_after, axis.kernel);
    }
  }
}

/// Maxima over runs of channels or of images.
Pooling resolve_runs(std::string_view op, const Images& images, const PoolOptions& options,
                     const ImageAxes& window, const ImageAxes& stride) {
  const bool across_channels = window.channels > 1;
  const std::string_view axis = across_channels ? "channels" : "images";
  const ImageAxes run =
      across_channels ? ImageAxes{.channels = window.channels} : ImageAxes{.batch = window.batch};
  const Ints alone = order_axes(run, images.layout, 2);
  if (order_axes(window, images.layout, 2) != alone ||
      order_axes(stride, images.layout, 2) != alone) {
    fail(
        "{}: pooling across {} needs ksize and strides both {}, but they are {} and {}; pool the "
        "other axes in a second call",
        op, axis, to_string(alone), to_string(options.ksize), to_string(options.strides));
  }
  if (images.size.channels % run.channels != 0 || images.size.batch % run.batch != 0) {
    fail("{}: ksize {} pools runs of {} {}, which must divide the input's {}", op,
         to_string(options.ksize), run.channels * run.batch, axis,
         across_channels ? images.size.channels : images.size.batch);
  }
  Pooling pooling = resolve_pool(op, images, PoolOptions{.ksize = 1, .padding = options.padding},
                                 Pooling::Kind::max);
  pooling.geometry.channel_window = run.channels;
  pooling.geometry.batch_window = run.batch;
  return pooling;
}

/// conv2d on an input with several batch axes.
Tensor conv2d_of_batches(const Tensor& input, const Tensor& filters, const Conv2dOptions& options) {
  const Shape& shape = input.shape();
  const int first = shape.rank() - 3;
  Shape result_shape(std::span(shape.begin(), first));
  const Tensor result = conv2d(
      input.reshape({result_shape.elements(), shape[first], shape[first + 1], shape[first + 2]}),
      filters, options);
  for (int axis = 1; axis < 4; ++axis) result_shape.push_back(result.shape()[axis]);
  return result.reshape(result_shape);
}

}  // namespace

Padding::Padding(std::span<const Pair> list) : pairs(std::in_place) {
  if (list.size() != pairs->size()) {
    fail(
        "padding must have a pair for each of the 4 axes, as in [[0, 0], [1, 1], [1, 1], [0, 0]], "
        "but has {}",
        list.size());
  }
  std::copy(list.begin(), list.end(), pairs->begin());
}

Convolution resolve_conv2d(const Shape& input, const Shape& filters, const Conv2dOptions& options) {
  constexpr std::string_view kOp = "conv2d";
  const Images images = read_input(kOp, input, options.data_format);
  check_weight_shape(kOp, "filters", filters, "[height, width, in_channels, out_channels]");
  const int64_t channels = images.size.channels;
  if (channels == 0 || channels % filters[2] != 0) {
    fail(
        "{}: filters {} need an input of {} channels (or a multiple, for groups), but input {} "
        "has {}{}",
        kOp, to_string(filters), filters[2], to_string(input), channels,
        format_hint(images, filters[2]));
  }
  const int64_t groups = channels / filters[2];
  if (filters[3] % groups != 0) {
    fail(
        "{}: filters {} read {} of the input's {} channels, which makes {} groups, but that does "
        "not divide the {} output channels",
        kOp, to_string(filters), filters[2], channels, groups, filters[3]);
  }
  Plane plane = convolution_plane(kOp, images, filters, options);
  pad_and_fit(kOp, options.padding, images, plane);
  return {.geometry = {images.size.batch, channels, filters[3], groups, plane.height, plane.width},
          .layout = images.layout,
          .weight_layout = WeightLayout::hwio};
}

Tensor conv2d(const Tensor& input, const Tensor& filters, const Conv2dOptions& options) {
  if (input.rank() > 4) return conv2d_of_batches(input, filters, options);
  return convolve_checked("conv2d", resolve_conv2d(input.shape(), filters.shape(), options), input,
                          "the filter", filters, {}, options.exact);
}

Convolution resolve_depthwise_conv2d(const Shape& input, const Shape& filter,
                                     const DepthwiseConv2dOptions& options) {
  constexpr std::string_view kOp = "depthwise_conv2d";
  const Images images = read_input(kOp, input, options.data_format);
  check_weight_shape(kOp, "filter", filter, "[height, width, channels, multiplier]");
  const int64_t channels = images.size.channels;
  if (channels != filter[2]) {
    fail("{}: filter {} needs an input of {} channels, but input {} has {}{}", kOp,
         to_string(filter), filter[2], to_string(input), channels, format_hint(images, filter[2]));
  }
  Plane plane = convolution_plane(kOp, images, filter, options);
  pad_and_fit(kOp, options.padding, images, plane);
  return {.geometry = {images.size.batch, channels, channels * filter[3], channels, plane.height,
                       plane.width},
          .layout = images.layout,
          .weight_layout = WeightLayout::hwcm};
}

Tensor depthwise_conv2d(const Tensor& input, const Tensor& filter,
                        const DepthwiseConv2dOptions& options) {
  return convolve_checked("depthwise_conv2d",
                          resolve_depthwise_conv2d(input.shape(), filter.shape(), options), input,
                          "the filter", filter, {}, options.exact);
}

Convolution resolve_conv2d_transpose(const Shape& input, const Shape& filters,
                                     const Conv2dTransposeOptions& options) {
  constexpr std::string_view kOp = "conv2d_transpose";
  const Images images = read_input(kOp, input, options.data_format);
  check_weight_shape(kOp, "filters", filters, "[height, width, out_channels, in_channels]");
  if (images.size.channels != filters[3]) {
    fail(
        "{}: filters {}, which are [height, width, out_channels, in_channels], need an input of "
        "{} channels, but input {} has {}{}",
        kOp, to_string(filters), filters[3], to_string(input), images.size.channels,
        format_hint(images, filters[3]));
  }
  const ImageAxes output = read_output_shape(kOp, options.output_shape, images, filters);
  Plane plane = convolution_plane(kOp, images, filters, options);
  reverse_plane(kOp, options, images, output, plane);
  return {.geometry = {output.batch, output.channels, filters[3], output.channels / filters[2],
                       plane.height, plane.width},
          .transposed = true,
          .layout = images.layout,
          .weight_layout = WeightLayout::hwio};
}

Tensor conv2d_transpose(const Tensor& input, const Tensor& filters,
                        const Conv2dTransposeOptions& options) {
  return convolve_checked("conv2d_transpose",
                          resolve_conv2d_transpose(input.shape(), filters.shape(), options), input,
                          "the filter", filters, {}, options.exact);
}

Pooling resolve_max_pool(const Shape& input, const PoolOptions& options) {
  constexpr std::string_view kOp = "max_pool";
  const Images images = read_input(kOp, input, options.data_format);
  const ImageAxes window = read_per_axis(kOp, "ksize", options.ksize, images);
  const Pooling pooling =
      window.batch == 1 && window.channels == 1
          ? resolve_pool(kOp, images, options, Pooling::Kind::max)
          : resolve_runs(kOp, images, options, window,
                         read_per_axis(kOp, "strides", options.strides, images));
  check_pool_padding(kOp, pooling.geometry);
  return pooling;
}

Tensor max_pool(const Tensor& input, const PoolOptions& options) {
  return pool(resolve_max_pool(input.shape(), options), input);
}

Pooling resolve_avg_pool(const Shape& input, const PoolOptions& options) {
  constexpr std::string_view kOp = "avg_pool";
  refuse_pairs(kOp, options.padding);
  return resolve_pool(kOp, read_input(kOp, input, options.data_format), options,
                      Pooling::Kind::average);
}

Tensor avg_pool(const Tensor& input, const PoolOptions& options) {
  const Pooling pooling = resolve_avg_pool(input.shape(), options);
  check_dtype("avg_pool", pooling, input.dtype());
  return pool(pooling, input);
}

Pooling resolve_max_pool_with_argmax(const Shape& input, const MaxPoolWithArgmaxOptions& options) {
  constexpr std::string_view kOp = "max_pool_with_argmax";
  refuse_pairs(kOp, options.padding);
  const Images images = read_input(kOp, input, options.data_format);
  Pooling pooling = resolve_pool(kOp, images, options, Pooling::Kind::max);
  pooling.indexing = options.include_batch_in_index ? Indexing::batch : Indexing::image;
  if (options.output_dtype == DType::int64) return pooling;
  if (options.output_dtype != DType::int32) {
    fail<TypeError>("{}: output_dtype must be int64 or int32, but is {}", kOp,
                    name_of(options.output_dtype));
  }
  const auto [batch, height, width, channels, depth] = images.size;
  const int64_t places = (options.include_batch_in_index ? batch : 1) * height * width * channels;
  if (places - 1 > std::numeric_limits<int32_t>::max()) {
    fail("{}: output_dtype int32 cannot number {} elements; use int64", kOp, places);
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
