#include "transom/losses.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/checks.hpp"
#include "runtime/fail.hpp"

namespace transom {
namespace {

const Expected kFloats{"a loss", DType::float32, Device::cpu()};

// Keeps the loss and its gradient finite where a probability has underflowed.
constexpr double kMinProbability = 1e-30;

/// Null if no gradient is wanted.
float* gradient_data(std::string_view op, const Tensor& gradient, const Shape& shape) {
  if (!gradient.defined()) return nullptr;
  check_tensor(op, "gradient", gradient, shape, kFloats);
  if (!gradient.is_contiguous()) fail("{}: gradient must be row-major, without gaps", op);
  return gradient.data<float>();
}

/// One sample's loss. Its gradient is multiplied by `weight`.
double logit_loss(std::span<const float> logits, int64_t label, double weight, float* gradient) {
  const double largest = *std::max_element(logits.begin(), logits.end());
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  const double loss = std::log(sum) + largest - logits[label];
  for (int64_t i = 0; gradient != nullptr && i < std::ssize(logits); ++i) {
    gradient[i] = weight * (std::exp(logits[i] - largest) / sum - (i == label ? 1 : 0));
  }
  return loss;
}

double probability_loss(std::span<const float> probabilities, int64_t label, double weight,
                        float* gradient) {
  const double probability = std::max<double>(probabilities[label], kMinProbability);
  if (gradient != nullptr) {
    std::fill_n(gradient, probabilities.size(), 0.0F);
    gradient[label] = -weight / probability;
  }
  return -std::log(probability);
}

/// `term(output, target, count)` gives an element's loss, and the gradient of the mean there.
template <class Term>
double mean_of_elements(std::string_view op, const Tensor& output, const Tensor& target,
                        const Tensor& gradient, const Term& term) {
  check_tensor(op, "output", output, output.shape(), kFloats);
  check_tensor(op, "target", target, output.shape(), kFloats);
  const int64_t count = output.elements();
  if (count == 0) fail("{}: the output {} has no elements", op, to_string(output.shape()));
  float* to = gradient_data(op, gradient, output.shape());
  const Tensor outputs = output.contiguous();
  const Tensor targets = target.contiguous();
  const auto* actual = outputs.data<const float>();
  const auto* wanted = targets.data<const float>();
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto [loss, slope] = term(actual[i], wanted[i], count);
    sum += loss;
    if (to != nullptr) to[i] = slope;
  }
  return sum / count;
}

}  // namespace

Scores kind_of_scores(const Tensor& scores) {
  // Wide enough for a softmax in float16.
  constexpr double kTolerance = 2e-3;
  const std::vector<float> values = scores.to_vector();
  if (values.empty() || scores.rank() == 0) return Scores::logits;
  const int64_t classes = scores.elements() / scores.shape()[0];
  for (auto row = values.begin(); row != values.end(); row += classes) {
    const double sum = std::accumulate(row, row + classes, 0.0);
    if (!(std::abs(sum - 1) < kTolerance) || *std::min_element(row, row + classes) < 0) {
      return Scores::logits;
    }
  }
  return Scores::probabilities;
}

double cross_entropy(const Tensor& scores, const Tensor& labels, const Tensor& gradient,
                     Scores kind) {
  constexpr std::string_view kOp = "cross_entropy";
  check_tensor(kOp, "scores", scores, scores.shape(), kFloats);
  if (scores.rank() != 2 || scores.elements() == 0) {
    fail("{}: scores must be samples x classes, but is {}", kOp, to_string(scores.shape()));
  }
  const int64_t samples = scores.shape()[0];
  const int64_t classes = scores.shape()[1];
  check_tensor(kOp, "labels", labels, {samples}, {"a label", DType::int64, Device::cpu()});
  float* to = gradient_data(kOp, gradient, scores.shape());
  const Tensor rows = scores.contiguous();
  const auto sample_loss = kind == Scores::logits ? logit_loss : probability_loss;
  double sum = 0;
  for (int64_t sample = 0; sample < samples; ++sample) {
    const auto label = labels.at<int64_t>({sample});
    if (label < 0 || label >= classes) {
      fail("{}: labels must be from 0 to {}, but one is {}", kOp, classes - 1, label);
    }
    sum += sample_loss({rows.data<const float>() + sample * classes, static_cast<size_t>(classes)},
                       label, 1.0 / samples, to != nullptr ? to + sample * classes : nullptr);
  }
  return sum / samples;
}

double binary_cross_entropy(const Tensor& scores, const Tensor& targets, const Tensor& gradient,
                            Scores kind) {
  // Keras keeps a probability this far from 0 and from 1.
  constexpr double kMargin = 1e-7;
  return mean_of_elements("binary_cross_entropy", scores, targets, gradient,
                          [&](double score, double target, int64_t count) {
                            if (kind == Scores::logits) {
                              const double loss = std::max(score, 0.0) - score * target +
                                                  std::log1p(std::exp(-std::abs(score)));
                              return std::pair(loss, (1 / (1 + std::exp(-score)) - target) / count);
                            }
                            const double p = std::clamp(score, kMargin, 1 - kMargin);
                            return std::pair(-target * std::log(p) - (1 - target) * std::log(1 - p),
                                             (p - target) / (p * (1 - p)) / count);
                          });
}

double mean_squared_error(const Tensor& output, const Tensor& target, const Tensor& gradient) {
  const float weight = 2.0 / output.elements();
  return mean_of_elements("mean_squared_error", output, target, gradient,
                          [&](float actual, float wanted, int64_t /*count*/) {
                            const float error = actual - wanted;
                            return std::pair(static_cast<double>(error) * error, weight * error);
                          });
}

}  // namespace transom
