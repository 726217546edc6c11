// A network of calls as ONNX nodes. Channels come first throughout, as ONNX's windows need; one
// with its channels last is transposed at its ends, and around layers that depend on the order.

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "geometry/divisor.hpp"
#include "geometry/layout.hpp"
#include "graph/operators/batch_norm.hpp"
#include "graph/operators/resize.hpp"
#include "network/checkpoint.hpp"
#include "network/onnx/editing.hpp"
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

Integers integers_of(const Shape& values) {
  return {values.begin(), values.end()};
}

/// All the beginnings and then all the ends, each after zeros for so many other axes.
Integers pads_of(const Axes& axes, size_t other_axes) {
  Integers pads;
  for (const auto side : {&Axis::pad_before, &Axis::pad_after}) {
    pads.resize(pads.size() + other_axes);
    for (const Axis& axis : axes) pads.push_back(axis.*side);
  }
  return pads;
}

Attributes window_attributes(const Axes& axes) {
  return {{"kernel_shape", integers_of(sizes_of(axes, &Axis::kernel))},
          {"strides", integers_of(sizes_of(axes, &Axis::stride))},
          {"dilations", integers_of(sizes_of(axes, &Axis::dilation))},
          {"pads", pads_of(axes, 0)}};
}

/// What the padded input has beyond the last window; negative if that overhangs.
int64_t slack(const Axis& axis) {
  return axis.input + axis.pad_after - axis.position(axis.output - 1, 0) - axis.extent();
}

/// Has one call operator for each kind of operation.
class Exporter {
 public:
  /// `twin` is the same graph for another batch size, which shows the sizes that follow the batch.
  Exporter(const graph::Graph& graph, const graph::Graph& twin) : graph_(graph), twin_(twin) {
    held_[graph.inputs[0]] = {"input"};
  }

  void add(const std::string& name, size_t index) {
    const graph::NodeRef node{graph_, graph_.nodes[index]};
    name_ = name;
    node_ = &node;
    twin_node_ = &twin_.nodes[index];
    input_ = node.input().shape;
    load(node.node.inputs[0]);
    std::visit(*this, static_cast<const graph::OpVariant&>(node.node.op));
    held_[node.node.outputs[0]] = {value_, is_transposed_};
  }

  std::string finish(const std::map<std::string, std::string>& metadata) {
    std::vector<onnx::ModelWriter::Output> outputs;
    for (const graph::ValueId id : graph_.outputs) {
      load(id);
      restore_order();
      outputs.push_back({value_, graph_.values[id].shape});
    }
    return writer_.finish(graph_.values[graph_.inputs[0]].shape, outputs, metadata);
  }

  void operator()(const Convolution& convolution) {
    const ConvGeometry& g = convolution.geometry;
    put_channels_first(convolution.layout, g.spatial_axes);
    if (!node_->constant(kWeight).defined()) fail("a convolution's weights must not be computed");
    Axes axes = axes_of(g);
    if (g.pad_mode != PadMode::zeros) {
      pad(g.pad_mode, pads_of(axes, 2));
      for (Axis& axis : axes) axis.pad_before = axis.pad_after = 0;
    }
    Integers extra;
    for (Axis& axis : axes) {
      if (!convolution.transposed) break;
      // Runtimes take only an output_padding below the stride, so cut less where that does as well.
      axis.pad_after -= std::min(axis.pad_after, slack(axis));
      extra.push_back(slack(axis));
    }
    Attributes attributes = window_attributes(axes);
    attributes["group"] = g.groups;
    if (convolution.transposed) attributes["output_padding"] = extra;
    const Tensor weights = oihw_view(node_->constant(kWeight), convolution.weight_layout).clone();
    apply(convolution.transposed ? "ConvTranspose" : "Conv", with_bias(constant("weight", weights)),
          attributes);
  }

  void operator()(const Pooling& pooling) {
    const PoolGeometry& g = pooling.geometry;
    put_channels_first(pooling.layout, g.spatial_axes);
    const Axes axes = axes_of(g);
    const bool is_max = pooling.kind == Pooling::Kind::max;
    if (g.channel_window > 1 || g.batch_window > 1)
      fail("ONNX does not pool across channels or images");
    if (g.adaptive && sizes_of(axes, &Axis::output).elements() == 1)
      return apply(is_max ? "GlobalMaxPool" : "GlobalAveragePool");
    if (g.adaptive) {
      for (int i = 0; i < axes.size(); ++i)
        pool_adaptively(is_max ? "ReduceMax" : "ReduceMean", axes[i], 2 + i);
      return;
    }
    Attributes attributes = window_attributes(axes);
    const bool overhangs =
        std::any_of(axes.begin(), axes.end(), [](const Axis& axis) { return slack(axis) < 0; });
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
    if (!weights.defined() && flipped) fail("a dense layer's weights must not be computed");
    if (!weights.defined()) return apply("MatMul", {operand(kWeight)});
    if (input_.rank() == 2) {
      return apply("Gemm", with_bias(constant("weight", weights)), {{"transB", int64_t{flipped}}});
    }
    apply("MatMul", {constant("weight", flipped ? weights.permute({1, 0}) : weights)});
    if (node_->has(kBias)) apply("Add", {operand(kBias, "bias")});
  }

  void operator()(const layers::BatchNorm& norm) {
    if (norm.axis == rank_ - 1) move_last_axis_second();
    const int axis = current_axis(norm.axis);
    if (axis != 1) {
      const graph::Affine affine = frozen_batch_norm(*node_).value();
      const Shape shape = along_axis(std::ssize(affine.scale), axis, input_.rank());
      apply("Mul", {constant("scale", Tensor::from(shape, affine.scale).to(DType::float32))});
      return apply("Add",
                   {constant("shift", Tensor::from(shape, affine.shift).to(DType::float32))});
    }
    apply("BatchNormalization", norm_parameters(norm.axis),
          {{"epsilon", static_cast<float>(norm.epsilon)}});
  }

  /// As InstanceNormalization of the groups, which every runtime has.
  void operator()(const layers::GroupNorm& norm) {
    const Shape& shape = input_;
    if (norm.axis == rank_ - 1) move_last_axis_second();
    if (norm.axis == 1) restore_order();
    if (current_axis(norm.axis) != 1)
      fail("ONNX normalises groups only along the second axis or the last");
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
    constexpr std::pair<Kind, const char*> kPlain[] = {{Kind::sigmoid, "Sigmoid"},
                                                       {Kind::tanh, "Tanh"},
                                                       {Kind::hard_swish, "HardSwish"},
                                                       {Kind::softplus, "Softplus"},
                                                       {Kind::mish, "Mish"},
                                                       {Kind::exp, "Exp"},
                                                       {Kind::log, "Log"},
                                                       {Kind::sqrt, "Sqrt"},
                                                       {Kind::negate, "Neg"},
                                                       {Kind::abs, "Abs"}};
    for (const auto& [kind, op] : kPlain) {
      if (activation.kind == kind) return apply(op);
    }
    const float alpha = activation.alpha;
    if (activation.kind == Kind::leaky_relu) return apply("LeakyRelu", {}, {{"alpha", alpha}});
    if (activation.kind == Kind::elu)
      return apply("Selu", {}, {{"alpha", alpha}, {"gamma", activation.beta}});
    if (activation.kind == Kind::hard_sigmoid)
      return apply("HardSigmoid", {}, {{"alpha", alpha}, {"beta", activation.beta}});
    if (activation.kind == Kind::swish || activation.kind == Kind::gelu ||
        activation.kind == Kind::gelu_tanh)
      return gate(activation.kind);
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
    Integers shape = sizes_or(-1);
    if (std::count(shape.begin(), shape.end(), -1) > 1) fail("two of its sizes follow the batch");
    apply("Reshape", {integers("shape", shape)});
  }

  void operator()(const layers::Padding& padding) {
    const int rank = input_.rank();
    if (rank == 4) put_channels_first(graph_.layout, 2);
    Integers pads(size_t{2} * rank);
    for (int axis = 0; axis < rank; ++axis) {
      pads[current_axis(axis)] = padding.before[axis];
      pads[rank + current_axis(axis)] = padding.after[axis];
    }
    pad(padding.mode, pads, padding.value);
  }

  void operator()(const layers::Resize& resize) {
    using layers::Resize;
    const auto count = static_cast<int>(resize.axes.size());
    put_channels_first(resize.axes[0].axis == 2 ? Layout::nchw : Layout::nhwc, count);
    if (resize.filter == Resize::Filter::linear) return interpolate(resize);
    std::vector<double> scales{1, 1};
    for (const Resize::ResizedAxis& axis : resize.axes) scales.push_back(axis.scale);
    const auto is_whole = [](double scale) { return scale == std::floor(scale); };
    if (resize.coordinates == Resize::Coordinates::upsample &&
        std::all_of(scales.begin(), scales.end(), is_whole)) {
      const Tensor factors = Tensor::from({rank_}, scales).to(DType::float32);
      return apply("Resize", {"", constant("scales", factors)},
                   {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}});
    }
    // Resize may round a fraction the other way.
    for (int i = 0; i < count; ++i) {
      const layers::Resize::ResizedAxis& axis = resize.axes[i];
      writer_.check_room(static_cast<double>(axis.outputs) * sizeof(int64_t));
      Integers sources;
      for (const TapTable::Tap& tap : graph::taps_of(resize, axis, input_[axis.axis]).taps)
        sources.push_back(tap.source);
      apply("Gather", {integers("sources", sources)}, {{"axis", int64_t{2 + i}}});
    }
  }

  void operator()(const layers::Dropout& /*dropout*/) {}

  void operator()(const graph::Arithmetic& arithmetic) {
    constexpr std::pair<Binary, const char*> kNames[] = {
        {Binary::add, "Add"},     {Binary::subtract, "Sub"}, {Binary::multiply, "Mul"},
        {Binary::divide, "Div"},  {Binary::power, "Pow"},    {Binary::minimum, "Min"},
        {Binary::maximum, "Max"}, {Binary::prelu, "PRelu"}};
    const auto* name = std::find_if(std::begin(kNames), std::end(kNames), [&](const auto& entry) {
      return entry.first == arithmetic.kind;
    });
    if (name == std::end(kNames)) fail("{} cannot be exported", describe(*node_));
    const std::vector<std::string> operands = all_operands();
    value_ = writer_.node(name_ + "/" + name->second, name->second, operands);
  }

  void operator()(const graph::Concat& concat) {
    const std::vector<std::string> parts = all_operands();
    value_ = writer_.node(name_ + "/Concat", "Concat", parts,
                          {{"axis", int64_t{current_axis(concat.axis)}}});
  }

  void operator()(const graph::Transpose& transpose) {
    Integers axes;
    for (const int64_t axis : transpose.axes) axes.push_back(current_axis(static_cast<int>(axis)));
    is_transposed_ = false;
    apply("Transpose", {}, {{"perm", axes}});
  }

  void operator()(const graph::Slice& slice) {
    const graph::Slice& other = *twin_node_->as<graph::Slice>();
    for (int axis = 0; axis < input_.rank(); ++axis) {
      if (slice.shape[axis] == input_[axis]) continue;
      if (slice.start[axis] != other.start[axis] || slice.shape[axis] != other.shape[axis])
        fail("its bounds follow the batch");
      apply("Slice",
            {integers("start", {slice.start[axis]}),
             integers("end", {slice.start[axis] + slice.shape[axis] * slice.step[axis]}),
             integers("axes", {current_axis(axis)}), integers("step", {slice.step[axis]})});
    }
  }

  void operator()(const graph::Broadcast& /*broadcast*/) {
    restore_order();
    if (input_.rank() == 0 || input_[0] != node_->output().shape[0])
      fail("it repeats a tensor for each image");
    apply("Expand", {integers("shape", sizes_or(1))});
  }

  void operator()(const graph::Reduce& reduce) {
    constexpr std::array kNames{"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"};
    apply(kNames[static_cast<size_t>(reduce.kind)], {current_axes(reduce.axes)});
  }

  /// Spelled out, since LayerNormalization takes only the last axes.
  void operator()(const graph::LayerNorm& norm) {
    const std::string axes = current_axes(norm.axes);
    apply("Sub", {writer_.node(name_ + "/ReduceMean", "ReduceMean", {value_, axes})});
    const std::string centred = value_;
    apply("Mul", {centred});
    apply("ReduceMean", {axes});
    apply("Add", {number(norm.epsilon)});
    apply("Sqrt");
    value_ = writer_.node(name_ + "/Div", "Div", {centred, value_});
  }

  /// No call comes down to the others.
  template <class Other>
  void operator()(const Other& /*op*/) {
    fail("{} cannot be exported", describe(*node_));
  }

 private:
  /// A value of the graph as the file has it.
  struct Held {
    std::string name;
    /// Its last axis has been moved to the second place.
    bool is_transposed = false;
  };

  /// Makes it the value at hand.
  void load(graph::ValueId id, const std::string& role = "value") {
    const auto [found, is_new] = held_.try_emplace(id);
    if (is_new) found->second.name = constant(role, graph_.values[id].data);
    value_ = found->second.name;
    is_transposed_ = found->second.is_transposed;
    rank_ = graph_.values[id].shape.rank();
  }

  /// A further input in its own order of axes, or transposed as an image is.
  std::string operand(size_t index, const std::string& role = "value", bool transposed = false) {
    const Held at_hand{value_, is_transposed_};
    const int rank = node_->output().shape.rank();
    load(node_->node.inputs[index], role);
    if (!transposed || rank_ < rank) restore_order();
    if (transposed && node_->input(index).shape.elements() > 1) {
      for (; rank_ < rank; ++rank_) apply("Unsqueeze", {integers("axes", {0})});
      move_last_axis_second();
    }
    is_transposed_ = at_hand.is_transposed;
    rank_ = input_.rank();
    return std::exchange(value_, at_hand.name);
  }

  /// In one order of axes, which the result then has.
  std::vector<std::string> all_operands() {
    const auto is_transposed = [&](graph::ValueId id) {
      return held_.contains(id) && held_[id].is_transposed &&
             graph_.values[id].shape.rank() == node_->output().shape.rank();
    };
    const std::vector<graph::ValueId>& inputs = node_->node.inputs;
    const bool transposed = std::any_of(inputs.begin(), inputs.end(), is_transposed);
    std::vector<std::string> names;
    names.reserve(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) names.push_back(operand(i, "value", transposed));
    is_transposed_ = transposed;
    return names;
  }

  /// The sizes of the result, with `free` for those that follow the batch.
  Integers sizes_or(int64_t free) const {
    const Shape& shape = node_->output().shape;
    const Shape& other = twin_.values[twin_node_->outputs[0]].shape;
    Integers sizes;
    for (int axis = 0; axis < shape.rank(); ++axis)
      sizes.push_back(shape[axis] == other[axis] ? shape[axis] : free);
    return sizes;
  }

  /// The activations that multiply their input by a function of it.
  void gate(layers::Activation::Kind kind) {
    const std::string x = value_;
    if (kind == layers::Activation::Kind::swish) {
      apply("Sigmoid");
      return apply("Mul", {x});
    }
    if (kind == layers::Activation::Kind::gelu) {
      apply("Div", {number(std::numbers::sqrt2)});
      apply("Erf");
    } else {
      constexpr double kCubicFactor = 0.044715;  // Of the approximation's definition.
      apply("Pow", {number(3)});
      apply("Mul", {number(kCubicFactor)});
      apply("Add", {x});
      apply("Mul", {number(std::sqrt(2 / std::numbers::pi))});
      apply("Tanh");
    }
    apply("Add", {number(1)});
    apply("Mul", {x});
    apply("Mul", {number(0.5)});
  }

  void interpolate(const layers::Resize& resize) {
    const bool aligns = resize.coordinates == layers::Resize::Coordinates::align_corners;
    Integers axes;
    Integers sizes;
    std::vector<double> scales;
    bool follows_sizes = true;
    for (const layers::Resize::ResizedAxis& axis : resize.axes) {
      axes.push_back(current_axis(axis.axis));
      sizes.push_back(axis.outputs);
      scales.push_back(axis.scale);
      follows_sizes &=
          axis.scale == static_cast<double>(axis.outputs) / static_cast<double>(input_[axis.axis]);
    }
    const Attributes attributes{
        {"mode", "linear"},
        {"axes", axes},
        {"coordinate_transformation_mode", aligns ? "align_corners" : "half_pixel"}};
    if (aligns || follows_sizes)
      return apply("Resize", {"", "", integers("sizes", sizes)}, attributes);
    apply("Resize",
          {"", constant("scales", Tensor::from({std::ssize(scales)}, scales).to(DType::float32))},
          attributes);
  }

  std::string number(double value) { return constant("number", Tensor::full({}, value)); }

  std::string current_axes(const Shape& axes) {
    Integers current;
    for (const int64_t axis : axes) current.push_back(current_axis(static_cast<int>(axis)));
    return integers("axes", current);
  }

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
    return {weights, operand(kBias, "bias")};
  }

  void put_channels_first(Layout layout, int spatial_axes) {
    if (rank_ != 2 + spatial_axes) {
      constexpr std::array kNames{"signals", "images", "volumes"};
      fail("ONNX needs a batch of {} here, not {}", kNames.at(spatial_axes - 1), to_string(input_));
    }
    if (layout == Layout::nchw) return restore_order();
    move_last_axis_second();
  }

  /// For each axis of the value at hand, where it lies while that is transposed.
  Shape transposed_places() const { return order_with_innermost(rank_, 1); }

  void move_last_axis_second() {
    if (rank_ > 2 && !std::exchange(is_transposed_, true))
      apply("Transpose", {}, {{"perm", integers_of(inverse(transposed_places()))}});
  }

  void restore_order() {
    if (std::exchange(is_transposed_, false))
      apply("Transpose", {}, {{"perm", integers_of(transposed_places())}});
  }

  int current_axis(int axis) const {
    return is_transposed_ ? static_cast<int>(transposed_places()[axis]) : axis;
  }

  void pad(PadMode mode, const Integers& pads, double value = 0) {
    constexpr std::array kModes{"constant", "reflect", "edge", "wrap"};
    std::vector<std::string> inputs{integers("pads", pads)};
    if (value != 0) inputs.push_back(number(value));
    apply("Pad", inputs, {{"mode", kModes[static_cast<size_t>(mode)]}});
  }

  /// A parameter that the layer does without is written with the value that changes nothing.
  std::vector<std::string> norm_parameters(int axis) {
    std::vector<std::string> names;
    for (size_t i = 0; const double neutral : {1, 0, 0, 1}) {
      const Tensor given = node_->constant(i + 1);
      names.push_back(constant(std::string(graph::kParameterNames[i++]),
                               given.defined() ? given : Tensor::full({input_[axis]}, neutral)));
    }
    return names;
  }

  /// A window at a time, unless all are alike.
  void pool_adaptively(const std::string& reduction, const Axis& axis, int64_t index) {
    if (axis.input % axis.output == 0) {
      Integers window(rank_ - 2, 1);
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
    const PoolGeometry& g = pooling.geometry;
    const Shape shape = sizes_of(axes_of(g), &Axis::output);
    writer_.check_room(static_cast<double>(shape.elements()) * sizeof(float));
    const Tensor factors = Tensor::empty(shape);
    for (int64_t i = 0; i < factors.elements(); ++i) {
      const Point point = point_at(i, {g.depth.output, g.height.output, g.width.output});
      factors.data<float>()[i] = static_cast<float>(divisor_of(plain, point)) /
                                 static_cast<float>(divisor_of(pooling, point));
    }
    apply("Mul", {constant("factors", factors)});
  }

  onnx::ModelWriter writer_;
  const graph::Graph& graph_;
  const graph::Graph& twin_;
  std::map<graph::ValueId, Held> held_;
  // Of the node at hand.
  std::string name_;
  const graph::NodeRef* node_ = nullptr;
  const graph::Node* twin_node_ = nullptr;
  Shape input_;
  std::string value_;
  int rank_ = 0;
  bool is_transposed_ = false;
};

/// Whether both have the same nodes and weights.
bool are_alike(const network::Lowered& a, const network::Lowered& b) {
  const auto same_node = [&](const graph::Node& x, const graph::Node& y) {
    return x.op.index() == y.op.index() &&
           a.graph.values[x.outputs[0]].shape.rank() == b.graph.values[y.outputs[0]].shape.rank();
  };
  const auto same_weight = [](const network::Weight& x, const network::Weight& y) {
    return x.parameter.shape == y.parameter.shape;
  };
  return !a.mismatch && !b.mismatch &&
         std::ranges::equal(a.graph.nodes, b.graph.nodes, same_node) &&
         std::ranges::equal(a.weights, b.weights, same_weight);
}

/// A network that came from ONNX keeps its nodes and names.
std::string write_back(const Network& network, const Shape& input) {
  onnx::Model model = onnx::model_of(network.definition());
  model.metadata = network::only_the_card(model.metadata);
  Shape output = network.output_shape(input);
  if (output.rank() > 0 && output[0] == input[0]) output[0] = -1;
  if (!model.outputs[0].shape) model.outputs[0].shape = output;
  return to_file(std::move(model));
}

}  // namespace

std::string to_onnx(const Network& network, const Shape& input) {
  const network::Definition& definition = network.definition();
  if (definition.holds_weights()) return write_back(network, input);
  if (input.rank() < 2) fail("the input needs a batch axis, but is {}", to_string(input));
  Shape one = input;
  one[0] = 1;
  if (one.elements() == 0) fail("the input {} has an empty axis", to_string(input));
  if (network.inputs().size() > 1) fail("only a network with one input can be exported");
  const auto for_batch = [&](int64_t images) {
    Shape shape = one;
    shape[0] = images;
    return try_lower(definition, blank_inputs(definition, shape));
  };
  // A batch of 1 would hide which sizes follow it, unless the network takes no other.
  network::Lowered lowered = for_batch(2);
  network::Lowered twin = for_batch(3);
  if (!are_alike(lowered, twin)) twin = lowered = lower(definition, one);
  bind_weights(lowered, network.options(), /*copies=*/2);
  const graph::Graph graph = freeze(std::move(lowered));
  Exporter exporter(graph, twin.graph);
  for (size_t index = 0; const graph::Node& node : graph.nodes) {
    try {
      exporter.add(definition.origin(node.origin).name, index++);
    } catch (const Error& error) {
      graph.blame(node.origin, error.what());
    }
  }
  // A checkpoint's card goes along: the input's normalisation, and the names of the classes.
  const std::optional<NamedTensors>& weights = network.options().weights;
  return exporter.finish(weights ? network::only_the_card(weights->metadata) : network::Metadata());
}

}  // namespace transom
