#include "explain/grad_cam.hpp"

#include <numeric>

#include "graph/executor.hpp"
#include "graph/passes/passes.hpp"
#include "runtime/fail.hpp"

namespace transom::explaining {
namespace {

using graph::Graph;
using graph::kNoValue;
using graph::Node;
using graph::ValueId;

/// The scores before they become probabilities, whose gradient vanishes as a class grows certain.
ValueId find_scores(const Graph& graph) {
  const std::vector<size_t> producers = graph.find_producers();
  for (ValueId id = graph.outputs[0]; producers[id] != kNoValue;) {
    const Node& node = graph.nodes[producers[id]];
    const auto* activation = node.as<layers::Activation>();
    if (node.as<layers::Softmax>() ||
        (activation && activation->kind == layers::Activation::Kind::sigmoid))
      return node.inputs[0];
    if (!node.as<layers::Reshape>() && !node.as<graph::Copy>()) break;
    id = node.inputs[0];
  }
  return graph.outputs[0];
}

/// The node that makes them. Pooling would only make the map coarser.
size_t find_features(const Graph& graph, const Trace& trace) {
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    const ValueId id = node.outputs[0];
    const bool computes = !node.as<Pooling>() && !node.as<layers::Dropout>() &&
                          !node.as<graph::Transpose>() && !node.as<layers::Reshape>();
    if (computes && trace.fields[id].is_spatial() && trace.values[id].defined()) return index;
  }
  fail("the network makes no feature maps on the way to its scores");
}

/// Makes the result of a node come from a further input, and drops what only led up to it.
Graph cut_at(Graph graph, size_t index) {
  const ValueId features = graph.nodes[index].outputs[0];
  const graph::Value like = graph.values[features];
  graph.inputs.push_back(graph.add({.shape = like.shape, .role = graph::Role::input}));
  graph.nodes[index].outputs[0] = graph.add(like);
  graph.nodes.insert(graph.nodes.begin() + index + 1,
                     {graph::Copy{}, {graph.inputs.back()}, {features}, like.origin});
  return remove_dead_nodes(std::move(graph));
}

/// Both have the channels first.
void add_weighted_maps(const Tensor& features, const Tensor& gradient, std::span<float> sum) {
  const std::vector<float> values = features.to_vector();
  const std::vector<float> slopes = gradient.to_vector();
  for (size_t first = 0; first < values.size(); first += sum.size()) {
    const float* slope = slopes.data() + first;
    const double weight = std::accumulate(slope, slope + sum.size(), 0.0) / sum.size();
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += weight * values[first + i];
  }
}

}  // namespace

GradCam grad_cam(const Trace& trace, std::span<const LikelyClass> classes) {
  Graph graph = trace.graph;
  graph.outputs = {find_scores(graph)};
  graph = remove_dead_nodes(std::move(graph));
  const Shape scores = graph.values[graph.outputs[0]].shape;
  const size_t last = find_features(graph, trace);
  const ValueId id = graph.nodes[last].outputs[0];
  Graph head = cut_at(std::move(graph), last);
  const std::array wanted{head.inputs.back()};
  const graph::Executor executor(optimise_for_training(std::move(head), wanted, trace.kernels),
                                 trace.kernels);

  std::vector<Tensor> inputs = trace.inputs;
  inputs.push_back(trace.values[id]);
  NetworkPlan::Memory memory;

  const Tensor features = trace.maps(id);
  Shape size = features.shape();
  const size_t cells = features.elements() / std::exchange(size[0], std::ssize(classes));
  const Tensor maps = Tensor::zeros(size);
  const Tensor gradient = Tensor::empty(trace.values[id].shape());
  inputs.emplace_back();
  for (size_t i = 0; i < classes.size(); ++i) {
    inputs.back() = Tensor::zeros(scores);
    inputs.back().data<float>()[classes[i].output] = 1;
    // A backward pass uses up the values of the forward pass.
    executor.run(inputs, std::array{Tensor::empty(scores)}, memory);
    executor.run(inputs, std::array{Tensor(), gradient}, memory, {.backward = true});
    const std::span map(maps.data<float>() + i * cells, cells);
    add_weighted_maps(features, trace.maps(id, gradient), map);
    for (float& cell : map) cell = std::max(cell, 0.0F);
  }
  return {id, maps};
}

}  // namespace transom::explaining
