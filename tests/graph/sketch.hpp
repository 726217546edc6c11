#pragma once

#include <gmock/gmock.h>

#include "dialects/onnx.hpp"
#include "graph/builder.hpp"
#include "graph/executor.hpp"
#include "graph/passes/passes.hpp"
#include "support/cases.hpp"
#include "transom/torch.hpp"

namespace transom::test {

using graph::Graph;
using graph::Symbol;

inline size_t spatial_axes(const Symbol& batch) {
  return batch.shape.rank() - 2;
}

/// These numbers, and then `side` for each spatial axis of a batch.
inline Shape with_sides(const Symbol& batch, Shape first, int64_t side) {
  for (size_t i = 0; i < spatial_axes(batch); ++i) first.push_back(side);
  return first;
}

/// Builds a small graph on one input. Its weights are seeded, and have the given role.
class Sketch : public graph::Builder {
 public:
  explicit Sketch(const Shape& input = {2, 8, 6, 6}, graph::Role role = graph::Role::constant)
      : x(add_value({.shape = input, .role = graph::Role::input, .name = "x"})), role_(role) {
    graph.inputs = {x.id};
    learned = graph.inputs;
  }

  Symbol weight(const Shape& shape, double low = -0.3, double high = 0.3) {
    Symbol made = add_value({.shape = shape,
                             .role = role_,
                             .data = Tensor::random(shape, graph.values.size(), low, high)});
    if (role_ == graph::Role::parameter) learned.push_back(made.id);
    return made;
  }

  Symbol conv(const Symbol& from, int64_t size = 3, int64_t padding = 1, int64_t groups = 1) {
    const Symbol filters = weight(with_sides(from, {8, from.shape[1] / groups}, size));
    const onnx::WindowAttributes window{.pads = std::vector(2 * spatial_axes(from), padding),
                                        .group = groups};
    return add(onnx::resolve_conv(from.shape, filters.shape, window), {from, filters, weight({8})});
  }

  Symbol batch_norm(const Symbol& from, int axis = 1) {
    const Shape channels{from.shape[axis]};
    if (role_ == graph::Role::parameter)
      return add(layers::BatchNorm{.axis = axis, .epsilon = 0.1, .training = true},
                 {from, weight(channels, 0.5, 1), weight(channels)});
    return add(layers::BatchNorm{axis, 0.1}, {from, weight(channels), weight(channels),
                                              weight(channels), weight(channels, 0.5, 1)});
  }

  Symbol relu(const Symbol& from) { return map(layers::Activation::relu(), from); }
  Symbol sum(const Symbol& a, const Symbol& b) { return combine(Binary::add, a, b); }
  Symbol times(const Symbol& a, const Symbol& b) { return combine(Binary::multiply, a, b); }
  Symbol max_pool(const Symbol& from) {
    const std::vector<int64_t> twos(spatial_axes(from), 2);
    return add(
        onnx::resolve_pool(Pooling::Kind::max, from.shape, {.kernel_shape = twos, .strides = twos}),
        {from});
  }

  Graph ending_in(const graph::Symbols& outputs) {
    for (const Symbol& output : outputs) graph.outputs.push_back(id_of(output));
    return graph;
  }

  const Symbol x;
  /// The input and the parameters.
  std::vector<graph::ValueId> learned;

 private:
  graph::Role role_;
};

/// Runs a planned graph on seeded inputs, forwards and then backwards if it has gradients.
inline std::vector<Tensor> run_planned(const Graph& graph,
                                       const graph::KernelOptions& options = {}) {
  std::vector<Tensor> inputs;
  inputs.reserve(graph.inputs.size());
  for (const graph::ValueId id : graph.inputs)
    inputs.push_back(Tensor::random(graph.values[id].shape, inputs.size()));
  std::vector<Tensor> outputs;
  outputs.reserve(graph.outputs.size());
  for (const graph::ValueId id : graph.outputs)
    outputs.push_back(Tensor::empty(graph.values[id].shape));
  const graph::Executor executor(graph, options);
  graph::Executor::Memory memory;
  executor.run(inputs, outputs, memory);
  executor.run(inputs, outputs, memory, {.backward = true});
  return outputs;
}

/// Runs each node as it stands, on the plain kernels, and shares no memory.
inline std::vector<Tensor> run_plainly(Graph graph) {
  return run_planned(plan_memory(choose_layouts(std::move(graph)), /*keeps_forward_values=*/true),
                     {.plain = true});
}

inline void expect_close(const std::vector<Tensor>& results, const std::vector<Tensor>& wanted,
                         double tolerance = 2e-5) {
  ASSERT_EQ(results.size(), wanted.size());
  for (size_t i = 0; i < results.size(); ++i)
    EXPECT_LE(relative_error(results[i], wanted[i]), tolerance) << "output " << i;
}

/// Each node's operator, without attributes, and what it took in.
inline std::vector<std::string> outline(const Graph& graph) {
  std::vector<std::string> lines;
  for (const graph::Node& node : graph.nodes) {
    const std::string text = graph::describe({graph, node});
    lines.push_back(text.substr(0, text.find('[')) + node.folded);
    for (const PostOp& post_op : node.post_ops)
      lines.back() += " + " + std::string(graph::name_of(post_op));
  }
  return lines;
}

/// Checks that a pass keeps the results, and returns the outline of what it makes.
template <class Pass>
std::vector<std::string> after(const Pass& pass, const Graph& graph) {
  const Graph changed = pass(graph);
  expect_close(run_planned(plan_memory(choose_layouts(changed))), run_plainly(graph));
  return outline(changed);
}

}  // namespace transom::test
