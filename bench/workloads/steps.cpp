// transom_steps MODEL BATCHES STEPS RATE
// Takes Adam steps for bench/training.py, and prints each one's loss and seconds. BATCHES holds
// "inputs" and "targets" for "count" batches. The targets are classes, or else images.

#include <fmt/format.h>

#include <chrono>

#include "transom/transom.hpp"

int main(int count, char** arguments) try {
  using namespace transom;
  if (count != 5) return 2;
  Model model(load(arguments[1]));
  const auto batches = read_safetensors(arguments[2]).tensors;
  Optimizer optimizer({.kind = OptimizerKind::adam, .learning_rate = std::stod(arguments[4])});
  Tensor gradient;
  for (int64_t step = 0; step < std::stoi(arguments[3]); ++step) {
    const auto batch_of = [&](const Tensor& all) {
      const int64_t size = all.shape()[0] / batches.at("count").to_vector<int64_t>()[0];
      const int64_t first = step * size % all.shape()[0];
      return all.slice(0, first, first + size);
    };
    const Tensor targets = batch_of(batches.at("targets"));
    const auto start = std::chrono::steady_clock::now();
    const Tensor output =
        model.forward(batch_of(batches.at("inputs")), {.training = true, .step = step});
    if (!gradient.defined()) gradient = Tensor::empty(output.shape());
    const double loss = targets.rank() == 1 ? cross_entropy(output, targets, gradient)
                                            : mean_squared_error(output, targets, gradient);
    model.backward(gradient);
    optimizer.step(model.variables());
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    fmt::print("{} {}\n", loss, seconds.count());
  }
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
