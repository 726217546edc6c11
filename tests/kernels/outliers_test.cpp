// Seeded searches for an outlier that reaches beyond its windows, judged against float64.

#include <cmath>
#include <vector>

#include "support/cases.hpp"

namespace transom::test {
namespace {

constexpr double kBound = 2e-4;

using Outliers = EachInstructionSet;
TRANSOM_ON_EACH_INSTRUCTION_SET(Outliers);

Tensor wide(const Tensor& tensor) {
  return tensor.to(DType::float64);
}

/// Replaces each value of a row-major tensor of four axes by `function(value, a, b, c, d)`.
template <class Function>
void edit(const Tensor& tensor, const Function& function) {
  const Shape& size = tensor.shape();
  auto* values = tensor.data<float>();
  for (int64_t i = 0; i < tensor.elements(); ++i) {
    values[i] = function(values[i], i / size[3] / size[2] / size[1],
                         i / size[3] / size[2] % size[1], i / size[3] % size[2], i % size[3]);
  }
}

Convolution winograd_layer(Dice& dice, int64_t batch, int64_t inputs, int64_t outputs) {
  const int64_t kernel = dice.one_of({2, 3, 3, 3, 3, 4, 5, 7});
  const int64_t stride = kernel == 4 || (kernel > 2 && kernel < 7 && dice.one_in(4)) ? 2 : 1;
  const int64_t groups = dice.one_of({1, 1, 1, 2});
  Convolution layer =
      square_layer(batch, dice.between(13, 16) * stride, groups * inputs, groups * outputs, kernel,
                   stride, stride == 1 ? dice.one_of({1, 1, 2}) : 1);
  layer.geometry.groups = groups;
  return layer;
}

/// 1 at one pixel, in a disc, or at scattered pixels; in the channels that `marked` picks.
template <class Marked>
Tensor random_marks(const Shape& shape, Dice& dice, const Marked& marked) {
  const int64_t row = dice.between(0, shape[1] - 1);
  const int64_t column = dice.between(0, shape[2] - 1);
  const double radius = dice.one_of({0.0, 0.0, 1.0, 3.3});
  const uint64_t scatter = dice.one_in(4) ? dice.seed() : 0;
  Tensor marks = Tensor::zeros(shape);
  edit(marks, [&](float /*zero*/, int64_t image, int64_t y, int64_t x, int64_t channel) {
    const bool here = scatter != 0 ? random_bits(scatter, y * shape[2] + x) % 50 == 0
                                   : std::hypot(y - row, x - column) <= radius;
    return image == 0 && here && marked(channel) ? 1.0F : 0.0F;
  });
  return marks;
}

/// Mostly of a size at which a guard has to make up its mind.
float random_outlier(Dice& dice) {
  const double exponent = dice.between(10, dice.one_in(4) ? 340 : 65) / 10.0;
  return static_cast<float>(dice.one_of({-1, 1}) * std::pow(10, exponent));
}

Tensor with_outlier(const Tensor& clean, const Tensor& marks, float outlier) {
  const float* mark = marks.data<float>();
  return mapped(clean, [&](float value) { return *mark++ != 0 ? outlier : value; });
}

/// The largest error over the largest value, among every `step`-th result that is not `reached`.
double error_outside(const std::vector<float>& got, const std::vector<double>& wanted,
                     const std::vector<float>& reached, size_t first = 0, size_t step = 1) {
  double error = 0;
  double largest = 0;
  for (size_t i = first; i < got.size(); i += step) {
    if (reached[i] != 0) continue;
    if (!std::isfinite(got[i])) return INFINITY;
    error = std::max(error, std::abs(got[i] - wanted[i]));
    largest = std::max(largest, std::abs(wanted[i]));
  }
  return error == 0 ? 0 : error / largest;
}

/// Filters that read different channels, or have different sizes. `is_small` says which channels
/// hold small values.
template <class IsSmall>
Tensor selective_weights(const Shape& shape, Dice& dice, const IsSmall& is_small) {
  const int64_t kind = dice.between(0, 4);
  // A filter that reads a single channel at a tenth of the others' strength is not selective.
  const float leak =
      dice.one_of({0.0F, 0.0F, 0.0F, 1e-4F, 1e-2F, is_small(1) && is_small(2) ? 0.02F : 0.1F});
  const float small_filter = dice.one_of({1.0F, 1.0F, 1e-3F, 1e3F});
  const int64_t kept = dice.one_of({2, 4, 10});
  const uint64_t seed = dice.seed();
  Tensor weights = bell_curve(shape, dice.seed());
  edit(weights, [&](float w, int64_t output, int64_t input, int64_t y, int64_t x) {
    const auto by_chance = [&](int64_t part) {
      return random_bits(seed, (output * shape[1] + input) * 64 + part) % kept == 0;
    };
    const bool reads[] = {is_small(input) == (output % 2 == 0),
                          is_small(input) == (output < shape[0] / 2),
                          is_small(input) || output != 5, by_chance(0), by_chance(y * 8 + x)};
    return w * (reads[kind] ? 1 : leak) * (output % 2 == 0 ? small_filter : 1);
  });
  return weights;
}

TEST_P(Outliers, StayInTheirWindowsForEachFilter) {
  double worst = 0;
  for (int seed = 0; seed < case_count(16) && !HasFailure(); ++seed) {
    Dice dice(seed);
    const int64_t inputs = dice.one_of({16, 32, 32, 70});
    Convolution layer = winograd_layer(dice, 1, inputs, dice.one_of({8, 19}));
    const int64_t split = dice.between(0, 2);
    const auto is_small = [&](int64_t channel) {
      channel %= inputs;
      return split == 0 ? channel % 2 == 1 : channel >= (split == 1 ? inputs / 2 : 1);
    };
    Tensor weights = selective_weights(layer.weight_shape(), dice, is_small);
    if (layer.geometry.groups == 1 && dice.one_in(3)) {
      layer.transposed = true;
      std::swap(layer.geometry.in_channels, layer.geometry.out_channels);
      weights = weights.permute({1, 0, 2, 3});
    }
    const float large = dice.one_of({30.0F, 1e3F, 1e3F, 1e6F});
    const float floor = dice.one_of({-INFINITY, 0.0F});
    const Tensor clean = bell_curve(layer.input_shape(), dice.seed());
    edit(clean, [&](float value, int64_t, int64_t, int64_t, int64_t channel) {
      return std::max(value, floor) * (is_small(channel) ? 1 : large);
    });
    const bool in_one = dice.one_in(3);
    const Tensor marks = random_marks(clean.shape(), dice, [&](int64_t channel) {
      return in_one ? channel == inputs - 1 : is_small(channel);
    });
    const Tensor ones = Tensor::full(weights.shape(), 1);
    const auto reached = convolve(layer, marks, ones, {}, /*exact=*/true).to_vector();
    const auto wanted = convolve(layer, wide(clean), wide(weights)).to_vector<double>();
    const ConvPlan plan(layer, weights, {}, {.algorithm = "winograd"});
    const size_t channels = plan.output_shape()[3];
    for (int round = 0; round < 6; ++round) {
      const float outlier = random_outlier(dice);
      const auto got = plan(with_outlier(clean, marks, outlier)).to_vector();
      for (size_t channel = 0; channel < channels; ++channel) {
        const double error = error_outside(got, wanted, reached, channel, channels);
        worst = std::max(worst, error);
        ASSERT_LT(error, kBound) << "seed " << seed << ", " << outlier << ", channel " << channel
                                 << ", " << plan.algorithm() << ", " << describe(layer);
      }
    }
  }
  RecordProperty("worst", std::to_string(worst));
}

TEST_P(Outliers, StayInTheirWindowsInSignalsAndVolumes) {
  double worst = 0;
  for (int seed = 0; seed < case_count(12) && !HasFailure(); ++seed) {
    Dice dice(seed);
    const int64_t inputs = dice.one_of({16, 32, 70});
    const Convolution layer =
        dice.one_in(3) ? with_axes(square_layer(1, 7, inputs, 8, 3), 3)
                       : with_axes(square_layer(1, 200, inputs, 19,
                                                dice.one_of({3, 4, 5, 7, 7, 9, 11, 11, 16}), 1,
                                                dice.one_of({1, 1, 3})),
                                   1);
    // Filters of one sign add an outlier up over its channels, and pruned ones are selective.
    const int64_t kind = dice.between(0, 2);
    const Tensor weights = mapped(bell_curve(layer.weight_shape(), dice.seed()), [&](float w) {
      return kind == 0 ? w : kind == 1 ? std::abs(w) : w * (std::abs(w) > 1.8F ? 1 : 0);
    });
    const Tensor clean = bell_curve(layer.input_shape(), dice.seed());
    const int64_t pixels = clean.elements() / inputs;
    const int64_t channels = dice.one_in(3) ? 1 : inputs;
    const Tensor marks = Tensor::zeros(clean.shape());
    for (int count = 0; count < 3; ++count)
      std::fill_n(marks.data<float>() + dice.between(0, pixels - 1) * inputs, channels, 1.0F);
    const Tensor ones = Tensor::full(weights.shape(), 1);
    const auto reached = convolve(layer, marks, ones, {}, /*exact=*/true).to_vector();
    const auto wanted = convolve(layer, wide(clean), wide(weights)).to_vector<double>();
    const ConvPlan plan(layer, weights, {}, {.algorithm = "winograd"});
    for (int round = 0; round < 8; ++round) {
      const float outlier = round == 0 ? NAN : random_outlier(dice);
      const double error =
          error_outside(plan(with_outlier(clean, marks, outlier)).to_vector(), wanted, reached);
      worst = std::max(worst, error);
      ASSERT_LT(error, kBound) << "seed " << seed << ", " << outlier << ", " << plan.algorithm()
                               << ", " << describe(layer);
    }
  }
  RecordProperty("worst", std::to_string(worst));
}

/// The other operand of a weight gradient. It is zero in some or all channels wherever `met` is
/// not.
Tensor partner_of_outliers(const Tensor& met, Dice& dice) {
  const int64_t values = dice.between(0, 3);
  const int64_t masked = dice.between(0, 3);
  const int64_t channels = met.shape()[3];
  const float* meets = met.data<float>();
  Tensor partner = bell_curve(met.shape(), dice.seed());
  edit(partner, [&](float value, int64_t, int64_t, int64_t, int64_t channel) {
    const bool masks[] = {true, true, channel == channels - 2, false};
    const float choices[] = {value, std::max(value, 0.0F), value < -1.9F ? 0 : value, 0.3F};
    return *meets++ != 0 && masks[masked] ? 0 : choices[values];
  });
  return partner;
}

TEST_P(Outliers, ReachOnlyTheirOwnWeightGradients) {
  double worst = 0;
  int fast = 0;
  for (int seed = 0; seed < case_count(16) && !HasFailure(); ++seed) {
    Dice dice(seed);
    Convolution layer =
        winograd_layer(dice, dice.one_of({2, 2, 5}), dice.one_of({16, 35}), dice.one_of({32, 67}));
    layer.transposed = dice.one_in(3);
    if (!layer.transposed)
      layer.geometry.pad_mode = static_cast<PadMode>(dice.one_of({0, 0, 1, 3}));
    const bool in_input = dice.one_in(2);
    const bool in_one = dice.one_in(4);
    const Shape shape = in_input ? layer.input_shape() : layer.output_shape();
    const Tensor marks =
        random_marks(shape, dice, [&](int64_t channel) { return !in_one || channel == 3; });
    const Tensor ones = Tensor::full(layer.weight_shape(), 1);
    const Tensor partner = partner_of_outliers(
        in_input ? convolve(layer, marks, ones) : conv_input_gradient(layer, marks, ones), dice);
    const auto gradient_of = [&](const Tensor& own, const Tensor& other, bool exact = false) {
      return ConvWeightGradientPlan(layer, {.dtype = own.dtype(), .exact = exact})(
          in_input ? other : own, in_input ? own : other);
    };
    const auto reached = gradient_of(marks, magnitudes(partner), /*exact=*/true).to_vector();
    const Tensor clean = bell_curve(shape, dice.seed());
    const auto wanted = gradient_of(wide(clean), wide(partner)).to_vector<double>();
    fast += same_bits(gradient_of(clean, partner), gradient_of(clean, partner, true)) ? 0 : 1;
    for (int round = 0; round < 6; ++round) {
      const float outlier = random_outlier(dice);
      const auto got = gradient_of(with_outlier(clean, marks, outlier), partner).to_vector();
      const double error = error_outside(got, wanted, reached);
      worst = std::max(worst, error);
      ASSERT_LT(error, kBound) << "seed " << seed << ", " << outlier << ", " << describe(layer);
    }
  }
  EXPECT_GT(fast, case_count(16) / 4) << "Winograd's sums were seldom tried";
  RecordProperty("worst", std::to_string(worst));
}

TEST(WeightGradient, IgnoresMaskedOutliersOfOppositeSigns) {
  const Convolution layer = square_layer(2, 24, 32, 32, 3);
  const Tensor x = bell_curve(layer.input_shape(), 1);
  const Tensor dy = Tensor::full(layer.output_shape(), 0.3F);
  edit(dy, [](float value, int64_t, int64_t y, int64_t column, int64_t) {
    return std::abs(y - 5) <= 1 && std::abs(column % 16 - 5) <= 1 ? 0 : value;
  });
  const Tensor wanted = conv_weight_gradient(layer, wide(dy), wide(x));
  for (const float outlier : {1e4F, 1e6F, 1e9F, 1e20F, 9.97e36F}) {
    edit(x, [&](float value, int64_t, int64_t y, int64_t column, int64_t) {
      return y != 5 || column % 16 != 5 ? value : column == 5 ? outlier : -outlier;
    });
    EXPECT_LT(relative_error(conv_weight_gradient(layer, dy, x), wanted), kBound) << outlier;
  }
}

TEST(WeightGradient, MakesNanOfZeroTimesInfinity) {
  const Convolution layer = square_layer(2, 16, 32, 32, 3);
  for (const float outlier : {NAN, INFINITY, -INFINITY}) {
    for (const bool in_input : {true, false}) {
      const Tensor own = bell_curve(layer.input_shape(), 1);
      own.data<float>()[(6 * 16 + 9) * 32 + 7] = outlier;
      const Tensor other =
          mapped(bell_curve(own.shape(), 2), [](float value) { return std::max(value, 0.0F); });
      const Tensor& x = in_input ? own : other;
      const Tensor& dy = in_input ? other : own;
      const auto kinds = [](const Tensor& sums) {
        return mapped(sums, [](float sum) { return std::isfinite(sum) ? 0 : sum; });
      };
      EXPECT_TRUE(same_bits(kinds(conv_weight_gradient(layer, dy, x)),
                            kinds(conv_weight_gradient(layer, wide(dy), wide(x)))));
    }
  }
}

}  // namespace
}  // namespace transom::test
