#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "transom/model.hpp"

namespace transom {

/// Each follows the formulas of its namesake in `torch.optim`.
enum class OptimizerKind : uint8_t { sgd, adam, adamw };

struct OptimizerOptions {
  OptimizerKind kind = OptimizerKind::adam;
  /// 0.01 for SGD, else 0.001.
  std::optional<double> learning_rate;
  /// Of SGD; Adam's beta1.
  double momentum = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  /// PyTorch's, on every parameter. 0.01 for AdamW, else 0.
  std::optional<double> weight_decay;
  /// As if the loss had l1 * sum(|w|) + l2 * sum(w^2) added, over the penalised variables.
  double l1 = 0;
  double l2 = 0;
};

class Optimizer {
 public:
  explicit Optimizer(const OptimizerOptions& options = {});

  /// Moves the variables against their gradients, with the learning rate times `rate_factor`.
  void step(std::span<const Variable> variables, double rate_factor = 1);

  /// With the defaults filled in.
  const OptimizerOptions& options() const { return options_; }
  /// Views of what it remembers between steps, such as "0.weight.exp_avg", and the step count.
  NamedTensors state_dict() const;
  /// Copies those in, for the same variables.
  void load_state_dict(const NamedTensors& state, std::span<const Variable> variables);

 private:
  const Tensor& moment(const Variable& variable, std::string_view name);

  OptimizerOptions options_;
  int64_t steps_ = 0;
  NamedTensors moments_;
};

/// How the learning rate falls in the course of a run.
struct RateSchedule {
  enum class Kind : uint8_t {
    constant,
    step,      ///< Times `gamma` after every `period` epochs.
    cosine,    ///< Half a cosine down to 0, a little with each batch.
    restarts,  ///< Such a cosine in each epoch.
    usual,     ///< `restarts` in fine-tuning, and otherwise `constant`.
  };

  Kind kind = Kind::usual;
  int64_t period = 10;
  double gamma = 0.1;

  /// What the learning rate is multiplied by, `step` steps into a run.
  double factor(int64_t step, int64_t steps_per_epoch, int64_t epochs) const;
};

}  // namespace transom
