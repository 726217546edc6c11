#include "train/training_graph.hpp"

#include <span>

namespace transom::training {

void use_stored_statistics_where_frozen(graph::Graph& graph) {
  constexpr size_t kRunningMean = 3;
  for (graph::Node& node : graph.nodes) {
    auto* norm = std::get_if<layers::BatchNorm>(&node.op);
    if (norm != nullptr && graph::NodeRef{graph, node}.constant(kRunningMean).defined())
      norm->training = false;
  }
}

void skip_final_sigmoid(graph::Graph& graph) {
  const std::vector<size_t> producers = graph.find_producers();
  for (graph::ValueId* link = graph.outputs.data(); producers[*link] != graph::kNoValue;) {
    graph::Node& node = graph.nodes[producers[*link]];
    const auto* activation = node.as<layers::Activation>();
    if (activation != nullptr && activation->kind == layers::Activation::Kind::sigmoid) {
      *link = node.inputs[0];
      return;
    }
    if (!node.as<layers::Reshape>() && !node.as<graph::Transpose>() && !node.as<graph::Copy>())
      return;
    link = node.inputs.data();
  }
}

Tensor Activity::gradient() const {
  const Tensor slopes = values.clone();
  const auto batch = static_cast<double>(values.shape()[0]);
  for (float& x : std::span(slopes.data<float>(), slopes.elements())) {
    const double sign = x > 0 ? 1 : x < 0 ? -1 : 0;
    x = static_cast<float>((penalty.l1 * sign + 2 * penalty.l2 * x) / batch);
  }
  return slopes;
}

std::vector<Activity> add_activity_outputs(graph::Graph& graph,
                                           const network::Definition& network) {
  std::map<size_t, graph::ValueId> results;
  for (const graph::Node& node : graph.nodes) results[node.origin] = node.outputs[0];
  std::vector<Activity> activities;
  for (const auto& [origin, result] : results) {
    const Call* layer = network.call(origin);
    const call::Penalty penalty = layer ? penalty_on(layer->bound(), "activity") : call::Penalty{};
    if (penalty.l1 == 0 && penalty.l2 == 0) continue;
    const Shape shape = graph.values[result].shape;
    const graph::ValueId copy = graph.add({.shape = shape, .origin = origin});
    graph.nodes.push_back({graph::Copy{}, {result}, {copy}, origin});
    graph.outputs.push_back(copy);
    activities.push_back({Tensor::empty(shape), penalty});
  }
  return activities;
}

}  // namespace transom::training
