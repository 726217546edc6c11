#include "graph/passes/passes.hpp"
#include "graph/passes/rewriter.hpp"

namespace transom::graph {

Graph fold_frozen_weights(Graph graph) {
  return Rewriter::rewrite(std::move(graph), [](Rewriter& rewriter, const Node& node) {
    // These are what exporters put between a weight and its layer. None draws or remembers.
    const bool widens_codes =
        node.as<Copy>() && rewriter.value(node.inputs[0]).dtype == DType::int16;
    if (!widens_codes && !as_post_op(node.op) && !node.as<Transpose>() &&
        !node.as<layers::Reshape>() && !node.as<Broadcast>() && !node.as<Slice>() &&
        !node.as<Reduce>())
      return false;
    Symbols inputs;
    for (const ValueId id : node.inputs) {
      if (!inputs.emplace_back(rewriter.symbol(id)).is_known()) return false;
    }
    return rewriter.replace(node, rewriter.add(node.op, inputs));
  });
}

}  // namespace transom::graph
