// Activations, arithmetic, matrix products and normalisation.

#include <cmath>

#include "network/onnx/operators.hpp"
#include "tensor/strides.hpp"

namespace transom::onnx {
namespace {

using Needs = Operator::Needs;
using Kind = layers::Activation::Kind;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <Kind kKind>
Symbols function(const Lowering& op) {
  return {op.map({kKind}, op.input())};
}

/// The defaults are those of ONNX's schemas.
Symbols activation(const Lowering& op) {
  const NodeProto& node = op.node;
  const auto alpha = [&](float fallback) { return node.real("alpha", fallback); };
  const auto choose = [&]() -> layers::Activation {
    if (node.op == "Relu") return {Kind::clip, 0, kInfinity};
    if (node.op == "LeakyRelu") return {Kind::leaky_relu, alpha(0.01F)};
    if (node.op == "Elu") return {Kind::elu, alpha(1), 1};
    if (node.op == "Selu") return {Kind::elu, alpha(1.67326319F), node.real("gamma", 1.05070102F)};
    if (node.op == "HardSigmoid") return {Kind::hard_sigmoid, alpha(0.2F), node.real("beta", 0.5F)};
    if (node.op == "HardSwish") return {Kind::hard_swish, 1.0F / 6, 0.5F};
    if (node.op == "Swish") return {Kind::swish, alpha(1)};
    const std::string approximation = node.text("approximate", "none");
    if (approximation != "none" && approximation != "tanh")
      fail("approximate must be none or tanh");
    return {approximation == "tanh" ? Kind::gelu_tanh : Kind::gelu};
  };
  return {op.map(choose(), op.input())};
}

Symbols clip(const Lowering& op) {
  if (!is_floating(op.input().dtype)) {
    const Symbol raised =
        op.has(1) ? op.combine(Binary::maximum, op.input(), op.input(1)) : op.input();
    return {op.has(2) ? op.combine(Binary::minimum, raised, op.input(2)) : raised};
  }
  const auto min = static_cast<float>(op.real(1, op.node.real("min", -kInfinity)));
  const auto max = static_cast<float>(op.real(2, op.node.real("max", kInfinity)));
  return {op.map({Kind::clip, min, max}, op.input())};
}

template <Binary kBinary>
Symbols binary(const Lowering& op) {
  return {op.combine(kBinary, op.input(0), op.input(1))};
}

template <Binary kBinary>
Symbols variadic(const Lowering& op) {
  Symbol result = op.input(0);
  for (size_t i = 1; i < op.inputs.size(); ++i) result = op.combine(kBinary, result, op.input(i));
  return {result};
}

Symbols mean(const Lowering& op) {
  const Symbol sum = variadic<Binary::add>(op)[0];
  return {op.combine(Binary::divide, sum, scalar(static_cast<double>(op.inputs.size())))};
}

Symbols power(const Lowering& op) {
  const Symbol& x = op.input(0);
  const Symbol& exponent = op.input(1);
  const bool is_number = exponent.is_known() && exponent.shape.elements() == 1 &&
                         exponent.shape.rank() <= x.shape.rank();
  return is_number && x.dtype == DType::float32 ? Symbols{op.raise(x, op.real(1, 0))}
                                                : binary<Binary::power>(op);
}

Symbols remainder(const Lowering& op) {
  return op.node.integer("fmod", 0) != 0 ? binary<Binary::remainder>(op)
                                         : binary<Binary::modulo>(op);
}

template <bool kLogarithm>
Symbols softmax(const Lowering& op) {
  const Symbol& x = op.floats();
  const int rank = x.shape.rank();
  const bool one_axis = op.opset >= 13;
  const int axis = checked_axis(op.node.integer("axis", one_axis ? -1 : 1), rank);
  if (one_axis || elements_between(x.shape, axis + 1, rank) == 1) {
    return {op.graph.add(layers::Softmax{axis, kLogarithm}, {x})};
  }
  // Earlier opsets take the axis together with all that follow.
  const Shape matrix{elements_between(x.shape, 0, axis), elements_between(x.shape, axis, rank)};
  return {op.graph.reshape(
      op.graph.add(layers::Softmax{1, kLogarithm}, {op.graph.reshape(x, matrix)}), x.shape)};
}

bool uses_own_statistics(const NodeProto& node) {
  return node.integer("training_mode", 0) != 0 || node.outputs.size() > 1;
}

/// On weights, training mode is how PyTorch exports their standardisation, as in NFNets and BiT.
std::string unless_inference(const NodeProto& node, std::span<const StaticInfo> inputs) {
  if (uses_own_statistics(node) && !inputs[0].is_known) return "in training mode";
  return node.integer("spatial", 1) == 0 ? "with spatial=0" : "";
}

/// The further results are the new running mean and variance, and then the input's own.
Symbols standardise(const Lowering& op) {
  const Symbol& x = op.floats();
  const int rank = x.shape.rank();
  const Shape channels{x.shape[checked_axis(1, rank)]};
  Shape others;
  for (int axis = 0; axis < rank; ++axis) {
    if (axis != 1) others.push_back(axis);
  }
  const auto per_channel = [&](size_t input) {
    return op.graph.reshape(op.floats(input), along_axis(channels[0], 1, rank));
  };
  const auto times = [&](const Symbol& a, const Symbol& b) {
    return op.combine(Binary::multiply, a, b);
  };
  const Symbol mean = op.graph.reduce(Reduction::mean, x, others);
  const Symbol centred = op.combine(Binary::subtract, x, mean);
  const Symbol variance = op.graph.reduce(Reduction::mean, times(centred, centred), others);
  const Symbol deviation =
      op.raise(op.combine(Binary::add, variance, scalar(op.node.real("epsilon", 1e-5F))), 0.5);
  const Symbol scaled = times(centred, op.combine(Binary::divide, per_channel(1), deviation));
  const auto running = [&](size_t input, const Symbol& own) {
    const double momentum = op.node.real("momentum", 0.9F);
    return op.combine(Binary::add, times(per_channel(input), scalar(momentum)),
                      times(own, scalar(1 - momentum)));
  };
  Symbols results{op.combine(Binary::add, scaled, per_channel(2))};
  for (const Symbol& statistic : {running(3, mean), running(4, variance), mean, variance})
    results.push_back(op.graph.reshape(statistic, channels));
  return results;
}

Symbols batch_normalization(const Lowering& op) {
  if (uses_own_statistics(op.node)) return standardise(op);
  const layers::BatchNorm norm{.axis = checked_axis(1, op.floats().shape.rank()),
                               .epsilon = op.node.real("epsilon", 1e-5F),
                               .momentum = 1.0 - op.node.real("momentum", 0.9F),
                               .training = op.training};
  return {op.graph.add(norm, {op.input(), op.floats(1), op.floats(2), op.floats(3), op.floats(4)})};
}

Symbols group_normalization(const Lowering& op) {
  const Symbol& x = op.floats();
  const int64_t channels = x.shape[checked_axis(1, x.shape.rank())];
  const int64_t groups = op.node.op == "InstanceNormalization"
                             ? std::max<int64_t>(channels, 1)
                             : op.node.required_integer("num_groups");
  // Before opset 21, the weights and biases were those of whole groups.
  const auto per_channel = [&](const Symbol& values) {
    if (op.opset >= 21 || values.shape != Shape{groups} || groups == 0 || channels % groups != 0)
      return values;
    return op.graph.reshape(
        op.graph.broadcast(op.graph.reshape(values, {groups, 1}), {groups, channels / groups}),
        {channels});
  };
  return {op.graph.add(layers::GroupNorm{1, groups, op.node.real("epsilon", 1e-5F)},
                       {x, per_channel(op.floats(1)), per_channel(op.floats(2))})};
}

Symbols layer_normalization(const Lowering& op) {
  const Shape& shape = op.floats().shape;
  const Shape all = all_axes(shape.rank());
  const Shape axes(
      std::span(all.begin() + checked_axis(op.node.integer("axis", -1), shape.rank()), all.end()));
  Symbols results =
      op.graph.add_node(graph::LayerNorm{axes, op.node.real("epsilon", 1e-5F)}, {op.input()});
  results[0] = op.combine(Binary::multiply, results[0], op.floats(1));
  if (op.has(2)) results[0] = op.combine(Binary::add, results[0], op.floats(2));
  if (results[0].shape != shape)
    fail("its scale and its bias must broadcast to {}", to_string(shape));
  return results;
}

/// As `numpy.matmul`.
Symbols matmul(const Lowering& op) {
  const Symbol& a = op.floats(0);
  const Symbol& b = op.floats(1);
  if (a.shape.rank() == 0 || b.shape.rank() == 0) fail("a scalar is no matrix");
  const layers::Dense product{WeightLayout::hwio};
  if (b.shape.rank() == 2) return {op.graph.add(product, {a, b})};
  const Shape left = a.shape.rank() == 1 ? Shape{1, a.shape[0]} : a.shape;
  const Shape right = b.shape.rank() == 1 ? Shape{b.shape[0], 1} : b.shape;
  Shape stack = broadcast_shapes(Shape(std::span(left.begin(), left.end() - 2)),
                                 Shape(std::span(right.begin(), right.end() - 2)));
  const auto stacked = [&](const Symbol& x, const Shape& matrices) {
    Shape shape = stack;
    shape.push_back(matrices[matrices.rank() - 2]);
    shape.push_back(matrices[matrices.rank() - 1]);
    return op.graph.broadcast(op.graph.reshape(x, matrices), shape);
  };
  const Symbol result = op.graph.add(product, {stacked(a, left), stacked(b, right)});
  if (a.shape.rank() > 1) stack.push_back(left[left.rank() - 2]);
  if (b.shape.rank() > 1) stack.push_back(right[right.rank() - 1]);
  return {op.graph.reshape(result, stack)};
}

Symbols gemm(const Lowering& op) {
  const Symbol& b = op.floats(1);
  const int rank = op.floats(0).shape.rank();
  if (rank == 0 || b.shape.rank() != 2) {
    fail("A must have an axis and B two, but they are {} and {}", to_string(op.input(0).shape),
         to_string(b.shape));
  }
  const auto scaled = [&](const Symbol& x, float factor) {
    return factor == 1 ? x : op.combine(Binary::multiply, x, scalar(factor));
  };
  Shape axes = all_axes(rank);
  if (op.node.integer("transA", 0) != 0 && rank > 1) std::swap(axes[rank - 2], axes[rank - 1]);
  const bool flips_b = op.node.integer("transB", 0) != 0;
  const float alpha = op.node.real("alpha", 1);
  const float beta = op.node.real("beta", 1);
  const Symbol c = op.has(2) && beta != 0 ? scaled(op.floats(2), beta) : Symbol{};
  const bool is_bias = alpha == 1 && c.is_given() && c.shape == Shape{b.shape[flips_b ? 0 : 1]};
  const Symbol product =
      scaled(op.graph.add(layers::Dense{flips_b ? WeightLayout::oihw : WeightLayout::hwio},
                          {op.graph.transpose(op.input(0), axes), b, is_bias ? c : Symbol{}}),
             alpha);
  if (is_bias || !c.is_given()) return {product};
  return {op.combine(Binary::add, product, op.graph.broadcast(c, product.shape))};
}

constexpr Operator kMathOperators[] = {
    {"Relu", activation},
    {"LeakyRelu", activation, "alpha"},
    {"Elu", activation, "alpha"},
    {"Selu", activation, "alpha gamma"},
    {"HardSigmoid", activation, "alpha beta"},
    {"HardSwish", activation},
    {"Swish", activation, "alpha"},
    {"Gelu", activation, "approximate"},
    {"Clip", clip, "min max", {1, 3}, Needs::settings},
    {"PRelu", binary<Binary::prelu>, "", {2, 2}},
    {"Sigmoid", function<Kind::sigmoid>},
    {"Tanh", function<Kind::tanh>},
    {"Softplus", function<Kind::softplus>},
    {"Mish", function<Kind::mish>},
    {"Erf", function<Kind::erf>},
    {"Exp", function<Kind::exp>},
    {"Log", function<Kind::log>},
    {"Sqrt", function<Kind::sqrt>},
    {"Reciprocal", function<Kind::reciprocal>},
    {"Neg", function<Kind::negate>},
    {"Abs", function<Kind::abs>},
    {"Floor", function<Kind::floor>},
    {"Ceil", function<Kind::ceil>},
    {"Round", function<Kind::round>},
    {"Sin", function<Kind::sin>},
    {"Cos", function<Kind::cos>},
    {"Softmax", softmax<false>, "axis"},
    {"LogSoftmax", softmax<true>, "axis"},
    {"Add", binary<Binary::add>, "", {2, 2}},
    {"Sub", binary<Binary::subtract>, "", {2, 2}},
    {"Mul", binary<Binary::multiply>, "", {2, 2}},
    {"Div", binary<Binary::divide>, "", {2, 2}},
    {"Pow", power, "", {2, 2}},
    {"Mod", remainder, "fmod", {2, 2}},
    {"Sum", variadic<Binary::add>, "", {1, Operator::kAny}},
    {"Min", variadic<Binary::minimum>, "", {1, Operator::kAny}},
    {"Max", variadic<Binary::maximum>, "", {1, Operator::kAny}},
    {"Mean", mean, "", {1, Operator::kAny}},
    {"MatMul", matmul, "", {2, 2}},
    {"Gemm", gemm, "alpha beta transA transB", {2, 3}},
    {"LayerNormalization",
     layer_normalization,
     "axis epsilon stash_type",
     {2, 3},
     Needs::nothing,
     3},
    {"InstanceNormalization", group_normalization, "epsilon", {3, 3}},
    {"GroupNormalization", group_normalization, "epsilon num_groups stash_type", {3, 3}},
    {"BatchNormalization",
     batch_normalization,
     "epsilon momentum spatial training_mode",
     {5, 5},
     Needs::weights,
     5,
     unless_inference},
};

}  // namespace

std::span<const Operator> math_operators() {
  return kMathOperators;
}

}  // namespace transom::onnx
