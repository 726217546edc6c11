#include "graph/passes/passes.hpp"

namespace transom::graph {

Graph remove_dead_nodes(Graph graph) {
  std::vector<bool> needed(graph.values.size());
  for (const ValueId output : graph.outputs) needed[output] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const auto is_needed = [&](ValueId id) { return id != kNoValue && needed[id]; };
    if (std::none_of(node->outputs.begin(), node->outputs.end(), is_needed)) {
      node->outputs.clear();
      continue;
    }
    for (const ValueId input : node->inputs) {
      if (input != kNoValue) needed[input] = true;
    }
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.outputs.empty(); });
  return graph;
}

}  // namespace transom::graph
