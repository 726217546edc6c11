#include "dialects/call/composer.hpp"
#include "dialects/call/layer_builders.hpp"
#include "runtime/integer_math.hpp"
#include "transom/tf.hpp"

namespace transom::call {
namespace {

using Layers = std::vector<Layer>;

tf::Padding padding_of(const Bound& call) {
  const Value& padding = call.value("padding");
  constexpr std::string_view kWanted = "'SAME', 'VALID' or a pair [before, after] for each axis";
  if (padding.kind == Value::Kind::string) return call.word("padding");
  if (padding.items.empty()) call.refuse("padding", kWanted);
  std::vector<tf::Padding::Pair> pairs;
  for (const Value& pair : padding.items) {
    if (pair.items.size() != 2 || pair.items[0].kind != Value::Kind::integer ||
        pair.items[1].kind != Value::Kind::integer) {
      call.refuse("padding", kWanted);
    }
    pairs.push_back({pair.items[0].integer, pair.items[1].integer});
  }
  return tf::Padding(pairs);
}

SizeRule rule_of(const Bound& call) {
  const tf::Padding padding = padding_of(call);
  return !padding.pairs && (padding.name[0] | ' ') == 's' ? SizeRule::same : SizeRule::floor;
}

std::optional<std::string> format_of(const Bound& call) {
  return call.is_none("data_format") ? std::nullopt : std::optional(call.word("data_format"));
}

Ints ints_or_one(const Bound& call, std::string_view name) {
  return call.is_none(name) ? Ints(1) : call.ints(name);
}

Layers convolution(const Bound& call, const Shapes& shapes) {
  const Shape& weights = required_weights(call, shapes);
  const tf::ConvOptions options{
      .strides = ints_or_one(call, call.slot("stride") ? "stride" : "strides"),
      .padding = padding_of(call),
      .data_format = format_of(call),
      .dilations = ints_or_one(call, "dilations")};
  const Convolution resolved =
      call.signature->family == Family::depthwise
          ? tf::resolve_depthwise_conv2d(shapes.input, weights, options)
          : tf::resolve_conv(call.spatial_axes(), shapes.input, weights, options);
  return {convolution_layer(resolved, rule_of(call), /*bias=*/false)};
}

Layers transposed(const Bound& call, const Shapes& shapes) {
  const Convolution resolved =
      tf::resolve_conv_transpose(call.spatial_axes(), shapes.input, required_weights(call, shapes),
                                 {.output_shape = call.ints("output_shape", shapes.input[0]),
                                  .strides = ints_or_one(call, "strides"),
                                  .padding = padding_of(call),
                                  .data_format = format_of(call),
                                  .dilations = ints_or_one(call, "dilations")});
  return {convolution_layer(resolved, rule_of(call), /*bias=*/false)};
}

template <Pooling (*Resolve)(int, const Shape&, const tf::PoolOptions&)>
Layers pooling(const Bound& call, const Shapes& shapes) {
  const Pooling resolved = Resolve(call.spatial_axes(shapes.input), shapes.input,
                                   {.ksize = call.ints("ksize"),
                                    .strides = ints_or_one(call, "strides"),
                                    .padding = padding_of(call),
                                    .data_format = format_of(call)});
  return {pooling_layer(resolved, rule_of(call))};
}

Layers pooling_with_argmax(const Bound& call, const Shapes& shapes) {
  const std::string type(last_part(call.word("output_dtype")));
  if (type != "int32" && type != "int64") call.refuse("output_dtype", "tf.int32 or tf.int64");
  const tf::MaxPoolWithArgmaxOptions options{
      .ksize = call.ints("ksize"),
      .strides = ints_or_one(call, "strides"),
      .padding = padding_of(call),
      .data_format = format_of(call),
      .output_dtype = type == "int32" ? DType::int32 : DType::int64,
      .include_batch_in_index = call.flag("include_batch_in_index")};
  const Pooling resolved = tf::resolve_max_pool_with_argmax(shapes.input, options);
  Layer layer = pooling_layer(resolved, rule_of(call));
  layer.index_type = options.output_dtype;
  return {layer};
}

Layers dropout(const Bound& call, const Shapes& shapes) {
  tf::DropoutOptions options;
  if (!call.is_none("rate")) options.rate = call.real("rate");
  if (!call.is_none("keep_prob")) options.keep_prob = call.real("keep_prob");
  return {tf_dropout_layer(call, shapes.input, tf::resolve_dropout(options), /*training=*/true)};
}

Layers pad(const Bound& call, const Shapes& shapes) {
  const std::string mode = lower_case(call.word("mode"));
  if (mode != "constant" && mode != "reflect") call.refuse("mode", "'CONSTANT' or 'REFLECT'");
  layers::Padding padding{.mode = mode == "reflect" ? PadMode::reflect : PadMode::zeros,
                          .value = call.real("constant_values")};
  const std::vector<Value>& pairs = call.value("paddings").items;
  const std::string wanted = fmt::format("a pair for each axis of {}", to_string(shapes.input));
  if (std::ssize(pairs) != shapes.input.rank()) call.refuse("paddings", wanted);
  for (const Value& pair : pairs) {
    const std::vector<int64_t> sizes = integers_of(call.with("paddings", pair), "paddings");
    if (sizes.size() != 2) call.refuse("paddings", wanted);
    padding.before.push_back(sizes[0]);
    padding.after.push_back(sizes[1]);
  }
  return {padding_layer(call, "paddings", shapes.input, padding)};
}

Layers resize(const Bound& call, const Shapes& shapes) {
  return {
      resizing_layer(call, shapes.input, tf_resizing(call, "method"), call.positive_sizes("size"))};
}

Term response_norm(const Bound& call, Composer& graph) {
  const Term x = graph.input(call);
  const int64_t radius = call.integer("depth_radius");
  return normalise_responses(graph, x,
                             {first_spatial_axis(call, x.shape) + 2, radius, radius,
                              call.real("bias"), call.real("alpha"), call.real("beta")});
}

Term depth_to_space(const Bound& call, Composer& graph) {
  const Term x = graph.input(call);
  const Shape& in = x.shape;
  const int64_t side = call.positive("block_size");
  if (in.rank() != 4 || in[3] % checked_mul(side, side) != 0) {
    call.refuse("block_size",
                fmt::format("a number whose square divides the channels of {}", to_string(in)));
  }
  const int64_t channels = in[3] / (side * side);
  const Term blocks = graph.reshape(x, {in[0], in[1], in[2], side, side, channels});
  return graph.reshape(graph.transpose(blocks, {0, 1, 3, 2, 4, 5}),
                       {in[0], checked_mul(in[1], side), checked_mul(in[2], side), channels});
}

constexpr Signature kSignatures[] = {
    {"tf.nn.conv1d(input, filters, stride, padding, data_format=None, dilations=None, name=None)",
     Family::convolution, convolution},
    {"tf.nn.conv[23]d(input, filters, strides, padding, data_format=None, dilations=None, "
     "name=None)",
     Family::convolution, convolution},
    {"tf.nn.depthwise_conv2d(input, filter, strides, padding, data_format=None, dilations=None, "
     "name=None)",
     Family::depthwise, convolution},
    {"tf.nn.conv[123]d_transpose(input, filters, output_shape, strides, padding='SAME', "
     "data_format=None, dilations=None, name=None)",
     Family::transposed, transposed},
    {"tf.nn.max_pool(input, ksize, strides, padding, data_format=None, name=None)",
     Family::max_pooling, pooling<tf::resolve_max_pool>,
     "max_pool1d max_pool2d max_pool3d max_pool_v2", nullptr, /*follows_rank=*/true},
    {"tf.nn.avg_pool(input, ksize, strides, padding, data_format=None, name=None)",
     Family::average_pooling, pooling<tf::resolve_avg_pool>,
     "avg_pool1d avg_pool2d avg_pool3d avg_pool_v2", nullptr, /*follows_rank=*/true},
    {"tf.nn.max_pool_with_argmax(input, ksize, strides, padding, data_format='NHWC', "
     "output_dtype=tf.int64, include_batch_in_index=False, name=None)",
     Family::max_pooling, pooling_with_argmax},
    {"tf.nn.dropout(x, rate=None, noise_shape=None, seed=None, name=None, keep_prob=None)",
     Family::any_shape, dropout},
    {"tf.nn.local_response_normalization(input, depth_radius=5, bias=1, alpha=1, beta=0.5)",
     Family::image, nullptr, "lrn", response_norm},
    {"tf.nn.depth_to_space(input, block_size)", Family::image, nullptr, "", depth_to_space},
    {"tf.pad(input, paddings, mode='CONSTANT', constant_values=0)", Family::any_shape, pad},
    {"tf.image.resize(input, size, method='bilinear')", Family::image, resize},

    // TensorFlow 1's, where the order of the arguments differs.
    {"tf.compat.v1.nn.conv1d(input, filters, stride, padding, use_cudnn_on_gpu=None, "
     "data_format=None, name=None, dilations=None)",
     Family::convolution, convolution},
    {"tf.compat.v1.nn.conv2d(input, filter, strides, padding, use_cudnn_on_gpu=True, "
     "data_format='NHWC', dilations=None, name=None)",
     Family::convolution, convolution},
    {"tf.compat.v1.nn.depthwise_conv2d(input, filter, strides, padding, dilations=None, name=None, "
     "data_format=None)",
     Family::depthwise, convolution},
    {"tf.compat.v1.nn.dropout(x, keep_prob=None, noise_shape=None, seed=None, name=None, "
     "rate=None)",
     Family::any_shape, dropout},
};

}  // namespace

std::span<const Signature> tf_signatures() {
  return kSignatures;
}

}  // namespace transom::call
