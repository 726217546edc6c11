#include "transom/model.hpp"

#include <optional>

#include "dialects/call/syntax.hpp"
#include "io/messages.hpp"
#include "network/checkpoint.hpp"
#include "network/parameters.hpp"
#include "ops/checks.hpp"
#include "tensor/strides.hpp"
#include "train/program.hpp"

namespace transom {
namespace {

using training::ModelLayer;

constexpr std::string_view kOp = "Model";

/// A layer of the user's sees its images as NHWC, whatever the network's layout.
Layer layer_of(const Module& module, const Shape& input, Layout layout) {
  const auto turned = [&](const Shape& shape, const Shape& axes) {
    return shape.rank() != 4 || layout == Layout::nhwc ? shape : permuted(shape, axes);
  };
  const Shape seen = turned(input, {0, 2, 3, 1});
  const Shape output = turned(module.output_shape(seen), {0, 3, 1, 2});
  if (output.rank() == 0) fail("the output of {} needs a batch axis", module.text());
  return {layers::Reshape{}, layout, input, output, module.parameters(seen)};
}

std::vector<Layer> layers_of(const Call& call, const Shape& input) {
  std::vector<Layer> found = call.resolve(input);
  Layer& first = found[0];
  if (first.index_type) fail("{}: a layer of a network cannot return indices", call.name());
  // A layer drops whenever the model trains, but F.dropout(x, training=False) never does.
  const auto* dropout = first.as<layers::Dropout>();
  if (dropout && !dropout->training && !call.is_layer()) first.operation = layers::Reshape{};
  return found;
}

/// The order in memory that the gradient kernels write fastest: a convolution's output channels
/// and a dense layer's inputs are consecutive.
Strides storage_strides(const Layer& layer, const Parameter& parameter) {
  const Shape& shape = parameter.shape;
  const auto* convolution = layer.as<Convolution>();
  const auto* dense = layer.as<layers::Dense>();
  if (convolution && shape.rank() == 4 && convolution->weight_layout == WeightLayout::oihw) {
    return dense_strides(shape, {2, 3, 1, 0});
  }
  if (dense && shape.rank() == 2 && dense->weight_layout == WeightLayout::hwio) {
    return dense_strides(shape, {1, 0});
  }
  return contiguous_strides(shape);
}

Variable make_variable(const ModelLayer& owner, const Parameter& parameter, const Tensor& start) {
  const Layer& layer = owner.layer;
  Variable variable{
      .name = owner.name + "." + parameter.name,
      .value = training::zeros_like(Tensor::wrap(start.raw_data(), DType::float32, parameter.shape,
                                                 storage_strides(layer, parameter))),
      .penalised =
          parameter.name == "weight" && (layer.as<Convolution>() || layer.as<layers::Dense>())};
  variable.value.copy_from(start);
  if (parameter.learned) variable.gradient = training::zeros_like(variable.value);
  return variable;
}

}  // namespace

struct Model::State {
  network::Graph graph;
  /// For each node, the user's layer if it is one.
  std::vector<std::shared_ptr<Module>> modules;
  NetworkOptions options;

  /// The layers for the program's input shape, in the two forms that are needed.
  std::vector<ModelLayer> layers;
  std::vector<network::Step> steps;
  bool has_variables = false;
  bool is_seeded = false;
  std::vector<Variable> variables;
  training::ProgramMemory memory;
  std::optional<training::Program> program;
  bool can_go_back = false;
  int64_t training_steps = 0;

  void resolve(const Shape& input);
  std::vector<Tensor> bind(const NetworkOptions& source) const;
  void attach_variables();
};

void Model::State::resolve(const Shape& input) {
  std::vector<ModelLayer> new_layers;
  std::vector<network::Step> new_steps;
  size_t parameters = 0;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const network::Node& node = graph.nodes[index];
    const Shape shape = index == 0 ? input : new_layers.back().layer.output;
    naming_file(node.origin, [&] {
      for (const Layer& layer : modules[index]
                                    ? std::vector{layer_of(*modules[index], shape, graph.layout)}
                                    : layers_of(*node.call, shape)) {
        for (const Parameter& parameter : layer.parameters) {
          if (!has_variables) break;
          if (parameters == variables.size() ||
              variables[parameters++].value.shape() != parameter.shape) {
            fail("the input {} needs a {} of {}, but the model was built for another size",
                 to_string(input), parameter.name, to_string(parameter.shape));
          }
        }
        new_steps.push_back({layer, {new_steps.size()}, index});
        new_layers.push_back({layer, node.name, node.origin, modules[index]});
      }
    });
  }
  layers = std::move(new_layers);
  steps = std::move(new_steps);
}

/// The given or seeded values of all parameters, in the order of the variables.
std::vector<Tensor> Model::State::bind(const NetworkOptions& source) const {
  // As they come, as variables, and as those variables' gradients.
  const std::vector<network::LayerParameters> bound =
      bind_parameters(graph, steps, source, /*copies=*/3);
  std::vector<Tensor> values;
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const Parameter& parameter : steps[i].layer.parameters) {
      values.push_back(bound[i].at(parameter.name));
    }
  }
  return values;
}

void Model::State::attach_variables() {
  if (!has_variables) {
    const std::vector<Tensor> values = bind(options);
    variables.clear();
    for (const ModelLayer& layer : layers) {
      for (const Parameter& parameter : layer.layer.parameters) {
        variables.push_back(make_variable(layer, parameter, values[variables.size()]));
      }
    }
    is_seeded = !options.weights;
    options.weights.reset();
    has_variables = true;
  }
  std::span<const Variable> rest = variables;
  for (ModelLayer& layer : layers) {
    layer.variables = rest.first(layer.layer.parameters.size());
    rest = rest.subspan(layer.variables.size());
  }
}

Model::Model(const Network& network) : card(card_of(network)), state_(new State) {
  if (network.graph().text.empty()) {
    fail("only the layers of a .net file or a checkpoint can be trained");
  }
  state_->graph = network.graph();
  state_->modules.resize(state_->graph.nodes.size());
  state_->options = network.options();
}

Model::Model(std::initializer_list<Part> parts, NetworkOptions options) : state_(new State) {
  // The text is read as a whole, since one layer may show which framework another belongs to.
  std::string known_text;
  for (const Part& part : parts) {
    const auto* text = std::get_if<std::string>(&part.content);
    known_text += (text != nullptr ? *text : "") + "\n";
  }
  network::Graph& graph = state_->graph;
  graph = network::read_net(known_text, "model");
  graph.text.clear();
  for (const Part& part : parts) {
    if (const auto* text = std::get_if<std::string>(&part.content)) {
      state_->modules.resize(state_->modules.size() + call::parse_list(*text).size());
      graph.text += *text + "\n";
      continue;
    }
    const auto& module = std::get<std::shared_ptr<Module>>(part.content);
    if (!module) fail("{}: a layer is null", kOp);
    graph.nodes.insert(graph.nodes.begin() + std::ssize(state_->modules),
                       {.text = module->text(), .origin = "model, " + module->text()});
    state_->modules.push_back(module);
    graph.text += module->text() + "\n";
  }
  const auto is_own = [](const std::shared_ptr<Module>& module) { return module != nullptr; };
  if (std::any_of(state_->modules.begin(), state_->modules.end(), is_own)) {
    for (size_t i = 0; i < graph.nodes.size(); ++i) graph.nodes[i].name = std::to_string(i);
  }
  if (options.weights) card = network::card_in(options.weights->metadata);
  state_->options = std::move(options);
}

Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

Shape Model::build(const Shape& input) {
  State& state = *state_;
  if (!state.program || state.program->input_shape() != input) {
    if (input.rank() == 0 || input.elements() == 0) {
      fail("{}: the input must be a batch with elements, but is {}", kOp, to_string(input));
    }
    state.resolve(input);
    state.can_go_back = false;
    state.program.reset();
    state.attach_variables();
    state.program.emplace(state.layers, state.options.exact, state.memory);
  }
  return state.program->output_shape();
}

Tensor Model::forward(const Tensor& input, const Pass& pass) {
  check_defined(kOp, "input", input);
  build(input.shape());
  for (const network::Node& node : state_->graph.nodes) {
    if (!node.call) continue;
    naming_file(node.origin, [&] {
      if (state_->is_seeded) node.call->check_seedable();
      if (pass.training) node.call->check_trainable();
    });
  }
  state_->can_go_back = false;
  Tensor output = state_->program->forward(input, pass);
  state_->can_go_back = pass.training;
  if (pass.training) state_->training_steps = pass.step + 1;
  return output;
}

void Model::backward(const Tensor& output_gradient, const Tensor& input_gradient) {
  if (!state_->can_go_back) fail("{}: backward must follow forward with .training = true", kOp);
  training::Program& program = *state_->program;
  const Expected floats{"the model", DType::float32, Device::cpu()};
  check_tensor(kOp, "output_gradient", output_gradient, program.output_shape(), floats);
  if (input_gradient.defined()) {
    check_tensor(kOp, "input_gradient", input_gradient, program.input_shape(), floats);
  }
  program.backward(output_gradient, input_gradient);
}

std::span<const Variable> Model::variables() const {
  return state_->variables;
}

NamedTensors Model::state_dict() const {
  if (!state_->has_variables) fail("{}: there are no parameters before build or forward", kOp);
  NamedTensors named{.metadata = network::checkpoint_metadata(text(), card)};
  for (const Variable& variable : variables()) named.tensors[variable.name] = variable.value;
  for (const ModelLayer& layer : state_->layers) {
    if (!layer.layer.as<layers::BatchNorm>()) continue;
    named.tensors[layer.name + ".num_batches_tracked"] =
        Tensor::from<int64_t>({}, {state_->training_steps});
  }
  return named;
}

void Model::load_state_dict(const NamedTensors& weights) {
  State& state = *state_;
  if (state.has_variables) {
    const std::vector<Tensor> values = state.bind({.weights = weights});
    for (size_t i = 0; i < values.size(); ++i) {
      const Tensor& own = state.variables[i].value;
      if (own.raw_data() != values[i].raw_data()) own.copy_from(values[i]);
    }
    state.is_seeded = false;
  } else {
    state.options.weights = weights;
    for (auto& [name, tensor] : state.options.weights->tensors) tensor = tensor.clone();
  }
  for (const auto& [name, tensor] : weights.tensors) {
    if (name.ends_with(".num_batches_tracked") && tensor.elements() == 1) {
      state.training_steps = tensor.to_vector<int64_t>()[0];
    }
  }
}

void Model::save(const std::filesystem::path& path) const {
  write_safetensors(path, state_dict());
}

std::vector<std::pair<std::string, Tensor>> Model::feature_maps() const {
  if (!state_->program) return {};
  return state_->program->feature_maps();
}

bool Model::is_exact() const {
  return state_->options.exact;
}

Layout Model::layout() const {
  return state_->graph.layout;
}

const std::string& Model::text() const {
  return state_->graph.text;
}

std::string Model::layer_text() const {
  std::string text;
  for (const network::Node& node : state_->graph.nodes) {
    text += fmt::format("({}): {}\n", node.name, node.text);
  }
  return text;
}

bool Model::gives_probabilities() const {
  const std::vector<ModelLayer>& all = state_->layers;
  const auto last = std::find_if(all.rbegin(), all.rend(), [](const ModelLayer& layer) {
    return layer.module || !layer.layer.as<layers::Reshape>();
  });
  const auto* softmax = last == all.rend() ? nullptr : last->layer.as<layers::Softmax>();
  return softmax != nullptr && !softmax->logarithm;
}

}  // namespace transom
