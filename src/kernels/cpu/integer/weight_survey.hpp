#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/integer_kernels.hpp"

namespace transom::cpu {

/// What the weights of a quantised layer prove about its sums.
struct WeightSurvey {
  int16_t least = 0;
  int16_t most = 0;
  /// For each channel of the result: the sum of its filter's positive weights, and of the
  /// magnitudes of its negative ones.
  std::vector<int64_t> positive;
  std::vector<int64_t> negative;

  /// It is kept with the packed weights, if the problem has a place for those.
  static std::shared_ptr<const WeightSurvey> of(const IntegerConvProblem& problem);

  /// The largest magnitude that any input can give a channel's sum, or a part of that sum.
  int64_t largest_sum(size_t channel, int32_t input_zero_point) const;
};

}  // namespace transom::cpu
