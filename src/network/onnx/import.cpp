#include "network/onnx/import.hpp"

#include <unordered_map>

#include "io/messages.hpp"
#include "io/strings.hpp"
#include "network/lower.hpp"
#include "network/onnx/functions.hpp"
#include "network/onnx/operators.hpp"
#include "network/onnx/quantisation.hpp"
#include "network/onnx/wiring.hpp"

namespace transom::onnx {
namespace {

using Needs = Operator::Needs;

using graph::Role;

// Earlier opsets broadcast differently. Later ones than we know mostly add operators and types, and
// a new attribute is refused by name, so they run with a note.
constexpr int64_t kOldestOpset = 7;
constexpr int64_t kNewestKnownOpset = 29;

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

class Importer {
 public:
  Importer(Model model, std::string source)
      : model_(std::move(model)), source_(std::move(source)) {}

  network::Definition run() {
    if (model_.inputs.empty() || model_.outputs.empty()) {
      fail("the graph has no {}", model_.inputs.empty() ? "input" : "output");
    }
    for (const std::string& kind : model_.unsupported) missing_[kind] = 0;
    if (model_.opset < kOldestOpset)
      missing_[fmt::format("opset {} (it runs {} and later)", model_.opset, kOldestOpset)] = 0;
    if (model_.opset > kNewestKnownOpset) {
      network_.notes.push_back(fmt::format(
          "Opset {} is newer than Transom, which runs its operators as opset {} defines them.",
          model_.opset, kNewestKnownOpset));
    }
    graph::Graph& graph = network_.graph;
    graph.layout = input_layout(model_);
    add_inputs();
    add_initializers();
    for (NodeProto& node : model_.nodes)
      naming_file(describe(node), [&] { add_node(std::move(node)); });
    for (const ValueInfo& output : model_.outputs) {
      if (!output.is_tensor) missing_["outputs that are not tensors"] = 0;
      network_.outputs.push_back(port_of(output));
      graph.outputs.push_back(values_.at(output.name).id);
    }
    refuse_what_is_missing();
    graph.origins = std::make_shared<const std::vector<graph::Origin>>(std::move(origins_));
    network_.takes_images = !network_.inputs[0].shape || network_.inputs[0].shape->rank() == 4;
    network_.metadata = std::move(model_.metadata);
    network_.info = std::move(model_.info);
    for (const graph::Value& value : graph.values)
      network_.stored_values += value.data.defined() ? value.data.elements() : 0;
    network_.folded = network::fold_constants(graph, graph::Budget(network_.stored_values));
    return std::move(network_);
  }

 private:
  /// What can be said of a value when the model is loaded.
  struct Known {
    StaticInfo info;
    graph::ValueId id = graph::kNoValue;
  };

  graph::ValueId define(const std::string& name, Known known, graph::Value value = {}) {
    value.name = name;
    known.id = network_.graph.add(std::move(value));
    if (!name.empty()) values_[name] = known;
    return known.id;
  }

  /// Float tensors are weights that can be trained, unless a size or the like depends on them.
  void add_initializers() {
    std::set<std::string_view> needed_early;
    std::set<std::string_view> statistics;
    for (auto node = model_.nodes.rbegin(); node != model_.nodes.rend(); ++node) {
      const Operator* op = find_operator(node->op);
      const Needs needs = op ? op->needs : Needs::nothing;
      const bool is_needed =
          needs != Needs::shape_alone &&
          std::any_of(node->outputs.begin(), node->outputs.end(),
                      [&](const std::string& name) { return needed_early.contains(name); });
      for (size_t i = 0; i < node->inputs.size(); ++i) {
        if (node->inputs[i].empty()) continue;
        if (is_needed || needs == Needs::everything || (needs == Needs::settings && i > 0) ||
            (needs == Needs::condition && i == 0) ||
            (i > 0 && (node->op == "QuantizeLinear" || node->op == "DequantizeLinear")))
          needed_early.insert(node->inputs[i]);
        if (node->op == "BatchNormalization" && i > 2) statistics.insert(node->inputs[i]);
      }
    }
    for (const auto& [name, tensor] : model_.initializers) {
      const bool is_weight = tensor.dtype() == DType::float32 && tensor.rank() > 0 &&
                             !needed_early.contains(name) && !model_.constants.contains(name);
      define(name, {{.is_known = true, .constant = tensor, .rank = tensor.rank()}},
             {.shape = tensor.shape(),
              .dtype = tensor.dtype(),
              .role = !is_weight                  ? Role::constant
                      : statistics.contains(name) ? Role::statistic
                                                  : Role::parameter,
              .data = tensor});
    }
  }

  static Port port_of(const ValueInfo& info) {
    return {.name = strings::printable(info.name),
            .shape = info.shape,
            .dtype = dtype_from(info.element_type).value_or(DType::float32),
            .is_boolean = info.element_type == kBoolType,
            .size_names = info.size_names};
  }

  void add_inputs() {
    std::set<std::string_view> read_as_settings;
    for (const NodeProto& node : model_.nodes) {
      const Operator* op = find_operator(node.op);
      if (op && (op->needs == Needs::settings || op->needs == Needs::weights) &&
          !node.inputs.empty()) {
        read_as_settings.insert(node.inputs.begin() + 1, node.inputs.end());
      }
    }
    for (const ValueInfo& input : model_.inputs) {
      Port& port = network_.inputs.emplace_back(port_of(input));
      const bool is_pixels = computed_type(port.dtype) == DType::float32 ||
                             (size_of(port.dtype) == 1 && input.element_type != kBoolType);
      if (!input.is_tensor) {
        missing_["inputs that are not tensors"] = 0;
      } else if (!dtype_from(input.element_type) || (is_floating(port.dtype) && !is_pixels)) {
        missing_[fmt::format("{} inputs", type_name(input.element_type))] = 0;
      }
      port.is_setting = input.is_setting || !is_pixels || read_as_settings.contains(input.name);
      network_.graph.inputs.push_back(
          define(input.name,
                 {{.is_known = port.is_setting,
                   .rank = input.shape ? std::optional(input.shape->rank()) : std::nullopt}},
                 {.role = Role::input}));
    }
  }

  /// Adds to `missing_` whatever is beyond us in this use of an operator.
  void check_use(const Operator& op, const NodeProto& node, const std::vector<Known>& inputs) {
    const auto object = [&](std::string_view use) {
      ++missing_[fmt::format("{} {}", node.op, use)];
    };
    const std::vector<std::string_view> attributes = strings::split(op.attributes, " ");
    for (const auto& [name, attribute] : node.attributes) {
      // Tools keep their own remarks under such names.
      if (name.starts_with("__") ||
          std::find(attributes.begin(), attributes.end(), name) != attributes.end())
        continue;
      object("with the attribute " + excerpt(name));
    }
    std::vector<StaticInfo> infos;
    const Needs needs = op.needs;
    bool lacks_value = false;
    for (size_t i = 0; i < inputs.size(); ++i) {
      lacks_value |= !inputs[i].info.is_known &&
                     (needs == Needs::everything || (needs == Needs::settings && i > 0));
      infos.push_back(inputs[i].info);
    }
    if (const std::string use = op.reason_unsupported ? op.reason_unsupported(node, infos) : "";
        !use.empty()) {
      object(use);
    } else if (lacks_value) {
      object(needs == Needs::settings ? "with sizes that depend on the data"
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

  void add_node(NodeProto&& node) {
    std::vector<Known> inputs;
    std::vector<graph::ValueId> ids;
    for (const std::string& name : node.inputs) {
      inputs.push_back(name.empty() ? Known{{.is_known = true}} : values_.at(name));
      ids.push_back(inputs.back().id);
    }
    const Operator* op = find_operator(node.op);
    if (op == nullptr) {
      ++missing_[excerpt(node.op)];
      // Whatever reads it is not to blame.
      for (const std::string& name : node.outputs) define(name, {{.is_known = true}});
      return;
    }
    check_counts(*op, node);
    check_use(*op, node, inputs);
    if (node.op == "CastLike") inputs.pop_back();  // Its second input gives only a type.
    const bool is_known = op->needs == Needs::shape_alone ||
                          std::all_of(inputs.begin(), inputs.end(),
                                      [](const Known& input) { return input.info.is_known; });
    std::vector<graph::ValueId> outputs;
    outputs.reserve(node.outputs.size());
    for (const std::string& name : node.outputs)
      outputs.push_back(define(name, {{.is_known = is_known}}));
    origins_.push_back({strings::printable(node.name.empty() ? node.outputs[0] : node.name),
                        text_of(node), fmt::format("{}, {}", source_, describe(node))});
    node.opset = model_.opset;
    network_.graph.nodes.push_back(
        {graph::Written{std::make_shared<const NodeProto>(std::move(node))}, std::move(ids),
         std::move(outputs), origins_.size() - 1});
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
  network::Definition network_;
  std::map<std::string, Known> values_;
  std::vector<graph::Origin> origins_;
  /// With the number of nodes that need it.
  std::map<std::string, int> missing_;
};

/// Where every size is declared, a model whose shapes do not fit need not wait for an input.
void check_declared_shapes(const network::Definition& network) {
  for (const Port& port : network.inputs) {
    if (port.is_setting || !port.shape ||
        std::count(port.shape->begin(), port.shape->end(), -1) > 0)
      return;
  }
  lower(network, *network.inputs[0].shape);
}

}  // namespace

const Operator* find_operator(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Operator*> all;
    for (const auto table : {window_operators(), math_operators(), reduce_operators(),
                             logic_operators(), index_operators(), shape_operators(),
                             resize_operators(), constant_operators(), quantise_operators()}) {
      for (const Operator& op : table) all[op.name] = &op;
    }
    return all;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

Symbols lower_node(const NodeProto& node, const Symbols& inputs, graph::Builder& builder,
                   bool training) {
  const Operator& op = *find_operator(node.op);
  for (size_t i = 0; i < (op.needs == Needs::condition ? 1 : inputs.size()); ++i) {
    if (!node.inputs[i].empty() && !inputs[i].is_given()) return Symbols(node.outputs.size());
  }
  return op.lower(Lowering(node, inputs, builder, training));
}

network::Definition import_model(Model model, const std::string& source) {
  network::Definition network = naming_file(source, [&] {
    inline_functions(model);
    wire_up(model);
    expand_quantised_operators(model);
    thin_out_index_pools(model);
    return Importer(std::move(model), source).run();
  });
  check_declared_shapes(network);
  return network;
}

network::Definition import_model(const Bytes& bytes, const std::filesystem::path& path) {
  const std::string source = network::source_name(path);
  return import_model(naming_file(source, [&] { return parse_model(bytes.view(), path); }), source);
}

}  // namespace transom::onnx
