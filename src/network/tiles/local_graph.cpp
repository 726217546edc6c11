#include "network/tiles/local_graph.hpp"

#include <numeric>

#include "graph/operator.hpp"
#include "graph/operators/resize.hpp"
#include "graph/passes/passes.hpp"
#include "tensor/strides.hpp"

namespace transom::tiles {
namespace {

using graph::kNoValue;
using Kind = AxisRule::Kind;

// Writing a value to memory and reading it back takes about as long as this many multiply-adds.
constexpr double kWorkPerElement = 32;

/// Where an axis of a node's input lies in its result, and how.
struct Course {
  int axis = 0;
  AxisRule rule;
};
using MaybeCourse = std::optional<Course>;

MaybeCourse kept_unless(bool mixes, int axis) {
  return mixes ? MaybeCourse() : Course{axis};
}

template <class Geometry>
MaybeCourse through_window(const Geometry& geometry, Layout layout, int rank, int axis, Kind kind) {
  const int direction = axis - (rank - (layout == Layout::nchw ? 2 : 3));
  if (geometry.spatial_axes != 2 || (direction != 0 && direction != 1)) return {};
  return Course{axis, {kind, direction == 0 ? geometry.height : geometry.width}};
}

/// The axis goes on as the one that spans the same elements, as in a pixel shuffle.
MaybeCourse through_reshape(const Shape& from, const Shape& to, int axis) {
  const int64_t span = elements_between(from, axis, from.rank());
  for (const bool keeps_size : {true, false}) {
    for (int own = 0; own < to.rank(); ++own) {
      if (elements_between(to, own, to.rank()) != span) continue;
      if (keeps_size ? to[own] != from[axis] : to[own] == 1) continue;
      const int64_t runs = std::gcd(from[axis], to[own]);
      return Course{own, {Kind::regrouped, {.input = from[axis] / runs, .output = to[own] / runs}}};
    }
  }
  return {};
}

MaybeCourse through_resize(const layers::Resize& resize, const Shape& from, int axis) {
  if (resize.coordinates == layers::Resize::Coordinates::tf_crop_and_resize) return {};
  for (const layers::Resize::ResizedAxis& resized : resize.axes) {
    if (resized.axis == axis)
      return Course{axis, AxisRule::resampling(graph::taps_of(resize, resized, from[axis]))};
  }
  return Course{axis};
}

/// For an operator whose further inputs are weights.
MaybeCourse course_through(graph::NodeRef ref, int axis) {
  const graph::Node& node = ref.node;
  const Shape& from = ref.input().shape;
  const Shape& to = ref.output().shape;
  if (const auto* conv = node.as<Convolution>()) {
    if (conv->geometry.pad_mode == PadMode::circular) return {};
    return through_window(conv->geometry, conv->layout, from.rank(), axis,
                          conv->transposed ? Kind::transposed : Kind::window);
  }
  if (const auto* pool = node.as<Pooling>()) {
    if (pool->geometry.adaptive) return {};
    return through_window(pool->geometry, pool->layout, from.rank(), axis, Kind::window);
  }
  if (const auto* padding = node.as<layers::Padding>()) {
    const Axis cells{.input = from[axis],
                     .pad_before = padding->before[axis],
                     .pad_after = padding->after[axis],
                     .output = to[axis]};
    if (padding->mode == PadMode::circular || cells.pad_before < 0 || cells.pad_after < 0)
      return {};
    return Course{axis, {Kind::window, cells}};
  }
  if (const auto* slice = node.as<graph::Slice>()) {
    if (slice->step[axis] < 1) return {};
    return Course{axis,
                  {Kind::window,
                   {.input = from[axis],
                    .stride = slice->step[axis],
                    .pad_before = -slice->start[axis],
                    .output = to[axis]}}};
  }
  if (const auto* transpose = node.as<graph::Transpose>())
    return Course{static_cast<int>(inverse(transpose->axes)[axis])};
  if (node.as<layers::Reshape>()) return through_reshape(from, to, axis);
  if (const auto* op = node.as<layers::Resize>()) return through_resize(*op, from, axis);
  if (const auto* op = node.as<layers::BatchNorm>())
    return kept_unless(op->training || op->axis == axis, axis);
  if (const auto* op = node.as<layers::Dropout>()) return kept_unless(op->training, axis);
  if (const auto* op = node.as<layers::Softmax>()) return kept_unless(op->axis == axis, axis);
  if (const auto* op = node.as<graph::ArgExtreme>()) return kept_unless(op->axis == axis, axis);
  if (const auto* op = node.as<graph::Gather>()) return kept_unless(op->axis == axis, axis);
  if (const auto* op = node.as<graph::Reduce>()) return kept_unless(contains(op->axes, axis), axis);
  if (const auto* op = node.as<graph::LayerNorm>())
    return kept_unless(contains(op->axes, axis), axis);
  if (node.as<layers::Dense>())
    return kept_unless(axis == from.rank() - 1 || ref.input(1).shape.rank() != 2, axis);
  return {};
}

/// Whether each cell of the result comes from that same cell of every input, as it is broadcast.
bool lines_up_inputs(const graph::Node& node) {
  return graph::as_post_op(node.op) || node.as<graph::Arithmetic>() ||
         node.as<graph::IntegerArithmetic>() || node.as<graph::Narrow>() ||
         node.as<graph::Quantise>() || node.as<graph::Dequantise>() || node.as<graph::Copy>() ||
         node.as<graph::Broadcast>() || node.as<graph::Concat>();
}

/// Fills in one direction of a node that reads the image through its input `first`, at least.
bool follow_node(LocalGraph& local, size_t index, size_t first, int direction) {
  const graph::Node& node = local.graph.nodes[index];
  const graph::NodeRef ref{local.graph, node};
  LocalGraph::Node& own = local.nodes[index];
  const Shape& to = ref.output().shape;
  const int from_axis = local.axes[node.inputs[first]][direction];
  int& axis = local.axes[node.outputs[0]][direction];
  if (lines_up_inputs(node)) {
    axis = from_axis + to.rank() - ref.input(first).shape.rank();
    if (const auto* concat = node.as<graph::Concat>(); concat && concat->axis == axis) return false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!ref.has(i)) continue;
      const Shape& from = ref.input(i).shape;
      const int lined_up = axis - to.rank() + from.rank();
      if (lined_up >= 0 && from[lined_up] == to[axis]) own.input_axes[i][direction] = lined_up;
    }
  } else {
    MaybeCourse course = first == 0 ? course_through(ref, from_axis) : std::nullopt;
    if (!course) return false;
    axis = course->axis;
    own.rules[direction] = std::move(course->rule);
    own.input_axes[0][direction] = from_axis;
  }
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (ref.has(i) && local.is_image(node.inputs[i]) &&
        local.axes[node.inputs[i]][direction] != own.input_axes[i][direction])
      return false;
  }
  return true;
}

}  // namespace

std::optional<LocalGraph> LocalGraph::follow(graph::Graph graph, ImageAxes input) {
  graph.outputs.resize(1);
  LocalGraph local{graph::remove_dead_nodes(std::move(graph))};
  local.axes.assign(local.graph.values.size(), {-1, -1});
  local.axes[local.graph.inputs[0]] = input;
  const std::vector<int> readers = local.graph.count_readers();
  for (const graph::Node& node : local.graph.nodes) {
    const graph::NodeRef ref{local.graph, node};
    const auto is_read = [&](ValueId id) { return id != kNoValue && readers[id] > 0; };
    if (std::any_of(node.outputs.begin() + 1, node.outputs.end(), is_read)) return std::nullopt;
    const auto elements = static_cast<double>(ref.output().shape.elements());
    if (elements == 0) return std::nullopt;
    const graph::Cost cost = graph::cost_of(ref);
    local.nodes.push_back({.input_axes = std::vector<ImageAxes>(node.inputs.size(), {-1, -1}),
                           .work = static_cast<double>(cost.work()) + kWorkPerElement * elements,
                           .weights = static_cast<double>(cost.weights)});
    const auto image = std::find_if(node.inputs.begin(), node.inputs.end(), [&](ValueId id) {
      return id != kNoValue && local.is_image(id);
    });
    if (image == node.inputs.end()) continue;
    for (const int direction : {0, 1}) {
      if (!follow_node(local, local.nodes.size() - 1, image - node.inputs.begin(), direction))
        return std::nullopt;
    }
    const ImageAxes axes = local.axes[node.outputs[0]];
    if (axes[0] == axes[1]) return std::nullopt;
    if (const auto* resize = node.as<layers::Resize>()) {
      for (const layers::Resize::ResizedAxis& resized : resize->axes) {
        if (resized.axis != axes[0] && resized.axis != axes[1]) return std::nullopt;
      }
    }
  }
  return local;
}

Region LocalGraph::all_of(ValueId id) const {
  if (!is_image(id)) return {Range{0, 1}, Range{0, 1}};
  const Shape& shape = graph.values[id].shape;
  return {Range{0, shape[axes[id][0]]}, Range{0, shape[axes[id][1]]}};
}

double LocalGraph::share(ValueId id, const Region& region) const {
  const Region all = all_of(id);
  return static_cast<double>(region[0].size() * region[1].size()) /
         static_cast<double>(all[0].size() * all[1].size());
}

std::vector<Region> LocalGraph::demands(ValueId target, const Region& region,
                                        const std::vector<bool>& held) const {
  std::vector<Region> wanted(graph.values.size());
  wanted[target] = region;
  for (size_t index = nodes.size(); index-- > 0;) {
    const graph::Node& node = graph.nodes[index];
    const ValueId result = node.outputs[0];
    if (wanted[result][0].size() == 0 || (held[result] && result != target)) continue;
    for (const int direction : {0, 1}) {
      const AxisRule& rule = nodes[index].rules[direction];
      const Range needed = rule.needed(rule.computed(wanted[result][direction]));
      for (const ValueId input : node.inputs) {
        if (input == kNoValue) continue;
        Range& range = wanted[input][direction];
        if (!is_image(input)) {
          range = {0, 1};
        } else if (range.size() == 0) {
          range = needed;
        } else {
          range = {std::min(range.begin, needed.begin), std::max(range.end, needed.end)};
        }
      }
    }
  }
  return wanted;
}

double bytes_of(const graph::Value& value) {
  return static_cast<double>(value.shape.elements()) * static_cast<double>(size_of(value.dtype));
}

double peak_bytes(const graph::Graph& graph, const std::vector<double>& shares) {
  // Backwards, a value begins to live at its last reader, and ends at the node that makes it.
  std::vector<double> live(graph.values.size());
  double total = 0;
  double peak = 0;
  const auto revive = [&](ValueId id) {
    if (id == kNoValue || live[id] > 0 || graph.values[id].role == graph::Role::constant) return;
    total += live[id] = shares[id] * bytes_of(graph.values[id]);
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const ValueId result = node->outputs[0];
    if (result == kNoValue || shares[result] == 0) continue;
    revive(result);
    std::for_each(node->inputs.begin(), node->inputs.end(), revive);
    peak = std::max(peak, total);
    total -= live[result];
  }
  return peak;
}

}  // namespace transom::tiles
