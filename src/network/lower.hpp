#pragma once

#include <optional>
#include <span>

#include "graph/builder.hpp"
#include "network/definition.hpp"

// From operators as frameworks spell them to the graph's own, for inputs of known shapes.

namespace transom::network {

enum class Mode : uint8_t {
  /// The weights are constants.
  inference,
  /// The same results from weights that change between runs.
  evaluation,
  /// Dropout drops, and batch norm uses the statistics of the batch.
  training,
};

/// A parameter or a statistic of a lowered graph.
struct Weight {
  graph::ValueId id = graph::kNoValue;
  /// Its name is the part after the layer's, such as "bias". Empty for one that came with the
  /// graph.
  Parameter parameter;
  /// Of the layer that reads it.
  size_t origin = 0;
  Shape layer_input;
  bool belongs_to_norm = false;
  /// That layer, if it is a call.
  std::optional<Call> call;
};

/// The first layer that does not fit.
struct Mismatch {
  size_t origin = 0;
  Shape input;
  /// Names the layer's place and the cause.
  std::string message;
};

struct Lowered {
  /// Up to the mismatch, if there is one, and then without outputs.
  graph::Graph graph;
  /// In the order of their first use. A call's weights have no data until they are bound.
  std::vector<Weight> weights;
  std::optional<Mismatch> mismatch;
  std::shared_ptr<const WeightNames> weight_names;

  const graph::Value& output(size_t index = 0) const { return graph.values[graph.outputs[index]]; }
};

/// Stand-ins for the network's inputs, which take no memory: the first has the given shape, and the
/// others their declared one, with a free size taken from the same axis of the first.
std::vector<Tensor> blank_inputs(const Definition& network, const Shape& first);

/// Throws if the inputs are not as the network declares them.
void check_inputs(const std::vector<Port>& ports, std::span<const Tensor> inputs);

/// Reads the elements of settings alone, so its cost does not depend on the other inputs' sizes.
Lowered try_lower(const Definition& network, std::span<const Tensor> inputs,
                  Mode mode = Mode::inference);
/// Throws the mismatch, if there is one.
Lowered lower(const Definition& network, std::span<const Tensor> inputs,
              Mode mode = Mode::inference);
inline Lowered lower(const Definition& network, const Shape& input, Mode mode = Mode::inference) {
  return lower(network, blank_inputs(network, input), mode);
}

/// What the first output of a lowered graph comes from, behind any nodes that only move or average
/// values.
FinalActivation final_activation(const graph::Graph& graph);

/// The pass that makes the weights of a written graph constants, and computes once, for all shapes
/// of input, the nodes that read nothing else. What fails or takes too much is left for lowering.
graph::Graph fold_constants(graph::Graph written, const graph::Budget& budget);

}  // namespace transom::network
