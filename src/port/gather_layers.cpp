#include <set>

#include "graph/passes/passes.hpp"
#include "graph/passes/rewriter.hpp"
#include "port/source.hpp"
#include "tensor/strides.hpp"

namespace transom::porting {
namespace {

using graph::Node;
using graph::Rewriter;
using graph::Role;
using graph::Symbol;

/// What is computed from a weight keeps that one's name, and is trained in its place.
bool compute_from_weights(Rewriter& graph, const Node& node, std::set<ValueId>& trained) {
  graph::Symbols inputs;
  for (const ValueId input : node.inputs) {
    inputs.push_back(graph.symbol(input));
    if (input != kNoValue && !inputs.back().is_known()) return false;
  }
  if (node.outputs.size() > 1) return false;
  const ValueId result = graph.id_of(graph.add(node.op, inputs));
  for (const ValueId input : node.inputs) {
    if (trained.contains(input) && trained.insert(result).second)
      graph.graph.values[result].name = graph.value(input).name;
  }
  return graph.replace(node, graph.symbol(result));
}

/// The axes of its result along which a layer has a scale or a bias; none for other nodes.
Shape parameter_axes(const Node& layer, int rank) {
  if (const auto* convolution = layer.as<Convolution>())
    return {convolution->layout == Layout::nchw ? rank - 1 - convolution->geometry.spatial_axes
                                                : rank - 1};
  if (const auto* norm = layer.as<layers::GroupNorm>()) return {norm->axis};
  if (const auto* norm = layer.as<graph::LayerNorm>()) return norm->axes;
  return layer.as<layers::Dense>() ? Shape{rank - 1} : Shape();
}

/// Makes the weights on one side of a sum or a product the bias or the scale of the other's layer.
/// `readers` counts those of each layer's result, without the nodes that it has taken in.
bool give_to_layer(Rewriter& graph, const Node& node, size_t side, std::vector<int>& readers) {
  const ValueId x = node.inputs[side];
  const Symbol weights = graph.symbol(node.inputs[1 - side]);
  const Shape shape = graph.value(x).shape;
  Node* layer = graph.producer(x);
  if (layer == nullptr || layer->outputs[0] != x || readers[x] > 1 ||
      shape != graph.value(node.outputs[0]).shape || layer->input(kBias) != kNoValue)
    return false;

  const Shape axes = parameter_axes(*layer, shape.rank());
  const int missing = shape.rank() - weights.shape.rank();
  Shape sizes;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const int64_t size = axis < missing ? 1 : weights.shape[axis - missing];
    if (size != (contains(axes, axis) ? shape[axis] : 1)) return false;
    if (contains(axes, axis)) sizes.push_back(size);
  }
  const Binary kind = node.as<graph::Arithmetic>()->kind;
  const bool has_weight = layer->input(kWeight) != kNoValue;
  if (axes.rank() == 0 || !(kind == Binary::add || (kind == Binary::multiply && !has_weight)) ||
      (has_weight && !graph.symbol(layer->input(kWeight)).is_known()))
    return false;

  layer->inputs.resize(kBias + 1, kNoValue);
  layer->inputs[kind == Binary::add ? kBias : kWeight] =
      graph.graph.add({.shape = sizes,
                       .role = Role::constant,
                       .name = graph.value(weights.id).name,
                       .data = weights.known.reshape(sizes)});
  readers[x] = readers[node.outputs[0]];
  return graph.replace(node, graph.symbol(x));
}

/// Exporters give a layer without a scale or a bias one that changes nothing.
void drop_neutral_weights(const Rewriter& graph, Node& node, const std::set<ValueId>& trained) {
  const bool is_norm = node.as<layers::GroupNorm>() || node.as<layers::BatchNorm>();
  if (!is_norm && !node.as<Convolution>()) return;
  for (const size_t input : {kWeight, kBias}) {
    const Symbol weights = graph.symbol(node.input(input));
    if ((input == kWeight && !is_norm) || !weights.is_known() || trained.contains(weights.id))
      continue;
    const std::vector<float> values = weights.known.to_vector();
    if (std::count(values.begin(), values.end(), input == kWeight ? 1 : 0) == std::ssize(values))
      node.inputs[input] = kNoValue;
  }
}

bool join_reshapes(Rewriter& graph, Node& node) {
  if (!node.as<layers::Reshape>()) return false;
  const Node* earlier = graph.plain_producer<layers::Reshape>(node.inputs[0]);
  if (earlier != nullptr && graph.readers(node.inputs[0]) == 1) node.inputs[0] = earlier->inputs[0];
  const Symbol x = graph.symbol(node.inputs[0]);
  return x.shape == graph.value(node.outputs[0]).shape && graph.replace(node, x);
}

/// ONNX does not say which constants were trained. Those that meet the input before any layer does
/// are its normalisation.
void keep_normalisation_fixed(const graph::Graph& graph, std::set<ValueId>& trained) {
  std::set<ValueId> plain(graph.inputs.begin(), graph.inputs.end());
  for (const Node& node : graph.nodes) {
    if (!plain.contains(node.inputs[0]) ||
        !(node.as<graph::Arithmetic>() || node.as<graph::Transpose>()))
      continue;
    if (node.as<graph::Arithmetic>() && node.as<graph::Arithmetic>()->kind == Binary::prelu)
      continue;
    trained.erase(node.inputs.back());
    plain.insert(node.outputs[0]);
  }
}

}  // namespace

graph::Graph gather_layers(graph::Graph graph, bool is_onnx) {
  // The passes match and compute constants alone.
  std::set<ValueId> trained;
  for (ValueId id = 0; id < graph.values.size(); ++id) {
    graph::Value& value = graph.values[id];
    if (value.role == Role::parameter) trained.insert(id);
    if (value.data.defined()) value.role = Role::constant;
  }
  graph = Rewriter::rewrite(std::move(graph), [&](Rewriter& rewriter, const Node& node) {
    const auto* copy = node.as<graph::Copy>();
    if (copy && copy->dtype == rewriter.value(node.inputs[0]).dtype)
      return rewriter.replace(node, rewriter.symbol(node.inputs[0]));
    return compute_from_weights(rewriter, node, trained);
  });
  graph = Rewriter::rewrite(recognise_operators(std::move(graph)), join_reshapes);
  if (is_onnx) keep_normalisation_fixed(graph, trained);
  std::vector<int> readers = graph.count_readers();
  graph = Rewriter::rewrite(std::move(graph), [&](Rewriter& rewriter, Node& node) {
    drop_neutral_weights(rewriter, node, trained);
    const auto gives = [&](size_t side) {
      return trained.contains(node.inputs[1 - side]) &&
             give_to_layer(rewriter, node, side, readers);
    };
    return node.as<graph::Arithmetic>() && (gives(0) || gives(1));
  });
  for (const ValueId id : trained) graph.values[id].role = Role::parameter;
  return graph;
}

}  // namespace transom::porting
