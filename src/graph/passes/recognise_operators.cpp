#include "graph/passes/passes.hpp"
#include "graph/passes/rewriter.hpp"

namespace transom::graph {
namespace {

using Kind = layers::Activation::Kind;

/// Exporters write swish as `x * sigmoid(x)`, and its hard form likewise.
bool recognise_gate(Rewriter& graph, Node& node) {
  const auto* product = node.as<Arithmetic>();
  if (!product || product->kind != Binary::multiply) return false;
  for (const size_t side : {0, 1}) {
    const Node* gate = graph.plain_producer<layers::Activation>(node.inputs[side]);
    if (!gate || gate->inputs[0] != node.inputs[1 - side]) continue;
    layers::Activation activation = *gate->as<layers::Activation>();
    if (activation.kind == Kind::sigmoid) {
      activation = {Kind::swish, 1};
    } else if (activation.kind == Kind::hard_sigmoid) {
      activation.kind = Kind::hard_swish;
    } else {
      continue;
    }
    return graph.replace(node, graph.map(activation, graph.symbol(gate->inputs[0])));
  }
  return false;
}

}  // namespace

Graph recognise_operators(Graph graph) {
  return Rewriter::rewrite(std::move(graph), recognise_gate);
}

}  // namespace transom::graph
