// Keras's layers that work along the spatial axes, as its TensorFlow back end runs them.

#include <algorithm>

#include "dialects/call/composer.hpp"
#include "dialects/call/keras_calls.hpp"
#include "dialects/call/layer_builders.hpp"
#include "geometry/layout.hpp"
#include "runtime/integer_math.hpp"
#include "transom/tf.hpp"

namespace transom::call {
namespace {

using Layers = std::vector<Layer>;

std::string padding_of(const Bound& call) {
  std::string padding =
      call.value("padding").kind == Value::Kind::string ? lower_case(call.word("padding")) : "";
  const bool may_be_causal =
      call.signature->family == Family::convolution && call.spatial_axes() == 1;
  if (!is_among(padding, may_be_causal ? "valid same causal" : "valid same"))
    call.refuse("padding", may_be_causal ? "'valid', 'same' or 'causal'" : "'valid' or 'same'");
  return padding;
}

SizeRule rule_of(const Bound& call) {
  return padding_of(call) == "same" ? SizeRule::same : SizeRule::floor;
}

const char* tf_padding(const Bound& call) {
  return rule_of(call) == SizeRule::same ? "SAME" : "VALID";
}

/// Also checks that the input is a batch with the layer's number of axes.
const char* tf_format(const Bound& call, const Shape& input) {
  if (!call.is_none("data_format") && call.word("data_format") != "channels_last" &&
      call.word("data_format") != "channels_first") {
    call.refuse("data_format", "'channels_last' or 'channels_first'");
  }
  first_spatial_axis(call, input);
  constexpr std::array kLast{"NWC", "NHWC", "NDHWC"};
  constexpr std::array kFirst{"NCW", "NCHW", "NCDHW"};
  return (call.layout() == Layout::nhwc ? kLast : kFirst).at(call.spatial_axes() - 1);
}

Shape filters_shape(Shape window, int64_t inputs, int64_t outputs) {
  window.push_back(inputs);
  window.push_back(outputs);
  return window;
}

tf::ConvOptions convolution_options(const Bound& call, const Shape& input) {
  const Shape strides = call.positive_sizes("strides");
  const Shape dilations = call.positive_sizes("dilation_rate");
  const auto is_above_one = [](const Shape& sizes) {
    return *std::max_element(sizes.begin(), sizes.end()) > 1;
  };
  // Keras's depthwise layers have no such check.
  if (is_above_one(strides) && is_above_one(dilations) && !call.slot("depth_multiplier") &&
      !call.lenient) {
    call.refuse("dilation_rate", "1 where strides is above 1, as Keras takes only one of them");
  }
  return {.strides = strides,
          .padding = tf_padding(call),
          .data_format = tf_format(call, input),
          .dilations = dilations};
}

Layers convolution_of(const Bound& call, const Convolution& resolved) {
  return finish_keras_layer(call,
                            convolution_layer(resolved, rule_of(call), call.flag("use_bias")));
}

/// All the padding goes before the signal, so that no output reads a later input.
Convolution resolve_causal(const Bound& call, Shape input, const Shape& weights,
                           const tf::ConvOptions& options) {
  const int64_t padding = checked_mul(weights[0] - 1, options.dilations[0]);
  int64_t& length = input[first_spatial_axis(call, input)];
  if (length == 0) fail("{}: the input {} is empty", call.signature->name(), to_string(input));
  length = checked_add(length, padding);
  Convolution resolved = tf::resolve_conv(1, input, weights, options);
  resolved.geometry.width.input -= padding;
  resolved.geometry.width.pad_before = padding;
  return resolved;
}

Layers convolution(const Bound& call, const Shapes& shapes) {
  const Shape kernel = call.positive_sizes("kernel_size");
  const int64_t inputs = channels_of(call, shapes.input);
  const int64_t groups = call.positive("groups");
  if (inputs % groups != 0) {
    call.refuse("groups", fmt::format("a divisor of the input's {} channels", inputs));
  }
  const Shape weights = filters_shape(kernel, inputs / groups, call.positive("filters"));
  const tf::ConvOptions options = convolution_options(call, shapes.input);
  return convolution_of(call,
                        padding_of(call) == "causal"
                            ? resolve_causal(call, shapes.input, weights, options)
                            : tf::resolve_conv(kernel.rank(), shapes.input, weights, options));
}

Convolution resolve_depthwise(const Bound& call, const Shape& input) {
  const Shape kernel = call.positive_sizes("kernel_size");
  const int64_t channels = channels_of(call, input);
  const int64_t multiplier = call.positive("depth_multiplier");
  const tf::ConvOptions options = convolution_options(call, input);
  if (kernel.rank() == 2)
    return tf::resolve_depthwise_conv2d(input, filters_shape(kernel, channels, multiplier),
                                        options);
  // TensorFlow has no function for signals. It is a convolution with a group for each channel.
  Convolution resolved = tf::resolve_conv(
      1, input, filters_shape(kernel, 1, checked_mul(channels, multiplier)), options);
  resolved.weight_layout = WeightLayout::hwcm;
  return resolved;
}

Layers depthwise(const Bound& call, const Shapes& shapes) {
  return convolution_of(call, resolve_depthwise(call, shapes.input));
}

Term separable(const Bound& call, Composer& graph) {
  const Term x = graph.input(call);
  const auto weights = [&](const char* name, const Shape& shape, std::string_view initializer) {
    return graph.weights(with_keras_range(call, {name, shape}, initializer));
  };
  const Convolution first = resolve_depthwise(call, x.shape);
  const Term filtered = graph.apply(
      convolution_layer(first, rule_of(call), /*bias=*/false), x,
      std::array{weights("depthwise_kernel", first.weight_shape(), "depthwise_initializer")});
  const int64_t filters = call.positive("filters");
  const Shape pointwise =
      filters_shape(ImageAxes().spatial(call.spatial_axes()), first.geometry.out_channels, filters);
  const Convolution second =
      tf::resolve_conv(call.spatial_axes(), filtered.shape, pointwise,
                       {.padding = "VALID", .data_format = tf_format(call, x.shape)});
  std::vector<Term> given{weights("pointwise_kernel", pointwise, "pointwise_initializer")};
  if (call.flag("use_bias")) given.push_back(weights("bias", {filters}, "bias_initializer"));
  const Term mixed = graph.apply({.operation = second}, filtered, given);
  return graph.apply_all(keras_activation(call, {mixed.shape}), mixed);
}

Layers transposed(const Bound& call, const Shapes& shapes) {
  const tf::ConvOptions options = convolution_options(call, shapes.input);
  const Shape kernel = call.positive_sizes("kernel_size");
  const Ints extra = call.ints("output_padding");
  if (extra.size() > 1 && extra.size() != kernel.rank())
    call.refuse("output_padding", "None, one number, or one for each spatial axis");
  const bool same = rule_of(call) == SizeRule::same;
  Shape sizes = spatial_sizes(call, shapes.input);
  for (int axis = 0; axis < sizes.rank(); ++axis) {
    const int64_t stride = options.strides[axis];
    const int64_t extent = checked_add(checked_mul(kernel[axis] - 1, options.dilations[axis]), 1);
    if (!extra.empty() && extra[axis % extra.size()] >= stride && !call.lenient) {
      call.refuse("output_padding", "less than strides");
    }
    // What Keras adds to the position of the last input.
    const int64_t tail = extra.empty()
                             ? (same ? stride : std::max(extent, stride))
                             : checked_add(same ? extent % 2 : extent, extra[axis % extra.size()]);
    sizes[axis] = checked_add(checked_mul(sizes[axis] - 1, stride), tail);
  }
  const Shape weights =
      filters_shape(kernel, call.positive("filters"), channels_of(call, shapes.input));
  return convolution_of(call, tf::resolve_conv_transpose(kernel.rank(), shapes.input, weights,
                                                         {.output_shape = sizes,
                                                          .strides = options.strides,
                                                          .padding = options.padding,
                                                          .data_format = options.data_format,
                                                          .dilations = options.dilations}));
}

Pooling resolve_pooling(const Bound& call, const Shape& input, const tf::PoolOptions& options) {
  return call.signature->family == Family::max_pooling
             ? tf::resolve_max_pool(call.spatial_axes(), input, options)
             : tf::resolve_avg_pool(call.spatial_axes(), input, options);
}

Layers pooling(const Bound& call, const Shapes& shapes) {
  const tf::PoolOptions options{
      .ksize = call.positive_sizes("pool_size"),
      .strides = call.positive_sizes(call.is_none("strides") ? "pool_size" : "strides"),
      .padding = tf_padding(call),
      .data_format = tf_format(call, shapes.input)};
  return {pooling_layer(resolve_pooling(call, shapes.input, options), rule_of(call))};
}

Layers global_pooling(const Bound& call, const Shapes& shapes) {
  const Shape& input = shapes.input;
  Pooling whole = resolve_pooling(
      call, input, {.ksize = spatial_sizes(call, input), .data_format = tf_format(call, input)});
  whole.geometry.adaptive = true;
  Layers all{pooling_layer(whole, SizeRule::floor)};
  if (!call.flag("keepdims")) {
    all.push_back(reshape_layer(call, all[0].output, {input[0], whole.geometry.channels}));
  }
  return all;
}

Layers spatial_dropout(const Bound& call, const Shapes& shapes) {
  const int first = first_spatial_axis(call, shapes.input);
  layers::Dropout dropout{tf::resolve_dropout({.rate = call.real("rate")}), call.flag("training"),
                          shapes.input};
  std::fill_n(&dropout.noise_shape[first], call.spatial_axes(), 1);
  if (!call.is_none("seed")) dropout.seed = call.integer("seed");
  return {same_shape_layer(call, shapes.input, dropout)};
}

/// Before and after each spatial axis.
Shape sides_of(const Bound& call, std::string_view name) {
  const int count = call.spatial_axes();
  constexpr std::array kWanted{"a number or (left, right)",
                               "a number, (rows, columns) or ((top, bottom), (left, right))",
                               "a number, (planes, rows, columns) or a pair for each of those"};
  // A number stands for all the items of a list, at either depth.
  const auto item = [&](const Value& list, int length, int index) -> Value {
    if (list.kind != Value::Kind::integer && std::ssize(list.items) != length)
      call.refuse(name, kWanted.at(count - 1));
    return list.items.empty() ? list : list.items[index];
  };
  Shape sides;
  for (int axis = 0; axis < count; ++axis) {
    const Value pair = count == 1 ? call.value(name) : item(call.value(name), count, axis);
    for (const int end : {0, 1}) {
      const Value size = item(pair, 2, end);
      if (size.kind != Value::Kind::integer) call.refuse(name, kWanted.at(count - 1));
      sides.push_back(size.integer);
    }
  }
  return sides;
}

Layers zero_padding(const Bound& call, const Shapes& shapes) {
  tf_format(call, shapes.input);
  return {spatial_padding_layer(call, shapes.input, sides_of(call, "padding"))};
}

Term cropping(const Bound& call, Composer& graph) {
  Term x = graph.input(call);
  tf_format(call, x.shape);
  const Shape sides = sides_of(call, "cropping");
  for (int i = 0; i < call.spatial_axes(); ++i) {
    const int axis = first_spatial_axis(call, x.shape) + i;
    const int64_t cut = checked_add(sides[2 * i], sides[2 * i + 1]);
    if (std::min(sides[2 * i], sides[2 * i + 1]) < 0 || cut >= x.shape[axis])
      call.refuse("cropping", fmt::format("sizes that leave some of {}", to_string(x.shape)));
    x = graph.slice(x, axis, sides[2 * i], x.shape[axis] - cut, 1);
  }
  return x;
}

Layers upsampling(const Bound& call, const Shapes& shapes) {
  layers::Resize method =
      call.slot("interpolation") ? tf_resizing(call, "interpolation") : layers::Resize{};
  // It repeats cells.
  if (method.filter == layers::Resize::Filter::nearest) method = {};
  tf_format(call, shapes.input);
  const Shape size = call.positive_sizes("size");
  return {
      resizing_layer(call, shapes.input, method, std::vector<double>(size.begin(), size.end()))};
}

Layers resizing(const Bound& call, const Shapes& shapes) {
  return {resizing_layer(call, shapes.input, tf_resizing(call, "interpolation"),
                         Shape{call.positive("height"), call.positive("width")})};
}

// Where the rows of one layer differ, Keras's arguments do. `training` belongs to the call of a
// layer.
constexpr Signature kSignatures[] = {
    {"keras.layers.Conv[123]D(filters, kernel_size, strides=1, padding='valid', data_format=None, "
     "dilation_rate=1, groups=1, activation=None, use_bias=True, "
     "kernel_initializer='glorot_uniform', bias_initializer='zeros')",
     Family::convolution, convolution, "Convolution[123]D"},
    {"keras.layers.DepthwiseConv[12]D(kernel_size, strides=1, padding='valid', depth_multiplier=1, "
     "data_format=None, dilation_rate=1, activation=None, use_bias=True, "
     "depthwise_initializer='glorot_uniform', bias_initializer='zeros')",
     Family::depthwise, depthwise},
    {"keras.layers.SeparableConv[12]D(filters, kernel_size, strides=1, padding='valid', "
     "data_format=None, dilation_rate=1, depth_multiplier=1, activation=None, use_bias=True, "
     "depthwise_initializer='glorot_uniform', pointwise_initializer='glorot_uniform', "
     "bias_initializer='zeros')",
     Family::image, nullptr, "SeparableConvolution[12]D", separable},
    {"keras.layers.Conv[12]DTranspose(filters, kernel_size, strides=1, padding='valid', "
     "output_padding=None, data_format=None, dilation_rate=1, activation=None, use_bias=True, "
     "kernel_initializer='glorot_uniform', bias_initializer='zeros')",
     Family::transposed, transposed, "Convolution[12]DTranspose"},
    {"keras.layers.Conv3DTranspose(filters, kernel_size, strides=1, padding='valid', "
     "data_format=None, output_padding=None, dilation_rate=1, activation=None, use_bias=True, "
     "kernel_initializer='glorot_uniform', bias_initializer='zeros')",
     Family::transposed, transposed, "Convolution3DTranspose"},
    {"keras.layers.MaxPooling[123]D(pool_size=2, strides=None, padding='valid', data_format=None)",
     Family::max_pooling, pooling, "MaxPool[123]D"},
    {"keras.layers.AveragePooling[123]D(pool_size=2, strides=None, padding='valid', "
     "data_format=None)",
     Family::average_pooling, pooling, "AvgPool[123]D"},
    {"keras.layers.GlobalMaxPooling[123]D(data_format=None, keepdims=False)", Family::max_pooling,
     global_pooling, "GlobalMaxPool[123]D"},
    {"keras.layers.GlobalAveragePooling[123]D(data_format=None, keepdims=False)",
     Family::average_pooling, global_pooling, "GlobalAvgPool[123]D"},
    {"keras.layers.SpatialDropout1D(rate, seed=None, training=False)", Family::image,
     spatial_dropout},
    {"keras.layers.SpatialDropout[23]D(rate, data_format=None, seed=None, training=False)",
     Family::image, spatial_dropout},
    {"keras.layers.ZeroPadding[123]D(padding=1, data_format=None)", Family::image, zero_padding},
    {"keras.layers.Cropping1D(cropping=1)", Family::image, nullptr, "", cropping},
    {"keras.layers.Cropping2D(cropping=0, data_format=None)", Family::image, nullptr, "", cropping},
    {"keras.layers.Cropping3D(cropping=1, data_format=None)", Family::image, nullptr, "", cropping},
    {"keras.layers.UpSampling1D(size=2)", Family::image, upsampling},
    {"keras.layers.UpSampling2D(size=2, data_format=None, interpolation='nearest')", Family::image,
     upsampling},
    {"keras.layers.UpSampling3D(size=2, data_format=None)", Family::image, upsampling},
    {"keras.layers.Resizing(height, width, interpolation='bilinear')", Family::image, resizing},
};

}  // namespace

std::span<const Signature> keras_spatial_signatures() {
  return kSignatures;
}

}  // namespace transom::call
