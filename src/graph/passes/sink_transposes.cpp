#include "graph/passes/passes.hpp"
#include "graph/passes/rewriter.hpp"
#include "tensor/strides.hpp"

namespace transom::graph {
namespace {

/// The value transposed, looking through a transpose that made it.
Symbol transposed(Rewriter& graph, ValueId id, Shape axes) {
  if (const Node* earlier = graph.plain_producer<Transpose>(id)) {
    axes = permuted(earlier->as<Transpose>()->axes, axes);
    id = earlier->inputs[0];
  }
  return graph.transpose(graph.symbol(id), axes);
}

/// An operand of an elementwise node, as that node sees it before the transposition.
Symbol turned_back(Rewriter& graph, ValueId id, const Shape& axes) {
  const Shape shape = graph.value(id).shape;
  if (shape.elements() == 1) return graph.reshape(graph.symbol(id), {});
  if (shape.rank() == axes.rank()) return transposed(graph, id, inverse(axes));
  Shape full;
  for (int axis = shape.rank() - axes.rank(); axis < shape.rank(); ++axis)
    full.push_back(axis < 0 ? 1 : shape[axis]);
  return graph.transpose(graph.reshape(graph.symbol(id), full), inverse(axes));
}

layers::Padding transposed(layers::Padding padding, const Shape& axes) {
  padding.before = permuted(padding.before, axes);
  padding.after = permuted(padding.after, axes);
  return padding;
}

/// TensorFlow's exporter pads before it transposes for a convolution.
bool merge_transpose(Rewriter& graph, const Node& node, const Shape& axes) {
  const ValueId input = node.inputs[0];
  if (graph.plain_producer<Transpose>(input))
    return graph.replace(node, transposed(graph, input, axes));
  const Node* padding = graph.plain_producer<layers::Padding>(input);
  if (padding == nullptr || graph.readers(input) > 1) return false;
  const layers::Padding turned = transposed(*padding->as<layers::Padding>(), axes);
  graph.origin = padding->origin;
  return graph.replace(node, graph.add(turned, {transposed(graph, padding->inputs[0], axes)}));
}

bool sink(Rewriter& graph, Node& node) {
  if (const auto* transpose = node.as<Transpose>())
    return merge_transpose(graph, node, transpose->axes);
  const bool is_elementwise = as_post_op(node.op).has_value();
  const bool is_norm = node.as<layers::BatchNorm>() != nullptr;
  if (!is_elementwise && !is_norm && !node.as<layers::Padding>()) return false;

  // Of two transposed inputs, the later one is the likelier to take this node as a post-op.
  const Shape shape = graph.value(node.outputs[0]).shape;
  const Node* latest = nullptr;
  for (const ValueId input :
       std::span(node.inputs).first(is_elementwise ? node.inputs.size() : 1)) {
    const Node* transpose = graph.plain_producer<Transpose>(input);
    if (transpose && (!is_elementwise || graph.value(input).shape == shape))
      latest = std::max(latest, transpose, std::less());
  }
  if (latest == nullptr || shape.elements() <= 1) return false;
  const Shape axes = latest->as<Transpose>()->axes;

  Symbols inputs;
  for (const ValueId input : node.inputs)
    inputs.push_back(is_elementwise   ? turned_back(graph, input, axes)
                     : inputs.empty() ? transposed(graph, input, inverse(axes))
                                      : graph.symbol(input));
  if (auto* norm = std::get_if<layers::BatchNorm>(&node.op))
    norm->axis = static_cast<int>(axes[norm->axis]);
  if (auto* padding = std::get_if<layers::Padding>(&node.op))
    *padding = transposed(*padding, inverse(axes));
  return graph.replace(node, graph.transpose(graph.add(node.op, inputs), axes));
}

}  // namespace

Graph sink_transposes(Graph graph) {
  return Rewriter::rewrite(std::move(graph), sink);
}

}  // namespace transom::graph
