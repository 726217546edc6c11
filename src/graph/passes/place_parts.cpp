#include "graph/passes/passes.hpp"
#include "tensor/strides.hpp"

namespace transom::graph {
namespace {

/// For each value, whether a node can write it with other strides, and all that read it cope.
std::vector<bool> find_movable(const Graph& graph, const KernelOptions& options) {
  std::vector<bool> movable(graph.values.size());
  const std::vector<size_t> producers = graph.find_producers();
  for (const Node& node : graph.nodes) {
    const auto pin = [&](ValueId id) { movable[graph.values[id].owner] = false; };
    if (node.is_view) {
      // Of the views, only a reshaping depends on the strides.
      if (node.as<layers::Reshape>()) pin(node.inputs[0]);
      continue;
    }
    if (node.as<Backward>()) {
      // Its kernel reads the rest as the forward one does, or as that wrote it.
      const Node& forward = graph.nodes[producers[node.as<Backward>()->forward]];
      if (node.inputs[forward.inputs.size()] != kNoValue) pin(forward.outputs[0]);
      pin(node.inputs.back());
      continue;
    }
    const LayoutNeeds needs = definition_of(node.op).layout({graph, node}, options);
    for (size_t i = 0; i < std::min<size_t>(node.inputs.size(), 32); ++i) {
      if (node.inputs[i] != kNoValue && (needs.dense_inputs >> i & 1) != 0) pin(node.inputs[i]);
    }
    movable[node.outputs[0]] =
        needs.takes_strided_output && graph.values[node.outputs[0]].role == Role::activation;
  }
  return movable;
}

}  // namespace

Graph place_parts(Graph graph, const KernelOptions& options) {
  std::vector<bool> movable = find_movable(graph, options);
  // Last to first, since a concatenation may itself be a part of a later one.
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const auto* concat = node->as<Concat>();
    if (!concat || !node->post_ops.empty()) continue;
    const Value& whole = graph.values[node->outputs[0]];
    if (whole.role != Role::activation) continue;
    int64_t offset = whole.offset;
    for (const ValueId id : node->inputs) {
      Value& part = graph.values[id];
      if (movable[id] && part.shape.elements() > 0 &&
          same_strides(part.shape, part.strides, dense_strides(part.shape, node->order))) {
        movable[id] = false;
        part.owner = whole.owner;
        part.offset = offset;
        part.strides = whole.strides;
      }
      offset += part.shape[concat->axis] * whole.strides[concat->axis];
    }
  }
  for (const Node& node : graph.nodes) {
    if (!node.is_view) continue;
    const Value& source = graph.values[node.inputs[0]];
    const View view = definition_of(node.op).view(node.op, source.shape, source.strides).value();
    Value& result = graph.values[node.outputs[0]];
    result.strides = view.strides;
    result.owner = source.owner;
    result.offset = source.offset + view.offset;
  }
  return graph;
}

}  // namespace transom::graph
