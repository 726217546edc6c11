// A .net network as ONNX nodes. Images are NCHW throughout, as ONNX's windows need; a network with
// its channels last is transposed at its ends, and around layers that depend on the order.

#include <array>
#include <cmath>

#include "geometry/divisor.hpp"
#include "network/layer_kernel.hpp"
#include "network/layer_traits.hpp"
#include "network/onnx/writer.hpp"
#include "ops/images.hpp"

namespace transom {
namespace {

using Attributes = onnx::ModelWriter::Attributes;
using Integers = onnx::ModelWriter::Integers;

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

  void add(const std::string& name, const Layer& layer,
           const network::LayerParameters& parameters) {
    name_ = name;
    layer_ = &layer;
    parameters_ = &parameters;
    std::visit(*this, layer.operation);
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
          {std::exchange(g.height.pad_before, 0), std::exchange(g.height.pad_after, 0),
           std::exchange(g.width.pad_before, 0), std::exchange(g.width.pad_after, 0)});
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
    const Tensor weights = oihw_view(parameters_->at("weight"), convolution.weight_layout).clone();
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
    const Tensor& weights = parameters_->at("weight");
    const bool flipped = dense.weight_layout == WeightLayout::oihw;
    if (layer_->input.rank() == 2) {
      return apply("Gemm", with_bias(constant("weight", weights)), {{"transB", int64_t{flipped}}});
    }
    apply("MatMul", {constant("weight", flipped ? weights.permute({1, 0}) : weights)});
    if (parameters_->contains("bias")) apply("Add", {constant("bias", parameters_->at("bias"))});
  }

  void operator()(const layers::BatchNorm& norm) {
    if (norm.axis == 3 && layer_->input.rank() == 4) put_channels_first();
    const int axis = current_axis(norm.axis);
    if (axis != 1) {
      const network::Affine affine = network::batch_norm_affine(*layer_, *parameters_);
      apply("Mul",
            {constant("scale", network::along_axis(affine.scale, axis, layer_->input.rank()))});
      return apply(
          "Add",
          {constant("shift", network::along_axis(affine.shift, axis, layer_->input.rank()))});
    }
    const auto values = [&](const std::string& name, double fallback) {
      const Tensor given = network::find(*parameters_, name);
      return constant(name,
                      given.defined() ? given : Tensor::full({layer_->input[norm.axis]}, fallback));
    };
    apply("BatchNormalization",
          {values("weight", 1), values("bias", 0), values("running_mean", 0),
           values("running_var", 1)},
          {{"epsilon", static_cast<float>(norm.epsilon)}});
  }

  void operator()(const layers::Activation& activation) {
    if (activation.kind == layers::Activation::Kind::sigmoid) return apply("Sigmoid");
    if (activation.kind == layers::Activation::Kind::tanh) return apply("Tanh");
    if (activation.negative_slope == 0) {
      apply("Relu");
    } else {
      apply("LeakyRelu", {}, {{"alpha", static_cast<float>(activation.negative_slope)}});
    }
    if (std::isfinite(activation.max))
      apply("Clip", {"", constant("max", Tensor::full({}, activation.max))});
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

  void operator()(const layers::ZeroPadding& padding) {
    put_channels_first();
    pad("constant", padding);
  }

  void operator()(const layers::Upsampling& upsampling) {
    put_channels_first();
    const std::array scales{upsampling.row_scale, upsampling.column_scale};
    if (scales[0] == std::floor(scales[0]) && scales[1] == std::floor(scales[1])) {
      const Tensor factors =
          Tensor::from<double>({4}, {1, 1, scales[0], scales[1]}).to(DType::float32);
      return apply("Resize", {"", constant("scales", factors)},
                   {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}});
    }
    // Resize may round a fraction the other way.
    for (int i = 0; i < 2; ++i) {
      const int axis = network::height_axis(*layer_) + i;
      writer_.check_room(static_cast<double>(layer_->output[axis]) * sizeof(int64_t));
      Integers sources;
      for (int64_t output = 0; output < layer_->output[axis]; ++output) {
        sources.push_back(network::nearest_source(output, layer_->input[axis], scales[i]));
      }
      apply("Gather", {integers("sources", sources)}, {{"axis", int64_t{2 + i}}});
    }
  }

  void operator()(const layers::Dropout& /*dropout*/) {}

  template <class Other>
  void operator()(const Other& /*operation*/) {
    fail("only the layers of a .net file can be exported");
  }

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
    if (!parameters_->contains("bias")) return {weights};
    return {weights, constant("bias", parameters_->at("bias"))};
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

  void pad(const std::string& mode, const layers::ZeroPadding& sides) {
    apply("Pad", {integers("pads", {0, 0, sides.top, sides.left, 0, 0, sides.bottom, sides.right})},
          {{"mode", mode}});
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
  const Layer* layer_ = nullptr;
  const network::LayerParameters* parameters_ = nullptr;
};

}  // namespace

std::string to_onnx(const Network& network, const Shape& input) {
  const network::Graph& graph = network.graph();
  if (graph.has_weights) fail("the network is an ONNX model already");
  if (input.rank() < 2) fail("the input needs a batch axis, but is {}", to_string(input));
  Shape one = input;
  one[0] = 1;
  if (one.elements() == 0) fail("the input {} has an empty axis", to_string(input));
  const std::vector<network::Step> steps = steps_for(graph, one);
  const std::vector<network::LayerParameters> parameters =
      bind_parameters(graph, steps, network.options(), /*copies=*/2);
  Exporter exporter(network.layout());
  for (size_t i = 0; i < steps.size(); ++i) {
    const network::Node& node = graph.nodes[steps[i].node];
    try {
      exporter.add(node.name, steps[i].layer, parameters[i]);
    } catch (const Error& error) {
      fail("{}: {}", node.origin, error.what());
    }
  }
  // A checkpoint's card goes along: the input's normalisation, and the names of the classes.
  std::map<std::string, std::string> metadata;
  if (network.options().weights) metadata = network.options().weights->metadata;
  std::erase_if(metadata, [](const auto& entry) { return !entry.first.starts_with("transom."); });
  return exporter.finish(one, steps.back().layer.output, metadata);
}

}  // namespace transom
