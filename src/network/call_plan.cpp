#include "transom/call_plan.hpp"

#include "geometry/validate.hpp"
#include "network/layer_kernel.hpp"
#include "ops/checks.hpp"
#include "runtime/fail.hpp"
#include "runtime/random.hpp"
#include "transom/one_shot.hpp"
#include "transom/torch.hpp"

namespace transom {
namespace {

/// A type that holds the values of both.
DType common_type(DType a, DType b) {
  if (a == b) return a;
  if (is_floating(a) != is_floating(b)) return is_floating(a) ? a : b;
  return is_floating(a) ? std::max({a, b, DType::float32}) : DType::int64;
}

}  // namespace

struct CallPlan::State {
  std::string name;
  Dialect dialect;
  std::vector<Layer> layers;
  CallOptions options;
  /// What the first layer computes in.
  DType dtype;

  std::optional<ConvPlan> convolution;
  std::optional<PoolPlan> pooling;
  /// The layers without a window, which are the last of `layers`.
  std::vector<network::LayerKernel> kernels;

  void choose_parameters(bool is_layer);
  void plan(const Tensor& input);
  void run_window(const Tensor& input, ValuesAndIndices& result, Workspace& workspace) const;
  Tensor drop(const Tensor& input, uint64_t draw) const;
};

void CallPlan::State::choose_parameters(bool is_layer) {
  const Layer& first = layers[0];
  const Parameter* bias = first.parameter("bias");
  if (options.bias.defined() && !bias && (is_layer || !first.as<Convolution>())) {
    fail("{} has no bias, but one was given", name);
  }
  if (options.bias.defined() && bias && options.bias.shape() != bias->shape) {
    fail("{}: the bias must have {} values, but it is {}", name, to_string(bias->shape),
         to_string(options.bias.shape()));
  }
  if (!is_layer && bias && !options.bias.defined()) {
    fail("{} is written with a bias: give one (--bias), or write None in its place", name);
  }
  if (options.indices.defined() != (first.as<layers::Unpooling>() != nullptr)) {
    fail(
        "{} {}", name,
        options.indices.defined() ? "takes no indices" : "needs the pooling's indices (--indices)");
  }
  if (options.weights.defined() || !first.parameter("weight")) return;
  // The same values as a network of this one layer has.
  options.weights = network::initial_values(*first.parameter("weight"), "0", options.seed);
  if (bias && !options.bias.defined())
    options.bias = network::initial_values(*bias, "0", options.seed);
}

void CallPlan::State::plan(const Tensor& input) {
  const Layer& first = layers[0];
  const auto convert = [&](Tensor& tensor) {
    if (tensor.defined()) tensor = tensor.to(dtype).to(input.device());
  };
  size_t planned = 1;
  if (const auto* operation = first.as<Convolution>()) {
    validate(name, *operation);
    dtype = common_type(dtype, options.weights.dtype());
    if (options.bias.defined() && !is_floating(dtype))
      dtype = common_type(dtype, options.bias.dtype());
    convert(options.weights);
    convert(options.bias);
    check_dtype(name, *operation, dtype);
    check_bias(name, *operation, options.bias, like("the weights", options.weights));
    convolution.emplace(*operation, options.weights, options.bias,
                        ConvPlanOptions{.memory_order = memory_order_of(input, first.layout),
                                        .exact = options.exact});
  } else if (const auto* window = first.as<Pooling>()) {
    validate(name, *window);
    check_dtype(name, *window, dtype);
    pooling.emplace(*window, PoolPlanOptions{.dtype = dtype,
                                             .device = input.device(),
                                             .memory_order = memory_order_of(input, first.layout),
                                             .indices = first.index_type.has_value()});
  } else if (!first.as<layers::Unpooling>() && !first.as<layers::Dropout>()) {
    check_on_cpu(name, input);
    dtype = DType::float32;
    convert(options.weights);
    convert(options.bias);
    planned = 0;
  }
  for (size_t i = planned; i < layers.size(); ++i) {
    network::LayerParameters parameters{{"weight", options.weights}, {"bias", options.bias}};
    kernels.push_back(network::make_kernel(layers[i], parameters, {.exact = options.exact}));
  }
}

void CallPlan::State::run_window(const Tensor& input, ValuesAndIndices& result,
                                 Workspace& workspace) const {
  const Layer& first = layers[0];
  const auto provide = [&](Tensor& tensor, DType type) {
    if (tensor.defined() && tensor.shape() == first.output && tensor.dtype() == type) return;
    tensor = empty_images(first.output, first.layout, memory_order_of(input, first.layout), type,
                          input.device());
  };
  provide(result.values, dtype);
  if (convolution) return convolution->run(input, result.values, workspace);
  if (first.index_type) provide(result.indices, DType::int64);
  pooling->run(input, result.values, workspace, result.indices);
  if (first.index_type) result.indices = result.indices.to(*first.index_type);
}

Tensor CallPlan::State::drop(const Tensor& input, uint64_t draw) const {
  const layers::Dropout& dropout = *layers[0].as<layers::Dropout>();
  if (!dropout.training) return input;
  const uint64_t first_seed = dropout.seed.value_or(options.seed);
  const uint64_t seed = draw == 0 ? first_seed : random_bits(first_seed, draw);
  // The frameworks round the scale differently.
  if (dialect == Dialect::torch && dropout.noise_shape.rank() == 0) {
    return torch::dropout(input, {.p = dropout.rate, .seed = seed});
  }
  return transom::drop(input, dropout.rate, seed, dropout.noise_shape);
}

CallPlan::CallPlan(const Call& call, const Tensor& input, const CallOptions& options) {
  check_defined(call.name(), "input", input);
  State state{call.name(), call.dialect(), call.resolve(input.shape(), options.weights.shape()),
              options, input.dtype()};
  state.choose_parameters(call.is_layer());
  state.plan(input);
  state_ = std::make_shared<const State>(std::move(state));
}

void CallPlan::run(const Tensor& input, ValuesAndIndices& result, Workspace& workspace,
                   uint64_t draw) const {
  const State& state = *state_;
  const Layer& first = state.layers[0];
  check_tensor(state.name, "input", input, first.input, like("the plan", input));
  const Tensor converted = input.to(state.dtype);
  if (state.convolution || state.pooling) {
    state.run_window(converted, result, workspace);
  } else if (const auto* unpooling = first.as<layers::Unpooling>()) {
    result.values = unpool(unpooling->pooling, converted, state.options.indices);
  } else {
    result.values = first.as<layers::Dropout>() ? state.drop(converted, draw) : converted;
  }
  const Layer* layer = state.layers.data() + (state.layers.size() - state.kernels.size());
  for (const network::LayerKernel& kernel : state.kernels) {
    if (layer->as<layers::Reshape>()) {
      result.values = result.values.reshape(layer++->output);
      continue;
    }
    const Tensor from = result.values.to(Device::cpu()).to(DType::float32).contiguous();
    const Tensor to = Tensor::empty(layer++->output);
    kernel.run({&from, 1}, to, workspace);
    result.values = to.to(input.device());
  }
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
  std::string name = state_->convolution ? state_->convolution->algorithm()
                     : state_->pooling   ? state_->pooling->algorithm()
                                         : "";
  for (const network::LayerKernel& kernel : state_->kernels) {
    name += (name.empty() ? "" : ", ") + kernel.algorithm;
  }
  return name.empty() ? "reference" : name;
}

}  // namespace transom
