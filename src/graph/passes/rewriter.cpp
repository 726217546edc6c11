#include "graph/passes/rewriter.hpp"

#include <numeric>

#include "graph/passes/passes.hpp"

namespace transom::graph {

Rewriter::Rewriter(Graph start)
    : Builder(std::move(start)),
      readers_(graph.count_readers()),
      replacements_(graph.values.size()) {
  std::iota(replacements_.begin(), replacements_.end(), 0);
}

Graph Rewriter::rewrite(Graph graph, const Rule& rule) {
  Rewriter rewriter(std::move(graph));
  std::vector<Node> nodes = std::exchange(rewriter.graph.nodes, {});
  rewriter.graph.nodes.reserve(2 * nodes.size());
  for (Node& node : nodes) {
    for (ValueId& input : node.inputs) {
      if (input != kNoValue) input = rewriter.replacements_[input];
    }
    rewriter.origin = node.origin;
    rewriter.in_gradient = node.is_gradient;
    if (!rule(rewriter, node)) rewriter.graph.nodes.push_back(std::move(node));
  }
  for (ValueId& output : rewriter.graph.outputs) output = rewriter.replacements_[output];
  return remove_dead_nodes(std::move(rewriter.graph));
}

Node* Rewriter::producer(ValueId id) {
  producers_.resize(graph.values.size(), kNoValue);
  for (; indexed_nodes_ < graph.nodes.size(); ++indexed_nodes_) {
    for (const ValueId output : graph.nodes[indexed_nodes_].outputs) {
      if (output != kNoValue) producers_[output] = indexed_nodes_;
    }
  }
  return id == kNoValue || producers_[id] == kNoValue ? nullptr : &graph.nodes[producers_[id]];
}

bool Rewriter::replace(const Node& node, const Symbol& with) {
  const ValueId id = replacements_[node.outputs[0]] = id_of(with);
  readers_.resize(graph.values.size());
  readers_[id] += readers_[node.outputs[0]];
  return true;
}

bool Rewriter::absorb(Node& earlier, const Node& node) {
  Node moved = std::exchange(earlier, {});
  moved.outputs[0] = node.outputs[0];
  graph.nodes.push_back(std::move(moved));
  return true;
}

}  // namespace transom::graph
