#include "graph/passes/passes.hpp"

namespace transom::graph {
namespace {

bool is_rectified(NodeRef ref) {
  const Node& node = ref.node;
  // A ReLU6 counts too. A pooling after it leaves fewer zeros, but still many. A gradient
  // has them where its ReLU has.
  const auto rectifies = [](const PostOp& step) {
    const bool clips = step.has_operand()
                           ? step.kind == PostOp::Kind::activation_gradient &&
                                 step.activation.kind == layers::Activation::Kind::clip
                           : step.is_clip();
    return clips && step.activation.alpha == 0;
  };
  for (auto step = node.post_ops.rbegin(); step != node.post_ops.rend(); ++step) {
    if (step->kind != PostOp::Kind::max_pool_2x2) return rectifies(*step);
  }
  if (const std::optional<PostOp> step = as_post_op(node.op)) {
    // A gate, as in squeeze and excitation, keeps the zeros.
    const auto has_zeros = [&](ValueId id) { return ref.graph.values[id].is_rectified; };
    return rectifies(*step) || (step->is(Binary::multiply) &&
                                std::any_of(node.inputs.begin(), node.inputs.end(), has_zeros));
  }
  const bool only_moves = node.as<Concat>() || node.as<Slice>() || node.as<Transpose>() ||
                          node.as<layers::Reshape>() || node.as<layers::Padding>();
  for (size_t i = 0; only_moves && i < node.own_inputs(); ++i) {
    if (ref.has(i) && !ref.input(i).is_rectified) return false;
  }
  return only_moves;
}

}  // namespace

Graph find_zeros(Graph graph) {
  for (const Node& node : graph.nodes) {
    if (node.outputs[0] != kNoValue)
      graph.values[node.outputs[0]].is_rectified = is_rectified({graph, node});
  }
  return graph;
}

}  // namespace transom::graph
