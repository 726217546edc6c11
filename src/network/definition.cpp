#include "network/definition.hpp"

namespace transom::network {

Definition make_chain(std::vector<ChainLink> links, Layout layout) {
  Definition chain{.inputs = {{"input"}}, .outputs = {{"output"}}};
  graph::Graph& graph = chain.graph;
  graph.layout = layout;
  graph.inputs = graph.outputs = {graph.add({.role = graph::Role::input, .name = "input"})};
  std::vector<graph::Origin> origins;
  for (ChainLink& link : links) {
    const graph::ValueId input =
        std::exchange(graph.outputs[0], graph.add({.origin = origins.size()}));
    graph.nodes.push_back({std::move(link.op), {input}, graph.outputs, origins.size()});
    chain.text += link.origin.text + "\n";
    origins.push_back(std::move(link.origin));
  }
  graph.origins = std::make_shared<const std::vector<graph::Origin>>(std::move(origins));
  return chain;
}

}  // namespace transom::network
