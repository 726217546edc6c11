#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "graph/operator.hpp"

// Each pass takes a graph and gives a graph, and is in the file of its name. Those that rewrite
// leave no node that nothing reads.

namespace transom::graph {

/// Drops the nodes that no output depends on.
Graph remove_dead_nodes(Graph graph);

/// Computes what reads only constants, for weights that became those after lowering.
Graph fold_frozen_weights(Graph graph);

/// Turns what lies between a `Dequantise` and a `Quantise` into operators on codes, where there are
/// any, and fuses those. The options give the cache that remembers what the weights prove.
Graph use_integers(Graph graph, const KernelOptions& options = {});

/// Moves transposes past elementwise operators and padding, so that they meet and cancel, and do
/// not stand between nodes that could be fused.
Graph sink_transposes(Graph graph);

/// Replaces what exporters spell out, such as `x * sigmoid(x)`, with the one operator that it is.
Graph recognise_operators(Graph graph);

/// Has a concatenation that begins with all the parts of an earlier one, as in DenseNet, read that
/// one instead. It can then hold the earlier one in place.
Graph nest_concatenations(Graph graph);

/// Lets convolutions and averages pad for themselves, and folds constant scales and shifts of each
/// channel into the convolution or the group norm before them. A dense layer takes its bias.
Graph fold_into_convolutions(Graph graph);

/// Turns elementwise nodes into post-ops of the nodes before them.
Graph fuse(Graph graph);
/// The same where no gradient of `wanted` passes. Elsewhere, only where the gradient can do without
/// the value in between.
Graph fuse_for_training(Graph graph, std::span<const ValueId> wanted);
/// The same for the backward pass, which leaves the forward nodes as they are.
Graph fuse_gradients(Graph graph);

/// Marks the values that come from a ReLU. Convolutions expect to skip the zeros in those.
Graph find_zeros(Graph graph);

/// For each value, whether it is one of `wanted` or is computed from one in float32.
std::vector<bool> find_dependents(const Graph& graph, std::span<const ValueId> wanted);

/// Appends the backward pass. The graph gains an input for the gradient of each output, and an
/// output for the gradient of each of `wanted`.
Graph differentiate(Graph graph, std::span<const ValueId> wanted);

/// Gives each value its strides, turns what it can into views, and adds copies where a kernel
/// needs another order in memory. An input that has strides already keeps them. The caller must
/// give the gradient of a parameter the strides of that parameter.
Graph choose_layouts(Graph graph, const KernelOptions& options = {});

/// Has nodes write their results straight into the concatenation that reads them.
Graph place_parts(Graph graph, const KernelOptions& options = {});

/// Joins layers that run faster depth first into chains. That changes no bit of any result, so it
/// may depend on the threads and on the size of a core's own cache.
Graph form_chains(Graph graph, double cache_bytes);

/// Gives each activation its place in the arena, by liveness, so a backward pass overwrites what
/// the forward pass left. With `keeps_forward_values` it does not, and can run again.
Graph plan_memory(Graph graph, bool keeps_forward_values = false);

/// Is shown the graph after each pass, with the name of that pass.
using PassObserver = std::function<void(std::string_view pass, const Graph& graph)>;

/// All the passes, from a lowered graph to one that the executor runs fast.
Graph optimise(Graph graph, const KernelOptions& options = {}, const PassObserver& observer = {});
/// The same with the gradients of `wanted`, which need not be all the parameters. Frozen ones
/// should be constants: what reads only those is optimised as for inference.
Graph optimise_for_training(Graph graph, std::span<const ValueId> wanted,
                            const KernelOptions& options = {}, const PassObserver& observer = {});

}  // namespace transom::graph
