#include "graph/passes/passes.hpp"
#include "graph/passes/rewriter.hpp"

namespace transom::graph {
namespace {

/// The node that makes this value for one reader alone, and makes nothing else that is read.
Node* sole_producer(Rewriter& graph, ValueId id) {
  Node* node = graph.producer(id);
  if (node == nullptr || node->outputs[0] != id || graph.readers(id) > 1 ||
      graph.value(id).shape.elements() == 0)
    return nullptr;
  const auto is_read = [&](ValueId other) { return other != kNoValue && graph.readers(other) > 0; };
  return std::any_of(node->outputs.begin() + 1, node->outputs.end(), is_read) ? nullptr : node;
}

/// Leaves `earlier` as it was if its kernel cannot apply the post-op.
bool try_post_op(Rewriter& graph, Node& earlier, const PostOp& post_op, ValueId operand) {
  // A clip and a maximum give the same in either order, and the pooling must come last.
  const bool pools =
      !earlier.post_ops.empty() && earlier.post_ops.back().kind == PostOp::Kind::max_pool_2x2;
  const auto place = earlier.post_ops.insert(
      earlier.post_ops.end() - (pools && post_op.is_clip() ? 1 : 0), post_op);
  if (post_op.has_operand()) earlier.inputs.push_back(operand);
  if (definition_of(earlier.op).takes_post_ops({graph.graph, earlier})) return true;
  earlier.post_ops.erase(place);
  if (post_op.has_operand()) earlier.inputs.pop_back();
  return false;
}

bool fuse_elementwise(Rewriter& graph, const Node& node) {
  std::optional<PostOp> step = as_post_op(node.op);
  if (!step || !node.post_ops.empty()) return false;
  std::vector<std::pair<Node*, size_t>> candidates;
  for (size_t side = 0; side < (step->kind == PostOp::Kind::binary ? 2U : 1U); ++side) {
    Node* earlier = sole_producer(graph, node.inputs[side]);
    if (earlier && earlier->is_gradient == node.is_gradient &&
        graph.value(node.inputs[side]).shape == graph.value(node.outputs[0]).shape) {
      candidates.emplace_back(earlier, side);
    }
  }
  // The later of two keeps the other's result alive for the shorter time.
  std::sort(candidates.begin(), candidates.end(), std::greater());
  for (const auto& [earlier, side] : candidates) {
    step->reversed = side == 1;
    if (try_post_op(graph, *earlier, *step,
                    node.inputs.size() > 1 ? node.inputs[1 - side] : kNoValue))
      return graph.absorb(*earlier, node);
  }
  return false;
}

bool fuse_pooling(Rewriter& graph, const Node& node) {
  const auto* pooling = node.as<Pooling>();
  Node* earlier =
      pooling && is_max_pool_2x2(*pooling) ? sole_producer(graph, node.inputs[0]) : nullptr;
  const auto* convolution = earlier ? earlier->as<Convolution>() : nullptr;
  return convolution && convolution->layout == pooling->layout &&
         graph.value(node.outputs[0]).shape.elements() > 0 &&
         try_post_op(graph, *earlier, {PostOp::Kind::max_pool_2x2}, kNoValue) &&
         graph.absorb(*earlier, node);
}

bool is_relu(const Node& node) {
  const auto* activation = node.as<layers::Activation>();
  return activation && *activation == layers::Activation::relu() && node.post_ops.empty();
}

/// A 2x2 max pooling remembers its winners in a byte each. A ReLU before it moves behind it, where
/// it has a quarter of the values.
bool pool_with_corners(Rewriter& graph, Node& node) {
  const auto* pooling = node.as<Pooling>();
  if (!pooling || !is_max_pool_2x2(*pooling)) return false;
  const Node* earlier = sole_producer(graph, node.inputs[0]);
  const bool takes_relu = earlier && is_relu(*earlier);
  const Symbol pooled = graph.add(MaxPoolWithCorners{*pooling},
                                  {graph.symbol(takes_relu ? earlier->inputs[0] : node.inputs[0])});
  if (takes_relu) graph.graph.nodes.back().post_ops = {PostOp::of(layers::Activation::relu())};
  return graph.replace(node, pooled);
}

/// A ReLU's output shows where its gradient passes. An elementwise node's gradient may need its
/// own.
bool fuse_relu(Rewriter& graph, const Node& node) {
  const Node* earlier = is_relu(node) ? graph.producer(node.inputs[0]) : nullptr;
  if (earlier == nullptr || !earlier->post_ops.empty()) return false;
  const std::optional<PostOp> step = as_post_op(earlier->op);
  return (!step || step->is(Binary::add)) && fuse_elementwise(graph, node);
}

}  // namespace

Graph fuse(Graph graph) {
  return Rewriter::rewrite(std::move(graph), [](Rewriter& rewriter, Node& node) {
    return fuse_elementwise(rewriter, node) || fuse_pooling(rewriter, node);
  });
}

Graph fuse_for_training(Graph graph) {
  // Once there are gradients, they refer to the forward nodes as those are.
  if (!graph.nodes.empty() && graph.nodes.back().is_gradient) {
    return Rewriter::rewrite(std::move(graph), [](Rewriter& rewriter, Node& node) {
      return node.is_gradient && fuse_elementwise(rewriter, node);
    });
  }
  return Rewriter::rewrite(Rewriter::rewrite(std::move(graph), pool_with_corners), fuse_relu);
}

}  // namespace transom::graph
