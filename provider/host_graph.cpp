#include "host_graph.hpp"

#include <algorithm>

#include "runtime/fail.hpp"

namespace transom::provider {
namespace {

using onnx::AttributeType;

std::vector<int64_t> sizes_of(const OrtTensorTypeAndShapeInfo* tensor) {
  return list(api->GetDimensionsCount, api->GetDimensions, tensor);
}

HostValue read_value(const OrtValueInfo* value) {
  HostValue result{.info = {.name = name_of(value)},
                   .is_graph_output = get(api->ValueInfo_IsGraphOutput, value)};
  if (get(api->ValueInfo_IsConstantInitializer, value)) result.constant = value;
  const OrtTypeInfo* type = nullptr;
  // It fails for a value whose type ONNX Runtime could not infer.
  api->ReleaseStatus(api->GetValueInfoTypeInfo(value, &type));
  if (type == nullptr || get(api->GetOnnxTypeFromTypeInfo, type) != ONNX_TYPE_TENSOR) return result;
  const OrtTensorTypeAndShapeInfo* tensor = get(api->CastTypeInfoToTensorInfo, type);
  const std::vector<int64_t> sizes = sizes_of(tensor);
  result.info.element_type = get(api->GetTensorElementType, tensor);
  result.fits_a_tensor =
      onnx::dtype_from(result.info.element_type) && std::ssize(sizes) <= Shape::kMaxRank;
  if (result.fits_a_tensor && !sizes.empty()) result.info.shape = Shape(sizes);
  return result;
}

template <class Item>
std::vector<Item> items_of(const OrtOpAttr* attribute, OrtOpAttrType type) {
  // Given no room, it fails and tells how much it needs.
  size_t bytes = 0;
  api->ReleaseStatus(api->ReadOpAttr(attribute, type, nullptr, 0, &bytes));
  std::vector<Item> items(bytes / sizeof(Item));
  if (bytes > 0) check(api->ReadOpAttr(attribute, type, items.data(), bytes, &bytes));
  return items;
}

std::optional<onnx::Attribute> read_attribute(const OrtOpAttr* attribute) {
  const OrtOpAttrType type = get(api->OpAttr_GetType, attribute);
  if (type == ORT_OP_ATTR_INT || type == ORT_OP_ATTR_INTS) {
    return {{.type = type == ORT_OP_ATTR_INT ? AttributeType::integer : AttributeType::integers,
             .integers = items_of<int64_t>(attribute, type)}};
  }
  if (type == ORT_OP_ATTR_FLOAT || type == ORT_OP_ATTR_FLOATS) {
    return {{.type = type == ORT_OP_ATTR_FLOAT ? AttributeType::real : AttributeType::reals,
             .reals = items_of<float>(attribute, type)}};
  }
  if (type == ORT_OP_ATTR_STRING) {
    const std::vector<char> text = items_of<char>(attribute, type);
    return {{.type = AttributeType::text, .text = {text.begin(), text.end()}}};
  }
  if (type != ORT_OP_ATTR_TENSOR) return std::nullopt;
  const std::unique_ptr<OrtValue, void (*)(OrtValue*)> value(
      get(api->OpAttr_GetTensorAttributeAsOrtValue, attribute), api->ReleaseValue);
  try {
    const Tensor view = view_of(value.get());
    return {{.type = AttributeType::tensor,
             .tensor = view.to(onnx::computed_type(view.dtype())).clone()}};
  } catch (const Error&) {
    return std::nullopt;
  }
}

int64_t default_opset(const OrtGraph* graph) {
  const size_t count = get(api->Graph_GetNumOperatorSets, graph);
  std::vector<const char*> domains(count);
  std::vector<int64_t> versions(count);
  check(api->Graph_GetOperatorSets(graph, domains.data(), versions.data(), count));
  const auto found = std::find(domains.begin(), domains.end(), std::string_view());
  return found == domains.end() ? 0 : versions[found - domains.begin()];
}

}  // namespace

std::string name_of(const OrtValueInfo* value) {
  return value == nullptr ? "" : get(api->GetValueInfoName, value);
}

Tensor view_of(const OrtValue* value) {
  const std::unique_ptr<OrtTensorTypeAndShapeInfo, void (*)(OrtTensorTypeAndShapeInfo*)> tensor(
      get(api->GetTensorTypeAndShape, value), api->ReleaseTensorTypeAndShapeInfo);
  const int64_t type = get<OrtTensorTypeAndShapeInfo>(api->GetTensorElementType, tensor.get());
  const std::optional<DType> dtype = onnx::dtype_from(type);
  if (!dtype) fail("Transom has no {} tensors", onnx::type_name(type));
  const Shape shape(sizes_of(tensor.get()));
  return Tensor::wrap(const_cast<void*>(get(api->GetTensorData, value)), *dtype, shape,
                      contiguous_strides(shape));
}

Tensor HostValue::elements() const {
  const Tensor view = view_of(get(api->ValueInfo_GetInitializerValue, constant));
  return view.to(onnx::computed_type(view.dtype()));
}

HostGraph::HostGraph(const OrtGraph* graph) : opset(default_opset(graph)) {
  const auto add_values = [&](const std::vector<const OrtValueInfo*>& handles) {
    std::vector<std::string> names;
    for (const OrtValueInfo* handle : handles) {
      const std::string& name = names.emplace_back(name_of(handle));
      if (!name.empty() && !values.contains(name)) values[name] = read_value(handle);
    }
    while (!names.empty() && names.back().empty()) names.pop_back();
    return names;
  };
  for (const OrtNode* handle : list(api->Graph_GetNumNodes, api->Graph_GetNodes, graph)) {
    const std::string domain = get(api->Node_GetDomain, handle);
    const char* provider = get(api->Node_GetEpName, handle);
    HostNode& node = nodes.emplace_back(HostNode{
        handle,
        {.name = get(api->Node_GetName, handle),
         .op = (domain.empty() ? "" : domain + ".") + get(api->Node_GetOperatorType, handle),
         .opset = opset,
         .inputs = add_values(list(api->Node_GetNumInputs, api->Node_GetInputs, handle)),
         .outputs = add_values(list(api->Node_GetNumOutputs, api->Node_GetOutputs, handle))},
        add_values(list(api->Node_GetNumImplicitInputs, api->Node_GetImplicitInputs, handle)),
        provider == nullptr || *provider == '\0'});
    for (const OrtOpAttr* attribute :
         list(api->Node_GetNumAttributes, api->Node_GetAttributes, handle)) {
      if (std::optional<onnx::Attribute> read = read_attribute(attribute)) {
        node.proto.attributes[get(api->OpAttr_GetName, attribute)] = std::move(*read);
      } else {
        node.is_available = false;
      }
    }
  }
}

}  // namespace transom::provider
