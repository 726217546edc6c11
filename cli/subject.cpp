#include "subject.hpp"

#include <fmt/ranges.h>

#include "output.hpp"
#include "transom/classes.hpp"

namespace transom::cli {

Network configured(const Network& network, const SubjectOptions& options) {
  // Nested calls such as `relu(conv2d(x, w) + b)` take their tensors as one call does.
  std::error_code too_long;
  const bool are_arrays =
      !options.weights.empty() && !std::filesystem::exists(options.what, too_long) &&
      !options.weights.ends_with(".npz") && !options.weights.ends_with(".safetensors") &&
      (options.weights.ends_with(".npy") || options.weights.ends_with(".csv") ||
       !std::filesystem::exists(options.weights, too_long));
  if ((!options.bias.empty() && !are_arrays) || !options.indices.empty()) {
    fail("--bias and --indices are for a call; a network finds all its parameters in --weights");
  }
  NetworkOptions settings{network.options().weights, options.seed, options.exact};
  if (are_arrays) {
    const int axes = input_rules(network).spatial_axes;
    const Call convolution = Call::parse(network.layout() == Layout::nchw
                                             ? fmt::format("F.conv{}d(x, w)", axes)
                                             : fmt::format("tf.nn.conv{}d(x, w, 1, 'SAME')", axes));
    settings.weights = NamedTensors{{{"arr_0", weights_for(convolution, options)}}};
    if (!options.bias.empty())
      settings.weights->tensors["arr_1"] = read_bias(options.bias, options.seed);
  } else if (!options.weights.empty()) {
    settings.weights = read_named_tensors(options.weights);
  }
  return network.with(std::move(settings));
}

Network load_trained(const SubjectOptions& options) {
  Network network = configured(load(options.what), options);
  if (!network.has_weights()) {
    fail(
        "{} has no weights: name a checkpoint, such as runs/digits/model.safetensors, or add "
        "--weights",
        options.what);
  }
  print_notes(network.notes());
  return network;
}

Tensor weights_for(const Call& call, const SubjectOptions& options) {
  return options.weights.empty() ? Tensor() : read_weights(options.weights, call, options.seed);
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
    has_given_weights_ = !options.weights.empty() && !shape_argument(options.weights);
    if (!options.bias.empty()) call_options_.bias = read_bias(options.bias, options.seed);
    if (!options.indices.empty())
      call_options_.indices =
          read_indices(options.indices, call.layout(), transom::input_rules(call).spatial_axes);
  }
  print_notes(std::visit([](const auto& what) { return what.notes(); }, what_));
}

InputRules Subject::input_rules() const {
  if (const auto* network = std::get_if<Network>(&what_)) return transom::input_rules(*network);
  return transom::input_rules(std::get<Call>(what_), call_options_.weights.shape());
}

Layout Subject::layout() const {
  return std::visit([](const auto& what) { return what.layout(); }, what_);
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
  return fmt::format("{}", fmt::join(std::get<NetworkPlan>(plan_).algorithms(), ", "));
}

FinalActivation Subject::final_activation() const {
  if (const auto* network = std::get_if<Network>(&what_)) return network->final_activation(inputs_);
  return transom::final_activation(std::get<Call>(what_), planned_shape_,
                                   call_options_.weights.shape());
}

bool Subject::has_random_weights() const {
  if (const auto* network = std::get_if<Network>(&what_)) {
    return !network->has_weights() && !network->state_dict(planned_shape_).tensors.empty();
  }
  return std::get<Call>(what_).weight_layout() && !has_given_weights_;
}

}  // namespace transom::cli
