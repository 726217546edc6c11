// Convolutions keep their images channels last, whatever the order of their axes. Transposes,
// slices and most reshapes are views of that memory, and other layers keep the order that they
// find.

#include <map>

#include "graph/passes/passes.hpp"
#include "tensor/strides.hpp"

namespace transom::graph {
namespace {

/// A segmenter's enlarged scores go only to the caller, or through what works best on planes. Such
/// a Resize gets row-major order, as a wish that its rule may follow.
void wish_for_planes(Graph& graph) {
  std::vector<bool> has_other_reader(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const ValueId result = node->outputs[0];
    const bool suits_planes = result != kNoValue && !has_other_reader[result];
    if (suits_planes && node->as<layers::Resize>())
      node->order = all_axes(graph.values[result].shape.rank());
    const bool keeps_planes = node->as<layers::Softmax>() || node->as<layers::Activation>();
    if (node->as<ArgExtreme>() || (suits_planes && keeps_planes && node->inputs.size() == 1))
      continue;
    for (const ValueId input : node->inputs) {
      if (input != kNoValue) has_other_reader[input] = true;
    }
  }
}

/// Of the batches that the graph's convolutions work on; where they differ, the highest.
int batch_rank(const Graph& graph) {
  std::optional<int> most;
  for (const Node& node : graph.nodes) {
    const auto* integers = node.as<IntegerConvolution>();
    if (const auto* convolution = integers ? &integers->convolution : node.as<Convolution>())
      most = std::max(most.value_or(0), convolution->geometry.spatial_axes);
  }
  return 2 + most.value_or(2);
}

class LayoutChooser {
 public:
  LayoutChooser(Graph graph, const KernelOptions& options)
      : graph_(std::move(graph)),
        options_(options),
        batch_rank_(batch_rank(graph_)),
        readers_(graph_.count_readers()),
        producers_(graph_.values.size()) {
    for (size_t i = 0; i < graph_.outputs.size(); ++i) ports_.emplace(graph_.outputs[i], i);
  }

  Graph run() {
    for (ValueId id = 0; id < graph_.values.size(); ++id) {
      Value& value = graph_.values[id];
      if (value.data.defined()) {
        value.strides = value.data.strides();
        value.owner = id;
      } else if (value.role == Role::input) {
        if (value.strides.rank() == 0)
          value.strides = dense_strides(value.shape, usual_order(value.shape));
        value.owner = id;
      }
    }
    std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    graph_.nodes.reserve(nodes.size() + graph_.inputs.size() + graph_.outputs.size());
    for (const auto& [id, port] : ports_) {
      if (graph_.values[id].owner == id) copy_to_caller(id, port, port >= graph_.forward_outputs);
    }
    for (Node& node : nodes) add(std::move(node));
    return std::move(graph_);
  }

 private:
  Shape usual_order(const Shape& shape) const {
    return shape.rank() == batch_rank_ && graph_.layout == Layout::nchw
               ? order_with_innermost(batch_rank_, 1)
               : all_axes(shape.rank());
  }

  Shape order_of(ValueId id) const {
    return memory_order(graph_.values[id].shape, graph_.values[id].strides);
  }

  void give_room(ValueId id, const Shape& order) {
    Value& value = graph_.values[id];
    value.strides = dense_strides(
        value.shape, order.rank() == value.shape.rank() ? order : all_axes(value.shape.rank()));
    value.owner = id;
  }

  ValueId add_copy(ValueId id, const Shape& order, Role role, size_t origin, bool is_gradient) {
    const Value& from = graph_.values[id];
    const Copy op{from.dtype, from.device};
    const ValueId copy = graph_.add({.shape = from.shape,
                                     .dtype = from.dtype,
                                     .device = from.device,
                                     .role = role,
                                     .origin = from.origin});
    give_room(copy, order);
    graph_.nodes.push_back({.op = op,
                            .inputs = {id},
                            .outputs = {copy},
                            .origin = origin,
                            .is_gradient = is_gradient,
                            .order = order});
    return copy;
  }

  void copy_to_caller(ValueId id, size_t port, bool is_gradient) {
    const Shape order =
        options_.single_call ? order_of(id) : all_axes(graph_.values[id].shape.rank());
    graph_.outputs[port] = add_copy(id, order, Role::output, graph_.values[id].origin, is_gradient);
  }

  /// The value itself if it has no gaps and is known to lie in this order, else such a copy.
  ValueId dense(ValueId id, const Shape& order, const Node& reader) {
    const Value& value = graph_.values[id];
    const Strides strides = dense_strides(value.shape, order);
    if (value.role != Role::input && same_strides(value.shape, value.strides, strides)) return id;
    std::vector<ValueId>& copies = copies_[id];
    for (const ValueId copy : copies) {
      if (same_strides(value.shape, graph_.values[copy].strides, strides)) return copy;
    }
    return copies.emplace_back(
        add_copy(id, order, Role::activation, reader.origin, reader.is_gradient));
  }

  bool is_callers(ValueId id) const {
    return id != kNoValue && graph_.values[id].role == Role::input;
  }

  bool try_view(Node& node) {
    const Operator& definition = definition_of(node.op);
    const auto view_of = [&](ValueId id) {
      return definition.view(node.op, graph_.values[id].shape, graph_.values[id].strides);
    };
    if (node.inputs[0] == kNoValue || node.outputs[0] == kNoValue ||
        graph_.values[node.outputs[0]].shape.elements() == 0 || !view_of(node.inputs[0]))
      return false;
    // The caller's strides are not known yet, so they cannot be viewed.
    if (is_callers(node.inputs[0]))
      node.inputs[0] = dense(node.inputs[0], order_of(node.inputs[0]), node);
    const std::optional<View> view = view_of(node.inputs[0]);
    if (!view) return false;
    const Value& source = graph_.values[node.inputs[0]];
    Value& result = graph_.values[node.outputs[0]];
    result.strides = view->strides;
    result.owner = source.owner;
    result.offset = source.offset + view->offset;
    return node.is_view = true;
  }

  /// Returns whether the node can write its first result to a tensor of the caller's.
  bool arrange(Node& node) {
    if (const auto* reshape = node.as<layers::Reshape>()) node.order = usual_order(reshape->shape);
    const LayoutNeeds needs = definition_of(node.op).layout({graph_, node}, options_);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      ValueId& input = node.inputs[i];
      if (input == kNoValue) continue;
      const int rank = graph_.values[input].shape.rank();
      if (i < 32 && (needs.dense_inputs >> i & 1) != 0) {
        const Shape order = i == 0 ? needs.first_input_order.value_or(needs.order) : needs.order;
        input = dense(input, order.rank() == rank ? order : all_axes(rank), node);
      } else if (is_callers(input) && !options_.single_call && !(needs.reorders && i == 0)) {
        input = dense(input, order_of(input), node);
      }
    }
    node.order = needs.order;
    for (const ValueId output : node.outputs) give_room(output, needs.order);
    return needs.takes_strided_output &&
           (needs.reorders || options_.single_call || needs.order == all_axes(needs.order.rank()));
  }

  /// It reads what the forward node read, and each gradient lies as its value does.
  void arrange_backward(Node& node, ValueId result) {
    const Node forward = graph_.nodes[producers_[result]];
    node.inputs.back() = dense(node.inputs.back(), forward.order, node);
    node.order = forward.order;
    for (size_t i = 0; i < forward.inputs.size(); ++i) {
      if (node.inputs[i] != kNoValue) node.inputs[i] = forward.inputs[i];
      if (i >= node.outputs.size() || node.outputs[i] == kNoValue) continue;
      give_room(node.outputs[i], order_of(forward.inputs[i]));
      if (graph_.values[forward.inputs[i]].role == Role::parameter)
        write_to_caller(node.outputs[i]);
    }
  }

  void write_to_caller(ValueId id) {
    if (ports_.contains(id) && readers_[id] == 1) graph_.values[id].role = Role::output;
  }

  void add(Node node) {
    if (const auto* backward = node.as<Backward>()) {
      arrange_backward(node, backward->forward);
    } else if (!try_view(node) && arrange(node)) {
      for (const ValueId output :
           std::span(node.outputs).first(options_.single_call ? node.outputs.size() : 1))
        write_to_caller(output);
    }
    const size_t index = graph_.nodes.size();
    graph_.nodes.push_back(std::move(node));
    for (size_t i = 0; i < graph_.nodes[index].outputs.size(); ++i) {
      const ValueId output = graph_.nodes[index].outputs[i];
      if (output == kNoValue) continue;
      producers_[output] = index;
      if (graph_.values[output].role == Role::output) continue;
      for (auto [port, end] = ports_.equal_range(output); port != end; ++port)
        copy_to_caller(output, port->second, graph_.nodes[index].is_gradient);
    }
  }

  Graph graph_;
  const KernelOptions& options_;
  int batch_rank_;
  std::vector<int> readers_;
  std::vector<size_t> producers_;
  /// The places of a value among the graph's outputs.
  std::multimap<ValueId, size_t> ports_;
  std::map<ValueId, std::vector<ValueId>> copies_;
};

}  // namespace

Graph choose_layouts(Graph graph, const KernelOptions& options) {
  wish_for_planes(graph);
  return LayoutChooser(std::move(graph), options).run();
}

}  // namespace transom::graph
