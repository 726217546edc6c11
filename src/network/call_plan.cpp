#include "transom/call_plan.hpp"

#include <fmt/ranges.h>

#include "geometry/validate.hpp"
#include "graph/executor.hpp"
#include "graph/passes/passes.hpp"
#include "network/weights.hpp"
#include "ops/checks.hpp"
#include "runtime/fail.hpp"
#include "tensor/strides.hpp"
#include "transom/runtime.hpp"

namespace transom {
namespace {

using graph::Symbol;

/// A type that holds the values of both.
DType common_type(DType a, DType b) {
  if (a == b) return a;
  if (is_floating(a) != is_floating(b)) return is_floating(a) ? a : b;
  return is_floating(a) ? std::max({a, b, DType::float32}) : DType::int64;
}

/// Checks the tensors that came with the call, and seeds those that a layer lacks.
void choose_parameters(const Call& call, const Layer& first, CallOptions& options) {
  const std::string name = call.name();
  const Parameter* bias = first.parameter("bias");
  if (options.bias.defined() && !bias && (call.is_layer() || !first.as<Convolution>())) {
    fail("{} has no bias, but one was given", name);
  }
  if (options.bias.defined() && bias && options.bias.shape() != bias->shape) {
    fail("{}: the bias must have {} values, but it is {}", name, to_string(bias->shape),
         to_string(options.bias.shape()));
  }
  if (!call.is_layer() && bias && !options.bias.defined()) {
    fail("{} is written with a bias: give one (--bias), or write None in its place", name);
  }
  if (options.indices.defined() != (first.as<layers::Unpooling>() != nullptr)) {
    fail(
        "{} {}", name,
        options.indices.defined() ? "takes no indices" : "needs the pooling's indices (--indices)");
  }
  if (options.weights.defined() || !first.parameter("weight")) return;
  // The same values as a network of this one layer has.
  const auto seeded = [&](const Parameter& parameter) {
    return network::initial_values(parameter, "0." + parameter.name, options.seed,
                                   initial_distribution(call.bound(), parameter.name));
  };
  options.weights = seeded(*first.parameter("weight"));
  if (bias && !options.bias.defined()) options.bias = seeded(*bias);
}

/// What the first layer computes in. The weights and the bias are brought to that type.
DType choose_type(std::string_view name, const Layer& first, const Tensor& input,
                  CallOptions& options) {
  DType dtype = input.dtype();
  const auto* convolution = first.as<Convolution>();
  if (convolution != nullptr) {
    validate(name, *convolution);
    dtype = common_type(dtype, options.weights.dtype());
    if (options.bias.defined() && !is_floating(dtype))
      dtype = common_type(dtype, options.bias.dtype());
    check_dtype(name, *convolution, dtype);
  } else if (const auto* pooling = first.as<Pooling>()) {
    validate(name, *pooling);
    check_dtype(name, *pooling, dtype);
  } else {
    check_on_cpu(name, input);
    if (!first.as<layers::Unpooling>() && !first.as<layers::Dropout>()) dtype = DType::float32;
  }
  for (Tensor* tensor : {&options.weights, &options.bias}) {
    if (tensor->defined()) *tensor = tensor->to(dtype).to(input.device());
  }
  if (convolution != nullptr)
    check_bias(name, *convolution, options.bias, like("the weights", options.weights));
  return dtype;
}

class CallLowerer {
 public:
  CallLowerer(const Call& call, const CallOptions& options) : call_(call), options_(options) {}

  graph::Graph lower(const std::vector<Layer>& layers, const Tensor& input, DType dtype) {
    const Shape& shape = input.shape();
    const Symbol given =
        builder_.add_value({.shape = shape,
                            .dtype = dtype,
                            .device = input.device(),
                            .role = graph::Role::input,
                            .strides = dense_strides(shape, memory_order(shape, input.strides()))});
    builder_.graph.inputs = {given.id};
    const graph::Symbols results = add_first(layers[0], given);
    Symbol x = results[0];
    // What follows a window, such as the activation of a Keras layer, runs in float32 on the CPU.
    for (const Layer& layer : std::span(layers).subspan(1)) {
      if (layer.as<layers::Reshape>() && input.device().is_cpu()) {
        x = builder_.add(graph::op_of(layer), {x});
      } else {
        const DType type = layer.as<layers::Reshape>() ? x.dtype : DType::float32;
        x = moved(builder_.add(graph::op_of(layer), {moved(x, type, {})}), type, input.device());
      }
    }
    builder_.graph.outputs = {x.id};
    if (layers[0].index_type)
      builder_.graph.outputs.push_back(moved(results[1], *layers[0].index_type, input.device()).id);
    return std::move(builder_.graph);
  }

 private:
  Symbol constant(const Tensor& tensor) {
    if (!tensor.defined()) return {};
    return builder_.add_value({.shape = tensor.shape(),
                               .dtype = tensor.dtype(),
                               .device = tensor.device(),
                               .role = graph::Role::constant,
                               .data = tensor});
  }

  Symbol moved(const Symbol& x, DType dtype, Device device) {
    const graph::Value& value = builder_.graph.values[x.id];
    return value.dtype == dtype && value.device == device
               ? x
               : builder_.symbol(builder_.add(graph::Copy{dtype, device}, {x}).id);
  }

  graph::Symbols add_first(Layer layer, const Symbol& x) {
    if (layer.index_type)
      return builder_.add_node(graph::MaxPoolWithIndices{*layer.as<Pooling>()}, {x});
    if (layer.as<layers::Unpooling>())
      return builder_.add_node(graph::op_of(layer), {x, constant(options_.indices)});
    if (auto* dropout = std::get_if<layers::Dropout>(&layer.operation)) {
      // PyTorch rounds 1 - p to the type that it computes in, and divides then.
      const bool is_torch = call_.dialect() == Dialect::torch && dropout->noise_shape.rank() == 0;
      const double kept = is_torch && x.dtype != DType::float64
                              ? static_cast<float>(1 - dropout->rate)
                              : 1 - dropout->rate;
      dropout->scale = dropout->rate < 1 ? 1 / kept : 0;
      dropout->training &= !is_torch || dropout->rate > 0;
    }
    graph::Symbols inputs{x};
    if (!layer.parameters.empty())
      inputs.insert(inputs.end(), {constant(options_.weights), constant(options_.bias)});
    return builder_.add_node(graph::op_of(layer), inputs);
  }

  const Call& call_;
  const CallOptions& options_;
  graph::Builder builder_;
};

/// Keeps a tensor of an earlier result that still suits.
void provide(Tensor& tensor, const graph::Value& value, const Tensor& input) {
  if (tensor.defined() && tensor.shape() == value.shape && tensor.dtype() == value.dtype &&
      !may_overlap(tensor, input))
    return;
  const Shape order = memory_order(value.shape, value.strides);
  tensor = Tensor::empty(permuted(value.shape, order), value.dtype, value.device)
               .permute(inverse(order));
}

}  // namespace

struct CallPlan::State {
  std::string name;
  std::vector<Layer> layers;
  CallOptions options;
  Context context;
  graph::Executor executor;
};

CallPlan::CallPlan(const Call& call, const Tensor& input, const CallOptions& given) {
  check_defined(call.name(), "input", input);
  CallOptions options = given;
  std::vector<Layer> layers = call.resolve(input.shape(), options.weights.shape());
  choose_parameters(call, layers[0], options);
  const DType dtype = choose_type(call.name(), layers[0], input, options);
  const graph::KernelOptions kernels{.exact = options.exact, .single_call = true};
  graph::Executor executor(
      plan_memory(choose_layouts(CallLowerer(call, options).lower(layers, input, dtype), kernels)),
      kernels);
  state_ = std::make_shared<const State>(State{call.name(),
                                               std::move(layers),
                                               std::move(options),
                                               {.instruction_set = instruction_set()},
                                               std::move(executor)});
}

void CallPlan::run(const Tensor& input, ValuesAndIndices& result, Workspace& workspace,
                   uint64_t draw) const {
  const ContextScope scope(state_->context);
  const graph::Graph& graph = state_->executor.graph();
  const graph::Value& planned = graph.values[graph.inputs[0]];
  check_tensor(state_->name, "input", input, planned.shape,
               {"the plan", input.dtype(), planned.device});
  provide(result.values, graph.values[graph.outputs[0]], input);
  if (graph.outputs.size() > 1) provide(result.indices, graph.values[graph.outputs[1]], input);
  Workspace arena;
  state_->executor.run(
      std::array{input.to(planned.dtype)},
      std::span(std::array{result.values, result.indices}.data(), graph.outputs.size()), arena,
      workspace, {.pass = {.step = static_cast<int64_t>(draw), .seed = state_->options.seed}});
}

ValuesAndIndices CallPlan::operator()(const Tensor& input, uint64_t draw) const {
  ValuesAndIndices result;
  Workspace workspace;
  run(input, result, workspace, draw);
  return result;
}

const std::vector<Layer>& CallPlan::layers() const {
  return state_->layers;
}

const Tensor& CallPlan::weights() const {
  return state_->options.weights;
}

const Tensor& CallPlan::bias() const {
  return state_->options.bias;
}

std::string CallPlan::algorithm() const {
  const std::vector<std::string> names = state_->executor.kernel_names();
  return names.empty() ? "reference" : fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace transom
