#include "network/lower.hpp"
#include "network/onnx/operators.hpp"
#include "network/onnx/quantisation.hpp"

namespace transom::network {

graph::Graph fold_constants(graph::Graph written, const graph::Budget& budget) {
  const auto is_constant = [&](graph::ValueId id) {
    return id == graph::kNoValue || written.values[id].role == graph::Role::constant;
  };
  const auto settle = [](graph::Value& value, const Tensor& data) {
    value = {.shape = data.shape(),
             .dtype = data.dtype(),
             .role = graph::Role::constant,
             .name = value.name,
             .data = data};
  };
  graph::Builder builder({}, budget);
  // These keep views of views one step from their memory.
  graph::Symbols symbols(written.values.size());
  for (graph::ValueId id = 0; id < symbols.size(); ++id) {
    const Tensor data = written.values[id].data;
    if (!data.defined()) continue;
    settle(written.values[id], data);
    symbols[id] = graph::Symbol::of(data);
  }
  const std::vector<bool> are_weights = onnx::find_layer_weights(written);
  for (graph::Node& node : written.nodes) {
    if (!std::all_of(node.inputs.begin(), node.inputs.end(), is_constant)) continue;
    graph::Symbols inputs;
    for (const graph::ValueId id : node.inputs)
      inputs.push_back(id == graph::kNoValue ? graph::Symbol() : symbols[id]);
    try {
      if (are_weights[node.outputs[0]] && onnx::keep_quantised(written, node)) {
        builder.budget.spend(inputs[0].shape.elements());
        continue;
      }
      const auto& proto =
          std::get<std::shared_ptr<const onnx::NodeProto>>(node.as<graph::Written>()->form);
      const graph::Symbols results = onnx::lower_node(*proto, inputs, builder, /*training=*/false);
      if (!results[0].is_given()) continue;  // It lies in a branch that is not taken.
      for (size_t i = 0; i < node.outputs.size(); ++i)
        settle(written.values[node.outputs[i]], (symbols[node.outputs[i]] = results.at(i)).known);
    } catch (const Error&) {
      break;
    }
    node.outputs.clear();
  }
  std::erase_if(written.nodes, [](const graph::Node& node) { return node.outputs.empty(); });
  const std::vector<int> readers = written.count_readers();
  // Every plan copies every constant. With one owner, that touches one counter and not hundreds.
  const auto owner = std::make_shared<std::vector<Tensor>>();
  for (graph::ValueId id = 0; id < readers.size(); ++id) {
    Tensor& data = written.values[id].data;
    if (readers[id] == 0) data = {};
    if (!data.defined()) continue;
    owner->push_back(data);
    data = Tensor::wrap(data.raw_data(), data.dtype(), data.shape(), data.strides(), {}, owner);
  }
  return written;
}

}  // namespace transom::network
