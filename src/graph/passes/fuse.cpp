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

using Permit = std::function<bool(const Node& earlier, const PostOp& step, ValueId operand)>;

bool fuse_elementwise(Rewriter& graph, const Node& node, const Permit& permit = {}) {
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
    const ValueId operand = node.inputs.size() > 1 ? node.inputs[1 - side] : kNoValue;
    if ((!permit || permit(*earlier, *step, operand)) &&
        try_post_op(graph, *earlier, *step, operand))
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

bool fuse_freely(Rewriter& graph, const Node& node) {
  return fuse_elementwise(graph, node) || fuse_pooling(graph, node);
}

/// A small max pooling remembers its winners in a byte each. A ReLU before it moves behind it,
/// where there are fewer values, and a batch norm before that is applied as the inputs are read.
bool pool_with_winners(Rewriter& graph, const Node& node) {
  const auto* pooling = node.as<Pooling>();
  if (!pooling || !is_small_max_pool(*pooling)) return false;
  ValueId input = node.inputs[0];
  const Node* earlier = sole_producer(graph, input);
  const bool takes_relu = earlier && is_relu(*earlier);
  if (takes_relu) earlier = sole_producer(graph, input = earlier->inputs[0]);
  const auto* norm = earlier ? earlier->as<layers::BatchNorm>() : nullptr;
  const int channels = graph.value(input).shape.rank() - (pooling->layout == Layout::nchw ? 3 : 1);
  Symbol pooled;
  if (norm && norm->axis == channels) {
    Symbols inputs;
    for (const ValueId id : earlier->inputs) inputs.push_back(graph.symbol(id));
    graph.origin = earlier->origin;
    pooled = graph.add(PooledBatchNorm{*norm, *pooling}, inputs);
    graph.graph.values[pooled.id].origin = node.origin;
  } else {
    pooled = graph.add(MaxPoolWithWinners{*pooling}, {graph.symbol(input)});
  }
  if (takes_relu) graph.graph.nodes.back().post_ops = {PostOp::of(layers::Activation::relu())};
  return graph.replace(node, pooled);
}

/// Whether the gradient can do without the value between `earlier` and this step, whose other
/// operand may have a gradient. `Backprop::gradient` knows the same post-ops.
bool needs_no_value_between(const Node& earlier, const PostOp& step, bool operand_has_gradient) {
  const bool has_activation = !earlier.post_ops.empty() && !earlier.post_ops.back().has_operand();
  const std::optional<PostOp> own = as_post_op(earlier.op);
  // The gradients of other elementwise nodes may need their own results.
  if (has_activation || (own && !own->is(Binary::add) && !own->is(Binary::multiply))) return false;
  // A batch norm's gradient works out its result again.
  if (step.kind == PostOp::Kind::activation)
    return step.is_clip() || (earlier.as<layers::BatchNorm>() && earlier.post_ops.empty());
  return step.is(Binary::add) || (step.is(Binary::multiply) && !operand_has_gradient);
}

}  // namespace

Graph fuse(Graph graph) {
  return Rewriter::rewrite(std::move(graph), fuse_freely);
}

Graph fuse_for_training(Graph graph, std::span<const ValueId> wanted) {
  std::vector<bool> has_gradient = find_dependents(graph, wanted);
  graph = Rewriter::rewrite(std::move(graph), [&](Rewriter& rewriter, const Node& node) {
    return has_gradient[node.outputs[0]] && pool_with_winners(rewriter, node);
  });
  has_gradient = find_dependents(graph, wanted);
  return Rewriter::rewrite(std::move(graph), [&](Rewriter& rewriter, const Node& node) {
    if (!has_gradient[node.outputs[0]]) return fuse_freely(rewriter, node);
    return fuse_elementwise(
        rewriter, node, [&](const Node& earlier, const PostOp& step, ValueId operand) {
          // A frozen node may have taken post-ops that no gradient could pass.
          return has_gradient[earlier.outputs[0]] &&
                 needs_no_value_between(earlier, step,
                                        operand != kNoValue && has_gradient[operand]);
        });
  });
}

Graph fuse_gradients(Graph graph) {
  return Rewriter::rewrite(std::move(graph), [](Rewriter& rewriter, const Node& node) {
    return node.is_gradient && fuse_elementwise(rewriter, node);
  });
}

}  // namespace transom::graph
