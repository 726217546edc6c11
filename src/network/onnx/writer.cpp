#include "network/onnx/writer.hpp"

#include <protozero/pbf_writer.hpp>

#include "io/bytes.hpp"
#include "network/onnx/model.hpp"
#include "runtime/fail.hpp"
#include "runtime/memory_limit.hpp"
#include "transom/runtime.hpp"

namespace transom::onnx {
namespace {

using protozero::pbf_writer;

// The first opset that pads circularly, and the version of the format that came with it.
constexpr int64_t kOpset = 19;
constexpr int64_t kIrVersion = 9;
// Protobuf reads no message of 2 GiB; the nodes take far less than the rest.
constexpr int64_t kMaxWeightBytes = int64_t{2000} << 20;

// The version of the format that came with opset 21. Runtimes take it for later ones too.
constexpr int64_t kLaterIrVersion = 10;

void write_tensor(pbf_writer out, const std::string& name, const Tensor& tensor,
                  bool is_boolean = false) {
  for (const int64_t size : tensor.shape()) out.add_int64(tensor_field::kDims, size);
  out.add_int64(tensor_field::kDataType, is_boolean ? kBoolType : element_type_of(tensor.dtype()));
  out.add_string(tensor_field::kName, name);
  const Tensor rows = tensor.contiguous();
  out.add_bytes(tensor_field::kRawData, bytes_of(rows).data(), bytes_of(rows).size());
}

void write_attribute(pbf_writer out, const std::string& name, const Attribute& attribute) {
  namespace field = attribute_field;
  const AttributeType type = attribute.type;
  out.add_string(field::kName, name);
  for (const int64_t item : attribute.integers)
    out.add_int64(type == AttributeType::integer ? field::kInt : field::kInts, item);
  for (const float item : attribute.reals)
    out.add_float(type == AttributeType::real ? field::kFloat : field::kFloats, item);
  if (type == AttributeType::text) out.add_string(field::kString, attribute.text);
  if (attribute.tensor.defined()) write_tensor({out, field::kTensor}, name, attribute.tensor);
  out.add_int64(field::kType, static_cast<int64_t>(type));
}

void write_node(pbf_writer out, const NodeProto& node) {
  for (const std::string& name : node.inputs) out.add_string(node_field::kInput, name);
  for (const std::string& name : node.outputs) out.add_string(node_field::kOutput, name);
  out.add_string(node_field::kName, node.name);
  out.add_string(node_field::kOpType, node.op);
  for (const auto& [name, attribute] : node.attributes)
    write_attribute({out, node_field::kAttribute}, name, attribute);
}

Attribute attribute_of(const ModelWriter::Attributes::mapped_type& value) {
  if (const auto* integer = std::get_if<int64_t>(&value))
    return {.type = AttributeType::integer, .integers = {*integer}};
  if (const auto* real = std::get_if<float>(&value))
    return {.type = AttributeType::real, .reals = {*real}};
  if (const auto* text = std::get_if<std::string>(&value))
    return {.type = AttributeType::text, .text = *text};
  return {.type = AttributeType::integers, .integers = std::get<ModelWriter::Integers>(value)};
}

/// A first size of -1 is the batch. Any other below 0 has a name of its own.
void write_value_info(pbf_writer out, const ValueInfo& info) {
  namespace field = value_field;
  out.add_string(field::kName, info.name);
  pbf_writer type(out, field::kType);
  pbf_writer tensor(type, field::kTensorType);
  tensor.add_int64(field::kElementType, info.element_type);
  if (!info.shape) return;
  pbf_writer sizes(tensor, field::kShape);
  for (int axis = 0; const int64_t size : *info.shape) {
    pbf_writer dim(sizes, field::kDim);
    if (size >= 0) {
      dim.add_int64(field::kDimValue, size);
    } else if (axis == 0) {
      dim.add_string(field::kDimParam, size == -1 ? "batch" : "rows");
    } else {
      dim.add_string(field::kDimParam, fmt::format("{}_{}", info.name, axis));
    }
    ++axis;
  }
}

void check_weight_bytes(double total) {
  if (total > kMaxWeightBytes) {
    fail("the weights take {} or more, but the limit of one ONNX file is {} MiB",
         memory_in_words(total), kMaxWeightBytes >> 20);
  }
  check_memory("holding the weights and their file", 2 * total);
}

}  // namespace

std::string ModelWriter::unique(const std::string& name) {
  const int earlier = uses_[name]++;
  return earlier == 0 ? name : unique(fmt::format("{}_{}", name, earlier));
}

void ModelWriter::check_room(double bytes) const {
  check_weight_bytes(static_cast<double>(weight_bytes_) + bytes);
}

std::string ModelWriter::constant(const std::string& name, const Tensor& tensor) {
  check_room(static_cast<double>(tensor.elements()) * size_of(tensor.dtype()));
  weight_bytes_ += tensor.elements() * size_of(tensor.dtype());
  return constants_.emplace_back(unique(name), tensor.contiguous()).first;
}

std::string ModelWriter::node(const std::string& name, const std::string& op,
                              const std::vector<std::string>& inputs,
                              const Attributes& attributes) {
  if (nodes_.size() == kMaxNodes)
    fail("it takes more than {} nodes, which is the limit", kMaxNodes);
  return nodes_.emplace_back(Node{unique(name), op, inputs, attributes}).result;
}

std::string ModelWriter::finish(const Shape& input, const std::vector<Output>& outputs,
                                const std::map<std::string, std::string>& metadata) {
  // The last nodes write the outputs.
  const bool is_single = outputs.size() == 1;
  for (const Output& output : outputs) {
    if (!is_single || nodes_.empty() || nodes_.back().result != output.result)
      node("copy", "Identity", {output.result});
  }
  const auto output_name = [&](size_t index) {
    return is_single ? "output" : fmt::format("output{}", index);
  };
  const Node* const first_output = &nodes_[nodes_.size() - outputs.size()];
  Model model{.opset = kOpset,
              .initializers = {constants_.begin(), constants_.end()},
              .metadata = metadata};
  for (const Node& node : nodes_) {
    NodeProto& proto = model.nodes.emplace_back(NodeProto{
        .name = node.result,
        .op = node.op,
        .inputs = node.inputs,
        .outputs = {&node >= first_output ? output_name(&node - first_output) : node.result}});
    for (const auto& [name, value] : node.attributes) proto.attributes[name] = attribute_of(value);
  }
  const auto with_free_rows = [](std::string name, Shape shape, bool are_images) {
    shape[0] = are_images ? -1 : -2;
    return ValueInfo{.name = std::move(name), .element_type = kFloatType, .shape = shape};
  };
  model.inputs = {with_free_rows("input", input, true)};
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Shape shape = outputs[i].shape.rank() > 0 ? outputs[i].shape : Shape{0};
    model.outputs.push_back(with_free_rows(output_name(i), shape, shape[0] == 1));
  }
  return serialise(model, {});
}

std::string serialise(const Model& model, const std::set<std::string>& booleans) {
  double weight_bytes = 0;
  for (const auto& [name, tensor] : model.initializers)
    weight_bytes += static_cast<double>(tensor.elements()) * size_of(tensor.dtype());
  check_weight_bytes(weight_bytes);
  std::string bytes;
  pbf_writer out(bytes);
  out.add_int64(model_field::kIrVersion, model.opset > kOpset + 1 ? kLaterIrVersion : kIrVersion);
  out.add_string(model_field::kProducerName, "transom");
  out.add_string(model_field::kProducerVersion, std::string(version()));
  {
    pbf_writer graph(out, model_field::kGraph);
    for (const NodeProto& node : model.nodes) write_node({graph, graph_field::kNode}, node);
    graph.add_string(graph_field::kName, "network");
    for (const auto& [name, tensor] : model.initializers)
      write_tensor({graph, graph_field::kInitializer}, name, tensor, booleans.contains(name));
    for (const ValueInfo& info : model.inputs) write_value_info({graph, graph_field::kInput}, info);
    for (const ValueInfo& info : model.outputs)
      write_value_info({graph, graph_field::kOutput}, info);
  }
  for (const auto& [key, value] : model.metadata) {
    pbf_writer entry(out, model_field::kMetadata);
    entry.add_string(entry_field::kKey, key);
    entry.add_string(entry_field::kValue, value);
  }
  // Last, so that no shorter part of the file passes for a model.
  pbf_writer(out, model_field::kOpsetImport).add_int64(opset_field::kVersion, model.opset);
  return bytes;
}

}  // namespace transom::onnx
