// Activations, arithmetic, matrix products and batch normalisation.

#include <cmath>

#include "network/onnx/operators.hpp"
#include "tensor/strides.hpp"

namespace transom::onnx {
namespace {

using Needs = Operator::Needs;
using Kind = layers::Function::Kind;
using Operation = Lowering::Operation;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <Kind kKind>
Values function(const Lowering& op) {
  return {op.map({kKind}, op.input())};
}

/// The defaults are those of ONNX's schemas.
Values activation(const Lowering& op) {
  const NodeProto& node = op.node;
  const auto alpha = [&](float fallback) { return node.real("alpha", fallback); };
  const auto choose = [&]() -> layers::Function {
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

Values clip(const Lowering& op) {
  const auto min = static_cast<float>(op.real(1, op.node.real("min", -kInfinity)));
  const auto max = static_cast<float>(op.real(2, op.node.real("max", kInfinity)));
  return {op.map({Kind::clip, min, max}, op.input())};
}

template <Operation kOperation>
Values binary(const Lowering& op) {
  return {op.combine(kOperation, op.input(0), op.input(1))};
}

template <Operation kOperation>
Values variadic(const Lowering& op) {
  Value result = op.input(0);
  for (size_t i = 1; i < op.inputs.size(); ++i)
    result = op.combine(kOperation, result, op.input(i));
  return {result};
}

Values mean(const Lowering& op) {
  const Value sum = variadic<Operation::add>(op)[0];
  return {op.combine(Operation::divide, sum, scalar(static_cast<double>(op.inputs.size())))};
}

Values power(const Lowering& op) {
  const Value& x = op.input(0);
  const Value& exponent = op.input(1);
  const bool is_number = exponent.is_known() && exponent.shape.elements() == 1 &&
                         exponent.shape.rank() <= x.shape.rank();
  const double number = is_number ? op.real(1, 0) : 0;
  if (number != 2 && number != 3) return binary<Operation::power>(op);
  const Value square = op.combine(Operation::multiply, x, x);
  return {number == 2 ? square : op.combine(Operation::multiply, square, x)};
}

template <bool kLogarithm>
Values softmax(const Lowering& op) {
  const Value& x = op.floats();
  const int rank = x.shape.rank();
  const bool one_axis = op.opset >= 13;
  const int axis = checked_axis(op.node.integer("axis", one_axis ? -1 : 1), rank);
  if (one_axis || elements_between(x.shape, axis + 1, rank) == 1) {
    return {op.add(layers::Softmax{axis, kLogarithm}, {x}, x.shape)};
  }
  // Earlier opsets take the axis together with all that follow.
  const Shape matrix{elements_between(x.shape, 0, axis), elements_between(x.shape, axis, rank)};
  return {
      op.reshape(op.add(layers::Softmax{1, kLogarithm}, {op.reshape(x, matrix)}, matrix), x.shape)};
}

std::string unless_inference(const NodeProto& node, std::span<const Foresight> /*inputs*/) {
  if (node.integer("training_mode", 0) != 0 || node.outputs.size() > 1) return "in training mode";
  return node.integer("spatial", 1) == 0 ? "with spatial=0" : "";
}

Values batch_normalization(const Lowering& op) {
  const Value& x = op.floats();
  const int64_t channels = x.shape[checked_axis(1, x.shape.rank())];
  network::LayerParameters tensors;
  for (size_t index = 1; const char* name : {"weight", "bias", "running_mean", "running_var"}) {
    const Value& values = op.input(index++);
    if (values.shape != Shape{channels}) {
      fail("input {} must have a value for each of the {} channels, but is {}", index, channels,
           to_string(values.shape));
    }
    tensors[name] = op.convert(values, DType::float32).known;
  }
  return {op.add(layers::BatchNorm{1, op.node.real("epsilon", 1e-5F)}, {x}, x.shape,
                 std::move(tensors))};
}

void check_inner_sizes(const Shape& left, int64_t columns, const Shape& right, int64_t rows) {
  if (columns == rows) return;
  fail("{} has {} features, but {} takes {}", to_string(left), columns, to_string(right), rows);
}

bool is_weight_matrix(const Value& value) {
  return value.is_known() && value.shape.rank() == 2 && value.shape.elements() > 0;
}

Value dense(const Lowering& op, const Value& x, WeightLayout layout,
            network::LayerParameters tensors) {
  const Shape weights = tensors["weight"].shape();
  const int outputs = layout == WeightLayout::oihw ? 0 : 1;
  const int last = checked_axis(-1, x.shape.rank());
  check_inner_sizes(x.shape, x.shape[last], weights, weights[1 - outputs]);
  Shape output = x.shape;
  output[last] = weights[outputs];
  return op.add(layers::Dense{layout}, {x}, output, std::move(tensors));
}

/// As `numpy.matmul`.
Value multiply(const Lowering& op, const Value& a, const Value& b) {
  if (a.shape.rank() == 0 || b.shape.rank() == 0) fail("a scalar is no matrix");
  const Shape left = a.shape.rank() == 1 ? Shape{1, a.shape[0]} : a.shape;
  const Shape right = b.shape.rank() == 1 ? Shape{b.shape[0], 1} : b.shape;
  const int64_t rows = left[left.rank() - 2];
  const int64_t depth = left[left.rank() - 1];
  const int64_t columns = right[right.rank() - 1];
  check_inner_sizes(a.shape, depth, b.shape, right[right.rank() - 2]);
  Shape stack = broadcast_shapes(Shape(std::span(left.begin(), left.end() - 2)),
                                 Shape(std::span(right.begin(), right.end() - 2)));
  const auto stack_of = [&](int64_t height, int64_t width) {
    Shape shape = stack;
    shape.push_back(height);
    shape.push_back(width);
    return shape;
  };
  const Value product = op.add(layers::MatrixProduct{},
                               {op.broadcast(op.reshape(a, left), stack_of(rows, depth)),
                                op.broadcast(op.reshape(b, right), stack_of(depth, columns))},
                               stack_of(rows, columns));
  if (a.shape.rank() > 1) stack.push_back(rows);
  if (b.shape.rank() > 1) stack.push_back(columns);
  return op.reshape(product, stack);
}

Values matmul(const Lowering& op) {
  const Value& b = op.floats(1);
  if (!is_weight_matrix(b)) return {multiply(op, op.floats(0), b)};
  return {dense(op, op.floats(0), WeightLayout::hwio, {{"weight", b.known}})};
}

Values gemm(const Lowering& op) {
  const Value& b = op.floats(1);
  if (op.floats(0).shape.rank() == 0 || b.shape.rank() != 2) {
    fail("A must have an axis and B two, but they are {} and {}", to_string(op.input(0).shape),
         to_string(b.shape));
  }
  const auto flipped = [&](const Value& x, bool flip) {
    const int rank = x.shape.rank();
    Shape axes = all_axes(rank);
    if (flip && rank > 1) std::swap(axes[rank - 2], axes[rank - 1]);
    return op.transpose(x, axes);
  };
  const auto scaled = [&](const Value& x, float factor) {
    return factor == 1 ? x : op.combine(Operation::multiply, x, scalar(factor));
  };
  const Value a = flipped(op.input(0), op.node.integer("transA", 0) != 0);
  const bool flips_b = op.node.integer("transB", 0) != 0;
  const float alpha = op.node.real("alpha", 1);
  const float beta = op.node.real("beta", 1);
  const Value c = op.has(2) && beta != 0 ? scaled(op.floats(2), beta) : Value{};
  const WeightLayout layout = flips_b ? WeightLayout::oihw : WeightLayout::hwio;
  if (is_weight_matrix(b) && alpha == 1 && c.is_known() &&
      c.shape == Shape{b.shape[flips_b ? 0 : 1]}) {
    return {dense(op, a, layout, {{"weight", b.known}, {"bias", c.known}})};
  }
  const Value product = scaled(is_weight_matrix(b) ? dense(op, a, layout, {{"weight", b.known}})
                                                   : multiply(op, a, flipped(b, flips_b)),
                               alpha);
  if (!c.is_given()) return {product};
  return {op.combine(Operation::add, product, op.broadcast(c, product.shape))};
}

constexpr size_t kAny = Operator::kAny;

constexpr Operator kOperators[] = {
    {"Relu", activation},
    {"LeakyRelu", activation, "alpha"},
    {"Elu", activation, "alpha"},
    {"Selu", activation, "alpha gamma"},
    {"HardSigmoid", activation, "alpha beta"},
    {"HardSwish", activation},
    {"Swish", activation, "alpha"},
    {"Gelu", activation, "approximate"},
    {"Clip", clip, "min max", {1, 3}, Needs::settings},
    {"PRelu", binary<Operation::prelu>, "", {2, 2}},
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
    {"Softmax", softmax<false>, "axis"},
    {"LogSoftmax", softmax<true>, "axis"},
    {"Add", binary<Operation::add>, "", {2, 2}},
    {"Sub", binary<Operation::subtract>, "", {2, 2}},
    {"Mul", binary<Operation::multiply>, "", {2, 2}},
    {"Div", binary<Operation::divide>, "", {2, 2}},
    {"Pow", power, "", {2, 2}},
    {"Sum", variadic<Operation::add>, "", {1, kAny}},
    {"Min", variadic<Operation::minimum>, "", {1, kAny}},
    {"Max", variadic<Operation::maximum>, "", {1, kAny}},
    {"Mean", mean, "", {1, kAny}},
    {"MatMul", matmul, "", {2, 2}},
    {"Gemm", gemm, "alpha beta transA transB", {2, 3}},
    {"BatchNormalization",
     batch_normalization,
     "epsilon momentum spatial training_mode",
     {5, 5},
     Needs::settings,
     5,
     unless_inference},
};

}  // namespace

std::span<const Operator> math_operators() {
  return kOperators;
}

}  // namespace transom::onnx
