#include "transom/model.hpp"

#include <fmt/ranges.h>

#include <optional>

#include "dialects/call/training_settings.hpp"
#include "graph/executor.hpp"
#include "graph/passes/passes.hpp"
#include "graph/weight_cache.hpp"
#include "io/messages.hpp"
#include "network/checkpoint.hpp"
#include "network/onnx/quantisation.hpp"
#include "network/weights.hpp"
#include "ops/checks.hpp"
#include "runtime/memory_limit.hpp"
#include "tensor/strides.hpp"
#include "train/free_sizes.hpp"
#include "train/layers.hpp"
#include "train/new_head.hpp"
#include "train/training_graph.hpp"
#include "transom/context.hpp"

namespace transom {
namespace {

using network::Mode;

constexpr std::string_view kOp = "Model";

/// Gives a weight the order in memory that the gradient kernels write fastest: a convolution's
/// output channels and a dense layer's inputs are consecutive. `reader` may be null.
Variable make_variable(const graph::Value& weight, const graph::Node* reader) {
  const auto* convolution = reader ? reader->as<Convolution>() : nullptr;
  const auto* dense = reader ? reader->as<layers::Dense>() : nullptr;
  Shape order = all_axes(weight.shape.rank());
  if (convolution && convolution->weight_layout == WeightLayout::oihw && order.rank() > 2) {
    order = Shape(std::span(order.begin() + 2, order.end()));
    order.push_back(1);
    order.push_back(0);
  }
  if (dense && dense->weight_layout == WeightLayout::hwio && order.rank() == 2) order = {1, 0};
  const auto zeros = [&] {
    return Tensor::zeros(permuted(weight.shape, order)).permute(inverse(order));
  };
  Variable variable{weight.name, zeros(),
                    weight.role == graph::Role::parameter ? zeros() : Tensor(),
                    convolution || dense};
  variable.value.copy_from(weight.data);
  return variable;
}

void check_batch(const Shape& input) {
  if (input.rank() == 0 || input.elements() == 0)
    fail("{}: the input must be a batch with elements, but is {}", kOp, to_string(input));
}

/// The text is read as a whole, since one layer may show which framework another belongs to.
network::Definition define(std::initializer_list<Model::Part> parts) {
  std::string calls;
  for (const Model::Part& part : parts) {
    const auto* text = std::get_if<std::string>(&part.content);
    calls += (text != nullptr ? *text : "") + "\n";
  }
  network::Definition read = network::read_net(calls, "model");
  const auto is_text = [](const Model::Part& part) { return part.content.index() == 0; };
  if (std::all_of(parts.begin(), parts.end(), is_text)) return read;
  std::vector<network::WrittenLayer> layers;
  size_t next_call = 0;
  for (const Model::Part& part : parts) {
    if (const auto* text = std::get_if<std::string>(&part.content)) {
      for (size_t count = network::read_net(*text, "model").graph.nodes.size(); count > 0;
           --count, ++next_call) {
        if (next_call == read.graph.nodes.size() ||
            read.graph.nodes[next_call].inputs != std::vector{next_call})
          fail("{}: beside a layer of a program's own, each layer must read the one before it",
               kOp);
        layers.push_back({{*read.call(next_call)}, read.origin(next_call), {layers.size()}});
      }
      continue;
    }
    const auto& module = std::get<std::shared_ptr<Module>>(part.content);
    if (!module) fail("{}: a layer is null", kOp);
    layers.push_back({{module}, {"", module->text(), "model, " + module->text()}, {layers.size()}});
  }
  for (size_t i = 0; i < layers.size(); ++i) layers[i].origin.name = std::to_string(i);
  const size_t last = layers.size();
  network::Definition chain = make_network({"input"}, std::move(layers), {last}, read.graph.layout);
  chain.takes_images = read.takes_images;
  return chain;
}

}  // namespace

struct Model::State {
  network::Definition network;
  NetworkOptions options;

  std::optional<std::vector<Variable>> variables;
  bool is_seeded = false;
  /// Empty unless an ONNX model's declared sizes were changed, and then a sentence that says so.
  std::string size_hint;
  int64_t training_steps = 0;
  training::WeightSet frozen;
  bool skips_sigmoid = false;
  /// The last input that the parameters were checked against.
  Shape fitted_shape;

  /// These belong to the shape of the last input.
  Shape input_shape;
  std::optional<graph::Executor> training;
  std::optional<graph::Executor> evaluation;
  /// The backward pass reads the input after the caller may have changed it, so it is copied here.
  Tensor kept_input;
  Tensor output;
  std::vector<training::Activity> activities;
  /// Until somebody asks for the input's, the layers before the first trained one need no gradient.
  bool has_input_gradient = false;
  FinalActivation ending = FinalActivation::none;
  std::vector<std::string> batch_norms;

  /// The frozen weights as the last plan packed them, which the next one shares.
  std::unique_ptr<graph::WeightCache> packed;
  NetworkPlan::Memory memory;
  std::optional<Pass> last_pass;
  /// A backward pass uses up the values that the forward pass left in the memory.
  bool holds_forward_values = false;

  void create_variables(network::Lowered& lowered, const network::TensorsByName& kept = {});
  network::TensorsByName values() const;
  /// With the variables as the values of its weights. They are made if need be.
  network::Lowered lower_checked(const Shape& input, Mode mode);
  /// For the input that the parameters were made for.
  network::Lowered lower_fitted(std::string_view caller);
  /// With the frozen variables as constants. `wanted` gains those that are trained.
  graph::Graph graph_for(const Shape& input, Mode mode, std::vector<graph::ValueId>& wanted);
  graph::Executor prepare(const Shape& input, Mode mode, bool with_input_gradient = false);
  void run_forward(const graph::Executor& executor, const graph::RunOptions& how);
  /// Runs the last forward pass again, and leaves the statistics as they are.
  void replay(const graph::Executor& executor,
              const std::function<void(size_t node)>& observer = {});
  void forget_plans() {
    training.reset();
    evaluation.reset();
    last_pass.reset();
    has_input_gradient = false;
  }
};

network::TensorsByName Model::State::values() const {
  network::TensorsByName named;
  for (const Variable& variable : *variables) named[variable.name] = variable.value;
  return named;
}

void Model::State::create_variables(network::Lowered& lowered, const network::TensorsByName& kept) {
  // As they come, as variables, and as those variables' gradients.
  bind_weights(lowered, options, /*copies=*/3, kept);
  const training::WeightSet head = training::head_weights(lowered);
  std::map<graph::ValueId, const graph::Node*> reads_as_weights;
  for (const graph::Node& node : lowered.graph.nodes)
    reads_as_weights.emplace(node.input(1), &node);
  std::vector<Variable> made;
  made.reserve(lowered.weights.size());
  for (const network::Weight& weight : lowered.weights) {
    const graph::Value& value = lowered.graph.values[weight.id];
    if (frozen.contains(value.name) || (weight.call && is_frozen(weight.call->bound()))) {
      made.push_back({.name = value.name, .value = value.data.clone(), .frozen = true});
    } else {
      made.push_back(make_variable(value, reads_as_weights[weight.id]));
    }
    made.back().in_head = head.contains(value.name);
    if (!weight.call) continue;
    const call::Penalty penalty = penalty_on(weight.call->bound(), weight.parameter.name);
    made.back().l1 = penalty.l1;
    made.back().l2 = penalty.l2;
  }
  if (!variables) is_seeded = !options.weights && !network.holds_weights();
  variables = std::move(made);
  options.weights.reset();
  forget_plans();
}

network::Lowered Model::State::lower_checked(const Shape& input, Mode mode) {
  network::Lowered lowered = try_lower(network, blank_inputs(network, input), mode);
  if (lowered.mismatch) fail("{}{}", lowered.mismatch->message, size_hint);
  graph::Graph& graph = lowered.graph;
  for (const graph::Node& node : graph.nodes) {
    const Shape& shape = graph.values[node.outputs[0]].shape;
    naming_file(network.origin(node.origin).place, [&] {
      if (shape.elements() == 0) fail("its result, {}, is empty", to_string(shape));
      // Before a kernel sizes its tables by it.
      check_memory(fmt::format("its result, {}, with its gradient", to_string(shape)),
                   2.0 * sizeof(float) * shape.elements());
    });
  }
  if (!variables) create_variables(lowered);
  for (size_t i = 0; i < lowered.weights.size(); ++i) {
    const network::Weight& weight = lowered.weights[i];
    if (i == variables->size() || (*variables)[i].value.shape() != weight.parameter.shape) {
      graph.blame(
          weight.origin,
          fmt::format("the input {} needs a {} of {}, but the model was built for another size",
                      to_string(input), weight.parameter.name, to_string(weight.parameter.shape)));
    }
    graph.values[weight.id].data = (*variables)[i].value;
  }
  fitted_shape = input;
  if (!training) ending = network::final_activation(graph);
  return lowered;
}

network::Lowered Model::State::lower_fitted(std::string_view caller) {
  if (!variables) fail("{}: {} must follow make_parameters, build or forward", kOp, caller);
  return lower_checked(fitted_shape, Mode::training);
}

graph::Graph Model::State::graph_for(const Shape& input, Mode mode,
                                     std::vector<graph::ValueId>& wanted) {
  network::Lowered lowered = lower_checked(input, mode);
  graph::Graph& graph = lowered.graph;
  std::map<graph::ValueId, Variable> by_value;
  for (size_t i = 0; const network::Weight& weight : lowered.weights) {
    const Variable& variable = by_value[weight.id] = (*variables)[i++];
    if (variable.frozen) graph.values[weight.id].role = graph::Role::constant;
    if (variable.gradient.defined()) wanted.push_back(weight.id);
  }
  training::use_stored_statistics_where_frozen(graph);
  if (mode == Mode::training) activities = training::add_activity_outputs(graph, network);
  if (skips_sigmoid) training::skip_final_sigmoid(graph);
  batch_norms.clear();
  for (graph::Node& node : graph.nodes) {
    if (node.as<layers::BatchNorm>() && !network.holds_weights())
      batch_norms.push_back(network.origin(node.origin).name);
    auto* layer = std::get_if<graph::UserLayer>(&node.op);
    for (size_t i = 1; layer && i < node.inputs.size(); ++i)
      layer->variables.push_back(by_value.at(node.inputs[i]));
  }
  ending = network::final_activation(graph);
  return std::move(graph);
}

graph::Executor Model::State::prepare(const Shape& input, Mode mode, bool with_input_gradient) {
  std::vector<graph::ValueId> wanted;
  graph::Graph graph = graph_for(input, mode, wanted);
  if (with_input_gradient) wanted.push_back(graph.inputs[0]);
  if (mode != Mode::training) wanted.clear();
  auto own = std::make_unique<graph::WeightCache>(packed.get());
  const graph::KernelOptions kernels{.exact = options.exact, .weights = own.get()};
  graph::Executor executor(optimise_for_training(std::move(graph), wanted, kernels), kernels);
  packed = std::move(own);
  return executor;
}

void Model::State::run_forward(const graph::Executor& executor, const graph::RunOptions& how) {
  std::vector<Tensor> outputs{output};
  for (size_t i = 0; how.pass.training && i < activities.size(); ++i)
    outputs.push_back(activities[i].values);
  executor.run({&kept_input, 1}, outputs, memory, how);
}

void Model::State::replay(const graph::Executor& executor,
                          const std::function<void(size_t node)>& observer) {
  std::vector<std::pair<Tensor, Tensor>> statistics;
  for (const Variable& variable : *variables) {
    if (!variable.gradient.defined() && !variable.frozen)
      statistics.emplace_back(variable.value, variable.value.clone());
  }
  run_forward(executor, {.pass = *last_pass, .observer = observer});
  for (const auto& [value, before] : statistics) value.copy_from(before);
}

Model::Model(const Network& network)
    : card(card_of(network)), state_(new State{network.definition(), network.options()}) {
  const Port& input = network.inputs()[0];
  if (network.inputs().size() != 1 || network.outputs().size() != 1 || input.is_setting ||
      input.dtype != DType::float32 || network.outputs()[0].dtype != DType::float32) {
    fail("only a network with one float32 input and one float32 output can be trained");
  }
  if (onnx::is_quantised(network.definition().graph))
    fail("a quantised model cannot be trained: train the float model, and quantise that");
  if (!input.shape || input.shape->rank() == 0 || (*input.shape)[0] <= 0) return;
  state_->network = training::with_free_batch(network);
  state_->size_hint = ". The model declares a fixed batch size: export it with a free one";
}

Model::Model(std::initializer_list<Part> parts, NetworkOptions options)
    : state_(new State{define(parts), std::move(options)}) {
  if (state_->options.weights) card = network::card_in(state_->options.weights->metadata);
}

Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

Shape Model::make_parameters(const Shape& input) {
  State& state = *state_;
  if (state.training && state.input_shape == input) return state.output.shape();
  check_batch(input);
  const ContextScope scope(state.options.context);
  if (!state.variables && training::declare_size(state.network, input))
    state.size_hint = ". The model was exported for another size, and its layers take no other";
  return state.lower_checked(input, Mode::evaluation).output().shape;
}

std::string Model::replace_head(int64_t outputs) {
  State& state = *state_;
  if (outputs < 1) fail("{}: a head needs 1 output or more, but got {}", kOp, outputs);
  const ContextScope scope(state.options.context);
  const network::Lowered before = state.lower_fitted("replace_head");
  // An ONNX model's weights that were tied are no longer, and must start from their present values.
  network::Definition current = state.network;
  network::TensorsByName kept = state.values();
  for (graph::Value& value : current.graph.values) {
    if (value.data.defined() && kept.contains(value.name)) value.data = kept[value.name];
  }
  network::Definition changed =
      training::with_new_head(current, before.graph, outputs, state.options.seed);
  network::Lowered after =
      try_lower(changed, blank_inputs(changed, state.fitted_shape), Mode::training);
  const std::string name = state.network.origin(training::head_node(before.graph)->origin).name;
  if (after.mismatch) {
    fail("the data needs other outputs, but the last layer, {}, cannot have {}: {}", excerpt(name),
         outputs, after.mismatch->message);
  }
  for (const std::string& weight : training::head_weights(before)) kept.erase(weight);
  if (changed.holds_weights()) kept.clear();
  state.create_variables(after, kept);
  state.network = std::move(changed);
  return name;
}

void Model::freeze(const std::vector<std::string>& names) {
  State& state = *state_;
  const ContextScope scope(state.options.context);
  network::Lowered lowered = state.lower_fitted("freeze");
  state.frozen = training::weights_named(lowered, names);
  state.create_variables(lowered);
}

bool Model::skip_final_sigmoid(bool skips) {
  if (skips != state_->skips_sigmoid) state_->forget_plans();
  return std::exchange(state_->skips_sigmoid, skips);
}

Shape Model::build(const Shape& input) {
  State& state = *state_;
  if (state.training && state.input_shape == input) return state.output.shape();
  check_batch(input);
  const ContextScope scope(state.options.context);
  // Should the plan fail, no earlier one may run with what was prepared for it.
  state.forget_plans();
  graph::Executor training = state.prepare(input, Mode::training);
  const graph::Graph& graph = training.graph();
  state.memory.values.reserve(graph.arena_bytes);
  const Shape order = memory_order(input, graph.values[graph.inputs[0]].strides);
  state.kept_input = Tensor::empty(permuted(input, order)).permute(inverse(order));
  state.output = Tensor::empty(graph.values[graph.outputs[0]].shape);
  state.training.emplace(std::move(training));
  state.input_shape = input;
  return state.output.shape();
}

Tensor Model::forward(const Tensor& input, const Pass& pass) {
  State& state = *state_;
  check_defined(kOp, "input", input);
  network::check_inputs(state.network.inputs, {&input, 1});
  build(input.shape());
  for (size_t node = 0; node < state.network.graph.nodes.size(); ++node) {
    const Call* call = state.network.call(node);
    if (call == nullptr) continue;
    naming_file(state.network.origin(node).place, [&] {
      if (state.is_seeded) call->check_seedable();
      if (pass.training) call->check_trainable();
    });
  }
  const ContextScope scope(state.options.context);
  if (!pass.training && !state.evaluation)
    state.evaluation.emplace(state.prepare(input.shape(), Mode::evaluation));
  state.last_pass.reset();
  cpu::layer_kernels().copy(input, state.kept_input);
  state.run_forward(pass.training ? *state.training : *state.evaluation, {.pass = pass});
  state.holds_forward_values = true;
  state.last_pass = pass;
  if (pass.training) state.training_steps = pass.step + 1;
  return state.output;
}

void Model::backward(const Tensor& output_gradient, const Tensor& input_gradient) {
  State& state = *state_;
  if (!state.last_pass || !state.last_pass->training)
    fail("{}: backward must follow forward with .training = true", kOp);
  const Expected floats{"the model", DType::float32, Device::cpu()};
  check_tensor(kOp, "output_gradient", output_gradient, state.output.shape(), floats);
  if (input_gradient.defined()) {
    if (std::ranges::any_of(variables(), &Variable::frozen))
      fail("{}: a model with frozen layers gives no gradient of its input", kOp);
    check_tensor(kOp, "input_gradient", input_gradient, state.input_shape, floats);
    check_writable(kOp, "input_gradient", input_gradient);
  }
  const ContextScope scope(state.options.context);
  if (input_gradient.defined() && !state.has_input_gradient) {
    state.holds_forward_values = false;
    state.training.emplace(
        state.prepare(state.input_shape, Mode::training, /*with_input_gradient=*/true));
    state.has_input_gradient = true;
  }
  std::vector<Tensor> outputs(1 + state.activities.size());
  for (const Variable& variable : variables()) {
    if (variable.gradient.defined()) outputs.push_back(variable.gradient);
  }
  if (state.has_input_gradient) outputs.push_back(input_gradient);
  const bool replays = !std::exchange(state.holds_forward_values, false);
  const bool is_shared =
      (input_gradient.defined() && may_overlap(input_gradient, output_gradient)) ||
      (replays && may_overlap(state.output, output_gradient));
  std::vector<Tensor> inputs{state.kept_input,
                             is_shared ? output_gradient.clone() : output_gradient};
  if (replays) state.replay(*state.training);
  for (const training::Activity& activity : state.activities) inputs.push_back(activity.gradient());
  state.training->run(inputs, outputs, state.memory, {.backward = true, .pass = *state.last_pass});
}

std::span<const Variable> Model::variables() const {
  return state_->variables ? std::span<const Variable>(*state_->variables)
                           : std::span<const Variable>();
}

NamedTensors Model::state_dict() const {
  if (!state_->variables) fail("{}: there are no parameters before build or forward", kOp);
  NamedTensors named = network::checkpoint_without_weights(state_->network, card);
  for (const Variable& variable : variables()) named.tensors[variable.name] = variable.value;
  for (const std::string& layer : state_->batch_norms) {
    named.tensors[layer + ".num_batches_tracked"] =
        Tensor::from<int64_t>({}, {state_->training_steps});
  }
  return named;
}

void Model::load_state_dict(const NamedTensors& weights) {
  State& state = *state_;
  if (state.variables && state.fitted_shape.rank() > 0) {
    network::Lowered lowered = lower(state.network, state.fitted_shape, Mode::evaluation);
    const network::TensorsByName values = bind_weights(lowered, {.weights = weights});
    for (const Variable& variable : variables()) {
      const Tensor& value = values.at(variable.name);
      if (variable.value.raw_data() != value.raw_data()) variable.value.copy_from(value);
    }
    if (std::ranges::any_of(variables(), &Variable::frozen)) state.forget_plans();
    state.packed.reset();
    state.is_seeded = false;
  } else {
    state.variables.reset();
    state.options.weights = weights;
    for (auto& [name, tensor] : state.options.weights->tensors) tensor = tensor.clone();
  }
  for (const auto& [name, tensor] : weights.tensors) {
    if (name.ends_with(".num_batches_tracked") && tensor.elements() == 1)
      state.training_steps = tensor.to_vector<int64_t>()[0];
  }
}

void Model::save(const std::filesystem::path& path) const {
  write_safetensors(path, state_dict());
}

Network Model::network() const {
  NamedTensors named = state_dict();
  for (auto& [name, tensor] : named.tensors) tensor = tensor.clone();
  const Network saved = network::checkpoint_network(std::move(named), "the trained model");
  NetworkOptions options = state_->options;
  options.weights = saved.options().weights;
  return saved.with(std::move(options));
}

std::vector<std::pair<std::string, Tensor>> Model::feature_maps() const {
  if (!state_->last_pass) return {};
  State& state = *state_;
  const ContextScope scope(state.options.context);
  // A step keeps few of its values, so they are made again, by a graph that fuses little.
  state.holds_forward_values = false;
  std::vector<graph::ValueId> wanted;
  graph::Graph whole = state.graph_for(
      state.input_shape, state.last_pass->training ? Mode::training : Mode::evaluation, wanted);
  wanted.push_back(whole.inputs[0]);
  // As parameters, frozen filters are packed a layer at a time, and not all kept.
  for (const graph::Node& node : whole.nodes) {
    if (node.as<Convolution>() && graph::NodeRef{whole, node}.constant(1).defined())
      whole.values[node.inputs[1]].role = graph::Role::parameter;
  }
  whole = fuse_for_training(recognise_operators(remove_dead_nodes(std::move(whole))), wanted);
  const graph::Executor executor(plan_memory(choose_layouts(std::move(whole))),
                                 {.exact = state.options.exact});
  const graph::Graph& graph = executor.graph();
  std::byte* const arena = state.memory.values.reserve(graph.arena_bytes);
  std::vector<std::pair<std::string, Tensor>> maps;
  state.replay(executor, [&](size_t index) {
    const graph::Node& node = graph.nodes[index];
    const graph::Value& value = graph.values[node.outputs[0]];
    const bool is_activity =
        value.role == graph::Role::output && node.outputs[0] != graph.outputs[0];
    if (node.is_view || node.as<graph::Copy>() || value.shape.rank() != 4 || is_activity) return;
    const std::string& name = state.network.origin(value.origin).name;
    if (!maps.empty() && maps.back().first == name) maps.pop_back();
    maps.emplace_back(name, value.role == graph::Role::output
                                ? state.output
                                : executor.view(node.outputs[0], arena).clone());
  });
  return maps;
}

bool Model::is_exact() const {
  return state_->options.exact;
}

Layout Model::layout() const {
  return state_->network.graph.layout;
}

const std::string& Model::text() const {
  return state_->network.text;
}

std::string Model::layer_text() const {
  std::string text;
  for (const graph::Origin& layer : *state_->network.graph.origins)
    text += fmt::format("({}): {}\n", layer.name, layer.text);
  // Where the layers are no chain, their lines do not show what each one reads.
  for (size_t i = 0; const graph::Node& node : state_->network.graph.nodes) {
    if (state_->network.call(i) && node.inputs != std::vector{i})
      text += fmt::format("{} reads {}\n", i, fmt::join(node.inputs, ", "));
    ++i;
  }
  return text;
}

FinalActivation Model::final_activation() const {
  return state_->ending;
}

bool Model::has_weights() const {
  if (!state_->variables) return state_->options.weights || state_->network.holds_weights();
  return !state_->is_seeded || state_->training_steps > 0;
}

}  // namespace transom
