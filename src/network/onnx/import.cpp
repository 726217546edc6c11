#include "network/onnx/import.hpp"

#include "io/messages.hpp"
#include "io/strings.hpp"
#include "network/onnx/operators.hpp"
#include "network/onnx/wiring.hpp"

namespace transom::onnx {
namespace {

using Needs = Operator::Needs;

// Earlier opsets broadcast differently; later ones have not been compared with ours.
constexpr int64_t kOldestOpset = 7;
constexpr int64_t kNewestOpset = 29;

const Operator* find_operator(std::string_view name) {
  for (const auto table : {window_operators(), math_operators(), shape_operators(),
                           resize_operators(), constant_operators()}) {
    for (const Operator& candidate : table) {
      if (candidate.name == name) return &candidate;
    }
  }
  return nullptr;
}

/// Such as "Conv(group=1, strides=[2, 2])".
std::string text_of(const NodeProto& node) {
  std::string arguments;
  for (const auto& [name, attribute] : node.attributes) {
    std::string value = attribute.text;
    for (const int64_t number : attribute.integers)
      value += fmt::format("{}{}", value.empty() ? "" : ", ", number);
    for (const float number : attribute.reals)
      value += fmt::format("{}{}", value.empty() ? "" : ", ", number);
    const bool is_list =
        attribute.type == AttributeType::integers || attribute.type == AttributeType::reals;
    arguments += fmt::format("{}{}={}", arguments.empty() ? "" : ", ", name,
                             excerpt(is_list ? "[" + value + "]" : value));
  }
  return fmt::format("{}({})", node.op, arguments);
}

Needs needs_of(const Operator& op, const NodeProto& node) {
  const bool leaves_float32 = node.op == "Cast" && node.integer("to", kFloatType) != kFloatType;
  return leaves_float32 ? Needs::everything : op.needs;
}

class Importer {
 public:
  Importer(Model model, std::string source)
      : model_(std::move(model)), source_(std::move(source)) {}

  network::Graph run() {
    if (model_.inputs.empty() || model_.outputs.empty()) {
      fail("the graph has no {}", model_.inputs.empty() ? "input" : "output");
    }
    for (const std::string& kind : model_.unsupported) missing_[kind] = 0;
    if (model_.opset < kOldestOpset || model_.opset > kNewestOpset) {
      missing_[fmt::format("opset {} (it runs {} to {})", model_.opset, kOldestOpset,
                           kNewestOpset)] = 0;
    }
    add_inputs();
    for (const auto& [name, tensor] : model_.initializers) {
      define(name, {.is_known = true, .foresight = {tensor, tensor.rank()}});
      graph_.constants.push_back(tensor);
    }
    for (const NodeProto& node : model_.nodes) naming_file(describe(node), [&] { add_node(node); });
    for (const ValueInfo& output : model_.outputs) {
      if (!output.is_tensor) missing_["outputs that are not tensors"] = 0;
      graph_.outputs.push_back(port_of(output));
      graph_.output_values.push_back(values_.at(output.name).number);
    }
    refuse_what_is_missing();
    graph_.layout = input_layout(model_);
    graph_.takes_images = !graph_.inputs[0].shape || graph_.inputs[0].shape->rank() == 4;
    graph_.has_weights = true;
    graph_.metadata = std::move(model_.metadata);
    return std::move(graph_);
  }

 private:
  struct Definition {
    /// When a plan is made.
    bool is_known = false;
    bool is_positions = false;
    Foresight foresight;
    size_t number = 0;
  };

  void define(const std::string& name, Definition definition) {
    definition.number = count_++;
    if (!name.empty()) values_[name] = std::move(definition);
  }

  static Port port_of(const ValueInfo& info) {
    return {strings::printable(info.name), info.shape,
            dtype_from(info.element_type).value_or(DType::float32)};
  }

  void add_inputs() {
    std::set<std::string_view> read_as_settings;
    for (const NodeProto& node : model_.nodes) {
      const Operator* op = find_operator(node.op);
      if (op && op->needs == Needs::settings && !node.inputs.empty()) {
        read_as_settings.insert(node.inputs.begin() + 1, node.inputs.end());
      }
    }
    for (const ValueInfo& input : model_.inputs) {
      Port& port = graph_.inputs.emplace_back(port_of(input));
      const bool is_pixels = port.dtype == DType::float32 ||
                             (size_of(port.dtype) == 1 && input.element_type != kBoolType);
      if (!input.is_tensor) {
        missing_["inputs that are not tensors"] = 0;
      } else if (!dtype_from(input.element_type) || (is_floating(port.dtype) && !is_pixels)) {
        missing_[fmt::format("{} inputs", type_name(input.element_type))] = 0;
      }
      port.is_setting = !is_pixels || read_as_settings.contains(input.name);
      define(input.name, {.is_known = port.is_setting,
                          .foresight = {.rank = input.shape ? std::optional(input.shape->rank())
                                                            : std::nullopt}});
    }
  }

  /// Adds to `missing_` whatever is beyond us in this use of an operator.
  void check_use(const Operator& op, const NodeProto& node, const std::vector<Definition>& inputs) {
    const auto object = [&](std::string_view use) {
      ++missing_[fmt::format("{} {}", node.op, use)];
    };
    const std::vector<std::string_view> attributes = strings::split(op.attributes, " ");
    for (const auto& [name, attribute] : node.attributes) {
      if (std::find(attributes.begin(), attributes.end(), name) != attributes.end()) continue;
      object("with the attribute " + excerpt(name));
    }
    std::vector<Foresight> foresights;
    const Needs needs = needs_of(op, node);
    bool lacks_value = false;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].is_positions) object("on the Indices of a MaxPool");
      lacks_value |= !inputs[i].is_known &&
                     (needs == Needs::everything || (needs == Needs::settings && i > 0));
      foresights.push_back(inputs[i].foresight);
    }
    if (const std::string use = op.objection ? op.objection(node, foresights) : ""; !use.empty()) {
      object(use);
    } else if (lacks_value && node.op == "Cast") {
      object(
          fmt::format("to {} of values that depend on the data", type_name(node.integer("to", 0))));
    } else if (lacks_value) {
      object(needs == Needs::settings ? "with sizes or weights that depend on the data"
                                      : "of values that depend on the data");
    }
  }

  static void check_counts(const Operator& op, const NodeProto& node) {
    for (size_t i = 0; i < op.inputs.least; ++i) {
      if (i >= node.inputs.size() || node.inputs[i].empty()) fail("input {} is missing", i + 1);
    }
    if (node.inputs.size() > op.inputs.most) {
      fail("it has {} inputs, but takes at most {}", node.inputs.size(), op.inputs.most);
    }
    if (node.outputs.empty() || node.outputs.size() > op.most_outputs) {
      fail("it has {} outputs, but makes from 1 to {}", node.outputs.size(), op.most_outputs);
    }
  }

  void add_node(const NodeProto& node) {
    std::vector<Definition> inputs;
    std::vector<size_t> numbers;
    for (const std::string& name : node.inputs) {
      inputs.push_back(name.empty() ? Definition{.is_known = true, .number = network::kNoValue}
                                    : values_.at(name));
      numbers.push_back(inputs.back().number);
    }
    const Operator* op = find_operator(node.op);
    if (op == nullptr) {
      ++missing_[excerpt(node.op)];
      // Whatever reads it is not to blame.
      for (const std::string& name : node.outputs) define(name, {.is_known = true});
      return;
    }
    check_counts(*op, node);
    check_use(*op, node, inputs);
    if (node.op == "CastLike") inputs.pop_back();  // It lends only its type.
    const bool is_known =
        op->needs == Needs::shape_alone ||
        std::all_of(inputs.begin(), inputs.end(), std::mem_fn(&Definition::is_known));
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      define(node.outputs[i],
             {.is_known = is_known, .is_positions = node.op == "MaxPool" && i == 1});
    }
    graph_.nodes.push_back(
        {.name = strings::printable(node.name.empty() ? node.outputs[0] : node.name),
         .text = text_of(node),
         .origin = fmt::format("{}, {}", source_, describe(node)),
         .inputs = std::move(numbers),
         .outputs = node.outputs.size(),
         .lower = [node, op, opset = model_.opset](const Values& in, network::Builder& out) {
           return op->lower(Lowering(node, opset, in, out));
         }});
  }

  void refuse_what_is_missing() const {
    if (missing_.empty()) return;
    std::string list;
    for (const auto& [what, nodes] : missing_) {
      list += "\n  " + what + (nodes > 1 ? fmt::format(" ({} nodes)", nodes) : "");
    }
    fail("the model needs what Transom does not run:{}", list);
  }

  Model model_;
  std::string source_;
  network::Graph graph_;
  std::map<std::string, Definition> values_;
  size_t count_ = 0;
  /// With the number of nodes that need it.
  std::map<std::string, int> missing_;
};

/// Where every size is declared, a model whose shapes do not fit need not wait for an input.
void check_declared_shapes(const network::Graph& graph) {
  for (const Port& port : graph.inputs) {
    if (port.is_setting || !port.shape ||
        std::count(port.shape->begin(), port.shape->end(), -1) > 0)
      return;
  }
  steps_for(graph, *graph.inputs[0].shape);
}

}  // namespace

network::Graph import_model(const Bytes& bytes, const std::filesystem::path& path) {
  network::Graph graph = naming_file(path.string(), [&] {
    Model model = parse_model(bytes.view(), path);
    wire_up(model);
    return Importer(std::move(model), path.string()).run();
  });
  check_declared_shapes(graph);
  return graph;
}

}  // namespace transom::onnx
