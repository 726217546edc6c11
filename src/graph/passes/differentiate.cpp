#include "graph/backprop.hpp"
#include "graph/passes/passes.hpp"
#include "runtime/fail.hpp"
#include "tensor/strides.hpp"

namespace transom::graph {

bool Backprop::wants(size_t index) const {
  const ValueId id = node().input(index);
  return id != kNoValue && needs_gradient_[id];
}

Symbol Backprop::gradient() {
  if (own_gradient_.is_given()) return own_gradient_;
  Symbol gradient = gradient_after_post_ops();
  const std::vector<PostOp> steps = node().post_ops;
  size_t operand = node().inputs.size();
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (step->has_operand()) --operand;
    if (step->is_clip() && step == steps.rbegin()) {
      gradient = builder.add(ActivationGradient{step->activation}, {gradient, output()});
    } else if (step->is(Binary::multiply) && !needs_gradient_[node().inputs[operand]]) {
      gradient =
          builder.combine(Binary::multiply, gradient, builder.symbol(node().inputs[operand]));
    } else if (!step->is(Binary::add)) {
      fail("a fused {} has no gradient", name_of(*step));
    } else if (needs_gradient_[node().inputs[operand]]) {
      give(operand, gradient);
    }
  }
  return own_gradient_ = gradient;
}

void Backprop::give(size_t index, Symbol gradient) {
  const ValueId id = node().inputs[index];
  const Shape shape = builder.graph.values[id].shape;
  Shape repeated;
  for (int axis = 0, own = shape.rank() - gradient.shape.rank(); axis < gradient.shape.rank();
       ++axis, ++own) {
    if (gradient.shape[axis] != (own < 0 ? 1 : shape[own])) repeated.push_back(axis);
  }
  gradient = builder.reshape(builder.reduce(Reduction::sum, gradient, repeated), shape);
  Symbol& sum = gradients_[id];
  sum = sum.is_given() ? builder.combine(Binary::add, sum, gradient) : gradient;
}

void Backprop::add_backward(Saved saved, const Symbol& gradient) {
  Node backward{.op = Backward{node().outputs[0], saved.in_place},
                .origin = node().origin,
                .is_gradient = true};
  for (const auto& [ids, mask] :
       {std::pair(&node().inputs, saved.inputs), std::pair(&node().outputs, saved.outputs)}) {
    for (size_t i = 0; i < ids->size(); ++i)
      backward.inputs.push_back(i < 32 && (mask >> i & 1) != 0 ? (*ids)[i] : kNoValue);
  }
  backward.inputs.push_back(builder.id_of(gradient));
  for (size_t i = 0; i < inputs(); ++i) {
    const bool is_skipped = i < 32 && (saved.skipped >> i & 1) != 0;
    backward.outputs.push_back(
        wants(i) && !is_skipped
            ? builder.graph.add({.shape = input(i).shape, .origin = node().origin})
            : kNoValue);
  }
  const std::vector<ValueId> results = backward.outputs;
  builder.graph.nodes.push_back(std::move(backward));
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i] != kNoValue) give(i, builder.symbol(results[i]));
  }
}

void Backprop::differentiate_as(const Op& op) {
  node().op = op;
  const ResultTypes types = definition_of(op).infer({builder.graph, node()});
  for (size_t i = node().outputs.size(); i < types.size(); ++i) {
    node().outputs.push_back(builder.graph.add(
        {.shape = types[i].shape, .dtype = types[i].dtype, .origin = node().origin}));
  }
  definition_of(op).differentiate(op, *this);
}

std::vector<bool> find_dependents(const Graph& graph, std::span<const ValueId> wanted) {
  std::vector<bool> needs_gradient(graph.values.size());
  for (const ValueId id : wanted) needs_gradient[id] = true;
  for (const Node& node : graph.nodes) {
    const bool depends = std::any_of(node.inputs.begin(), node.inputs.end(), [&](ValueId id) {
      return id != kNoValue && needs_gradient[id];
    });
    for (const ValueId id : node.outputs)
      needs_gradient[id] = depends && graph.values[id].dtype == DType::float32;
  }
  return needs_gradient;
}

Graph differentiate(Graph graph, std::span<const ValueId> wanted) {
  const std::vector<bool> needs_gradient = find_dependents(graph, wanted);
  Symbols gradients(graph.values.size());
  Builder builder(std::move(graph));
  builder.in_gradient = true;
  const size_t forward_nodes = builder.graph.nodes.size();
  for (const ValueId output : builder.graph.outputs) {
    const Symbol given =
        builder.add_value({.shape = builder.graph.values[output].shape, .role = Role::input});
    builder.graph.inputs.push_back(given.id);
    gradients[output] = gradients[output].is_given()
                            ? builder.combine(Binary::add, gradients[output], given)
                            : given;
  }
  for (size_t index = forward_nodes; index-- > 0;) {
    const Node node = builder.graph.nodes[index];  // A copy, as the rule adds nodes.
    const ValueId result = node.outputs[0];
    const auto has_gradient = [&](ValueId id) {
      return id < gradients.size() && needs_gradient[id] && gradients[id].is_given();
    };
    if (std::any_of(node.outputs.begin() + 1, node.outputs.end(), has_gradient))
      builder.graph.blame(node.origin, "only its first result has a gradient");
    if (!needs_gradient[result] || !gradients[result].is_given() ||
        gradients[result].shape.elements() == 0)
      continue;
    builder.origin = node.origin;
    try {
      Backprop backprop(builder, index, needs_gradient, gradients);
      const auto own = std::span(node.inputs).first(node.own_inputs());
      if (std::any_of(own.begin(), own.end(),
                      [&](ValueId id) { return id != kNoValue && needs_gradient[id]; })) {
        definition_of(node.op).differentiate(node.op, backprop);
      } else {
        backprop.gradient();
      }
    } catch (const Error& error) {
      builder.graph.blame(node.origin, error.what());
    }
  }
  for (const ValueId id : wanted) {
    const Shape shape = builder.graph.values[id].shape;
    builder.graph.outputs.push_back(builder.id_of(
        gradients[id].is_given() ? gradients[id] : builder.broadcast(scalar(0), shape)));
  }
  builder.graph.forward_outputs = builder.graph.outputs.size() - wanted.size();
  return remove_dead_nodes(std::move(builder.graph));
}

}  // namespace transom::graph
