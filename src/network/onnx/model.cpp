#include "network/onnx/model.hpp"

#include "io/messages.hpp"
#include "network/onnx/branches.hpp"
#include "network/onnx/tensor_reader.hpp"
#include "network/onnx/wire.hpp"

namespace transom::onnx {
namespace {

// Of the graph and its nodes together. An entry of two bytes in the file takes hundreds in memory.
constexpr size_t kMaxEntries = 1'000'000;
// A chain of `elif` nests one deeper for each case, and exporters write two or three.
constexpr int kMaxIfDepth = 16;

bool is_default_domain(std::string_view domain) {
  return domain.empty() || domain == "ai.onnx";
}

std::string full_name(const std::string& domain, const std::string& op,
                      const std::string& overload) {
  return (is_default_domain(domain) ? "" : domain + ".") + op +
         (overload.empty() ? "" : ":" + overload);
}

int64_t parse_size(std::string_view message) {
  int64_t size = -1;
  for (Fields fields(message); fields.next();) {
    if (fields.number() == value_field::kDimValue) {
      size = std::max<int64_t>(fields.integer(), -1);
    } else {
      fields.skip();
    }
  }
  return size;
}

/// The bytes of each field of one number.
std::vector<std::string_view> messages_in(std::string_view message, uint32_t number) {
  std::vector<std::string_view> found;
  for (Fields fields(message); fields.next();) {
    if (fields.number() == number) {
      found.push_back(fields.bytes());
    } else {
      fields.skip();
    }
  }
  return found;
}

void parse_tensor_type(std::string_view message, ValueInfo& info) {
  for (Fields fields(message); fields.next();) {
    if (fields.number() == value_field::kElementType) {
      info.element_type = fields.integer();
    } else if (fields.number() == value_field::kShape) {
      info.shape.emplace();
      for (const std::string_view dim : messages_in(fields.bytes(), value_field::kDim)) {
        for (const std::string_view name : messages_in(dim, value_field::kDimParam))
          info.size_names[info.shape->rank()] = name;
        info.shape->push_back(parse_size(dim));
      }
    } else {
      fields.skip();
    }
  }
}

ValueInfo parse_value_info(std::string_view message) {
  ValueInfo info;
  for (const std::string_view name : messages_in(message, value_field::kName)) info.name = name;
  for (const std::string_view type : messages_in(message, value_field::kType)) {
    const std::vector<std::string_view> tensor = messages_in(type, value_field::kTensorType);
    info.is_tensor = type.empty() || !tensor.empty();
    if (!tensor.empty()) parse_tensor_type(tensor.back(), info);
  }
  return info;
}

class ModelParser {
 public:
  explicit ModelParser(const std::filesystem::path& path) : tensors_(path, model_.unsupported) {}

  Model parse(std::string_view bytes) {
    std::optional<std::string_view> graph;
    for (Fields fields(bytes); fields.next();) {
      // clang-format off
      switch (fields.number()) {
        case model_field::kGraph:        graph = fields.bytes(); break;
        case model_field::kOpsetImport:  parse_opset(fields.bytes()); break;
        case model_field::kFunction:     parse_function(fields.bytes()); break;
        case model_field::kMetadata:     fields.append_to(model_.metadata); break;
        case model_field::kProducerName: model_.info.producer = fields.text(); break;
        case model_field::kDomain:       model_.info.domain = fields.text(); break;
        case model_field::kVersion:      model_.info.version = fields.integer(); break;
        case model_field::kDescription:  model_.info.description = fields.text(); break;
        default:                         fields.skip();
      }
      // clang-format on
    }
    if (!graph || !imports_opset_) {
      fail("the file is cut short, or no ONNX model: it has no {}", graph ? "opset" : "graph");
    }
    parse_graph(*graph);
    return std::move(model_);
  }

 private:
  void count_entry() {
    if (++entries_ <= kMaxEntries) return;
    fail("it has more than {} nodes, tensors, inputs, outputs and attributes, which is the limit",
         kMaxEntries);
  }

  void parse_opset(std::string_view message) {
    std::string domain;
    int64_t version = 0;
    for (Fields fields(message); fields.next();) {
      // clang-format off
      switch (fields.number()) {
        case opset_field::kDomain:  domain = fields.text(); break;
        case opset_field::kVersion: version = fields.integer(); break;
        default:                    fields.skip();
      }
      // clang-format on
    }
    imports_opset_ = true;
    if (is_default_domain(domain)) model_.opset = version;
  }

  void parse_graph(std::string_view message) {
    namespace field = graph_field;
    for (Fields fields(message); fields.next();) {
      count_entry();
      if (fields.number() == field::kSparseInitializer) model_.unsupported.insert("sparse tensors");
      // clang-format off
      switch (fields.number()) {
        case field::kNode:        parse_node(fields.bytes(), model_.nodes); break;
        case field::kInitializer: parse_initializer(fields.bytes()); break;
        case field::kName:        model_.info.graph_name = fields.text(); break;
        case field::kDescription: model_.info.graph_description = fields.text(); break;
        case field::kInput:       model_.inputs.push_back(parse_value_info(fields.bytes())); break;
        case field::kOutput:      model_.outputs.push_back(parse_value_info(fields.bytes())); break;
        default:                  fields.skip();
      }
      // clang-format on
    }
  }

  void parse_initializer(std::string_view message) {
    const auto [place, is_new] = model_.initializers.insert(tensors_.read(message));
    if (!is_new) fail("two initializers are named '{}'", excerpt(place->first));
  }

  void parse_function(std::string_view message) {
    namespace field = function_field;
    Function function;
    std::string name, domain, overload;
    for (Fields fields(message); fields.next();) {
      count_entry();
      // clang-format off
      switch (fields.number()) {
        case field::kName:     name = fields.text(); break;
        case field::kDomain:   domain = fields.text(); break;
        case field::kOverload: overload = fields.text(); break;
        case field::kInput:    function.inputs.push_back(fields.text()); break;
        case field::kOutput:   function.outputs.push_back(fields.text()); break;
        case field::kNode:     parse_node(fields.bytes(), function.nodes); break;
        case field::kDefault:  function.defaults.insert(parse_attribute(fields.bytes())); break;
        default:               fields.skip();
      }
      // clang-format on
    }
    model_.functions[full_name(domain, name, overload)] = std::move(function);
  }

  void parse_node(std::string_view message, std::vector<NodeProto>& nodes, int depth = 0) {
    NodeProto node;
    std::string domain, overload;
    for (Fields fields(message); fields.next();) {
      if (fields.number() != node_field::kName && fields.number() != node_field::kOpType) {
        count_entry();
      }
      // clang-format off
      switch (fields.number()) {
        case node_field::kInput:     node.inputs.push_back(fields.text()); break;
        case node_field::kOutput:    node.outputs.push_back(fields.text()); break;
        case node_field::kName:      node.name = fields.text(); break;
        case node_field::kOpType:    node.op = fields.text(); break;
        case node_field::kDomain:    domain = fields.text(); break;
        case node_field::kOverload:  overload = fields.text(); break;
        case node_field::kAttribute: node.attributes.insert(parse_attribute(fields.bytes())); break;
        default:                     fields.skip();
      }
      // clang-format on
    }
    node.op = full_name(domain, node.op, overload);
    while (!node.outputs.empty() && node.outputs.back().empty()) node.outputs.pop_back();
    if (node.op != "If") return add_node(nodes, std::move(node));

    if (depth == kMaxIfDepth) fail("Ifs are nested more than {} deep, which is the limit", depth);
    Branch then_branch = parse_branch(message, "then_branch", depth + 1);
    Branch else_branch = parse_branch(message, "else_branch", depth + 1);
    node.attributes.erase("then_branch");
    node.attributes.erase("else_branch");
    const size_t earlier = nodes.size();
    write_out_if(std::move(node), std::move(then_branch), std::move(else_branch), ++ifs_, nodes);
    for (size_t i = earlier; i < nodes.size(); ++i) count_entry();
  }

  Branch parse_branch(std::string_view node, std::string_view name, int depth) {
    std::vector<std::string_view> graphs;
    for (const std::string_view attribute : messages_in(node, node_field::kAttribute)) {
      if (messages_in(attribute, attribute_field::kName) == std::vector{name})
        graphs = messages_in(attribute, attribute_field::kGraph);
    }
    if (graphs.empty()) fail("an If has no {}", name);
    Branch branch;
    for (Fields fields(graphs.back()); fields.next();) {
      count_entry();
      if (fields.number() == graph_field::kNode) {
        parse_node(fields.bytes(), branch.nodes, depth);
      } else if (fields.number() == graph_field::kOutput) {
        branch.outputs.push_back(parse_value_info(fields.bytes()).name);
      } else if (fields.number() == graph_field::kInitializer) {
        auto [tensor_name, tensor] = tensors_.read(fields.bytes());
        add_node(branch.nodes,
                 {.op = "Constant",
                  .outputs = {tensor_name},
                  .attributes = {{"value", {.type = AttributeType::tensor, .tensor = tensor}}}});
      } else {
        fields.skip();
      }
    }
    return branch;
  }

  std::pair<std::string, Attribute> parse_attribute(std::string_view message) {
    namespace field = attribute_field;
    std::string name;
    Attribute attribute;
    for (Fields fields(message); fields.next();) {
      // clang-format off
      switch (fields.number()) {
        case field::kName:   name = fields.text(); break;
        case field::kReference: attribute.reference = fields.text(); break;
        case field::kType:   attribute.type = static_cast<AttributeType>(fields.integer()); break;
        case field::kFloat:
        case field::kFloats: fields.append_to(attribute.reals); break;
        case field::kInt:
        case field::kInts:   fields.append_to(attribute.integers); break;
        case field::kString: attribute.text = fields.text(); break;
        case field::kTensor: attribute.tensor = tensors_.read(fields.bytes()).second; break;
        default:             fields.skip();
      }
      // clang-format on
    }
    // Writers may leave out a zero.
    if (attribute.type == AttributeType::integer) attribute.integers.resize(1);
    if (attribute.type == AttributeType::real) attribute.reals.resize(1);
    return {name, std::move(attribute)};
  }

  Model model_;
  TensorReader tensors_;
  bool imports_opset_ = false;
  size_t entries_ = 0;
  size_t ifs_ = 0;
};

}  // namespace

void add_node(std::vector<NodeProto>& nodes, NodeProto node) {
  if (nodes.size() == kMaxNodes) fail("it has more than {} nodes, which is the limit", kMaxNodes);
  nodes.push_back(std::move(node));
}

const Attribute* NodeProto::find(std::string_view attribute, AttributeType type) const {
  const auto found = attributes.find(attribute);
  if (found == attributes.end()) return nullptr;
  if (found->second.type != type) fail("the attribute {} has the wrong type", attribute);
  return &found->second;
}

int64_t NodeProto::integer(std::string_view attribute, int64_t fallback) const {
  const Attribute* found = find(attribute, AttributeType::integer);
  return found ? found->integers[0] : fallback;
}

int64_t NodeProto::required_integer(std::string_view attribute) const {
  if (!attributes.contains(attribute)) fail("the attribute {} is missing", attribute);
  return integer(attribute, 0);
}

float NodeProto::real(std::string_view attribute, float fallback) const {
  const Attribute* found = find(attribute, AttributeType::real);
  return found ? found->reals[0] : fallback;
}

std::string NodeProto::text(std::string_view attribute, std::string_view fallback) const {
  const Attribute* found = find(attribute, AttributeType::text);
  return found ? found->text : std::string(fallback);
}

std::vector<int64_t> NodeProto::integers(std::string_view attribute) const {
  const Attribute* found = find(attribute, AttributeType::integers);
  return found ? found->integers : std::vector<int64_t>();
}

Model parse_model(std::string_view bytes, const std::filesystem::path& path) {
  if (bytes.starts_with("version https://git-lfs")) {
    fail("this is a Git LFS pointer, not the model itself: fetch that with `git lfs pull`");
  }
  try {
    return ModelParser(path).parse(bytes);
  } catch (const protozero::end_of_buffer_exception&) {
    fail("the file is cut short, or no ONNX model: a field runs past the end");
  } catch (const protozero::exception&) {
    fail("the file is damaged, or no ONNX model: it is no valid protobuf message");
  }
}

}  // namespace transom::onnx
