#include "subject.hpp"

#include <algorithm>

#include "io/strings.hpp"
#include "output.hpp"
#include "runtime/fail.hpp"

namespace transom::cli {
namespace {

/// The network's inputs, with the first left undefined.
std::vector<Tensor> read_further_inputs(const Network& network,
                                        const std::vector<std::string>& arguments) {
  const std::vector<Port>& ports = network.inputs();
  std::vector<Tensor> inputs(ports.size());
  for (const std::string& argument : arguments) {
    const auto port = std::find_if(ports.begin() + 1, ports.end(), [&](const Port& p) {
      return argument.starts_with(p.name + "=");
    });
    if (port == ports.end() || inputs[port - ports.begin()].defined()) {
      fail("--input {}: write NAME=INPUT once for each of the network's inputs after '{}'",
           argument, ports[0].name);
    }
    const bool is_image = port->shape && port->shape->rank() == 4;
    Tensor& input = inputs[port - ports.begin()] =
        load_input(argument.substr(port->name.size() + 1),
                   {.layout = network.layout(), .matrix_is_image = is_image});
    // Typed numbers come as a matrix.
    if (port->shape && port->shape->rank() < 2 && input.rank() == 2 && input.shape()[0] == 1) {
      input = input.reshape(port->shape->rank() == 0 ? Shape{} : Shape{input.elements()});
    }
  }
  for (size_t i = 1; i < ports.size(); ++i) {
    if (!inputs[i].defined())
      fail("the network has another input: give --input {}=INPUT", ports[i].name);
  }
  return inputs;
}

}  // namespace

InputRules input_rules(const std::variant<Call, Network>& what, const Shape& weights) {
  if (const auto* network = std::get_if<Network>(&what)) {
    return {.layout = network->layout(),
            .channels = network->input_channels(),
            .matrix_is_image = network->takes_images()};
  }
  const Call& call = std::get<Call>(what);
  return {.layout = call.layout(),
          .keep_whole_numbers = call.is_max_pooling(),
          .channels = call.input_channels(weights),
          .matrix_is_image = call.takes_images()};
}

Network configured(const Network& network, const SubjectOptions& options) {
  if (!options.bias.empty() || !options.indices.empty()) {
    fail("--bias and --indices are for a call; a network finds all its parameters in --weights");
  }
  NetworkOptions settings{network.options().weights, options.seed, options.exact};
  if (!options.weights.empty()) settings.weights = read_named_tensors(options.weights);
  return network.with(std::move(settings));
}

Tensor weights_for(const Call& call, const SubjectOptions& options) {
  if (options.weights.empty()) return {};
  if (!call.weight_layout()) fail("{} takes no weights", call.name());
  Tensor weights = load_weights(options.weights, *call.weight_layout(), options.seed);
  if (call.takes_images() || weights.rank() != 4) return weights;
  // A matrix comes as one filter, but is all the weights of a dense layer.
  const int rows = call.weight_layout() == WeightLayout::oihw ? 2 : 0;
  const Shape matrix{weights.shape()[rows], weights.shape()[rows + 1]};
  return matrix.elements() == weights.elements() ? weights.reshape(matrix) : weights;
}

Subject::Subject(const SubjectOptions& options)
    : what_(read_call_or_network(options.what)),
      device_(options.device.empty() ? Device() : Device::parse(options.device)) {
  if (auto* network = std::get_if<Network>(&what_)) {
    if (!device_.is_cpu()) fail("networks run on the CPU; --device cuda is for a single call");
    *network = configured(*network, options);
    inputs_ = read_further_inputs(*network, options.further_inputs);
  } else {
    if (!options.further_inputs.empty()) fail("--input is for a network with several inputs");
    const Call& call = std::get<Call>(what_);
    call_options_ = {
        .weights = weights_for(call, options), .exact = options.exact, .seed = options.seed};
    if (!options.bias.empty()) call_options_.bias = load_bias(options.bias, options.seed);
    if (!options.indices.empty())
      call_options_.indices = load_indices(options.indices, call.layout());
  }
  for (const std::string& note : std::visit([](const auto& what) { return what.notes(); }, what_)) {
    print_message(note + "\n");
  }
}

InputRules Subject::input_rules() const {
  return cli::input_rules(what_, call_options_.weights.shape());
}

Layout Subject::layout() const {
  return input_rules().layout;
}

ModelCard Subject::card() const {
  const auto* network = std::get_if<Network>(&what_);
  return network != nullptr ? card_of(*network) : ModelCard();
}

std::vector<Port> Subject::output_ports() const {
  const auto* network = std::get_if<Network>(&what_);
  return network != nullptr ? network->outputs() : std::vector<Port>();
}

void Subject::prepare(const Tensor& input) {
  if (const auto* network = std::get_if<Network>(&what_)) {
    inputs_[0] = input;
    if (plan_.index() == 0 || !std::get<NetworkPlan>(plan_).fits(inputs_))
      plan_ = network->plan_for(inputs_);
  } else if (plan_.index() == 0 || input.shape() != planned_shape_ ||
             input.dtype() != planned_dtype_) {
    plan_ = CallPlan(std::get<Call>(what_), input, call_options_);
  }
  planned_shape_ = input.shape();
  planned_dtype_ = input.dtype();
}

ValuesAndIndices Subject::run(const Tensor& input) {
  ValuesAndIndices result;
  run(input, result);
  return result;
}

void Subject::run(const Tensor& input, ValuesAndIndices& result) {
  prepare(input);
  if (const auto* plan = std::get_if<NetworkPlan>(&plan_)) {
    if (!result.values.defined()) outputs_ = plan->empty_outputs();
    plan->run(inputs_, outputs_, memory_);
    result.values = outputs_[0];
  } else {
    std::get<CallPlan>(plan_).run(input, result, memory_.scratch, runs_++);
  }
}

std::string Subject::algorithm() const {
  if (const auto* plan = std::get_if<CallPlan>(&plan_)) return plan->algorithm();
  return strings::join(std::get<NetworkPlan>(plan_).algorithms());
}

}  // namespace transom::cli
