#include "network/lower.hpp"

#include <fmt/ranges.h>

#include "network/lower_call.hpp"
#include "network/onnx/operators.hpp"
#include "ops/checks.hpp"
#include "runtime/random.hpp"
#include "tensor/broadcast.hpp"

namespace transom::network {
namespace {

using graph::Role;
using graph::Symbol;
using graph::Symbols;

/// Such as "?x3x224x224".
std::string describe(const Shape& declared) {
  std::vector<std::string> sizes;
  for (const int64_t size : declared) sizes.push_back(size < 0 ? "?" : std::to_string(size));
  return sizes.empty() ? to_string(declared) : fmt::format("{}", fmt::join(sizes, "x"));
}

/// What may be computed while a graph is lowered for these inputs.
graph::Budget budget_for(double stored_values, std::span<const Tensor> inputs) {
  for (const Tensor& input : inputs) stored_values += static_cast<double>(input.elements());
  return graph::Budget(stored_values);
}

class Lowerer {
 public:
  Lowerer(const Definition& network, std::span<const Tensor> inputs, Mode mode)
      : written_(mode == Mode::inference && network.folded ? *network.folded : network.graph),
        outputs_(network.outputs),
        mode_(mode),
        builder_({.origins = written_.origins, .layout = written_.layout},
                 budget_for(network.stored_values, inputs)),
        results_(written_.values.size()) {
    builder_.graph.values.reserve(written_.values.size() + written_.nodes.size());
    builder_.graph.nodes.reserve(written_.nodes.size());
    for (size_t i = 0; i < inputs.size(); ++i)
      add_input(network.inputs[i], inputs[i], written_.inputs[i]);
    if (&written_ != &network.graph) return;  // Folding has made constants of the weights.
    for (graph::ValueId id = 0; id < written_.values.size(); ++id) {
      const graph::Value& value = written_.values[id];
      if (value.role == Role::parameter || value.role == Role::statistic) {
        record(id, builder_.add_value(value));
        weights_.push_back(
            {results_[id].id, {.shape = value.shape, .learned = value.role == Role::parameter}});
      }
    }
  }

  Lowered run() {
    Symbols inputs;
    for (const graph::Node& node : written_.nodes) {
      inputs.clear();
      for (const graph::ValueId id : node.inputs) inputs.push_back(symbol(id));
      builder_.origin = node.origin;
      const size_t earlier_nodes = builder_.graph.nodes.size();
      try {
        Symbols results = std::visit([&](const auto& form) { return add(form, inputs); },
                                     node.as<graph::Written>()->form);
        for (size_t i = 0; i < std::min(results.size(), node.outputs.size()); ++i)
          record(node.outputs[i], std::move(results[i]));
      } catch (const Error& error) {
        builder_.graph.nodes.resize(earlier_nodes);
        return {.graph = std::move(builder_.graph),
                .mismatch = Mismatch{node.origin, inputs.empty() ? Shape{} : inputs[0].shape,
                                     fmt::format("{}: {}", origin().place, error.what())}};
      }
    }
    for (size_t i = 0; i < outputs_.size(); ++i)
      add_output(outputs_[i], symbol(written_.outputs[i]));
    number_dropouts();
    return {std::move(builder_.graph), std::move(weights_)};
  }

 private:
  /// What has become of a written value. Whole symbols would be ten times as much to go through,
  /// for each new input shape.
  struct Result {
    graph::ValueId id = graph::kNoValue;
    /// An index into `known_`.
    size_t known = graph::kNoValue;
    DType dtype = DType::float32;
  };

  const graph::Origin& origin() const { return (*written_.origins)[builder_.origin]; }

  Symbol symbol(graph::ValueId id) const {
    if (id == graph::kNoValue) return {};
    const Result& result = results_[id];
    if (result.known != graph::kNoValue) return known_[result.known];
    if (result.id != graph::kNoValue)
      return {builder_.graph.values[result.id].shape, result.dtype, {}, result.id};
    const graph::Value& value = written_.values[id];
    return {value.shape, value.dtype, value.data, graph::kNoValue, value.name};
  }

  void record(graph::ValueId id, Symbol symbol) {
    results_[id] = {symbol.id, symbol.is_known() ? known_.size() : graph::kNoValue, symbol.dtype};
    if (symbol.is_known()) known_.push_back(std::move(symbol));
  }

  void add_input(const Port& port, const Tensor& input, graph::ValueId id) {
    // A setting is copied, as the caller may go on to change it. No node reads its value.
    const Shape shape = port.is_setting ? Shape{} : input.shape();
    Symbol symbol = builder_.add_value({.shape = shape,
                                        .role = port.is_setting ? Role::constant : Role::input,
                                        .name = port.name});
    builder_.graph.inputs.push_back(symbol.id);
    symbol.dtype = onnx::computed_type(port.dtype);
    record(id,
           port.is_setting ? Symbol::of(input.to(Device::cpu()).to(symbol.dtype).clone()) : symbol);
  }

  void add_output(const Port& port, const Symbol& output) {
    if (!output.is_given()) fail("the output '{}' lies in a branch that is not taken", port.name);
    const DType dtype = onnx::computed_type(port.dtype) == output.dtype ? port.dtype : output.dtype;
    graph::Graph& graph = builder_.graph;
    graph::ValueId id = output.is_known() ? graph.add({.shape = output.shape,
                                                       .dtype = output.dtype,
                                                       .role = Role::constant,
                                                       .data = output.known})
                                          : output.id;
    if (graph.values[id].dtype != dtype) {
      // The builder would work out the copy of a constant, and hold it in its own type.
      const graph::ValueId copy =
          graph.add({.shape = output.shape, .dtype = dtype, .origin = builder_.origin});
      graph.nodes.push_back(
          {graph::Copy{dtype}, {std::exchange(id, copy)}, {copy}, builder_.origin});
    }
    graph.outputs.push_back(id);
  }

  /// A layer that is used several times has its weights once.
  Symbol add_weight(const Parameter& parameter, const Shape& input, const Call* call) {
    const std::string name = origin().name + (parameter.name.empty() ? "" : ".") + parameter.name;
    const auto [known, is_new] = weights_by_name_.try_emplace(name);
    if (is_new) {
      known->second = builder_
                          .add_value({.shape = parameter.shape,
                                      .role = parameter.learned ? Role::parameter : Role::statistic,
                                      .name = name})
                          .id;
      weights_.push_back({known->second, parameter, builder_.origin, input,
                          call != nullptr && !call->weight_layout(),
                          call != nullptr ? std::optional(*call) : std::nullopt});
    }
    Symbol symbol = builder_.symbol(known->second);
    if (symbol.shape != parameter.shape) {
      fail("the input {} needs a {} of {}, but an earlier use of the layer has made it {}",
           to_string(input), parameter.name, to_string(parameter.shape), to_string(symbol.shape));
    }
    return symbol;
  }

  Symbols add(const Call& call, const Symbols& inputs) {
    return {lower_call(call, inputs, builder_, mode_ == Mode::training,
                       [&](const Parameter& parameter, const Shape& input) {
                         return add_weight(parameter, input, &call);
                       })};
  }

  Symbols add(const std::shared_ptr<const onnx::NodeProto>& node, const Symbols& inputs) {
    return onnx::lower_node(*node, inputs, builder_, mode_ == Mode::training);
  }

  Symbols add(const std::shared_ptr<Module>& module, Symbols inputs) {
    const Shape shape = inputs[0].shape;
    const bool turns = shape.rank() == 4 && written_.layout == Layout::nchw;
    for (const Parameter& parameter :
         module->parameters(turns ? permuted(shape, {0, 2, 3, 1}) : shape)) {
      inputs.push_back(add_weight(parameter, shape, /*call=*/nullptr));
    }
    return builder_.add_node(graph::UserLayer{module, written_.layout}, inputs);
  }

  /// Gives each its own stream of draws, by its place from the end.
  void number_dropouts() {
    std::vector<graph::Node>& nodes = builder_.graph.nodes;
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (auto* dropout = std::get_if<layers::Dropout>(&nodes[i].op))
        dropout->seed = random_bits(dropout->seed.value_or(0), nodes.size() - i);
    }
  }

  const graph::Graph& written_;
  const std::vector<Port>& outputs_;
  Mode mode_;
  graph::Builder builder_;
  /// For each of the written graph's values. Those of its constants stay empty.
  std::vector<Result> results_;
  Symbols known_;
  std::vector<Weight> weights_;
  std::map<std::string, graph::ValueId> weights_by_name_;
};

}  // namespace

void check_inputs(const std::vector<Port>& ports, std::span<const Tensor> inputs) {
  if (inputs.size() != ports.size()) {
    std::vector<std::string_view> names;
    names.reserve(ports.size());
    for (const Port& port : ports) names.push_back(port.name);
    fail("the network takes {} input{} ({}), but was given {}", ports.size(),
         ports.size() == 1 ? "" : "s", fmt::join(names, ", "), inputs.size());
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    const Port& port = ports[i];
    check_defined("network", port.name, inputs[i]);
    if (!port.is_setting && is_floating(port.dtype) != is_floating(inputs[i].dtype())) {
      fail<TypeError>("the network's input '{}' must be {}, but is {}{}", port.name,
                      name_of(port.dtype), name_of(inputs[i].dtype()),
                      is_floating(port.dtype)
                          ? ". Convert it and scale it as the model was trained: for pixels, "
                            "usually x.astype('float32') / 255, or to_unit_range(x) in C++"
                          : "");
    }
    const Shape& shape = inputs[i].shape();
    const auto agree = [](int64_t wanted, int64_t size) { return wanted < 0 || wanted == size; };
    if (port.shape &&
        !std::equal(port.shape->begin(), port.shape->end(), shape.begin(), shape.end(), agree)) {
      fail("the network's input '{}' must be {}, but is {}", port.name, describe(*port.shape),
           to_string(shape));
    }
  }
}

std::vector<Tensor> blank_inputs(const Definition& network, const Shape& first) {
  static constexpr int64_t kZero = 0;
  std::vector<Tensor> inputs;
  for (const Port& port : network.inputs) {
    if (port.is_setting)
      fail("the layers depend on the values of the input '{}', so a shape is not enough",
           port.name);
    Shape shape = inputs.empty() ? first : port.shape.value_or(first);
    for (int axis = 0; axis < shape.rank() && !inputs.empty(); ++axis) {
      if (shape[axis] < 0) shape[axis] = axis < first.rank() ? first[axis] : 1;
    }
    inputs.push_back(
        broadcast(Tensor::wrap(const_cast<int64_t*>(&kZero), port.dtype, {}, {}), shape));
  }
  return inputs;
}

Lowered try_lower(const Definition& network, std::span<const Tensor> inputs, Mode mode) {
  check_inputs(network.inputs, inputs);
  Lowered lowered = Lowerer(network, inputs, mode).run();
  lowered.weight_names = network.weight_names;
  return lowered;
}

Lowered lower(const Definition& network, std::span<const Tensor> inputs, Mode mode) {
  Lowered lowered = try_lower(network, inputs, mode);
  if (lowered.mismatch) throw Error(lowered.mismatch->message);
  return lowered;
}

}  // namespace transom::network
