#include "kernels/cpu/integer/weight_survey.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "runtime/parallel.hpp"

namespace transom {
namespace cpu {
namespace {

std::shared_ptr<const WeightSurvey> survey(const IntegerConvProblem& problem) {
  const ConvGeometry& g = problem.geometry;
  const int64_t taps = g.depth.kernel * g.height.kernel * g.width.kernel;
  Tensor filters = problem.weights.reshape(
      {g.groups, g.out_channels / g.groups, g.in_channels / g.groups, taps});
  if (problem.transposed) filters = filters.permute({0, 2, 1, 3});
  filters = filters.contiguous();
  const int64_t channels = problem.transposed ? g.in_channels : g.out_channels;
  const int64_t terms = filters.elements() / channels;

  auto found = std::make_shared<WeightSurvey>();
  found->positive.resize(channels);
  found->negative.resize(channels);
  std::vector<int16_t> extremes(2 * channels);
  const auto* weights = filters.data<const int16_t>();
  constexpr double kCyclesPerWeight = 2;
  parallel_ranges(channels, kCyclesPerWeight * terms, [&](int64_t begin, int64_t end) {
    for (int64_t channel = begin; channel < end; ++channel) {
      int64_t sum = 0;
      int64_t magnitudes = 0;
      int16_t least = 0;
      int16_t most = 0;
      for (const int16_t weight : std::span(weights + channel * terms, terms)) {
        sum += weight;
        magnitudes += std::abs(weight);
        least = std::min(least, weight);
        most = std::max(most, weight);
      }
      found->positive[channel] = (magnitudes + sum) / 2;
      found->negative[channel] = (magnitudes - sum) / 2;
      extremes[2 * channel] = least;
      extremes[2 * channel + 1] = most;
    }
  });
  const auto [least, most] = std::minmax_element(extremes.begin(), extremes.end());
  found->least = *least;
  found->most = *most;
  return found;
}

}  // namespace

std::shared_ptr<const WeightSurvey> WeightSurvey::of(const IntegerConvProblem& problem) {
  if (problem.packed == nullptr) return survey(problem);
  const std::string key = problem.transposed
                              ? "survey in groups of " + std::to_string(problem.geometry.groups)
                              : "survey";
  return std::static_pointer_cast<const WeightSurvey>(
      problem.packed->get(key, [&] { return survey(problem); }));
}

int64_t WeightSurvey::largest_sum(size_t channel, int32_t input_zero_point) const {
  const int64_t below = input_zero_point;
  const int64_t above = 255 - input_zero_point;
  return std::max(above * positive[channel] + below * negative[channel],
                  below * positive[channel] + above * negative[channel]);
}

}  // namespace cpu

bool sums_fit(const IntegerConvProblem& problem) {
  const auto survey = cpu::WeightSurvey::of(problem);
  for (size_t channel = 0; channel < survey->positive.size(); ++channel) {
    const int64_t bias = problem.bias.empty() ? 0 : problem.bias[channel];
    if (survey->largest_sum(channel, problem.input_zero_point) + std::abs(bias) >
        std::numeric_limits<int32_t>::max())
      return false;
  }
  return true;
}

}  // namespace transom
