#pragma once

#include <map>

#include "geometry/samples.hpp"
#include "graph/graph.hpp"

// What is ported, and the passes that make it ready for a writer.

namespace transom::porting {

using graph::kNoValue;
using graph::NodeRef;
using graph::ValueId;

/// Where a layer's node has them among its inputs.
constexpr size_t kWeight = 1;
constexpr size_t kBias = 2;

/// A call or a model. In a model, every weight has its data.
struct Source {
  graph::Graph graph;
  /// Of the convolutions and poolings, by their results, whose indices last through the passes.
  std::map<ValueId, SizeRule> size_rules;

  /// It becomes a function whose arguments are the call's weights, unchanged.
  bool is_call = false;
  bool returns_indices = false;
  /// A larger input gives a larger output: a call does not name the output's size, and a model is
  /// not tied to one size of image.
  bool grows = true;

  SizeRule size_rule(NodeRef node) const {
    const auto found = size_rules.find(node.node.outputs[0]);
    return found == size_rules.end() ? SizeRule::floor : found->second;
  }
};

/// Turns what exporters spell out back into layers: it computes what depends on weights alone,
/// recognises activations and norms, and gives layers their scales and biases. A `LayerNorm` may
/// gain them too, as its second and third input.
graph::Graph gather_layers(graph::Graph graph, bool is_onnx);

/// The same computation in `target`'s order, as are its inputs and outputs whose rank is among
/// `moved_ranks`. Weights that have data are rearranged; a `Transpose` is left only where that
/// cannot do. A norm gets its axes where `target`'s layers have them, and a `Resize` gets all the
/// spatial axes.
graph::Graph change_layout(const graph::Graph& source, Layout target, const Shape& moved_ranks);

/// Whether a batch of signals, images or volumes may have this rank.
inline bool has_spatial_axes(int rank) {
  return rank > 2 && rank <= 2 + kMaxSpatialAxes;
}

/// The spatial axes of such a batch, by their indices.
inline Shape spatial_indices(int rank, Layout layout) {
  Shape indices;
  for (int axis = 2; axis < rank; ++axis)
    indices.push_back(layout == Layout::nchw ? axis : axis - 1);
  return indices;
}

/// "L", "HW" or "DHW".
inline std::string axis_letters(int spatial_axes) {
  return spatial_axes == 1 ? "L" : spatial_axes == 2 ? "HW" : "DHW";
}

}  // namespace transom::porting
