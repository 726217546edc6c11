#pragma once

#include <optional>

#include "graph/passes/rewriter.hpp"

// The parts of the pass `use_integers` that concern layers with weights.

namespace transom::graph {

/// A float value as the codes that it was made of.
struct Coded {
  Symbol codes;
  Quantisation quantisation;
};

/// Nothing unless a `Dequantise` makes the value.
std::optional<Coded> coded(Rewriter& graph, ValueId id);

/// A convolution or a dense layer with a coded input and quantised weights, as an
/// `IntegerConvolution` that gives float32. Nothing for any other node, or if its sums may not fit.
std::optional<Symbol> as_integer_layer(Rewriter& graph, const Node& node,
                                       const KernelOptions& options);

/// A cast to int32 of such a layer's rounded result, as the sums themselves if its scales are 1.
std::optional<Symbol> as_exact_sums(Rewriter& graph, const Node& node);

/// Turns each `CodeMap` into a step or a range of the node before it, where it can.
Graph fuse_code_steps(Graph graph);

}  // namespace transom::graph
