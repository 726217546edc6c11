// A network that ends at other values than its file says.

#include "graph/passes/passes.hpp"
#include "io/messages.hpp"
#include "network/lower.hpp"

namespace transom {
namespace {

using network::Definition;

/// Of a layer that is used several times, the last result counts.
graph::ValueId value_named(const Definition& network, const std::string& name) {
  const graph::Graph& graph = network.graph;
  for (size_t i = 0; i < network.outputs.size(); ++i) {
    if (network.outputs[i].name == name) return graph.outputs[i];
  }
  for (const graph::Node& node : graph.nodes) {
    for (const graph::ValueId id : node.outputs) {
      if (!name.empty() && graph.values[id].name == name) return id;
    }
  }
  std::vector<std::string> layers;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (layers.emplace_back(network.origin(node->origin).name) == name) return node->outputs[0];
  }
  fail("there is no layer or value '{}'. From the end, the layers are {}", excerpt(name),
       excerpt_list(layers));
}

/// Drops the layers and weights of an ONNX model that no output needs.
void prune(Definition& network) {
  graph::Graph& graph = network.graph;
  graph = remove_dead_nodes(std::move(graph));
  std::vector<graph::Origin> origins;
  for (graph::Node& node : graph.nodes) {
    origins.push_back(network.origin(node.origin));
    node.origin = origins.size() - 1;
  }
  graph.origins = std::make_shared<const std::vector<graph::Origin>>(std::move(origins));
  const std::vector<int> readers = graph.count_readers();
  for (graph::ValueId id = 0; id < readers.size(); ++id) {
    if (readers[id] == 0 && graph.values[id].data.defined()) graph.values[id] = {};
  }
  network.folded = network::fold_constants(graph, graph::Budget(network.stored_values));
}

}  // namespace

Network Network::stopped_at(const std::vector<std::string>& names) const {
  if (names.empty()) fail("name at least one layer or value to stop at");
  auto stopped = std::make_shared<Definition>(definition());
  stopped->outputs.clear();
  stopped->graph.outputs.clear();
  for (const std::string& name : names) {
    stopped->graph.outputs.push_back(value_named(definition(), name));
    const auto declared = std::find_if(outputs().begin(), outputs().end(),
                                       [&](const Port& port) { return port.name == name; });
    stopped->outputs.push_back(declared == outputs().end() ? Port{name} : *declared);
  }
  // Other networks keep their later layers, which their weights must still match. No plan runs
  // them.
  if (stopped->holds_weights()) prune(*stopped);
  return {std::move(stopped), options()};
}

}  // namespace transom
