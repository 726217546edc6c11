// Casts, and the operators that exporters compute shapes with. They have no kernels.

#include <cmath>

#include "network/onnx/operators.hpp"

namespace transom::onnx {
namespace {

using Needs = Operator::Needs;

Symbol cast_to(const Lowering& op, const Symbol& x, DType dtype) {
  if (x.is_known()) return op.graph.convert(x, dtype);
  if (dtype != x.dtype && dtype != DType::float32) {
    fail("it would convert to {}, but Transom runs networks in float32", name_of(dtype));
  }
  return {x.shape, dtype, {}, x.id};
}

std::string unless_held(const NodeProto& node, std::span<const StaticInfo> /*inputs*/) {
  const int64_t type = node.required_integer("to");
  return dtype_from(type) ? "" : fmt::format("to {}", type_name(type));
}

Symbols cast(const Lowering& op) {
  const int64_t type = op.node.required_integer("to");
  if (type != kBoolType) return {cast_to(op, op.input(), *dtype_from(type))};
  return {op.fold({op.input()}, DType::uint8, [](const double* x) { return x[0] != 0; })};
}

Symbols cast_like(const Lowering& op) {
  return {cast_to(op, op.input(0), op.input(1).dtype)};
}

Symbols shape(const Lowering& op) {
  const Shape& sizes = op.input().shape;
  const int64_t rank = sizes.rank();
  const auto position = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = position(op.node.integer("start", 0));
  const int64_t count = std::max<int64_t>(position(op.node.integer("end", rank)) - start, 0);
  return {Symbol::of(Tensor::borrow(sizes.begin() + start, {count}).clone())};
}

Symbols size(const Lowering& op) {
  return {Symbol::of(Tensor::from<int64_t>({}, {op.input().shape.elements()}))};
}

Symbols constant_of_shape(const Lowering& op) {
  const Attribute* written = op.node.find("value", AttributeType::tensor);
  const Symbol value =
      written && written->tensor.defined() ? Symbol::of(written->tensor) : scalar(0);
  return {op.graph.broadcast(op.graph.reshape(value, {}), Shape(op.integers(0)))};
}

Symbols range(const Lowering& op) {
  const double start = op.real(0, 0);
  const double delta = op.real(2, 1);
  const double count = std::max(std::ceil((op.real(1, 0) - start) / delta), 0.0);
  if (std::isnan(count)) fail("start, limit and delta give no count");
  op.spend(2 * count);
  const Tensor values = Tensor::empty({static_cast<int64_t>(count)}, DType::float64);
  for (int64_t i = 0; double& value : std::span(values.data<double>(), values.elements())) {
    value = start + i++ * delta;
  }
  return {Symbol::of(values.to(op.input().dtype))};
}

Symbols reduce_prod(const Lowering& op) {
  const Symbol& x = op.input();
  const std::vector<int64_t> axes = op.list("axes", 1);
  if (axes.empty() && op.node.integer("noop_with_empty_axes", 0) != 0) return {x};
  if (x.shape.rank() != 1)
    fail("it multiplies a list of sizes, but the input is {}", to_string(x.shape));
  checked_axes(axes, 1);
  double product = 1;
  for (const double factor : op.reals(0)) product *= factor;
  return {op.graph.reshape(scalar(product, x.dtype),
                           op.node.integer("keepdims", 1) != 0 ? Shape{1} : Shape{})};
}

template <class Test>
Symbols compare(const Lowering& op) {
  return {op.fold({op.input(0), op.input(1)}, DType::uint8,
                  [](const double* x) { return Test()(x[0], x[1]); })};
}

Symbols logical_not(const Lowering& op) {
  return {op.fold({op.input()}, DType::uint8, [](const double* x) { return x[0] == 0; })};
}

Symbols where(const Lowering& op) {
  return {op.fold({op.input(0), op.input(1), op.input(2)}, op.input(1).dtype,
                  [](const double* x) { return x[0] != 0 ? x[1] : x[2]; })};
}

Symbols modulo(const Lowering& op) {
  const bool truncates = op.node.integer("fmod", 0) != 0;
  return {op.fold({op.input(0), op.input(1)}, op.input().dtype, [=](const double* x) {
    const double rest = std::fmod(x[0], x[1]);
    return truncates || rest == 0 || (rest < 0) == (x[1] < 0) ? rest : rest + x[1];
  })};
}

constexpr Operator kOperators[] = {
    {"Cast", cast, "round_mode saturate to", {1, 1}, Needs::nothing, 1, unless_held},
    {"CastLike", cast_like, "round_mode saturate", {2, 2}},
    {"Shape", shape, "end start", {1, 1}, Needs::shape_alone},
    {"Size", size, "", {1, 1}, Needs::shape_alone},
    {"ConstantOfShape", constant_of_shape, "value", {1, 1}, Needs::everything},
    {"Range", range, "stash_type", {3, 3}, Needs::everything},
    {"ReduceProd", reduce_prod, "axes keepdims noop_with_empty_axes", {1, 2}, Needs::everything},
    {"Equal", compare<std::equal_to<>>, "", {2, 2}, Needs::everything},
    {"Less", compare<std::less<>>, "", {2, 2}, Needs::everything},
    {"Greater", compare<std::greater<>>, "", {2, 2}, Needs::everything},
    {"Not", logical_not, "", {1, 1}, Needs::everything},
    {"Where", where, "", {3, 3}, Needs::everything},
    {"Mod", modulo, "fmod", {2, 2}, Needs::everything},
};

}  // namespace

std::span<const Operator> constant_operators() {
  return kOperators;
}

}  // namespace transom::onnx
