#include "network/lower.hpp"

namespace transom::network {

FinalActivation final_activation(const graph::Graph& graph) {
  using Kind = layers::Activation::Kind;
  const std::vector<size_t> producers = graph.find_producers();
  const auto is_made_by = [&](graph::ValueId id, Kind kind) {
    const auto* activation = producers[id] == graph::kNoValue
                                 ? nullptr
                                 : graph.nodes[producers[id]].as<layers::Activation>();
    return activation != nullptr && activation->kind == kind;
  };
  for (graph::ValueId id = graph.outputs[0]; producers[id] != graph::kNoValue;) {
    const graph::Node& node = graph.nodes[producers[id]];
    const auto* softmax = node.as<layers::Softmax>();
    // Some exporters spell a softmax out, as exponentials over their sum.
    const bool divides =
        node.as<graph::Arithmetic>() && node.as<graph::Arithmetic>()->kind == Binary::divide;
    if ((softmax && !softmax->logarithm) || (divides && is_made_by(node.inputs[0], Kind::exp)))
      return FinalActivation::softmax;
    if (is_made_by(id, Kind::sigmoid) || is_made_by(id, Kind::hard_sigmoid))
      return FinalActivation::sigmoid;
    const auto* dropout = node.as<layers::Dropout>();
    const auto* reduce = node.as<graph::Reduce>();
    const bool keeps_meaning =
        node.as<graph::Copy>() || node.as<graph::Quantise>() || node.as<graph::Dequantise>() ||
        node.as<layers::Reshape>() || node.as<graph::Transpose>() || node.as<graph::Slice>() ||
        node.as<Pooling>() || (dropout && !dropout->training) ||
        (reduce && (reduce->kind == Reduction::mean || reduce->kind == Reduction::max ||
                    reduce->kind == Reduction::min));
    if (!keeps_meaning) break;
    id = node.inputs[0];
  }
  return FinalActivation::none;
}

}  // namespace transom::network
