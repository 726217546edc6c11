#include "network/graph_json.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "dialects/call/constants.hpp"
#include "dialects/call/signature.hpp"
#include "dialects/call/training_settings.hpp"
#include "io/messages.hpp"
#include "network/onnx/import.hpp"
#include "network/weights.hpp"

namespace transom::network {
namespace {

using Json = nlohmann::json;
using Kind = call::Value::Kind;
using onnx::AttributeType;

// A node's arguments lie four deep. In them, lists nest 8 deep, and a size's arithmetic twice 32.
constexpr int kMaxDepth = 80;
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
  if (value.operand && value.kind == Kind::size)
    return {
        {"input", *value.operand}, {"axis", value.integer}, {"axes", static_cast<int>(value.real)}};
  if (value.operand) return {{"input", *value.operand}};
  // clang-format off
  switch (value.kind) {
    case Kind::none:       return nullptr;
    case Kind::boolean:    return value.integer != 0;
    case Kind::integer:    return value.integer;
    case Kind::real:       return real_json(value.real);
    case Kind::string:     return call::unquoted(value);
    case Kind::expression: return {{"name", value.text}};
    case Kind::size:       return {{"operator", value.text}, {"operands", items}};
    case Kind::list:       break;
  }
  // clang-format on
  return items;
}

/// Of a node with so many inputs.
call::Value argument_of(const Json& json, size_t inputs) {
  if (json.contains("input")) {
    const size_t input = json["input"];
    if (input >= inputs) fail("an argument reads an input that its layer lacks");
    if (!json.contains("axis")) return {.kind = Kind::expression, .text = "x", .operand = input};
    return call::size_value("x", input, json["axis"], json.at("axes"));
  }
  if (json.contains("operator")) {
    const Json& operands = json.at("operands");
    const auto size =
        call::calculate(json["operator"].get<std::string>(), argument_of(operands.at(0), inputs),
                        argument_of(operands.at(1), inputs));
    if (!size) fail("a size is computed from what is no number");
    return *size;
  }
  if (json.contains("initializer")) {
    // Far more than an initialiser with its module and its numbers takes.
    constexpr size_t kLongest = 200;
    return {Kind::expression,
            strings::printable(json["initializer"].get<std::string>().substr(0, kLongest))};
  }
  if (json.is_null()) return {};
  if (json.is_boolean()) return call::parse_value(json ? "True" : "False");
  if (json.is_number_integer()) return {Kind::integer, json.dump(), json, json};
  if (json.is_string()) return {Kind::string, "'" + excerpt(json.get<std::string>()) + "'"};
  if (json.contains("name")) return {Kind::expression, excerpt(json["name"].get<std::string>())};
  if (!json.is_array()) return {Kind::real, fmt::format("{}", real_of(json)), 0, real_of(json)};
  call::Value list{Kind::list, "()"};
  for (const Json& item : json) list.items.push_back(argument_of(item, inputs));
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
  bool with_initializers;

  void operator()(const Call& call) const {
    const call::Bound& bound = call.bound();
    node["op"] = bound.syntax.name;
    if (bound.lenient) node["lenient"] = true;
    for (const call::Bound::Slot& slot : bound.slots) {
      const bool matters =
          slot.argument &&
          (!is_tensor(bound, slot.name) || bound.value(slot.name).operand > size_t{0}) &&
          (!call::is_inert(slot.name) || slot.name == "momentum");
      if (matters) node["arguments"][slot.name] = argument_json(bound.value(slot.name));
      if (with_initializers && slot.argument && slot.name.ends_with("_initializer") &&
          !bound.is_none(slot.name))
        node["arguments"][slot.name]["initializer"] = call::unquoted(bound.value(slot.name));
    }
    if (is_frozen(bound)) node["frozen"] = true;
    for (const auto& [keyword, value] : bound.syntax.arguments) {
      if (bound.lenient || !keyword.ends_with("_regularizer")) continue;
      if (const std::optional<call::Penalty> penalty = read_regularizer(value))
        node["arguments"][keyword] = {
            {"name", fmt::format("L1L2({}, {})", penalty->l1, penalty->l2)}};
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

/// For each value. A layer that is used again gives its further results a number.
std::vector<std::string> value_names(const Definition& network) {
  std::vector<std::string> names;
  std::map<std::string, int> uses;
  for (const graph::Value& value : network.graph.values) {
    const bool has_name = network.holds_weights() || !value.name.empty();
    names.push_back(has_name ? value.name : network.origin(value.origin).name + ".output");
    if (const int earlier = uses[names.back()]++; earlier > 0 && !has_name)
      names.back() += std::to_string(earlier);
  }
  return names;
}

Json ports_json(const std::vector<std::string>& names, const std::vector<Port>& ports,
                const std::vector<graph::ValueId>& ids) {
  Json list = Json::array();
  for (size_t i = 0; i < ports.size(); ++i) {
    Json& port = list.emplace_back(
        Json{{"name", names[ids[i]]}, {"type", transom::name_of(ports[i].dtype)}});
    if (ports[i].shape) port["shape"] = std::vector(ports[i].shape->begin(), ports[i].shape->end());
    if (ports[i].is_boolean) port["boolean"] = true;
    if (!ports[i].size_names.empty()) port["size_names"] = ports[i].size_names;
  }
  return list;
}

Definition read_calls(const Json& json, const std::string& source) {
  std::vector<WrittenLayer> layers;
  std::vector<std::string> inputs;
  std::map<std::string, size_t> values;
  const auto define = [&](const std::string& name) {
    if (!values.emplace(name, values.size()).second) fail("two values are named {}", excerpt(name));
  };
  const auto value_named = [&](const std::string& name) {
    if (!values.contains(name)) fail("no earlier layer makes {}", excerpt(name));
    return values[name];
  };
  for (const Json& port : json.at("inputs")) {
    define(port.at("name"));
    inputs.push_back(strings::printable(port["name"].get<std::string>()));
  }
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
    std::vector<size_t> operands;
    for (const Json& name : node.at("inputs")) operands.push_back(value_named(name));
    define(node.at("outputs").at(0));
    call::Syntax syntax{excerpt(node.at("op").get<std::string>())};
    syntax.frozen = node.value("frozen", false);
    const Json arguments = node.value("arguments", Json::object());
    for (const auto& [name, value] : arguments.items())
      syntax.arguments.push_back({excerpt(name), argument_of(value, operands.size())});
    const Call call(std::make_shared<const call::Bound>(
        call::bind(syntax, {.in_network = true, .lenient = node.value("lenient", false)})));
    layers.push_back({{call}, std::move(origin), std::move(operands)});
  }
  std::vector<size_t> outputs;
  for (const Json& port : json.at("outputs")) outputs.push_back(value_named(port.at("name")));
  if (inputs.empty() || outputs.empty()) fail("it needs an input and an output");
  Definition network = make_network(inputs, std::move(layers), outputs,
                                    json.at("layout") == "nhwc" ? Layout::nhwc : Layout::nchw);
  const Json names = json.value("weight_names", Json::object());
  network.weight_names = std::make_shared<const WeightNames>(
      WeightNames{names.value("order", Json::array()), names.value("keras", Json::object()),
                  names.value("spare", Json::array())});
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
    if (json.value("boolean", false)) port.element_type = onnx::kBoolType;
    port.size_names = json.value("size_names", port.size_names);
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

std::string write_graph(const Definition& network, std::map<std::string, Tensor>& tensors,
                        bool with_initializers) {
  const graph::Graph& graph = network.graph;
  const std::vector<std::string> names = value_names(network);
  const auto name_of = [&](graph::ValueId id) { return id == graph::kNoValue ? "" : names[id]; };
  Json json{{"layout", graph.layout == Layout::nchw ? "nchw" : "nhwc"},
            {"takes_images", network.takes_images},
            {"inputs", ports_json(names, network.inputs, graph.inputs)},
            {"outputs", ports_json(names, network.outputs, graph.outputs)},
            {"values", Json::array()},
            {"nodes", Json::array()}};
  // An ONNX graph gets its notes anew when it is read.
  if (!network.holds_weights()) json["notes"] = network.notes;
  if (const WeightNames* own = network.weight_names.get())
    json["weight_names"] = {{"order", own->order}, {"keras", own->of_keras}, {"spare", own->spare}};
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
    for (const graph::ValueId id : node.inputs) entry["inputs"].push_back(name_of(id));
    for (const graph::ValueId id : node.outputs) entry["outputs"].push_back(name_of(id));
    std::visit(NodeWriter{entry, tensors, with_initializers}, node.as<graph::Written>()->form);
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
