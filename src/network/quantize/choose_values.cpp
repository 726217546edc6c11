#include <set>

#include "dialects/call/syntax.hpp"
#include "network/quantize/steps.hpp"

namespace transom::onnx {
namespace {

using call::is_among;

// Runtimes do these on codes, if their results have the scale of their first input.
bool only_moves(const NodeProto& node) {
  if (node.op == "Resize") return node.text("mode", "nearest") == "nearest";
  if (node.op == "MaxPool") return node.outputs.size() == 1;
  return is_among(node.op, "Reshape Flatten Squeeze Unsqueeze Transpose Slice Split Identity");
}

/// Whether it can work on codes, given that these inputs are codes.
bool takes_codes(const NodeProto& node, const std::set<std::string>& coded) {
  const auto is_coded = [&](const std::string& name) { return coded.contains(name); };
  if (is_among(node.op, "Add Mul Concat")) return std::ranges::all_of(node.inputs, is_coded);
  return is_coded(node.inputs[0]) &&
         (only_moves(node) ||
          is_among(
              node.op,
              "Relu Clip LeakyRelu Elu Selu Sigmoid HardSigmoid Swish HardSwish Tanh Gelu Mish "
              "AveragePool GlobalAveragePool ReduceMean"));
}

}  // namespace

Readers find_readers(const Model& model) {
  Readers readers;
  for (const ValueInfo& output : model.outputs) readers[output.name].push_back(nullptr);
  for (const NodeProto& node : model.nodes) {
    for (const std::string& name : node.inputs) readers[name].push_back(&node);
    for (const std::string& name : node.outputs) readers.try_emplace(name);
  }
  return readers;
}

bool is_product(const NodeProto& node) {
  return is_among(node.op, "Conv ConvTranspose Gemm MatMul");
}

std::optional<int> channel_axis_of_weights(const Model& model, const NodeProto& node) {
  if (!is_product(node) || model.initializers.contains(node.inputs[0])) return std::nullopt;
  const auto found = model.initializers.find(node.inputs[1]);
  if (found == model.initializers.end() || found->second.dtype() != DType::float32 ||
      found->second.elements() == 0 || (node.op == "MatMul" && found->second.rank() != 2))
    return std::nullopt;
  return node.op == "Conv" || node.integer("transB", 0) != 0 ? 0 : 1;
}

const NodeProto* clip_after(const NodeProto& node, const Readers& readers) {
  const std::vector<const NodeProto*>& own = readers.at(node.outputs[0]);
  const bool is_clipped = own.size() == 1 && own[0] != nullptr && is_among(own[0]->op, "Relu Clip");
  return is_clipped && is_among(node.op, "Conv ConvTranspose Gemm MatMul Add") ? own[0] : nullptr;
}

ScaleSources choose_values(const Model& model) {
  // What follows the last layers stays in float: scores and boxes would lose most, and cost little.
  std::set<std::string> before_a_layer;
  std::set<std::string> layer_inputs;
  const auto leads_on = [&](const std::string& name) { return before_a_layer.contains(name); };
  for (auto node = model.nodes.rbegin(); node != model.nodes.rend(); ++node) {
    const bool is_layer = channel_axis_of_weights(model, *node).has_value();
    if (is_layer) layer_inputs.insert(node->inputs[0]);
    if (is_layer || (node->op != "Shape" && std::ranges::any_of(node->outputs, leads_on)))
      before_a_layer.insert(node->inputs.begin(), node->inputs.end());
  }

  const Readers readers = find_readers(model);
  ScaleSources sources;
  std::set<std::string> coded;
  if (const std::string& input = model.inputs[0].name; layer_inputs.contains(input))
    coded.insert(sources[input] = input);
  for (const NodeProto& node : model.nodes) {
    const bool gives_codes = channel_axis_of_weights(model, node) || takes_codes(node, coded);
    for (const std::string& name : node.outputs) {
      if (name.empty() || !(layer_inputs.contains(name) || (gives_codes && leads_on(name))))
        continue;
      coded.insert(name);
      if (clip_after(node, readers) != nullptr) continue;
      sources[name] = gives_codes && only_moves(node) ? sources.at(node.inputs[0]) : name;
    }
  }
  return sources;
}

}  // namespace transom::onnx
