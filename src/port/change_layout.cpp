// Each value of the source is held with its axes in some order. A transpose of the source only
// changes that bookkeeping, and an operator that works in any order takes the one that it finds. So
// a value is rearranged only for an operator that needs another order than it has.

#include <numeric>

#include "graph/operator.hpp"
#include "port/runs.hpp"
#include "port/source.hpp"
#include "runtime/fail.hpp"
#include "tensor/strides.hpp"

namespace transom::porting {
namespace {

using graph::Node;
using graph::Value;
using Features = std::vector<int64_t>;

struct Held {
  ValueId id = kNoValue;
  /// Its axis `i` is axis `axes[i]` of the source's value.
  Shape axes;
  /// For a flattened image: its feature `i` is feature `features[i]` of the source's value.
  Features features;
};

/// What the readers of a value would like.
struct Wish {
  std::optional<Shape> axes;
  /// The order in which a dense layer should write the features that become an image.
  Features features;
  /// All its features end in dense layers, whose weights can take them in any order.
  bool takes_any_features = true;
};

Shape with_leading_ones(const Shape& shape, int rank) {
  Shape full;
  for (int axis = shape.rank() - rank; axis < shape.rank(); ++axis)
    full.push_back(axis < 0 ? 1 : shape[axis]);
  return full;
}

/// The order of the features when a batch that is held by `axes` is flattened.
Features features_of(Shape shape, const Shape& axes) {
  shape[0] = 1;
  Features features(shape.elements());
  std::iota(features.begin(), features.end(), 0);
  return Tensor::borrow(features.data(), shape).permute(axes).to_vector<int64_t>();
}

Tensor take(const Tensor& tensor, int axis, const Features& order) {
  const Tensor dense = tensor.contiguous();
  Tensor result = Tensor::empty(dense.shape());
  const int64_t inner = elements_between(dense.shape(), axis + 1, dense.rank());
  const auto* from = dense.data<const float>();
  auto* to = result.data<float>();
  for (int64_t outer = 0; outer < elements_between(dense.shape(), 0, axis); ++outer) {
    for (const int64_t i : order)
      to = std::copy_n(from + (outer * std::ssize(order) + i) * inner, inner, to);
  }
  return result;
}

class LayoutChanger {
 public:
  LayoutChanger(const graph::Graph& source, Layout target, const Shape& moved_ranks)
      : source_(source),
        target_(target),
        moved_ranks_(moved_ranks),
        graph_(source),
        held_(source.values.size()),
        wishes_(source.values.size()) {
    graph_.nodes.clear();
    graph_.layout = target;
  }

  graph::Graph run() {
    collect_wishes();
    for (ValueId id = 0; id < held_.size(); ++id) held_[id] = {id, all_axes(shape(id).rank())};
    for (const ValueId id : source_.inputs) hold(id, usual_axes(id));
    for (const Node& node : source_.nodes) {
      node_ = node;
      std::visit([this](auto& op) { change(op); }, node_.op);
    }
    for (ValueId& id : graph_.outputs) id = arranged(id, usual_axes(id));
    return std::move(graph_);
  }

 private:
  const Shape& shape(ValueId id) const { return source_.values[id].shape; }
  bool has_data(ValueId id) const { return source_.values[id].data.defined(); }

  /// The order that brings signals, images or volumes in `layout` into the target's.
  Shape image_axes(Layout layout, int rank) const {
    if (!has_spatial_axes(rank) || layout == target_) return all_axes(rank);
    const Shape channels_last = order_with_innermost(rank, 1);
    return target_ == Layout::nhwc ? channels_last : inverse(channels_last);
  }
  Shape usual_axes(ValueId id) const {
    const int rank = shape(id).rank();
    return image_axes(contains(moved_ranks_, rank) ? source_.layout : target_, rank);
  }

  Shape wished_axes(ValueId id) const { return wishes_[id].axes.value_or(usual_axes(id)); }

  bool is_dense_layer(const Node& node) const {
    return node.as<layers::Dense>() && has_data(node.inputs[kWeight]) &&
           shape(node.inputs[kWeight]).rank() == 2 && !has_data(node.inputs[0]) &&
           (node.input(kBias) == kNoValue || has_data(node.input(kBias)));
  }

  /// Whether it treats each feature of its first input alone, by weights that can be reordered.
  bool keeps_features_apart(const Node& node) const {
    const auto* dropout = node.as<layers::Dropout>();
    const auto* norm = node.as<layers::BatchNorm>();
    return node.as<layers::Activation>() || (dropout && dropout->noise_shape.rank() == 0) ||
           (norm && norm->axis == 1 && has_data(node.inputs.back())) ||
           (node.as<graph::Arithmetic>() && has_data(node.inputs[1]) &&
            shape(node.inputs[1]).rank() == 0);
  }

  void collect_wishes() {
    const std::vector<int> readers = source_.count_readers();
    for (const ValueId id : source_.outputs) wishes_[id] = {usual_axes(id), {}, false};
    for (auto node = source_.nodes.rbegin(); node != source_.nodes.rend(); ++node) {
      const Shape& result = shape(node->outputs[0]);
      const Wish& later = wishes_[node->outputs[0]];
      const auto* concat = node->as<graph::Concat>();
      for (size_t i = 0; i < node->inputs.size(); ++i) {
        const ValueId id = node->inputs[i];
        if (id == kNoValue || has_data(id)) continue;
        Wish& wish = wishes_[id];
        const bool passes =
            (i == 0 && keeps_features_apart(*node)) || (concat && concat->axis == 1);
        wish.takes_any_features &= is_dense_layer(*node) || (passes && later.takes_any_features);
        if (const std::optional<Shape> axes = wish_of(*node, id, later.axes)) wish.axes = axes;
        if (readers[id] > 1 || shape(id).rank() != 2) continue;
        if (passes && !concat) wish.features = later.features;
        const Shape axes = wished_axes(node->outputs[0]);
        if (node->as<layers::Reshape>() && result.rank() > 2 && result[0] == shape(id)[0] &&
            axes[0] == 0)
          wish.features = features_of(result, axes);
      }
    }
  }

  std::optional<Shape> wish_of(const Node& node, ValueId input,
                               const std::optional<Shape>& later) const {
    const int rank = shape(input).rank();
    if (const auto* op = node.as<Convolution>()) return image_axes(op->layout, rank);
    if (const auto* op = node.as<Pooling>()) return image_axes(op->layout, rank);
    if (!later || later->rank() != rank || node.as<layers::Reshape>()) return std::nullopt;
    const auto* transpose = node.as<graph::Transpose>();
    return transpose ? permuted(transpose->axes, *later) : later;
  }

  ValueId x() const { return node_.inputs[0]; }
  ValueId result() const { return node_.outputs[0]; }

  void hold(ValueId id, const Shape& axes, Features features = {}) {
    graph_.values[id].shape = permuted(shape(id), axes);
    held_[id] = {id, axes, std::move(features)};
  }

  ValueId add_node(graph::Op op, ValueId input, const Shape& shape) {
    const ValueId id = graph_.add({.shape = shape, .origin = node_.origin});
    graph_.nodes.push_back({std::move(op), {input}, {id}, node_.origin});
    return id;
  }

  /// The weight `id` with other data.
  ValueId add_weight(ValueId id, const Tensor& data) {
    Value value = graph_.values[id];
    value.shape = data.shape();
    value.data = data;
    return graph_.add(std::move(value));
  }

  /// The source's value in this order, with any missing axes in front as in broadcasting.
  ValueId arranged(ValueId id, const Shape& axes) {
    const int added = axes.rank() - shape(id).rank();
    Shape current = all_axes(added);
    for (const int64_t axis : held_[id].axes) current.push_back(axis + added);
    if (current == axes) return held_[id].id;
    const Shape full = with_leading_ones(shape(id), axes.rank());
    if (has_data(id)) return add_weight(id, source_.values[id].data.reshape(full).permute(axes));

    const auto [found, is_new] = arrangements_.try_emplace({id, to_string(axes)}, held_[id].id);
    if (!is_new) return found->second;
    ValueId& moved = found->second;
    const Shape padded = permuted(full, current);
    if (added > 0) moved = add_node(layers::Reshape{padded}, moved, padded);
    return moved = add_node(graph::Transpose{permuted(inverse(current), axes)}, moved,
                            permuted(full, axes));
  }

  /// Adds the node at hand with its first `data_inputs` inputs and its results in this order. The
  /// other inputs stay in the source's.
  void keep(const Shape& axes, size_t data_inputs = 1, const Features& features = {}) {
    for (size_t i = 0; i < node_.inputs.size(); ++i) {
      ValueId& id = node_.inputs[i];
      // Beyond the source's values are weights that have been rearranged already.
      if (id < held_.size()) id = arranged(id, i < data_inputs ? axes : all_axes(shape(id).rank()));
    }
    for (const ValueId id : node_.outputs) {
      if (id != kNoValue && shape(id).rank() == axes.rank()) hold(id, axes, features);
    }
    graph_.nodes.push_back(node_);
  }

  void keep_as_held() { keep(held_[x()].axes, 1, held_[x()].features); }
  int held_axis(int64_t axis) const { return place_in(held_[x()].axes, axis); }
  static int place_in(const Shape& axes, int64_t axis) {
    return static_cast<int>(inverse(axes)[static_cast<int>(axis)]);
  }

  /// The order of the first input, with `moved` taken out and put in at `place`.
  Shape with_axes_at(const Shape& moved, int place) const {
    std::vector<int64_t> axes(held_[x()].axes.begin(), held_[x()].axes.end());
    std::erase_if(axes, [&](int64_t axis) { return contains(moved, static_cast<int>(axis)); });
    axes.insert(axes.begin() + place, moved.begin(), moved.end());
    return Shape(axes);
  }

  void reorder_weight(size_t input, int axis, const Features& order) {
    const ValueId id = node_.input(input);
    if (id != kNoValue && !order.empty())
      node_.inputs[input] = add_weight(id, take(graph_.values[id].data, axis, order));
  }

  /// The writers refuse what they do not know, so its order does not matter.
  template <class Op>
  void change(Op& /*op*/) {
    keep(all_axes(shape(x()).rank()));
  }

  void change(graph::Transpose& op) {
    held_[result()] = {held_[x()].id, permuted(inverse(op.axes), held_[x()].axes)};
  }

  void keep_images(Layout& layout) {
    keep(image_axes(std::exchange(layout, target_), shape(x()).rank()));
  }
  void change(Convolution& op) { keep_images(op.layout); }
  void change(Pooling& op) { keep_images(op.layout); }
  void change(layers::Unpooling& op) { keep_images(op.pooling.layout); }
  void change(layers::Activation& /*op*/) { keep_as_held(); }

  void change(layers::Dropout& op) {
    const Shape& axes = held_[x()].axes;
    if (op.noise_shape.rank() > 0)
      op.noise_shape = permuted(with_leading_ones(op.noise_shape, axes.rank()), axes);
    keep_as_held();
  }

  void change(layers::Dense& op) {
    const Shape axes = held_[x()].axes;
    const int last = axes.rank() - 1;
    if (!is_dense_layer(node_)) return keep(all_axes(axes.rank()));
    if (target_ == Layout::nchw && contains(moved_ranks_, axes.rank()) && axes[1] == last)
      return convolve(op);
    const Features& wished = wishes_[result()].features;
    const int by_output = op.weight_layout == WeightLayout::oihw ? 1 : 0;
    reorder_weight(kWeight, by_output, held_[x()].features);
    reorder_weight(kWeight, 1 - by_output, wished);
    reorder_weight(kBias, 0, wished);
    keep(with_axes_at({last}, last), 1, wished);
  }

  /// A dense layer along the channels is a convolution with a window of one cell.
  void convolve(layers::Dense op) {
    const Shape axes = held_[x()].axes;
    const Shape input = permuted(shape(x()), axes);
    Convolution convolution{.geometry = {input[0], input[1], shape(result())[axes.rank() - 1]},
                            .layout = target_,
                            .weight_layout = op.weight_layout};
    Axes cells;
    for (int axis = 2; axis < input.rank(); ++axis)
      cells.push_back({.input = input[axis], .output = input[axis]});
    set_axes(convolution.geometry, cells);
    ValueId& weights = node_.inputs[kWeight];
    weights = add_weight(weights, graph_.values[weights].data.reshape(convolution.weight_shape()));
    node_.op = convolution;
    keep(axes);
  }

  void keep_norm(int& axis) {
    const int place = target_ == Layout::nchw ? 1 : shape(x()).rank() - 1;
    if (shape(x()).rank() < 2) source_.blame(node_.origin, "a norm needs a batch axis");
    const Shape axes = with_axes_at({std::exchange(axis, place)}, place);
    const Features& features = held_[x()].features;
    for (size_t i = kWeight; i < node_.inputs.size(); ++i) reorder_weight(i, 0, features);
    keep(axes, 1, features);
  }
  void change(layers::BatchNorm& op) { keep_norm(op.axis); }
  void change(layers::GroupNorm& op) { keep_norm(op.axis); }

  void change(graph::LayerNorm& op) {
    std::sort(&op.axes[0], &op.axes[0] + op.axes.rank());
    const int first = shape(x()).rank() - op.axes.rank();
    const Shape axes = with_axes_at(op.axes, first);
    for (int i = 0; i < op.axes.rank(); ++i) op.axes[i] = first + i;
    keep(axes);
  }

  void keep_along(int& axis) {
    axis = held_axis(axis);
    keep_as_held();
  }
  void change(layers::Softmax& op) { keep_along(op.axis); }
  void change(graph::Gather& op) { keep_along(op.axis); }
  void change(graph::ArgExtreme& op) { keep_along(op.axis); }
  void change(graph::Copy& /*op*/) { keep_as_held(); }

  void change(graph::Reduce& op) {
    for (int i = 0; i < op.axes.rank(); ++i) op.axes[i] = held_axis(op.axes[i]);
    std::sort(&op.axes[0], &op.axes[0] + op.axes.rank());
    keep_as_held();
  }

  void change(graph::Slice& op) {
    for (Shape* numbers : {&op.start, &op.step, &op.shape})
      *numbers = permuted(*numbers, held_[x()].axes);
    keep_as_held();
  }

  void change(graph::Broadcast& op) {
    const Shape axes = leading_axes();
    op.shape = permuted(op.shape, axes);
    keep(axes);
  }

  /// An order of the first input in which these axes are among the spatial ones.
  std::optional<Shape> with_spatial(const Shape& wanted) const {
    const int rank = shape(x()).rank();
    for (const Shape& axes :
         {held_[x()].axes, image_axes(Layout::nchw, rank), image_axes(Layout::nhwc, rank)}) {
      const auto is_spatial = [&](int64_t axis) {
        return contains(spatial_indices(rank, target_), place_in(axes, axis));
      };
      if (has_spatial_axes(rank) && std::all_of(wanted.begin(), wanted.end(), is_spatial))
        return axes;
    }
    return std::nullopt;
  }

  void change(layers::Padding& op) {
    Shape padded;
    for (int axis = 0; axis < op.before.rank() && op.mode != PadMode::zeros; ++axis) {
      if (op.before[axis] + op.after[axis] > 0) padded.push_back(axis);
    }
    const Shape axes = with_spatial(padded).value_or(held_[x()].axes);
    for (Shape* numbers : {&op.before, &op.after}) *numbers = permuted(*numbers, axes);
    keep(axes);
  }

  void change(layers::Resize& op) {
    Shape resized;
    for (const auto& axis : op.axes) resized.push_back(axis.axis);
    const std::optional<Shape> axes = with_spatial(resized);
    if (!axes) source_.blame(node_.origin, "a port resizes only the spatial axes of a batch");
    const Shape sizes = permuted(shape(x()), *axes);
    std::vector<layers::Resize::ResizedAxis> all;
    for (const int64_t axis : spatial_indices(axes->rank(), target_))
      all.push_back({static_cast<int>(axis), sizes[static_cast<int>(axis)]});
    for (layers::Resize::ResizedAxis axis : op.axes) {
      axis.axis = place_in(*axes, axis.axis);
      all[axis.axis - all[0].axis] = axis;
    }
    op.axes = all;
    keep(*axes);
  }

  /// For a node of several inputs: the order of the largest, or of the result's readers.
  Shape leading_axes() const {
    const int rank = shape(result()).rank();
    ValueId largest = kNoValue;
    for (const ValueId id : node_.inputs) {
      if (!has_data(id) && shape(id).rank() == rank &&
          (largest == kNoValue || shape(id).elements() > shape(largest).elements()))
        largest = id;
    }
    return largest != kNoValue ? held_[largest].axes
                               : wishes_[result()].axes.value_or(all_axes(rank));
  }

  void change(graph::Arithmetic& /*op*/) {
    if (keeps_features_apart(node_)) return keep_as_held();
    keep(leading_axes(), node_.inputs.size());
  }

  void change(graph::Concat& op) {
    const Shape axes = leading_axes();
    Features features;
    const auto is_reordered = [&](ValueId id) { return !held_[id].features.empty(); };
    if (std::any_of(node_.inputs.begin(), node_.inputs.end(), is_reordered)) {
      for (const ValueId id : node_.inputs) {
        const int64_t first = std::ssize(features);
        for (int64_t i = 0; i < shape(id)[1]; ++i)
          features.push_back(first + (is_reordered(id) ? held_[id].features[i] : i));
      }
    }
    op.axis = place_in(axes, op.axis);
    keep(axes, node_.inputs.size(), features);
  }

  void change(layers::Reshape& /*op*/) {
    const Shape& from = shape(x());
    const Shape& to = shape(result());
    const Held& held = held_[x()];
    const Shape wished = wished_axes(result());
    const auto reshape = [&](ValueId input, const Shape& axes, Features features = {}) {
      hold(result(), axes, std::move(features));
      graph_.nodes.push_back(
          {layers::Reshape{permuted(to, axes)}, {input}, {result()}, node_.origin});
    };
    if (from == to) {
      held_[result()] = held;
      return;
    }
    if (from.elements() == 0) return reshape(held.id, all_axes(to.rank()));
    // The dense layer before has written its features in the order that was wished for.
    if (!held.features.empty()) return reshape(held.id, wished);

    // The caller's images may come in other sizes, so an axis of 1 there is like any other.
    const bool is_input = source_.values[x()].role == graph::Role::input;
    const Runs runs(from, to);
    const std::optional<Shape> carried = Runs::carry(held.axes, runs.before, runs.after, wished);
    if (carried && !is_input) return reshape(held.id, *carried);
    if (to.rank() == 2 && to[0] == from[0] && held.axes[0] == 0 &&
        wishes_[result()].takes_any_features)
      return reshape(held.id, all_axes(2), features_of(from, held.axes));
    const std::optional<Shape> needed =
        Runs::carry(wished, runs.after, runs.before, all_axes(from.rank()));
    if (needed && !is_input) return reshape(arranged(x(), *needed), wished);
    reshape(arranged(x(), all_axes(from.rank())), all_axes(to.rank()));
  }

  const graph::Graph& source_;
  const Layout target_;
  const Shape moved_ranks_;
  graph::Graph graph_;
  /// These two are by the source's values.
  std::vector<Held> held_;
  std::vector<Wish> wishes_;
  std::map<std::pair<ValueId, std::string>, ValueId> arrangements_;
  /// A copy of the source's node at hand, which is changed and then added.
  Node node_;
};

}  // namespace

graph::Graph change_layout(const graph::Graph& source, Layout target, const Shape& moved_ranks) {
  return LayoutChanger(source, target, moved_ranks).run();
}

}  // namespace transom::porting
