// The operators that exporters compute shapes with. They have no kernels.

#include <cmath>

#include "network/onnx/operators.hpp"

namespace transom::onnx {
namespace {

using Needs = Operator::Needs;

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

constexpr Operator kConstantOperators[] = {
    {"Shape", shape, "end start", {1, 1}, Needs::shape_alone},
    {"Size", size, "", {1, 1}, Needs::shape_alone},
    {"ConstantOfShape", constant_of_shape, "value", {1, 1}, Needs::everything},
    {"Range", range, "stash_type", {3, 3}, Needs::everything},
};

}  // namespace

std::span<const Operator> constant_operators() {
  return kConstantOperators;
}

}  // namespace transom::onnx
