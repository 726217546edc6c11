#include "transom/optimizer.hpp"

#include <cmath>
#include <numbers>

#include "kernels/cpu/training/updates.hpp"
#include "ops/checks.hpp"
#include "runtime/fail.hpp"
#include "tensor/strides.hpp"
#include "train/limits.hpp"

namespace transom {
namespace {

constexpr std::string_view kOptimizerOp = "optimizer";
constexpr const char* kStepsKey = "step";

void check_range(std::string_view name, double value, double limit = HUGE_VAL) {
  if (value >= 0 && value < limit) return;
  fail("{}: {} must be 0 or more{}, but is {}", kOptimizerOp, name,
       std::isinf(limit) ? "" : fmt::format(" and below {}", limit), value);
}

/// PyTorch's names for the first and, with Adam, the second moment.
std::span<const std::string_view> moment_names(OptimizerKind kind) {
  static constexpr std::string_view kNames[] = {"momentum_buffer", "exp_avg", "exp_avg_sq"};
  return kind == OptimizerKind::sgd ? std::span(kNames, 1) : std::span(kNames + 1, 2);
}

/// The factors that all variables share in step `steps`, which counts from 1.
cpu::Update factors_for(const OptimizerOptions& options, int64_t steps, double rate) {
  const bool decoupled = options.kind == OptimizerKind::adamw;
  cpu::Update update{};
  update.l2 = decoupled ? 0 : *options.weight_decay;
  update.shrink = decoupled ? 1 - rate * *options.weight_decay : 1;
  update.beta1 = options.momentum;
  update.gain1 = 1;
  update.rate = rate;
  if (options.kind == OptimizerKind::sgd) return update;
  update.gain1 = 1 - options.momentum;
  update.beta2 = options.beta2;
  update.gain2 = 1 - options.beta2;
  // Both corrections for the moments' start at zero are folded into the rate and epsilon.
  const double root = std::sqrt(1 - std::pow(options.beta2, steps));
  update.rate = rate * root / (1 - std::pow(options.momentum, steps));
  update.epsilon = options.epsilon * root;
  return update;
}

/// The kernel walks through a variable, its gradient and its moments as through plain arrays.
void check_variable(const Variable& variable) {
  const Tensor& value = variable.value;
  const Expected floats{"an optimizer", DType::float32, Device::cpu()};
  check_tensor(kOptimizerOp, variable.name, value, value.shape(), floats);
  check_tensor(kOptimizerOp, "its gradient", variable.gradient, value.shape(), floats);
  check_writable(kOptimizerOp, variable.name, value);
  int64_t span = 1;
  for (int axis = 0; axis < value.rank(); ++axis) {
    span += (value.shape()[axis] - 1) * std::max<int64_t>(value.strides()[axis], 0);
  }
  if (value.strides() != variable.gradient.strides() || span != value.elements()) {
    fail("{}: {} and its gradient must have the same strides, without gaps", kOptimizerOp,
         variable.name);
  }
}

double half_cosine(int64_t step, int64_t steps_per_epoch, int64_t epochs) {
  return (1 + std::cos(std::numbers::pi * step / steps_per_epoch / epochs)) / 2;
}

}  // namespace

Optimizer::Optimizer(const OptimizerOptions& options) : options_(options) {
  const OptimizerKind kind = options.kind;
  options_.learning_rate = options.learning_rate.value_or(kind == OptimizerKind::sgd ? 0.01 : 1e-3);
  options_.weight_decay = options.weight_decay.value_or(kind == OptimizerKind::adamw ? 0.01 : 0);
  check_range("the learning rate", *options_.learning_rate);
  check_range("momentum", options.momentum, 1);
  check_range("beta2", options.beta2, 1);
  check_range("epsilon", options.epsilon);
  check_range("the weight decay", *options_.weight_decay);
  check_range("l1", options.l1);
  check_range("l2", options.l2);
}

const Tensor& Optimizer::moment(const Variable& variable, std::string_view name) {
  Tensor& moment = moments_.tensors[fmt::format("{}.{}", variable.name, name)];
  if (!moment.defined()) {
    const Shape order = memory_order(variable.value.shape(), variable.value.strides());
    moment = Tensor::zeros(permuted(variable.value.shape(), order)).permute(inverse(order));
  }
  if (moment.shape() != variable.value.shape() || moment.strides() != variable.value.strides()) {
    fail("{}: {} was {} in an earlier step, and is now {}", kOptimizerOp, variable.name,
         to_string(moment.shape()), to_string(variable.value.shape()));
  }
  return moment;
}

void Optimizer::step(std::span<const Variable> variables, double rate_factor) {
  ++steps_;
  const std::span<const std::string_view> names = moment_names(options_.kind);
  for (const Variable& variable : variables) {
    if (!variable.gradient.defined() || variable.value.elements() == 0) continue;
    check_variable(variable);
    const double rate = variable.learning_rate.value_or(*options_.learning_rate);
    cpu::Update update = factors_for(options_, steps_, rate * rate_factor);
    update.count = variable.value.elements();
    update.values = variable.value.data<float>();
    update.gradients = variable.gradient.data<const float>();
    update.first_moments = moment(variable, names[0]).data<float>();
    if (names.size() == 2) update.second_moments = moment(variable, names[1]).data<float>();
    if (variable.penalised) {
      update.l1 = options_.l1;
      update.l2 += 2 * options_.l2;
    }
    update.l1 += variable.l1;
    update.l2 += 2 * variable.l2;
    cpu::apply(update);
  }
}

NamedTensors Optimizer::state_dict() const {
  NamedTensors state = moments_;
  state.tensors[kStepsKey] = Tensor::from<int64_t>({}, {steps_});
  return state;
}

void Optimizer::load_state_dict(const NamedTensors& state, std::span<const Variable> variables) {
  const auto find = [&](const std::string& name, const Shape& shape) -> const Tensor& {
    const auto found = state.tensors.find(name);
    if (found == state.tensors.end() || found->second.shape() != shape) {
      fail("{}: the state has no {} of the shape {}", kOptimizerOp, name, to_string(shape));
    }
    return found->second;
  };
  const int64_t steps = find(kStepsKey, {}).to_vector<int64_t>()[0];
  if (steps < 0 || steps > training::kMaxSteps) {
    fail("{}: the state's {} must be from 0 to {}, but is {}", kOptimizerOp, kStepsKey,
         training::kMaxSteps, steps);
  }
  steps_ = steps;
  if (steps_ == 0) {
    moments_ = {};
    return;
  }
  for (const Variable& variable : variables) {
    if (!variable.gradient.defined()) continue;
    for (const std::string_view name : moment_names(options_.kind)) {
      const Tensor& own = moment(variable, name);
      const Tensor& given = find(fmt::format("{}.{}", variable.name, name), own.shape());
      if (given.raw_data() != own.raw_data()) own.copy_from(given);
    }
  }
}

double RateSchedule::factor(int64_t step, int64_t steps_per_epoch, int64_t epochs) const {
  if (period < 1 || !(gamma > 0 && std::isfinite(gamma)) || steps_per_epoch < 1 || epochs < 1) {
    fail("schedule: the period ({}), gamma ({}), steps ({}) and epochs ({}) must be above 0",
         period, gamma, steps_per_epoch, epochs);
  }
  if (kind == Kind::constant || kind == Kind::usual) return 1;
  const int64_t periods = step / steps_per_epoch / period;
  if (kind == Kind::step) return std::pow(gamma, periods);
  if (kind == Kind::restarts) return half_cosine(step % steps_per_epoch, steps_per_epoch, 1);
  return half_cosine(step, steps_per_epoch, epochs);
}

}  // namespace transom
