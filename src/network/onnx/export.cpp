// A .net network as ONNX nodes. Images are NCHW throughout, as ONNX's windows need; a network with
// its channels last is transposed at its ends, and around layers that depend on the order.

#include <array>
#include <cmath>

#include "geometry/divisor.hpp"
#include "graph/operators/batch_norm.hpp"
#include "graph/operators/resize.hpp"
#include "network/checkpoint.hpp"
#include "network/onnx/writer.hpp"
#include "network/weights.hpp"
#include "ops/images.hpp"
#include "tensor/broadcast.hpp"

namespace transom {
namespace {

using Attributes = onnx::ModelWriter::Attributes;
using Integers = onnx::ModelWriter::Integers;

// Where a node has them among its inputs.
constexpr size_t kWeight = 1;
constexpr size_t kBias = 2;

Attributes window_attributes(const Axis& height, const Axis& width) {
  return {
      {"kernel_shape", Integers{height.kernel, width.kernel}},
      {"strides", Integers{height.stride, width.stride}},
      {"dilations", Integers{height.dilation, width.dilation}},
      {"pads", Integers{height.pad_before, width.pad_before, height.pad_after, width.pad_after}}};
}

/// What the padded input has beyond the last window; negative if that overhangs.
int64_t slack(const Axis& axis) {
  return axis.input + axis.pad_after - axis.position(axis.output - 1, 0) - axis.extent();
}

/// Has one call operator for each kind of operation.
class Exporter {
 public:
  explicit Exporter(Layout layout) : layout_(layout) {}

  void add(const std::string& name, graph::NodeRef node) {
    name_ = name;
    node_ = &node;
    layer_ = layer_of(node);
    std::visit(*this, layer_.value().operation);
  }

  std::string finish(const Shape& input, const Shape& output,
                     const std::map<std::string, std::string>& metadata) {
    restore_order();
    return writer_.finish(input, value_, output, metadata);
  }

  void operator()(const Convolution& convolution) {
    put_channels_first();
    ConvGeometry g = convolution.geometry;
    if (g.pad_mode != PadMode::zeros) {
      constexpr std::array kModes{"constant", "reflect", "edge", "wrap"};
      pad(kModes[static_cast<int>(g.pad_mode)],
          {0, 0, std::exchange(g.height.pad_before, 0), std::exchange(g.width.pad_before, 0), 0, 0,
           std::exchange(g.height.pad_after, 0), std::exchange(g.width.pad_after, 0)});
    }
    Integers extra;
    for (Axis* axis : {&g.height, &g.width}) {
      if (!convolution.transposed) break;
      // Runtimes take only an output_padding below the stride, so cut less where that does as well.
      axis->pad_after -= std::min(axis->pad_after, slack(*axis));
      extra.push_back(slack(*axis));
    }
    Attributes attributes = window_attributes(g.height, g.width);
    attributes["group"] = g.groups;
    if (convolution.transposed) attributes["output_padding"] = extra;
    const Tensor weights = oihw_view(node_->constant(kWeight), convolution.weight_layout).clone();
    apply(convolution.transposed ? "ConvTranspose" : "Conv", with_bias(constant("weight", weights)),
          attributes);
  }

  void operator()(const Pooling& pooling) {
    put_channels_first();
    const PoolGeometry& g = pooling.geometry;
    const bool is_max = pooling.kind == Pooling::Kind::max;
    if (g.channel_window > 1 || g.batch_window > 1)
      fail("ONNX does not pool across channels or images");
    if (g.adaptive && g.height.output * g.width.output == 1)
      return apply(is_max ? "GlobalMaxPool" : "GlobalAveragePool");
    if (g.adaptive) {
      pool_adaptively(is_max ? "ReduceMax" : "ReduceMean", g.height, 2);
      return pool_adaptively(is_max ? "ReduceMax" : "ReduceMean", g.width, 3);
    }
    Attributes attributes = window_attributes(g.height, g.width);
    const bool overhangs = slack(g.height) < 0 || slack(g.width) < 0;
    attributes["ceil_mode"] = int64_t{overhangs};
    if (is_max) return apply("MaxPool", {}, attributes);
    // ONNX Runtime miscounts the padding under an overhang, and ONNX has no fixed divisor.
    const bool counts_padding = pooling.divisor == Divisor::padded_taps && !overhangs;
    attributes["count_include_pad"] = int64_t{counts_padding};
    apply("AveragePool", {}, attributes);
    if (pooling.divisor != Divisor::input_taps && !counts_padding) correct_divisors(pooling);
  }

  void operator()(const layers::Dense& dense) {
    restore_order();
    const Tensor& weights = node_->constant(kWeight);
    const bool flipped = dense.weight_layout == WeightLayout::oihw;
    if (layer_->input.rank() == 2) {
      return apply("Gemm", with_bias(constant("weight", weights)), {{"transB", int64_t{flipped}}});
    }
    apply("MatMul", {constant("weight", flipped ? weights.permute({1, 0}) : weights)});
    if (node_->has(kBias)) apply("Add", {constant("bias", node_->constant(kBias))});
  }

  void operator()(const layers::BatchNorm& norm) {
    if (norm.axis == 3 && layer_->input.rank() == 4) put_channels_first();
    const int axis = current_axis(norm.axis);
    if (axis != 1) {
      const graph::Affine affine = frozen_batch_norm(*node_).value();
      const Shape shape = along_axis(std::ssize(affine.scale), axis, layer_->input.rank());
      apply("Mul", {constant("scale", Tensor::from(shape, affine.scale).to(DType::float32))});
      return apply("Add",
                   {constant("shift", Tensor::from(shape, affine.shift).to(DType::float32))});
    }
    apply("BatchNormalization", norm_parameters(norm.axis),
          {{"epsilon", static_cast<float>(norm.epsilon)}});
  }

  /// As InstanceNormalization of the groups, which every runtime has.
  void operator()(const layers::GroupNorm& norm) {
    const Shape& shape = layer_->input;
    if (norm.axis == 3 && shape.rank() == 4) put_channels_first();
    if (current_axis(norm.axis) != 1)
      fail("ONNX normalises groups along the channels of images, or along axis 1");
    const std::string sizes = writer_.node(name_ + "/Shape", "Shape", {value_});
    apply("Reshape", {integers("groups", {0, norm.groups, -1})});
    apply("InstanceNormalization",
          {constant("ones", Tensor::full({norm.groups}, 1)),
           constant("zeros", Tensor::zeros({norm.groups}))},
          {{"epsilon", static_cast<float>(norm.epsilon)}});
    apply("Reshape", {sizes});
    const Shape channels = along_axis(shape[norm.axis], 1, shape.rank());
    if (node_->has(kWeight))
      apply("Mul", {constant("weight", node_->constant(kWeight).reshape(channels))});
    if (node_->has(kBias))
      apply("Add", {constant("bias", node_->constant(kBias).reshape(channels))});
  }

  void operator()(const layers::Activation& activation) {
    using Kind = layers::Activation::Kind;
    if (activation == layers::Activation::relu()) return apply("Relu");
    if (activation.kind == Kind::sigmoid) return apply("Sigmoid");
    if (activation.kind == Kind::tanh) return apply("Tanh");
    if (activation.kind == Kind::leaky_relu)
      return apply("LeakyRelu", {}, {{"alpha", activation.alpha}});
    if (activation.kind != Kind::clip)
      fail("{} cannot be exported", graph::name_of(PostOp::of(activation)));
    apply("Clip",
          {std::isinf(activation.alpha) ? "" : constant("min", Tensor::full({}, activation.alpha)),
           constant("max", Tensor::full({}, activation.beta))});
  }

  void operator()(const layers::Softmax& softmax) {
    apply(softmax.logarithm ? "LogSoftmax" : "Softmax", {},
          {{"axis", int64_t{current_axis(softmax.axis)}}});
  }

  void operator()(const layers::Reshape& /*reshape*/) {
    restore_order();
    Integers shape(layer_->output.begin(), layer_->output.end());
    shape[0] = -1;
    apply("Reshape", {integers("shape", shape)});
  }

  void operator()(const layers::Padding& padding) {
    put_channels_first();
    Integers pads(8);
    for (int axis = 0; axis < 4; ++axis) {
      pads[current_axis(axis)] = padding.before[axis];
      pads[4 + current_axis(axis)] = padding.after[axis];
    }
    pad("constant", pads);
  }

  void operator()(const layers::Resize& resize) {
    put_channels_first();
    const std::array scales{resize.axes[0].scale, resize.axes[1].scale};
    if (scales[0] == std::floor(scales[0]) && scales[1] == std::floor(scales[1])) {
      const Tensor factors =
          Tensor::from<double>({4}, {1, 1, scales[0], scales[1]}).to(DType::float32);
      return apply("Resize", {"", constant("scales", factors)},
                   {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}});
    }
    // Resize may round a fraction the other way.
    for (int i = 0; i < 2; ++i) {
      const layers::Resize::ResizedAxis& axis = resize.axes[i];
      writer_.check_room(static_cast<double>(axis.outputs) * sizeof(int64_t));
      Integers sources;
      for (const TapTable::Tap& tap : graph::taps_of(resize, axis, layer_->input[axis.axis]).taps)
        sources.push_back(tap.source);
      apply("Gather", {integers("sources", sources)}, {{"axis", int64_t{2 + i}}});
    }
  }

  void operator()(const layers::Dropout& /*dropout*/) {}

  void operator()(const layers::Unpooling& /*unpooling*/) { fail("a network has no unpooling"); }

 private:
  void apply(const std::string& op, std::vector<std::string> inputs = {},
             const Attributes& attributes = {}) {
    inputs.insert(inputs.begin(), value_);
    value_ = writer_.node(name_ + "/" + op, op, inputs, attributes);
  }

  std::string constant(const std::string& name, const Tensor& tensor) {
    return writer_.constant(name_ + "." + name, tensor);
  }

  std::string integers(const std::string& name, const Integers& values) {
    return constant(name, Tensor::from({std::ssize(values)}, values));
  }

  std::vector<std::string> with_bias(const std::string& weights) {
    if (!node_->has(kBias)) return {weights};
    return {weights, constant("bias", node_->constant(kBias))};
  }

  void put_channels_first() {
    if (layer_->input.rank() != 4)
      fail("ONNX needs a batch of images here, not {}", to_string(layer_->input));
    if (layout_ == Layout::nchw || std::exchange(is_transposed_, true)) return;
    apply("Transpose", {}, {{"perm", Integers{0, 3, 1, 2}}});
  }

  void restore_order() {
    if (std::exchange(is_transposed_, false))
      apply("Transpose", {}, {{"perm", Integers{0, 2, 3, 1}}});
  }

  int current_axis(int axis) const { return is_transposed_ ? std::array{0, 2, 3, 1}[axis] : axis; }

  void pad(const std::string& mode, const Integers& pads) {
    apply("Pad", {integers("pads", pads)}, {{"mode", mode}});
  }

  /// A parameter that the layer does without is written with the value that changes nothing.
  std::vector<std::string> norm_parameters(int axis) {
    std::vector<std::string> names;
    for (size_t i = 0; const double neutral : {1, 0, 0, 1}) {
      const Tensor given = node_->constant(i + 1);
      names.push_back(
          constant(std::string(graph::kParameterNames[i++]),
                   given.defined() ? given : Tensor::full({layer_->input[axis]}, neutral)));
    }
    return names;
  }

  /// A window at a time, unless all are alike.
  void pool_adaptively(const std::string& reduction, const Axis& axis, int64_t index) {
    if (axis.input % axis.output == 0) {
      Integers window{1, 1};
      window[index - 2] = axis.input / axis.output;
      return apply(reduction == "ReduceMax" ? "MaxPool" : "AveragePool", {},
                   {{"kernel_shape", window}, {"strides", window}});
    }
    const std::string whole = value_;
    const std::string axes = integers("axes", {index});
    std::vector<std::string> parts;
    for (int64_t i = 0; i < axis.output; ++i) {
      const Window window = pool_window(axis, /*adaptive=*/true, i);
      value_ = whole;
      apply("Slice", {integers("start", {window.first}),
                      integers("end", {window.first + window.count}), axes});
      apply(reduction, {axes});
      parts.push_back(value_);
    }
    value_ = writer_.node(name_ + "/Concat", "Concat", parts, {{"axis", index}});
  }

  /// Turns averages over the taps inside the input into the pooling's own.
  void correct_divisors(const Pooling& pooling) {
    Pooling plain = pooling;
    plain.divisor = Divisor::input_taps;
    const int64_t columns = pooling.geometry.width.output;
    const Shape shape{pooling.geometry.height.output, columns};
    writer_.check_room(static_cast<double>(shape.elements()) * sizeof(float));
    const Tensor factors = Tensor::empty(shape);
    for (int64_t i = 0; i < factors.elements(); ++i) {
      factors.data<float>()[i] = static_cast<float>(divisor_of(plain, i / columns, i % columns)) /
                                 static_cast<float>(divisor_of(pooling, i / columns, i % columns));
    }
    apply("Mul", {constant("factors", factors)});
  }

  onnx::ModelWriter writer_;
  Layout layout_;
  std::string value_ = "input";
  bool is_transposed_ = false;
  // Of the layer at hand.
  std::string name_;
  const graph::NodeRef* node_ = nullptr;
  std::optional<Layer> layer_;
};

}  // namespace

std::string to_onnx(const Network& network, const Shape& input) {
  const network::Definition& definition = network.definition();
  if (definition.holds_weights()) fail("the network comes from an ONNX model already");
  if (input.rank() < 2) fail("the input needs a batch axis, but is {}", to_string(input));
  Shape one = input;
  one[0] = 1;
  if (one.elements() == 0) fail("the input {} has an empty axis", to_string(input));
  network::Lowered lowered = lower(definition, one);
  bind_weights(lowered, network.options(), /*copies=*/2);
  const graph::Graph graph = freeze(std::move(lowered));
  Exporter exporter(network.layout());
  for (const graph::Node& node : graph.nodes) {
    try {
      exporter.add(definition.origin(node.origin).name, {graph, node});
    } catch (const Error& error) {
      graph.blame(node.origin, error.what());
    }
  }
  // A checkpoint's card goes along: the input's normalisation, and the names of the classes.
  const std::optional<NamedTensors>& weights = network.options().weights;
  return exporter.finish(one, graph.values[graph.outputs[0]].shape,
                         weights ? network::only_the_card(weights->metadata) : network::Metadata());
}

}  // namespace transom
