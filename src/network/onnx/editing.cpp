#include "network/onnx/editing.hpp"

#include <algorithm>

#include "dialects/call/constants.hpp"
#include "io/messages.hpp"
#include "network/onnx/writer.hpp"

namespace transom::onnx {
namespace {

std::vector<ValueInfo> value_infos(const graph::Graph& graph, const std::vector<Port>& ports,
                                   const std::vector<graph::ValueId>& ids) {
  std::vector<ValueInfo> infos;
  infos.reserve(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    infos.push_back({.name = graph.values[ids[i]].name,
                     .element_type = element_type_of(ports[i].dtype),
                     .shape = ports[i].shape});
  }
  return infos;
}

std::set<std::string> names_in(const Model& model) {
  std::set<std::string> names;
  for (const ValueInfo& input : model.inputs) names.insert(input.name);
  for (const auto& [name, tensor] : model.initializers) names.insert(name);
  for (const NodeProto& node : model.nodes) names.insert(node.outputs.begin(), node.outputs.end());
  return names;
}

bool reads_booleans(const NodeProto& node, size_t input) {
  return call::is_among(node.op, "Not And Or Xor") || (node.op == "Where" && input == 0) ||
         (node.op == "Dropout" && input == 2);
}

}  // namespace

int64_t element_type_of(DType dtype) {
  int64_t type = 1;
  while (type < kLastHeldType && dtype_from(type) != dtype) ++type;
  return type;
}

Model model_of(const network::Definition& network) {
  const graph::Graph& graph = network.graph;
  Model model{.inputs = value_infos(graph, network.inputs, graph.inputs),
              .outputs = value_infos(graph, network.outputs, graph.outputs),
              .metadata = network.metadata};
  for (const graph::Value& value : graph.values) {
    if (!value.data.defined()) continue;
    model.initializers[value.name] = value.data;
    if (value.role == graph::Role::constant) model.constants.insert(value.name);
  }
  for (const graph::Node& node : graph.nodes) {
    model.nodes.push_back(
        *std::get<std::shared_ptr<const NodeProto>>(node.as<graph::Written>()->form));
    model.opset = model.nodes.back().opset;
  }
  return model;
}

FreshNames::FreshNames(const Model& model) : taken_(names_in(model)) {}

std::string FreshNames::fresh(const std::string& wish) {
  std::string name = wish;
  while (!taken_.insert(name).second) name = fmt::format("{}_{}", wish, ++clashes_);
  return name;
}

void set_input(Model& model, NodeProto& node, size_t index, const Tensor& values) {
  std::string name = node.inputs[index];
  int64_t readers = 0;
  for (const NodeProto& other : model.nodes)
    readers += std::count(other.inputs.begin(), other.inputs.end(), name);
  if (readers > 1 || !model.initializers.contains(name)) {
    name = FreshNames(model).fresh(fmt::format("{}.input{}", node.outputs[0], index));
  }
  model.constants.erase(name);
  model.initializers[node.inputs[index] = name] = values;
}

void untie_weights(Model& model) {
  for (NodeProto& node : model.nodes) {
    if (node.op != "Identity" || model.constants.contains(node.inputs[0])) continue;
    const auto found = model.initializers.find(node.inputs[0]);
    if (found != model.initializers.end())
      model.initializers[std::exchange(node.outputs[0], "")] = found->second;
  }
}

void remove_unread(Model& model) {
  std::set<std::string> read;
  for (const ValueInfo& output : model.outputs) read.insert(output.name);
  const auto is_read = [&](const std::string& name) {
    return !name.empty() && read.contains(name);
  };
  const auto is_needed = [&](const NodeProto& node) {
    return std::any_of(node.outputs.begin(), node.outputs.end(), is_read);
  };
  for (auto node = model.nodes.rbegin(); node != model.nodes.rend(); ++node) {
    if (is_needed(*node)) read.insert(node->inputs.begin(), node->inputs.end());
  }
  std::erase_if(model.nodes, std::not_fn(is_needed));
  std::erase_if(model.initializers, [&](const auto& entry) { return !is_read(entry.first); });
}

std::string to_file(Model model) {
  std::set<std::string> booleans;
  for (NodeProto& node : model.nodes) {
    // An If was taken apart when it was read, and another domain's version is not kept.
    if (node.op == "If" || strings::contains(node.op, "."))
      fail("a model with the operator {} cannot be written back to ONNX", excerpt(node.op));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (reads_booleans(node, i)) booleans.insert(node.inputs[i]);
    }
    if (node.op != "Cast") continue;
    // Floats of 16 bits have become float32.
    const std::optional<DType> cast = dtype_from(node.integer("to", 0));
    if (cast && computed_type(*cast) != *cast) node.attributes["to"].integers = {kFloatType};
  }
  return serialise(model, booleans);
}

}  // namespace transom::onnx
