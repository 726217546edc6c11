// Convolutions, poolings, and the norm whose window runs across the channels.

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

std::string unless_few_axes(const NodeProto& node, std::span<const StaticInfo> inputs) {
  int64_t axes = std::ssize(node.integers("kernel_shape"));
  for (const StaticInfo& input : inputs) axes = std::max<int64_t>(axes, input.rank.value_or(0) - 2);
  return axes <= kMaxSpatialAxes ? "" : fmt::format("in {}-D", axes);
}

template <auto kResolve>
Symbols convolve(const Lowering& op) {
  const Convolution convolution =
      kResolve(op.floats(0).shape, op.floats(1).shape, window_of(op.node));
  return {op.graph.add(convolution, {op.input(0), op.input(1), op.optional_floats(2)})};
}

Symbols max_pool(const Lowering& op) {
  using Numbering = graph::MaxPoolWithIndices::Numbering;
  const Symbol& x = op.floats_or_bytes();
  const Pooling pooling = resolve_pool(Pooling::Kind::max, x.shape, window_of(op.node));
  if (op.node.outputs.size() == 1) return op.graph.add_node(pooling, {x});
  const bool by_column = op.node.integer("storage_order", 0) != 0;
  return op.graph.add_node(graph::MaxPoolWithIndices{pooling, by_column ? Numbering::column_major
                                                                        : Numbering::row_major},
                           {x});
}

/// The sums of all windows of `size` elements that fit along an axis.
Symbol window_sums(const Lowering& op, const Symbol& x, int axis, int64_t size) {
  if (size < 1 || size > x.shape[axis])
    fail("a window of {} does not fit axis {} of {}", size, axis, to_string(x.shape));
  // Two nodes and their values take about this much room.
  constexpr double kValuesPerTerm = 1024;
  op.spend(kValuesPerTerm * static_cast<double>(size));
  const int64_t count = x.shape[axis] - size + 1;
  Symbol sums = op.graph.slice(x, axis, 0, count);
  for (int64_t i = 1; i < size; ++i)
    sums = op.combine(Binary::add, sums, op.graph.slice(x, axis, i, count));
  return sums;
}

/// PyTorch's exporters spell LRN with such a pooling in 3-D, whose depth is the channels. As a sum
/// of slices, it leaves the images' channels last.
bool slides_along_depth(const NodeProto& node) {
  const WindowAttributes window = window_of(node);
  const auto are_all = [](const auto& values, int64_t wanted) {
    return std::count(values.begin(), values.end(), wanted) == std::ssize(values);
  };
  return window.kernel_shape.size() == 3 && are_all(std::span(window.kernel_shape).last(2), 1) &&
         are_all(window.strides, 1) && are_all(window.dilations, 1) && are_all(window.pads, 0) &&
         window.auto_pad == "NOTSET";
}

Symbols average_pool(const Lowering& op) {
  const Symbol& x = op.floats();
  if (x.shape.rank() == 5 && x.shape[1] == 1 && slides_along_depth(op.node)) {
    const int64_t size = op.node.integers("kernel_shape")[0];
    return {
        op.combine(Binary::divide, window_sums(op, x, 2, size), scalar(static_cast<double>(size)))};
  }
  return op.graph.add_node(resolve_pool(Pooling::Kind::average, x.shape, window_of(op.node)), {x});
}

Symbols lp_pool(const Lowering& op) {
  const Symbol& x = op.floats();
  const auto p = static_cast<double>(op.node.integer("p", 2));
  if (p < 1) fail("p must be at least 1, but is {}", p);
  Pooling sum = resolve_pool(Pooling::Kind::average, x.shape, window_of(op.node));
  sum.divisor = Divisor::fixed;
  const Symbol powers = op.raise(op.map({layers::Activation::Kind::abs}, x), p);
  return {op.root(op.graph.add(sum, {powers}), p)};
}

Symbols local_response_norm(const Lowering& op) {
  const Symbol& x = op.floats();
  const int64_t size = op.node.required_integer("size");
  if (size < 1) fail("size must be at least 1, but is {}", size);
  const int64_t channels = x.shape[checked_axis(1, x.shape.rank())];
  if (channels == 0) return {x};
  layers::Padding padding;
  for (int axis = 0; axis < x.shape.rank(); ++axis) {
    padding.before.push_back(axis == 1 ? std::min((size - 1) / 2, channels - 1) : 0);
    padding.after.push_back(axis == 1 ? std::min(size / 2, channels - 1) : 0);
  }
  const Symbol sums = window_sums(op, op.graph.add(padding, {op.raise(x, 2)}), 1,
                                  padding.before[1] + 1 + padding.after[1]);
  const Symbol factor = scalar(op.node.real("alpha", 1e-4F) / static_cast<double>(size));
  const Symbol base = op.combine(Binary::add, op.combine(Binary::multiply, sums, factor),
                                 scalar(op.node.real("bias", 1)));
  return {op.combine(Binary::divide, x, op.raise(base, op.node.real("beta", 0.75F)))};
}

constexpr Operator kWindowOperators[] = {
    {"Conv",
     convolve<resolve_conv>,
     "auto_pad dilations group kernel_shape pads strides",
     {2, 3},
     Needs::weights,
     1,
     unless_few_axes},
    {"ConvTranspose",
     convolve<resolve_conv_transpose>,
     "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
     {2, 3},
     Needs::weights,
     1,
     unless_few_axes},
    {"MaxPool",
     max_pool,
     "auto_pad ceil_mode dilations kernel_shape pads storage_order strides",
     {1, 1},
     Needs::nothing,
     2,
     unless_few_axes},
    {"AveragePool",
     average_pool,
     "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides",
     {1, 1},
     Needs::nothing,
     1,
     unless_few_axes},
    {"LpPool",
     lp_pool,
     "auto_pad ceil_mode dilations kernel_shape p pads strides",
     {1, 1},
     Needs::nothing,
     1,
     unless_few_axes},
    {"LRN", local_response_norm, "alpha beta bias size"},
};

}  // namespace

std::span<const Operator> window_operators() {
  return kWindowOperators;
}

}  // namespace transom::onnx
