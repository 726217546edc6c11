#include <chrono>

#include "io/bytes.hpp"
#include "network/plan_state.hpp"
#include "ops/checks.hpp"
#include "runtime/fail.hpp"

namespace transom {
namespace {

constexpr std::string_view kOp = "NetworkPlan";

}  // namespace

void NetworkPlan::State::run(std::span<const Tensor> from, std::span<const Tensor> to,
                             Memory& memory, const network::Schedule::Observer& observer) const {
  if (passes == 1) return schedule.run(from, to, memory, observer);
  std::vector<Tensor> parts(to.size());
  for (int64_t pass = 0; pass < passes; ++pass) {
    const Tensor image = from[0].slice(0, pass, pass + 1);
    for (size_t i = 0; i < to.size(); ++i) parts[i] = to[i].slice(0, pass, pass + 1);
    schedule.run({&image, 1}, parts, memory, observer);
  }
}

void NetworkPlan::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                      Memory& memory) const {
  if (inputs.size() != state_->inputs.size() || outputs.size() != state_->outputs.size()) {
    fail("{}: it has {} inputs and {} outputs, but was given {} and {}", kOp, state_->inputs.size(),
         state_->outputs.size(), inputs.size(), outputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    check_tensor(kOp, "input", inputs[i], input_shape(i), {"the plan", inputs[i].dtype(), {}});
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    check_tensor(kOp, "output", outputs[i], output_shape(i),
                 {"the plan", state_->outputs[i].dtype, {}});
    check_writable(kOp, "output", outputs[i]);
  }
  if (!fits(inputs))
    fail("{}: an input has another type, or a setting another value, than it was made for", kOp);
  state_->run(inputs, outputs, memory);
}

void NetworkPlan::run(const Tensor& input, const Tensor& output, Memory& memory) const {
  run({&input, 1}, {&output, 1}, memory);
}

Tensor NetworkPlan::operator()(const Tensor& input) const {
  Tensor output = empty_outputs()[0];
  Memory memory;
  run(input, output, memory);
  return output;
}

bool NetworkPlan::fits(std::span<const Tensor> inputs) const {
  const auto same = [](const Tensor& input, const network::Value& planned) {
    if (!input.defined() || input.shape() != planned.shape) return false;
    if (!planned.is_known()) return is_floating(planned.dtype) == is_floating(input.dtype());
    return input.dtype() == planned.dtype &&
           bytes_of(input.to(Device::cpu()).contiguous()) == bytes_of(planned.known);
  };
  return std::equal(inputs.begin(), inputs.end(), state_->inputs.begin(), state_->inputs.end(),
                    same);
}

std::vector<Tensor> NetworkPlan::empty_outputs() const {
  std::vector<Tensor> outputs;
  for (const network::Value& output : state_->outputs) {
    outputs.push_back(Tensor::empty(output.shape, output.dtype));
  }
  return outputs;
}

const Shape& NetworkPlan::input_shape(size_t index) const {
  return state_->inputs.at(index).shape;
}

const Shape& NetworkPlan::output_shape(size_t index) const {
  return state_->outputs.at(index).shape;
}

std::vector<std::string> NetworkPlan::algorithms() const {
  std::vector<std::string> names;
  for (const network::Schedule::Task& task : state_->schedule.tasks()) {
    if (task.kernel.run) names.push_back(task.kernel.algorithm);
  }
  return names;
}

std::vector<KernelTime> NetworkPlan::profile(std::span<const Tensor> inputs, double seconds) const {
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;
  const std::vector<Tensor> outputs = empty_outputs();
  Memory memory;
  run(inputs, outputs, memory);

  const std::vector<network::Schedule::Task>& tasks = state_->schedule.tasks();
  std::vector<double> best(tasks.size(), std::numeric_limits<double>::infinity());
  const Clock::time_point start = Clock::now();
  Clock::time_point last = start;
  do {
    state_->run(inputs, outputs, memory, [&](const network::Schedule::Task& task, const Tensor&) {
      const Clock::time_point before = std::exchange(last, Clock::now());
      double& own = best[&task - tasks.data()];
      own = std::min(own, Seconds(last - before).count());
    });
  } while (Seconds(Clock::now() - start).count() < seconds);

  std::vector<KernelTime> times;
  for (size_t i = 0; i < tasks.size(); ++i) {
    if (!tasks[i].kernel.run) continue;
    times.push_back({tasks[i].node, tasks[i].kernel.algorithm, best[i] * state_->passes});
  }
  return times;
}

int64_t NetworkPlan::value_bytes() const {
  return state_->schedule.value_bytes();
}

}  // namespace transom
