#include "graph/batch_pieces.hpp"

#include <algorithm>
#include <tuple>

#include "graph/operator.hpp"
#include "kernels/cpu/conv/costs.hpp"
#include "tensor/broadcast.hpp"

namespace transom::graph {
namespace {

constexpr int kNoAxis = -1;

/// The one axis along which `whole` is `pieces` times `piece`, or `kNoAxis` if they are the same.
/// Nothing if they differ in another way.
std::optional<int> batch_axis(const Shape& piece, const Shape& whole, int64_t pieces) {
  if (piece.rank() != whole.rank()) return std::nullopt;
  int found = kNoAxis;
  for (int axis = 0; axis < piece.rank(); ++axis) {
    if (piece[axis] == whole[axis]) continue;
    if (found != kNoAxis || whole[axis] % pieces != 0 || whole[axis] / pieces != piece[axis])
      return std::nullopt;
    found = axis;
  }
  return found;
}

/// Whether a node whose first input has the batch along axis `from`, and whose result has it along
/// `to`, computes each piece of the result from the same piece of its inputs.
bool keeps_pieces_apart(NodeRef node, int from, int to) {
  const Shape& input = node.input().shape;
  const auto has = [&](const Shape& axes) {
    return std::find(axes.begin(), axes.end(), from) != axes.end();
  };
  return std::visit(
      [&]<class T>(const T& op) {
        using namespace layers;
        if constexpr (std::is_same_v<T, Convolution> || std::is_same_v<T, Pooling>) {
          return op.batched && from == 0 && to == 0;
        } else if constexpr (std::is_same_v<T, Reshape>) {
          return elements_between(input, 0, from) == elements_between(op.shape, 0, to);
        } else if constexpr (std::is_same_v<T, Dense>) {
          return from != input.rank() - 1;
        } else if constexpr (std::is_same_v<T, Slice>) {
          return from == to && op.step[from] == 1 && op.shape[from] == input[from];
        } else if constexpr (std::is_same_v<T, Padding>) {
          return from == to && op.before[from] == 0 && op.after[from] == 0;
        } else if constexpr (std::is_same_v<T, Resize>) {
          return from == to && std::none_of(op.axes.begin(), op.axes.end(),
                                            [&](const auto& own) { return own.axis == from; });
        } else if constexpr (std::is_same_v<T, BatchNorm>) {
          return !op.training && op.axis != from;
        } else if constexpr (std::is_same_v<T, GroupNorm>) {
          return from == 0 && op.axis != 0;
        } else if constexpr (std::is_same_v<T, Reduce> || std::is_same_v<T, LayerNorm>) {
          return !has(op.axes);
        } else if constexpr (std::is_same_v<T, Concat> || std::is_same_v<T, Softmax> ||
                             std::is_same_v<T, ArgExtreme> || std::is_same_v<T, TopK>) {
          return op.axis != to;
        } else {
          return std::is_same_v<T, Activation> || std::is_same_v<T, Arithmetic> ||
                 std::is_same_v<T, Copy> || std::is_same_v<T, Transpose> ||
                 std::is_same_v<T, Broadcast> || std::is_same_v<T, Quantise> ||
                 std::is_same_v<T, Dequantise>;
        }
      },
      static_cast<const OpVariant&>(node.node.op));
}

/// A model may compute a constant from the size of its batch.
bool have_same_data(const Value& a, const Value& b) {
  if (!a.data.defined() || !b.data.defined()) return a.data.defined() == b.data.defined();
  return (a.data.raw_data() == b.data.raw_data() && a.data.strides() == b.data.strides()) ||
         a.data.to_vector() == b.data.to_vector();
}

/// Whether two nodes of one kind agree in the numbers that a model may compute from the size of its
/// batch, and that show neither in their descriptions nor in their shapes.
bool have_same_settings(const Node& a, const Node& b) {
  if (const auto* activation = a.as<layers::Activation>())
    return *activation == *b.as<layers::Activation>();
  if (const auto* padding = a.as<layers::Padding>())
    return padding->value == b.as<layers::Padding>()->value;
  const auto* resize = a.as<layers::Resize>();
  const auto sampling = [](const auto& own) { return std::tie(own.scale, own.start, own.end); };
  return resize == nullptr ||
         std::ranges::equal(resize->axes, b.as<layers::Resize>()->axes, {}, sampling, sampling);
}

}  // namespace

int64_t best_piece_count(const Graph& whole) {
  // With fewer, a machine of many cores does better on the whole batch.
  constexpr int64_t kLeastPieces = 4;
  // No larger piece keeps a layer's values in cache. It bounds the search.
  constexpr int64_t kMostImages = 256;
  // Starting a layer's kernel, and its post-ops.
  constexpr double kLayerCycles = 4000;
  // The share of a layer's wait for its weights that its sums do not hide.
  constexpr double kWaitingShare = 0.6;

  struct Layer {
    double weights;
    double value_floats;
  };
  std::vector<Layer> layers;
  double weight_bytes = 0;
  for (const Node& node : whole.nodes) {
    const NodeRef ref{whole, node};
    const auto weights = static_cast<double>(cost_of(ref).weights);
    if (!node.as<Convolution>() && !node.as<layers::Dense>()) continue;
    layers.push_back(
        {weights, ref.elements(0) + static_cast<double>(ref.output().shape.elements())});
    weight_bytes += weights * sizeof(float);
  }
  const auto cycles = [&](int64_t count) {
    const auto pieces = static_cast<double>(count);
    double total = 0;
    for (const Layer& layer : layers) {
      total +=
          pieces * (kLayerCycles +
                    kWaitingShare * layer.weights * cpu::cost::weight_stream(weight_bytes)) +
          layer.value_floats * cpu::cost::value_stream(layer.value_floats * sizeof(float) / pieces);
    }
    return total;
  };

  const int64_t batch = whole.values[whole.inputs[0]].shape[0];
  int64_t best = 1;
  for (int64_t images = 1; images <= std::min(kMostImages, batch / kLeastPieces); ++images) {
    if (batch % images == 0 && cycles(batch / images) < cycles(best)) best = batch / images;
  }
  return best;
}

bool is_piece_of(const Graph& piece, const Graph& whole, int64_t pieces) {
  if (piece.values.size() != whole.values.size() || piece.nodes.size() != whole.nodes.size() ||
      piece.outputs != whole.outputs)
    return false;
  std::vector<int> axes;
  for (ValueId id = 0; id < piece.values.size(); ++id) {
    const Value& own = piece.values[id];
    const std::optional<int> axis = batch_axis(own.shape, whole.values[id].shape, pieces);
    const bool is_computed = own.role == Role::activation || own.role == Role::input;
    if (!axis || (!is_computed && (*axis != kNoAxis || !have_same_data(own, whole.values[id]))))
      return false;
    axes.push_back(*axis);
  }
  for (size_t i = 0; i < piece.nodes.size(); ++i) {
    const NodeRef own{piece, piece.nodes[i]};
    const NodeRef other{whole, whole.nodes[i]};
    const Node& node = own.node;
    if (node.inputs != other.node.inputs || node.outputs != other.node.outputs ||
        node.op.index() != other.node.op.index() || describe(own) != describe(other) ||
        !have_same_settings(node, other.node))
      return false;
    const auto has_batch = [&](ValueId id) { return id != kNoValue && axes[id] != kNoAxis; };
    if (!has_batch(node.outputs[0]) &&
        std::none_of(node.inputs.begin(), node.inputs.end(), has_batch))
      continue;
    const int from = axes[node.inputs[0]];
    const int to = axes[node.outputs[0]];
    // Only where inputs are combined may the batch come with another than the first.
    const bool combines = node.as<Arithmetic>() || node.as<layers::Dense>() || node.as<Broadcast>();
    if (to == kNoAxis || (from == kNoAxis && !combines) || !keeps_pieces_apart(own, from, to) ||
        !keeps_pieces_apart(other, from, to))
      return false;
  }
  return std::all_of(piece.outputs.begin(), piece.outputs.end(),
                     [&](ValueId id) { return axes[id] == 0; });
}

}  // namespace transom::graph
