#pragma once

#include "graph/graph.hpp"
#include "network/onnx/model.hpp"

namespace transom::onnx {

/// Spells QLinearConv and its kin as DequantizeLinear, a float operator and QuantizeLinear. The
/// nodes must be in an order in which they can run, and stay so.
void expand_quantised_operators(Model& model);

/// Whether a written graph of any kind dequantises anything.
bool is_quantised(const graph::Graph& written);

/// For each value of a written graph, whether only layers read it, and as their weights.
std::vector<bool> find_layer_weights(const graph::Graph& written);

/// If this node, whose inputs are constants, dequantises 8-bit weights: takes their zero points
/// from them once, and has it lowered to nodes, so that no float copy need ever be made.
bool keep_quantised(graph::Graph& written, graph::Node& node);

}  // namespace transom::onnx
