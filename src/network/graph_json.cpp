#include "network/graph_json.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "dialects/call/signature.hpp"
#include "io/messages.hpp"
#include "network/onnx/import.hpp"
#include "network/weights.hpp"

namespace transom::network {
namespace {

using Json = nlohmann::json;
using Kind = call::Value::Kind;
using onnx::AttributeType;

// A node's arguments lie four deep, and a call's brackets nest 32 deep at most.
constexpr int kMaxDepth = 40;
// As many as an ONNX model may have entries, with a few numbers for each.
constexpr size_t kMaxItems = 8'000'000;

/// JSON has no infinity and no NaN.
Json real_json(double number) {
  return std::isfinite(number) ? Json(number) : Json{{"real", fmt::format("{}", number)}};
}

double real_of(const Json& json) {
  return json.is_object()
             ? strings::to_number<double>(json.at("real").get<std::string>()).value_or(NAN)
             : json.get<double>();
}

Json argument_json(const call::Value& value) {
  Json items = Json::array();
  for (const call::Value& item : value.items) items.push_back(argument_json(item));
  // clang-format off
  switch (value.kind) {
    case Kind::none:       return nullptr;
    case Kind::boolean:    return value.integer != 0;
    case Kind::integer:    return value.integer;
    case Kind::real:       return real_json(value.real);
    case Kind::string:     return call::unquoted(value);
    case Kind::expression: return {{"name", value.text}};
    case Kind::list:       break;
  }
  // clang-format on
  return items;
}

call::Value argument_of(const Json& json) {
  if (json.is_null()) return {};
  if (json.is_boolean()) return call::parse_value(json ? "True" : "False");
  if (json.is_number_integer()) return {Kind::integer, json.dump(), json, json};
  if (json.is_string()) return {Kind::string, "'" + excerpt(json.get<std::string>()) + "'"};
  if (json.contains("name")) return {Kind::expression, excerpt(json["name"].get<std::string>())};
  if (!json.is_array()) return {Kind::real, fmt::format("{}", real_of(json)), 0, real_of(json)};
  call::Value list{Kind::list, "()"};
  for (const Json& item : json) list.items.push_back(argument_of(item));
  return list;
}

std::string add_constant(const Tensor& tensor, std::map<std::string, Tensor>& tensors) {
  return tensors.emplace(fmt::format("{}{}", kConstantPrefix, tensors.size()), tensor).first->first;
}

const Tensor& tensor_named(const NamedTensors& tensors, const std::string& name) {
  const auto found = tensors.tensors.find(name);
  if (found == tensors.tensors.end()) fail("the graph needs the tensor '{}'", excerpt(name));
  return found->second;
}

/// Fills in a node's operator and arguments.
struct NodeWriter {
  Json& node;
  std::map<std::string, Tensor>& tensors;

  void operator()(const Call& call) const {
    const call::Bound& bound = call.bound();
    node["op"] = bound.syntax.name;
    if (bound.lenient) node["lenient"] = true;
    for (const call::Bound::Slot& slot : bound.slots) {
      const bool matters = slot.argument && !is_tensor(bound, slot.name) &&
                           (!call::is_inert(slot.name) || slot.name == "momentum");
      if (matters) node["arguments"][slot.name] = argument_json(bound.value(slot.name));
    }
  }

  void operator()(const std::shared_ptr<Module>& /*module*/) const { node["op"] = "user"; }

  void operator()(const std::shared_ptr<const onnx::NodeProto>& proto) const {
    node["op"] = "onnx." + proto->op;
    node["opset"] = proto->opset;
    for (const auto& [name, attribute] : proto->attributes) {
      Json reals = Json::array();
      for (const float number : attribute.reals) reals.push_back(real_json(number));
      Json& json = node["arguments"][name] = {{"type", attribute.type}};
      if (!attribute.integers.empty()) json["integers"] = attribute.integers;
      if (!reals.empty()) json["reals"] = reals;
      if (!attribute.text.empty()) json["text"] = attribute.text;
      if (attribute.tensor.defined()) json["tensor"] = add_constant(attribute.tensor, tensors);
    }
  }
};

std::string name_of(const Definition& network, graph::ValueId id) {
  if (id == graph::kNoValue) return "";
  const graph::Value& value = network.graph.values[id];
  return network.holds_weights() || !value.name.empty()
             ? value.name
             : network.origin(value.origin).name + ".output";
}

Json ports_json(const Definition& network, const std::vector<Port>& ports,
                const std::vector<graph::ValueId>& ids) {
  Json list = Json::array();
  for (size_t i = 0; i < ports.size(); ++i) {
    Json& port = list.emplace_back(
        Json{{"name", name_of(network, ids[i])}, {"type", transom::name_of(ports[i].dtype)}});
    if (ports[i].shape) port["shape"] = std::vector(ports[i].shape->begin(), ports[i].shape->end());
  }
  return list;
}

Definition read_calls(const Json& json, const std::string& source) {
  std::vector<ChainLink> links;
  Json previous = Json::array({json.at("inputs").at(0).at("name")});
  for (const Json& node : json.at("nodes")) {
    graph::Origin origin{excerpt(node.at("name").get<std::string>()),
                         strings::printable(node.at("text").get<std::string>())};
    origin.place = fmt::format("{}, layer {}", source, origin.name);
    origin.name = node.at("name");
    if (origin.name != strings::printable(origin.name))
      fail("the name of layer {} has control characters", excerpt(origin.name));
    if (node.at("op") == "user") {
      fail("{} is a layer of a program's own: build the model again, and call load_state_dict",
           excerpt(origin.text));
    }
    if (node.at("inputs") != std::exchange(previous, node.at("outputs")))
      fail("layer {} does not read the one before it", excerpt(origin.name));
    call::Syntax syntax{excerpt(node.at("op").get<std::string>())};
    const Json arguments = node.value("arguments", Json::object());
    for (const auto& [name, value] : arguments.items())
      syntax.arguments.push_back({excerpt(name), argument_of(value)});
    const Call call(std::make_shared<const call::Bound>(
        call::bind(syntax, {.in_network = true, .lenient = node.value("lenient", false)})));
    if (call.weight_layout() && !call.is_layer()) fail("{} has no weights of its own", call.name());
    links.push_back({{call}, std::move(origin)});
  }
  Definition network =
      make_chain(std::move(links), json.at("layout") == "nhwc" ? Layout::nhwc : Layout::nchw);
  network.takes_images = json.at("takes_images");
  for (const Json& note : json.value("notes", Json::array()))
    network.notes.push_back(strings::printable(note.get<std::string>()));
  return network;
}

std::vector<onnx::ValueInfo> read_ports(const Json& list) {
  std::vector<onnx::ValueInfo> ports;
  for (const Json& json : list) {
    onnx::ValueInfo& port = ports.emplace_back(onnx::ValueInfo{json.at("name")});
    // The first type that is held so, which is not the boolean one.
    for (int64_t type = onnx::kLastHeldType; type > 0; --type) {
      if (const auto dtype = onnx::dtype_from(type);
          dtype && json.at("type") == transom::name_of(*dtype))
        port.element_type = type;
    }
    if (!json.contains("shape")) continue;
    port.shape.emplace();
    for (const int64_t size : json["shape"]) port.shape->push_back(std::max<int64_t>(size, -1));
  }
  return ports;
}

onnx::Model read_onnx(const Json& json, const NamedTensors& tensors) {
  onnx::Model model{.inputs = read_ports(json.at("inputs")),
                    .outputs = read_ports(json.at("outputs")),
                    .metadata = tensors.metadata};
  for (const Json& value : json.at("values")) {
    const std::string name = value.at("name");
    model.initializers[name] = tensor_named(tensors, value.value("tensor", name)).clone();
    if (value.at("role") == "constant") model.constants.insert(name);
  }
  for (const Json& json_node : json.at("nodes")) {
    const std::string op = json_node.at("op");
    onnx::NodeProto& node =
        model.nodes.emplace_back(onnx::NodeProto{.name = json_node.at("name"),
                                                 .op = op.substr(op.find('.') + 1),
                                                 .inputs = json_node.at("inputs"),
                                                 .outputs = json_node.at("outputs")});
    model.opset = json_node.at("opset");
    const Json arguments = json_node.value("arguments", Json::object());
    for (const auto& [name, value] : arguments.items()) {
      onnx::Attribute& attribute =
          node.attributes[name] = {value.at("type"),
                                   value.value("integers", std::vector<int64_t>()),
                                   {},
                                   value.value("text", "")};
      for (const Json& number : value.value("reals", Json::array()))
        attribute.reals.push_back(static_cast<float>(real_of(number)));
      if (value.contains("tensor"))
        attribute.tensor = tensor_named(tensors, value["tensor"]).clone();
      if (attribute.type == AttributeType::integer) attribute.integers.resize(1);
      if (attribute.type == AttributeType::real) attribute.reals.resize(1);
    }
  }
  return model;
}

}  // namespace

std::string write_graph(const Definition& network, std::map<std::string, Tensor>& tensors) {
  const graph::Graph& graph = network.graph;
  Json json{{"layout", graph.layout == Layout::nchw ? "nchw" : "nhwc"},
            {"takes_images", network.takes_images},
            {"inputs", ports_json(network, network.inputs, graph.inputs)},
            {"outputs", ports_json(network, network.outputs, graph.outputs)},
            {"values", Json::array()},
            {"nodes", Json::array()}};
  // An ONNX graph gets its notes anew when it is read.
  if (!network.holds_weights()) json["notes"] = network.notes;
  for (const graph::Value& value : graph.values) {
    if (!value.data.defined()) continue;
    const bool is_constant = value.role == graph::Role::constant;
    Json& entry = json["values"].emplace_back(
        Json{{"name", value.name},
             {"role", is_constant                            ? "constant"
                      : value.role == graph::Role::parameter ? "parameter"
                                                             : "statistic"}});
    if (is_constant) entry["tensor"] = add_constant(value.data, tensors);
  }
  for (const graph::Node& node : graph.nodes) {
    const graph::Origin& origin = network.origin(node.origin);
    Json entry{{"name", origin.name},
               {"text", origin.text},
               {"inputs", Json::array()},
               {"outputs", Json::array()}};
    for (const graph::ValueId id : node.inputs) entry["inputs"].push_back(name_of(network, id));
    for (const graph::ValueId id : node.outputs) entry["outputs"].push_back(name_of(network, id));
    std::visit(NodeWriter{entry, tensors}, node.as<graph::Written>()->form);
    json["nodes"].push_back(std::move(entry));
  }
  return json.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

Definition read_graph(const std::string& text, const NamedTensors& tensors,
                      const std::string& source) {
  size_t items = 0;
  const auto check_size = [&](int depth, Json::parse_event_t /*event*/, const Json& /*parsed*/) {
    if (depth > kMaxDepth || ++items > kMaxItems)
      fail("it has more than {} items, or nests them over {} deep", kMaxItems, kMaxDepth);
    return true;
  };
  std::optional<onnx::Model> model;
  try {
    const Json json = Json::parse(text, check_size);
    const Json& nodes = json.at("nodes");
    if (nodes.size() > onnx::kMaxNodes) fail("it has more than {} nodes", onnx::kMaxNodes);
    if (!nodes.at(0).at("op").get<std::string>().starts_with("onnx."))
      return read_calls(json, source);
    model = read_onnx(json, tensors);
  } catch (const Json::exception& error) {
    fail("{}: the checkpoint's graph is damaged: {}", source,
         strings::printable(fmt::format("{:.200}", error.what())));
  } catch (const Error& error) {
    fail("{}: the checkpoint's graph cannot be read: {}", source, error.what());
  }
  return onnx::import_model(std::move(*model), source);
}

}  // namespace transom::network
