#pragma once

#include "graph/builder.hpp"

namespace transom::graph {

/// What an operator's `differentiate` works with: one node of the forward pass, and the gradient of
/// its first result. passes/differentiate.cpp defines it.
class Backprop {
 public:
  Backprop(Builder& graph, size_t node, const std::vector<bool>& needs_gradient, Symbols& gradients)
      : builder(graph), index_(node), needs_gradient_(needs_gradient), gradients_(gradients) {}

  Builder& builder;

  Symbol input(size_t index = 0) const { return builder.symbol(node().input(index)); }
  /// The first is the result of the post-ops, so a rule that reads it must not get any.
  Symbol output(size_t index = 0) const { return builder.symbol(node().outputs[index]); }
  size_t inputs() const { return node().own_inputs(); }
  NodeRef forward() const { return {builder.graph, node()}; }
  /// Whether anyone needs the gradient of that input.
  bool wants(size_t index) const;

  /// The gradient of the operator's own result. The first call takes it back through the post-ops,
  /// whose operands then get theirs.
  Symbol gradient();
  /// For a backward kernel that deals with the post-ops itself.
  Symbol gradient_after_post_ops() const { return gradients_[node().outputs[0]]; }

  /// Adds to the gradient of an input, summing over the axes along which that was broadcast.
  void give(size_t index, Symbol gradient);

  /// Bit `i` is set if a backward kernel reads input or output `i` of the forward node.
  struct Saved {
    uint32_t inputs = 0;
    uint32_t outputs = 0;
    /// The kernel may write the first input's gradient over that input, or over the given gradient.
    bool in_place = false;
    /// Bit `i` is set if the rule gives input `i` its gradient in another way.
    uint32_t skipped = 0;
  };
  /// Has the operator's `backward` kernel work out the gradients that are wanted. Each gradient has
  /// no gaps, and lies in memory in the order of its value.
  void add_backward(Saved saved, const Symbol& gradient);

  /// Replaces the forward operator with one that has further results, and takes its gradient.
  void differentiate_as(const Op& op);

 private:
  Node& node() const { return builder.graph.nodes[index_]; }

  size_t index_;
  const std::vector<bool>& needs_gradient_;
  Symbols& gradients_;
  Symbol own_gradient_;
};

}  // namespace transom::graph
