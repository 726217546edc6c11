#include "transom/network.hpp"

#include <mutex>
#include <thread>

#include "network/plan_state.hpp"
#include "runtime/fail.hpp"

namespace transom {
namespace {

/// How often a graph runs for this first input: once an image if it declares a batch of 1.
int64_t passes_for(const network::Graph& graph, const Shape& input) {
  const std::optional<Shape>& declared = graph.inputs[0].shape;
  const bool one_at_a_time = graph.inputs.size() == 1 && !graph.inputs[0].is_setting && declared &&
                             declared->rank() > 1 && (*declared)[0] == 1;
  return one_at_a_time && input.rank() == declared->rank() ? std::max<int64_t>(input[0], 1) : 1;
}

/// The steps of one pass, and the outputs of all.
network::Inference infer_passes(const network::Graph& graph, std::vector<Tensor> inputs) {
  const int64_t passes = inputs.empty() ? 1 : passes_for(graph, inputs[0].shape());
  if (passes > 1) inputs[0] = inputs[0].slice(0, 0, 1);
  network::Inference inference = infer_shapes(graph, inputs);
  if (inference.mismatch) throw Error(inference.mismatch->message);
  for (size_t i = 0; i < inference.outputs.size() && passes > 1; ++i) {
    Shape& shape = inference.outputs[i].shape;
    if (shape.rank() == 0 || shape[0] != 1) {
      fail("the network takes one image at a time, as its output '{}' ({}) has no batch axis",
           graph.outputs[i].name, to_string(shape));
    }
    shape[0] = passes;
  }
  return inference;
}

/// One stage for each step, with its parameters.
std::vector<network::Stage> stages_of(const Network& network, std::vector<network::Step> steps) {
  // While a plan is made, weights exist as they came and as its kernels pack them.
  std::vector<network::LayerParameters> parameters =
      bind_parameters(network.graph(), steps, network.options(), /*copies=*/2);
  std::vector<network::Stage> stages;
  stages.reserve(steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    network::Step& step = steps[i];
    stages.push_back(
        {std::move(step.layer), std::move(parameters[i]), {}, step.inputs, i + 1, step.node});
  }
  return stages;
}

}  // namespace

struct Network::State {
  std::shared_ptr<const network::Graph> graph;
  NetworkOptions options;

  /// Guards what earlier calls left for later ones.
  std::mutex mutex;
  std::optional<NetworkPlan> plan;
  /// As many as have run at once.
  std::vector<NetworkPlan::Memory> memories;

  /// Does not wait long: after a fork, the thread that held the lock may be gone. It is held for a
  /// few instructions, so doing without what it guards is rare.
  std::unique_lock<std::mutex> try_lock() {
    constexpr int kAttempts = 1000;
    std::unique_lock lock(mutex, std::defer_lock);
    for (int i = 0; i < kAttempts && !lock.try_lock(); ++i) std::this_thread::yield();
    return lock;
  }
};

Network::Network(std::shared_ptr<const network::Graph> graph, NetworkOptions options)
    : state_(new State{std::move(graph), std::move(options)}) {
  if (state_->graph->has_weights && state_->options.weights) {
    fail("an ONNX model holds its own weights, and takes no others");
  }
}

Network Network::parse(std::string_view text, std::string_view source) {
  return {std::make_shared<const network::Graph>(network::read_net(text, source)), {}};
}

Network Network::with(NetworkOptions options) const {
  return {state_->graph, std::move(options)};
}

std::vector<Tensor> Network::run(std::span<const Tensor> inputs) const {
  std::optional<NetworkPlan> current;
  NetworkPlan::Memory memory;
  if (const auto lock = state_->try_lock()) {
    current = state_->plan;
    if (!state_->memories.empty()) {
      memory = std::move(state_->memories.back());
      state_->memories.pop_back();
    }
  }
  if (!current || !current->fits(inputs)) current = plan_for(inputs);
  std::vector<Tensor> outputs = current->empty_outputs();
  current->run(inputs, outputs, memory);
  if (const auto lock = state_->try_lock()) {
    std::swap(current, state_->plan);
    state_->memories.push_back(std::move(memory));
  }
  return outputs;
}

Tensor Network::operator()(const Tensor& input) const {
  if (outputs().size() != 1)
    fail("the network has {} outputs: `run` returns all", outputs().size());
  return run({&input, 1})[0];
}

NetworkPlan Network::plan_for(std::span<const Tensor> given) const {
  network::Inference inference = infer_passes(graph(), {given.begin(), given.end()});
  network::Values planned;
  for (size_t i = 0; i < given.size(); ++i) {
    planned.push_back(inputs()[i].is_setting
                          ? network::Value::of(given[i].to(Device::cpu()).clone())
                          : network::Value{given[i].shape(), inputs()[i].dtype});
  }
  Shape first = given[0].shape();
  const int64_t passes = passes_for(graph(), first);
  if (passes > 1) first[0] = 1;
  std::vector<network::Stage> stages = stages_of(*this, std::move(inference.steps));
  network::Schedule schedule(fuse(std::move(stages), first, inference.outputs), first,
                             inference.outputs, {layout(), options().exact});
  return NetworkPlan(std::make_shared<const NetworkPlan::State>(NetworkPlan::State{
      std::move(schedule), std::move(planned), std::move(inference.outputs), passes}));
}

NetworkPlan Network::plan(const Shape& input) const {
  return plan_for(blank_inputs(graph(), input));
}

const std::vector<Port>& Network::inputs() const {
  return graph().inputs;
}

const std::vector<Port>& Network::outputs() const {
  return graph().outputs;
}

Shape Network::output_shape(const Shape& input) const {
  return infer_passes(graph(), blank_inputs(graph(), input)).outputs[0].shape;
}

NamedTensors Network::state_dict(const Shape& input) const {
  const std::vector<network::Step> steps = steps_for(graph(), input);
  const std::vector<network::LayerParameters> bound = bind_parameters(graph(), steps, options());
  NamedTensors named;
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const Parameter& parameter : steps[i].layer.parameters) {
      named.tensors[graph().nodes[steps[i].node].name + "." + parameter.name] =
          bound[i].at(parameter.name);
    }
  }
  return named;
}

std::vector<Tensor> Network::trace(const Tensor& input) const {
  std::vector<Tensor> given = blank_inputs(graph(), input.shape());
  given[0] = input.to(Device::cpu());
  infer_shapes(graph(), given);  // Checks the input's type.
  const network::Schedule schedule(stages_of(*this, steps_for(graph(), input.shape())),
                                   input.shape(), {}, {layout(), options().exact});
  std::map<size_t, Tensor> by_node;
  NetworkPlan::Memory memory;
  schedule.run(given, {}, memory, [&](const network::Schedule::Task& task, const Tensor& result) {
    if (!task.inputs.empty()) by_node[task.node] = result.clone();
  });
  std::vector<Tensor> results;
  results.reserve(by_node.size());
  for (const auto& [node, result] : by_node) results.push_back(result);
  return results;
}

FinalActivation Network::final_activation(std::span<const Tensor> inputs) const {
  using namespace layers;
  const network::Inference inference = infer_passes(graph(), {inputs.begin(), inputs.end()});
  const auto is_function = [&](size_t value, Function::Kind kind) {
    const Function* function =
        value > 0 ? inference.steps[value - 1].layer.as<Function>() : nullptr;
    return function != nullptr && function->kind == kind;
  };
  for (size_t value = inference.outputs[0].number; value > 0;) {
    const network::Step& step = inference.steps[value - 1];
    const Layer& layer = step.layer;
    // Some exporters spell a softmax out, as exponentials over their sum.
    const bool divides =
        layer.as<Arithmetic>() && layer.as<Arithmetic>()->kind == Arithmetic::Kind::divide;
    if ((layer.as<Softmax>() && !layer.as<Softmax>()->logarithm) ||
        (divides && is_function(step.inputs[0], Function::Kind::exp))) {
      return FinalActivation::softmax;
    }
    if ((layer.as<Activation>() && layer.as<Activation>()->kind == Activation::Kind::sigmoid) ||
        is_function(value, Function::Kind::sigmoid) ||
        is_function(value, Function::Kind::hard_sigmoid)) {
      return FinalActivation::sigmoid;
    }
    if (!layer.as<Reshape>() && !layer.as<Transpose>() && !layer.as<Slice>() &&
        !layer.as<Dropout>() && !layer.as<Pooling>())
      break;
    value = step.inputs[0];
  }
  return FinalActivation::none;
}

bool Network::has_weights() const {
  return graph().has_weights || options().weights;
}

Layout Network::layout() const {
  return graph().layout;
}

bool Network::takes_images() const {
  return graph().takes_images;
}

std::optional<int64_t> Network::input_channels() const {
  if (const std::optional<Shape>& declared = inputs()[0].shape; declared && declared->rank() == 4) {
    const int64_t channels = (*declared)[layout() == Layout::nchw ? 1 : 3];
    if (channels > 0) return channels;
  }
  for (const network::Node& node : graph().nodes) {
    if (!node.call) break;
    Shape weights;
    for (const std::string& name :
         {node.name + ".weight", node.name + ".kernel", std::string("arr_0")}) {
      if (options().weights && options().weights->tensors.contains(name)) {
        weights = options().weights->tensors.at(name).shape();
      }
    }
    const std::optional<int64_t> channels = node.call->input_channels(weights);
    if (channels || node.call->weight_layout()) return channels;
  }
  return std::nullopt;
}

const std::vector<std::string>& Network::notes() const {
  return graph().notes;
}

const network::Graph& Network::graph() const {
  return *state_->graph;
}

const NetworkOptions& Network::options() const {
  return state_->options;
}

}  // namespace transom
