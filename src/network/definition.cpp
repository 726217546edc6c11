#include "network/definition.hpp"

#include <fmt/format.h>

#include "dialects/call/signature.hpp"

namespace transom::network {

int Definition::spatial_axes() const {
  for (size_t node = 0; node < graph.nodes.size(); ++node) {
    const Call* written = call(node);
    // Nearest upsampling takes any number, so a later layer decides.
    if (written == nullptr || written->bound().signature->family > call::Family::image) continue;
    if (const std::optional<int> count = written->bound().named_axes()) return *count;
  }
  return 2;
}

Definition make_network(const std::vector<std::string>& inputs, std::vector<WrittenLayer> layers,
                        const std::vector<size_t>& outputs, Layout layout) {
  Definition network;
  graph::Graph& graph = network.graph;
  graph.layout = layout;
  for (const std::string& name : inputs) {
    network.inputs.push_back({name});
    graph.inputs.push_back(graph.add({.role = graph::Role::input, .name = name}));
  }
  std::vector<graph::Origin> origins;
  for (WrittenLayer& layer : layers) {
    const graph::ValueId result = graph.add({.origin = origins.size()});
    graph.nodes.push_back({std::move(layer.op), std::move(layer.inputs), {result}, origins.size()});
    network.text += layer.origin.text + "\n";
    origins.push_back(std::move(layer.origin));
  }
  graph.outputs = outputs;
  for (size_t i = 0; i < outputs.size(); ++i)
    network.outputs.push_back({outputs.size() == 1 ? "output" : fmt::format("output{}", i)});
  graph.origins = std::make_shared<const std::vector<graph::Origin>>(std::move(origins));
  return network;
}

}  // namespace transom::network
