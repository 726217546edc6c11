// Rewrites the nodes of a whole image's graph for the regions that one tile needs of them.

#include <cmath>

#include "graph/operator.hpp"
#include "graph/operators/resize.hpp"
#include "network/tiles/local_graph.hpp"
#include "tensor/strides.hpp"

namespace transom::tiles {
namespace {

using graph::kNoValue;
using layers::Resize;

/// Whether the outputs `wanted` of the whole table are those from `offset` on of the part, which
/// reads the inputs from `first_source` on.
bool has_same_taps(const TapTable& whole, Range wanted, const TapTable& part, int64_t offset,
                   int64_t first_source) {
  if (offset < 0 || offset + wanted.size() >= std::ssize(part.starts)) return false;
  for (int64_t i = 0; i < wanted.size(); ++i) {
    const auto expected = whole.of(wanted.begin + i);
    const auto found = part.of(offset + i);
    const auto is_same = [&](const TapTable::Tap& a, const TapTable::Tap& b) {
      return a.source == b.source + first_source && a.weight == b.weight;
    };
    if (!std::equal(expected.begin(), expected.end(), found.begin(), found.end(), is_same))
      return false;
  }
  return true;
}

class TileCutter {
 public:
  explicit TileCutter(const LocalGraph& whole)
      : whole_(whole),
        tile_{{.origins = whole.graph.origins, .layout = whole.graph.layout}},
        pieces_(whole.graph.values.size()) {}

  TileGraph run(ValueId target, const Region& region, const std::vector<bool>& held) {
    const std::vector<Region> wanted = whole_.demands(target, region, held);
    const auto is_given = [&](ValueId id) {
      return id == whole_.graph.inputs[0] || (held[id] && id != target);
    };
    for (ValueId id = 0; id < wanted.size(); ++id) {
      if (wanted[id][0].size() > 0 && is_given(id)) add_input(id, wanted[id]);
    }
    for (size_t index = 0; index < whole_.nodes.size(); ++index) {
      const ValueId result = whole_.graph.nodes[index].outputs[0];
      if (wanted[result][0].size() > 0 && !is_given(result)) add_node(index, wanted[result]);
    }
    tile_.graph.outputs = {part_of(target, whole_.axes[target], region)};
    return std::move(tile_);
  }

 private:
  /// What the tile has of a value of the whole graph.
  struct Piece {
    ValueId id = kNoValue;
    Region region;
  };

  Shape shape_of(ValueId id) const { return tile_.graph.values[id].shape; }

  Shape shape_in(ValueId id, const Region& region) const {
    Shape shape = whole_.graph.values[id].shape;
    for (int direction = 0; direction < 2 && whole_.is_image(id); ++direction)
      shape[whole_.axes[id][direction]] = region[direction].size();
    return shape;
  }

  void add_input(ValueId id, const Region& region) {
    const ValueId own = tile_.graph.add({.shape = shape_in(id, region),
                                         .dtype = whole_.graph.values[id].dtype,
                                         .role = graph::Role::input});
    tile_.graph.inputs.push_back(own);
    tile_.inputs.emplace_back(id, region);
    pieces_[id] = {own, region};
  }

  ValueId emit(graph::Op op, std::vector<ValueId> inputs) {
    graph::Node node{.op = std::move(op), .inputs = std::move(inputs), .origin = origin_};
    for (const graph::ResultType& type : graph::definition_of(node.op).infer({tile_.graph, node})) {
      node.outputs.push_back(
          tile_.graph.add({.shape = type.shape, .dtype = type.dtype, .origin = origin_}));
    }
    return tile_.graph.nodes.emplace_back(std::move(node)).outputs[0];
  }

  ValueId part_of(ValueId id, ImageAxes axes, const Region& region) {
    if (pieces_[id].id == kNoValue) pieces_[id].id = tile_.graph.add(whole_.graph.values[id]);
    return sliced(pieces_[id], axes, region);
  }

  ValueId sliced(const Piece& piece, ImageAxes axes, const Region& region) {
    graph::Slice slice{.shape = shape_of(piece.id)};
    for (int axis = 0; axis < slice.shape.rank(); ++axis) {
      slice.start.push_back(0);
      slice.step.push_back(1);
    }
    for (const int direction : {0, 1}) {
      if (axes[direction] < 0) continue;
      slice.start[axes[direction]] = region[direction].begin - piece.region[direction].begin;
      slice.shape[axes[direction]] = region[direction].size();
    }
    return slice.shape == shape_of(piece.id) ? piece.id : emit(slice, {piece.id});
  }

  void add_node(size_t index, const Region& wanted) {
    const graph::Node& node = whole_.graph.nodes[index];
    const LocalGraph::Node& local = whole_.nodes[index];
    const ValueId result = node.outputs[0];
    origin_ = node.origin;
    Region computed;
    Region needed;
    for (const int direction : {0, 1}) {
      computed[direction] = local.rules[direction].computed(wanted[direction]);
      needed[direction] = local.rules[direction].needed(computed[direction]);
    }
    std::vector<ValueId> inputs = node.inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] != kNoValue) inputs[i] = part_of(inputs[i], local.input_axes[i], needed);
    }
    if (!whole_.is_image(result)) {
      pieces_[result] = {emit(node.op, inputs)};
    } else if (const auto* resize = node.as<Resize>()) {
      pieces_[result] = resized(*resize, local, inputs[0], needed, computed);
    } else {
      pieces_[result] = {emit(op_for(node, local, computed), inputs), computed};
    }
  }

  graph::Op op_for(const graph::Node& node, const LocalGraph::Node& local,
                   const Region& computed) const {
    graph::Op op = node.op;
    const Shape shape = shape_in(node.outputs[0], computed);
    const ImageAxes axes = whole_.axes[node.outputs[0]];
    if (auto* reshape = std::get_if<layers::Reshape>(&op)) reshape->shape = shape;
    if (auto* broadcast = std::get_if<graph::Broadcast>(&op)) broadcast->shape = shape;
    for (const int direction : {0, 1}) {
      const int axis = axes[direction];
      const auto part = [&] { return local.rules[direction].geometry_for(computed[direction]); };
      // Behind a transpose, the image's rows are the operator's columns.
      const bool is_height = axis < axes[1 - direction];
      if (auto* conv = std::get_if<Convolution>(&op)) {
        (is_height ? conv->geometry.height : conv->geometry.width) = part();
      } else if (auto* pool = std::get_if<Pooling>(&op)) {
        (is_height ? pool->geometry.height : pool->geometry.width) = part();
      } else if (auto* padding = std::get_if<layers::Padding>(&op)) {
        padding->before[axis] = part().pad_before;
        padding->after[axis] = part().pad_after;
      } else if (auto* slice = std::get_if<graph::Slice>(&op)) {
        slice->start[axis] = 0;
        slice->shape = shape;
      }
    }
    return op;
  }

  /// An enlargement by a whole factor mostly samples a part as it does the whole. Any other
  /// resizing depends on where the part lies, and is spelled out from the whole's taps.
  Piece resized(Resize resize, const LocalGraph::Node& local, ValueId input, const Region& needed,
                const Region& wanted) {
    const ImageAxes axes = local.input_axes[0];
    Region computed = wanted;
    bool samples_alike = true;
    for (Resize::ResizedAxis& axis : resize.axes) {
      const int direction = axis.axis == axes[0] ? 0 : 1;
      const Range from = needed[direction];
      const int64_t factor = std::max<int64_t>(std::llround(axis.scale), 1);
      axis.scale = static_cast<double>(factor);
      axis.outputs = from.size() * factor;
      computed[direction] = {from.begin * factor, from.end * factor};
      samples_alike =
          samples_alike && has_same_taps(local.rules[direction].taps, wanted[direction],
                                         graph::taps_of(resize, axis, from.size()),
                                         wanted[direction].begin - from.begin * factor, from.begin);
    }
    if (samples_alike) return {emit(std::move(resize), {input}), computed};
    for (const int direction : {0, 1}) {
      const AxisRule& rule = local.rules[direction];
      if (rule.kind != AxisRule::Kind::resampled) continue;
      input = weighted_sum(input, axes[direction], rule.taps, needed[direction], wanted[direction]);
    }
    return {input, wanted};
  }

  ValueId weighted_sum(ValueId input, int axis, const TapTable& table, Range from, Range wanted) {
    size_t most_taps = 0;
    for (int64_t i = wanted.begin; i < wanted.end; ++i)
      most_taps = std::max(most_taps, table.of(i).size());
    Shape shape;
    for (int other = 0; other < shape_of(input).rank(); ++other)
      shape.push_back(other == axis ? wanted.size() : 1);
    ValueId sum = kNoValue;
    for (size_t tap = 0; tap < most_taps; ++tap) {
      const auto sources = std::make_shared<std::vector<int64_t>>();
      std::vector<float> weights;
      for (int64_t i = wanted.begin; i < wanted.end; ++i) {
        const auto taps = table.of(i);
        sources->push_back(taps[std::min(tap, taps.size() - 1)].source - from.begin);
        weights.push_back(tap < taps.size() ? taps[tap].weight : 0);
      }
      const ValueId term = emit(graph::Gather{axis, sources}, {input});
      if (most_taps == 1) return term;
      const ValueId factors = tile_.graph.add(
          {.shape = shape, .role = graph::Role::constant, .data = Tensor::from(shape, weights)});
      const ValueId product = emit(graph::Arithmetic{Binary::multiply}, {term, factors});
      sum = tap == 0 ? product : emit(graph::Arithmetic{Binary::add}, {sum, product});
    }
    return sum;
  }

  const LocalGraph& whole_;
  TileGraph tile_;
  std::vector<Piece> pieces_;
  size_t origin_ = 0;
};

}  // namespace

TileGraph cut_tile(const LocalGraph& whole, ValueId target, const Region& region,
                   const std::vector<bool>& held) {
  return TileCutter(whole).run(target, region, held);
}

}  // namespace transom::tiles
