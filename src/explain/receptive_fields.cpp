#include "explain/receptive_fields.hpp"

#include <functional>

#include "explain/windows.hpp"
#include "geometry/samples.hpp"
#include "geometry/windows.hpp"
#include "graph/operators/resize.hpp"
#include "tensor/strides.hpp"

namespace transom::explaining {
namespace {

// Four seconds of speech, and more than any picture's side. A longer axis is not followed.
constexpr int64_t kLongestAxis = int64_t{1} << 16;

Reach everywhere(const Reach& reach) {
  return {.spans = {reach.hull()}};
}

/// Carries the reach of one input of a node over to the node's first output.
class Step {
 public:
  Step(graph::NodeRef node, size_t input, const Reach& reach)
      : node_(node),
        input_(input),
        reach_(reach),
        axis_(reach.axis),
        from_(node.input(input).shape),
        to_(node.output().shape) {}

  Reach result() const {
    if (axis_ < 0) return reach_;
    const graph::Node& node = node_.node;
    if (graph::as_post_op(node.op) || node.as<graph::Broadcast>() || node.as<graph::Copy>() ||
        node.as<graph::Quantise>() || node.as<graph::Dequantise>() || node.as<layers::Dropout>() ||
        node.as<layers::BatchNorm>())
      return broadcast();
    if (const auto* concat = node.as<graph::Concat>()) return concatenated(concat->axis);
    if (input_ > 0) return everywhere(reach_);
    if (const auto* transpose = node.as<graph::Transpose>())
      return {static_cast<int>(inverse(transpose->axes)[axis_]), reach_.spans};
    if (const auto* softmax = node.as<layers::Softmax>()) return mixed_if(softmax->axis == axis_);
    if (const auto* norm = node.as<graph::LayerNorm>())
      return mixed_if(contains(norm->axes, axis_));
    if (const auto* reduce = node.as<graph::Reduce>())
      return mixed_if(contains(reduce->axes, axis_));
    if (node.as<layers::GroupNorm>()) return mixed_if(true);
    if (node.as<layers::Dense>()) return mixed_if(axis_ == from_.rank() - 1);
    if (node.as<layers::Reshape>()) return reshaped();
    if (const auto* resize = node.as<layers::Resize>()) return resized(*resize);
    if (const auto* slice = node.as<graph::Slice>()) {
      return moved(axis_, [&](int64_t i) { return slice->start[axis_] + i * slice->step[axis_]; });
    }
    if (const auto* padding = node.as<layers::Padding>()) {
      return moved(axis_, [&](int64_t i) {
        return padded_source(i - padding->before[axis_], from_[axis_], padding->mode);
      });
    }
    if (const auto* gather = node.as<graph::Gather>()) {
      if (gather->axis != axis_) return reach_;
      return moved(axis_, [&](int64_t i) { return (*gather->sources)[i]; });
    }
    return through_window();
  }

 private:
  /// Positions outside the input add nothing.
  Span seen_by(const Window& cells) const {
    Span span;
    for (int64_t i = 0, cell = cells.first; i < cells.count; ++i, cell += cells.step) {
      if (cell >= 0 && cell < std::ssize(reach_.spans)) span.add(reach_.spans[cell]);
    }
    return span;
  }

  Reach along(int axis, const std::function<Span(int64_t output)>& span_of) const {
    if (to_[axis] > kLongestAxis) return everywhere(reach_);
    Reach reach{axis, std::vector<Span>(to_[axis])};
    for (int64_t i = 0; i < to_[axis]; ++i) reach.spans[i] = span_of(i);
    return reach;
  }

  Reach moved(int axis, const std::function<int64_t(int64_t output)>& source_of) const {
    return along(axis, [&](int64_t i) { return seen_by({source_of(i), 1}); });
  }

  Reach mixed_if(bool mixes) const {
    return mixes ? along(axis_, [hull = reach_.hull()](int64_t) { return hull; }) : reach_;
  }

  Reach broadcast() const {
    const int axis = axis_ + to_.rank() - from_.rank();
    return axis >= 0 && to_[axis] == from_[axis_] ? Reach{axis, reach_.spans} : everywhere(reach_);
  }

  Reach concatenated(int axis) const {
    if (axis != axis_) return reach_;
    int64_t before = 0;
    for (size_t i = 0; i < input_; ++i) before += node_.input(i).shape[axis];
    return moved(axis, [&](int64_t i) { return i - before; });
  }

  /// The axis is followed into one that holds it whole, or into the outermost of its parts.
  Reach reshaped() const {
    const int64_t step = elements_between(from_, axis_ + 1, from_.rank());
    const int64_t period = step * from_[axis_];
    for (int axis = 0; axis < to_.rank() && from_[axis_] > 1; ++axis) {
      const int64_t new_step = elements_between(to_, axis + 1, to_.rank());
      const int64_t new_period = new_step * to_[axis];
      if (step % new_step == 0 && new_period % period == 0)
        return moved(axis, [&](int64_t i) { return i * new_step / step % from_[axis_]; });
      if (to_[axis] > 1 && new_period == period && new_step % step == 0) {
        const int64_t run = new_step / step;
        return along(axis, [&](int64_t i) { return seen_by({i * run, run}); });
      }
    }
    return everywhere(reach_);
  }

  Reach resized(const layers::Resize& resize) const {
    for (const layers::Resize::ResizedAxis& axis : resize.axes) {
      if (axis.axis != axis_) continue;
      const TapTable table = graph::taps_of(resize, axis, from_[axis_]);
      return along(axis_, [&](int64_t i) {
        Span span;
        for (const TapTable::Tap& tap : table.of(i)) span.add(reach_.spans[tap.source]);
        return span;
      });
    }
    return reach_;
  }

  Reach through_window() const {
    const std::optional<Layer> layer = layer_at(node_);
    const std::optional<WindowAxes> axes = layer ? window_axes(*layer) : std::nullopt;
    if (!axes) return everywhere(reach_);
    const auto count = static_cast<int>(axes->size());
    const int direction = axis_ - first_spatial_axis(from_.rank(), layer->layout, count);
    if (direction < 0 || direction >= count) return everywhere(reach_);
    const WindowAxis& axis = (*axes)[direction];
    if (axis.inputs() != from_[axis_] || axis.outputs() != to_[axis_]) return everywhere(reach_);
    return along(axis_, [&](int64_t i) {
      // This skips the padding, which may be vast.
      if (!axis.backward && axis.pad_mode == PadMode::zeros)
        return seen_by(pool_window(axis.geometry, axis.adaptive, i));
      Span span;
      for (const Tap& tap : axis.taps(i)) span.add(seen_by({axis.source(tap.position), 1}));
      return span;
    });
  }

  graph::NodeRef node_;
  size_t input_;
  const Reach& reach_;
  int axis_;
  const Shape& from_;
  const Shape& to_;
};

Reach joined(Reach a, Reach b) {
  if (a.axis < b.axis) std::swap(a, b);
  if (a.axis != b.axis) b = everywhere(b);
  for (size_t i = 0; i < a.spans.size(); ++i) a.spans[i].add(b.spans[b.axis < 0 ? 0 : i]);
  return a;
}

Reach own_cells(const Shape& picture, int axis) {
  if (picture[axis] > kLongestAxis) return {.spans = {{0, picture[axis] - 1}}};
  Reach reach{axis, std::vector<Span>(picture[axis])};
  for (int64_t i = 0; i < picture[axis]; ++i) reach.spans[i] = {i, i};
  return reach;
}

}  // namespace

Span Reach::hull() const {
  Span all;
  for (const Span& span : spans) all.add(span);
  return all;
}

Shape ReceptiveField::axes() const {
  Shape axes;
  for (const Reach& reach : along) axes.push_back(reach.axis);
  return axes;
}

bool ReceptiveField::is_spatial() const {
  const Shape all = axes();
  const auto is_own = [&](int64_t axis) {
    return axis >= 0 && std::count(all.begin(), all.end(), axis) == 1;
  };
  return std::all_of(all.begin(), all.end(), is_own) &&
         std::any_of(along.begin(), along.end(),
                     [](const Reach& reach) { return reach.spans.size() > 1; });
}

SpatialAxes spatial_axes_of(const graph::Graph& graph) {
  const graph::ValueId input = graph.inputs[0];
  const int rank = graph.values[input].shape.rank();
  int count = rank == 5 ? 3 : 2;
  Layout layout = graph.layout;
  for (const graph::Node& node : graph.nodes) {
    // PyTorch's models of sequences often take their channels last.
    const auto* transpose = node.as<graph::Transpose>();
    if (transpose && transpose->axes == Shape{0, 2, 1} && node.inputs[0] == input)
      layout = Layout::nhwc;
    const std::optional<Layer> layer = layer_at({graph, node});
    const std::optional<WindowAxes> axes = layer ? window_axes(*layer) : std::nullopt;
    if (!axes) continue;
    if (const auto own = static_cast<int>(axes->size()); rank == own + 1 || rank == own + 2)
      count = own;
    break;
  }
  if (rank != count + 1 && rank != count + 2) return {count};
  // Signals without a channel axis are a batch.
  return {count,
          rank == 2 ? 1 : first_spatial_axis(rank, count == 1 ? layout : graph.layout, count)};
}

std::vector<ReceptiveField> receptive_fields(const graph::Graph& graph) {
  const auto [count, first] = spatial_axes_of(graph);
  std::vector<ReceptiveField> fields(graph.values.size(), {std::vector<Reach>(count)});
  const Shape& picture = graph.values[graph.inputs[0]].shape;
  if (first < 0 || picture.elements() == 0) return fields;
  for (int i = 0; i < count; ++i) fields[graph.inputs[0]].along[i] = own_cells(picture, first + i);
  for (const graph::Node& node : graph.nodes) {
    if (graph.values[node.outputs[0]].shape.elements() == 0) continue;
    for (int direction = 0; direction < count; ++direction) {
      Reach reach;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] == graph::kNoValue) continue;
        const Step step({graph, node}, i, fields[node.inputs[i]].along[direction]);
        reach = joined(std::move(reach), step.result());
      }
      for (const graph::ValueId output : node.outputs)
        fields[output].along[direction] = output == node.outputs[0] ? reach : everywhere(reach);
    }
  }
  return fields;
}

}  // namespace transom::explaining
