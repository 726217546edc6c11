// Convolutions, poolings and reductions.

#include <cmath>

#include "dialects/onnx.hpp"
#include "network/onnx/operators.hpp"
#include "tensor/strides.hpp"

namespace transom::onnx {
namespace {

using Needs = Operator::Needs;

WindowAttributes window_of(const NodeProto& node) {
  return {node.text("auto_pad", "NOTSET"),
          node.integers("kernel_shape"),
          node.integers("strides"),
          node.integers("dilations"),
          node.integers("pads"),
          node.integers("output_padding"),
          node.integers("output_shape"),
          node.integer("group", 1),
          node.integer("ceil_mode", 0) != 0,
          node.integer("count_include_pad", 0) != 0};
}

std::string unless_2d(const NodeProto& node, std::span<const StaticInfo> inputs) {
  int64_t axes = std::ssize(node.integers("kernel_shape"));
  for (size_t i = 0; (axes <= 0 || axes == 2) && i < std::min<size_t>(inputs.size(), 2); ++i) {
    axes = inputs[i].rank.value_or(2) - 2;
  }
  return axes <= 0 || axes == 2 ? "" : fmt::format("in {}-D", axes);
}

template <auto kResolve>
Symbols convolve(const Lowering& op) {
  const Convolution convolution =
      kResolve(op.floats(0).shape, op.floats(1).shape, window_of(op.node));
  return {op.graph.add(convolution, {op.input(0), op.input(1), op.optional_floats(2)})};
}

Symbols max_pool(const Lowering& op) {
  using Numbering = graph::MaxPoolWithIndices::Numbering;
  const Symbol& x = size_of(op.input().dtype) == 1 ? op.input() : op.floats();
  const Pooling pooling = resolve_pool(Pooling::Kind::max, x.shape, window_of(op.node));
  if (op.node.outputs.size() == 1) return op.graph.add_node(pooling, {x});
  const bool by_column = op.node.integer("storage_order", 0) != 0;
  return op.graph.add_node(graph::MaxPoolWithIndices{pooling, by_column ? Numbering::column_major
                                                                        : Numbering::row_major},
                           {x});
}

Symbols average_pool(const Lowering& op) {
  const Symbol& x = op.floats();
  return op.graph.add_node(resolve_pool(Pooling::Kind::average, x.shape, window_of(op.node)), {x});
}

Shape spatial_axes(const Symbol& x) {
  if (x.shape.rank() < 3) fail("the input needs at least 3 axes, but is {}", to_string(x.shape));
  const Shape axes = all_axes(x.shape.rank());
  return Shape(std::span(axes.begin() + 2, axes.end()));
}

template <Reduction kReduction>
Symbols global_pool(const Lowering& op) {
  return {op.graph.reduce(kReduction, op.floats(), spatial_axes(op.input()))};
}

Symbols global_lp_pool(const Lowering& op) {
  constexpr auto kPower = Binary::power;
  const auto p = static_cast<double>(op.node.integer("p", 2));
  const Symbol powers =
      op.combine(kPower, op.map({layers::Activation::Kind::abs}, op.floats()), scalar(p));
  return {op.combine(kPower, op.graph.reduce(Reduction::sum, powers, spatial_axes(powers)),
                     scalar(1 / p))};
}

template <Reduction kReduction>
Symbols reduce_axes(const Lowering& op) {
  const Symbol& x = op.floats();
  Shape axes = checked_axes(op.list("axes", 1), x.shape.rank());
  if (axes.rank() == 0 && op.node.integer("noop_with_empty_axes", 0) == 0)
    axes = all_axes(x.shape.rank());
  const Symbol result = op.graph.reduce(kReduction, x, axes);
  if (op.node.integer("keepdims", 1) != 0) return {result};
  Shape shape;
  for (int axis = 0; axis < x.shape.rank(); ++axis) {
    if (!contains(axes, axis)) shape.push_back(x.shape[axis]);
  }
  return {op.graph.reshape(result, shape)};
}

constexpr std::string_view kReduceAttributes = "axes keepdims noop_with_empty_axes";

constexpr Operator kOperators[] = {
    {"Conv",
     convolve<resolve_conv>,
     "auto_pad dilations group kernel_shape pads strides",
     {2, 3},
     Needs::weights,
     1,
     unless_2d},
    {"ConvTranspose",
     convolve<resolve_conv_transpose>,
     "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
     {2, 3},
     Needs::weights,
     1,
     unless_2d},
    {"MaxPool",
     max_pool,
     "auto_pad ceil_mode dilations kernel_shape pads storage_order strides",
     {1, 1},
     Needs::nothing,
     2,
     unless_2d},
    {"AveragePool",
     average_pool,
     "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides",
     {1, 1},
     Needs::nothing,
     1,
     unless_2d},
    {"GlobalAveragePool", global_pool<Reduction::mean>},
    {"GlobalMaxPool", global_pool<Reduction::max>},
    {"GlobalLpPool", global_lp_pool, "p"},
    {"ReduceMean", reduce_axes<Reduction::mean>, kReduceAttributes, {1, 2}, Needs::settings},
    {"ReduceSum", reduce_axes<Reduction::sum>, kReduceAttributes, {1, 2}, Needs::settings},
    {"ReduceMin", reduce_axes<Reduction::min>, kReduceAttributes, {1, 2}, Needs::settings},
    {"ReduceMax", reduce_axes<Reduction::max>, kReduceAttributes, {1, 2}, Needs::settings},
};

}  // namespace

std::span<const Operator> window_operators() {
  return kOperators;
}

}  // namespace transom::onnx
