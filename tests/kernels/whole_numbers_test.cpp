// Hand-made filters give whole numbers on whole numbers, without anyone asking for exact sums.

#include <gmock/gmock.h>

#include "support/cases.hpp"

namespace transom::test {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

Tensor wide(const Tensor& tensor) {
  return tensor.to(DType::float64);
}

/// Large enough that learned weights would take Winograd's algorithm.
Convolution large_layer(Dice& dice) {
  const int64_t kernel = dice.one_of({2, 3, 3, 3, 4, 5});
  const int64_t stride = kernel == 4 || (kernel > 2 && dice.one_in(4)) ? 2 : 1;
  const int64_t groups = dice.one_of({1, 1, 2});
  Convolution layer =
      square_layer(1, 16 * stride, groups * dice.one_of({21, 32}), groups * dice.one_of({24, 32}),
                   kernel, stride, stride == 1 ? dice.one_of({1, 1, 2}) : 1);
  layer.geometry.groups = groups;
  layer.transposed = dice.one_in(3);
  layer.weight_layout = dice.one_of({WeightLayout::oihw, WeightLayout::hwio});
  return layer;
}

Tensor hand_made(const Shape& shape, Dice& dice) {
  const float step = dice.one_of({1.0F, 1.0F, 0.5F, 0.25F, 1.0F / 256, 1.0F / 4096, 3.0F});
  const int64_t most = dice.one_of({1, 2, 36});
  const int64_t least = dice.one_of({int64_t{0}, -most, int64_t{1}});
  const int64_t spacing = dice.one_of({1, 1, 20});
  return mapped(Tensor::zeros(shape), [&](float /*zero*/) {
    return dice.one_in(spacing) ? step * dice.between(least, most) : 0;
  });
}

TEST(WholeNumbers, HandMadeFiltersAreExactInEveryDirection) {
  for (int seed = 0; seed < case_count(16) && !HasFailure(); ++seed) {
    Dice dice(seed);
    const Convolution layer = large_layer(dice);
    SCOPED_TRACE(describe(layer));
    const Tensor w = hand_made(layer.weight_shape(), dice);
    const Tensor x = small_integers(layer.input_shape(), dice);
    const Tensor dy = small_integers(layer.output_shape(), dice);
    const Tensor y = convolve(layer, wide(x), wide(w));
    EXPECT_EQ(relative_error(ConvPlan(layer, w)(x), y), 0);
    EXPECT_EQ(relative_error(convolve(layer, x, w), y), 0);
    const Tensor dx = conv_input_gradient(layer, wide(dy), wide(w));
    EXPECT_EQ(relative_error(ConvInputGradientPlan(layer, w)(dy), dx), 0);
    EXPECT_EQ(relative_error(conv_input_gradient(layer, dy, w), dx), 0);
  }
}

TEST(WholeNumbers, AWeightGradientOfWholeNumbersIsExact) {
  for (int seed = 0; seed < case_count(8) && !HasFailure(); ++seed) {
    Dice dice(seed);
    Convolution layer = large_layer(dice);
    layer.geometry.batch = 2;
    const Tensor x = small_integers(layer.input_shape(), dice);
    const Tensor dy = hand_made(layer.output_shape(), dice);
    EXPECT_EQ(relative_error(conv_weight_gradient(layer, dy, x),
                             conv_weight_gradient(layer, wide(dy), wide(x))),
              0)
        << describe(layer);
  }
}

TEST(WholeNumbers, OneHandMadeFilterAmongOthersIsExact) {
  const Convolution layer = square_layer(1, 24, 32, 32, 3);
  Dice dice(1);
  const Tensor w = bell_curve(layer.weight_shape(), 1);
  w.slice(0, 29, 30).copy_from(small_integers({1, 32, 3, 3}, dice));
  const Tensor x = small_integers(layer.input_shape(), dice);
  const ConvPlan plan(layer, w);
  EXPECT_THAT(plan.reason(), HasSubstr("Not winograd: a filter of whole numbers"));
  EXPECT_EQ(
      relative_error(plan(x).slice(3, 29, 30), convolve(layer, wide(x), wide(w)).slice(3, 29, 30)),
      0);
}

TEST(WholeNumbers, LearnedFiltersKeepTheFastAlgorithm) {
  if (instruction_set() == "portable") GTEST_SKIP() << "the choice is tuned for vectors";
  const Convolution layer = square_layer(1, 28, 32, 64, 3);
  for (const DType stored : {DType::float32, DType::float16, DType::bfloat16}) {
    for (const float deviation : {1e-7F, 1e-4F, 0.02F, 0.5F}) {
      for (const float pruned_below : {0.0F, 1.0F}) {
        const Tensor w = mapped(bell_curve(layer.weight_shape(), 1),
                                [&](float value) {
                                  return std::abs(value) < pruned_below ? 0 : value * deviation / 2;
                                })
                             .to(stored)
                             .to(DType::float32);
        w.slice(0, 0, 1).copy_from(Tensor::zeros({1, 32, 3, 3}));
        EXPECT_THAT(ConvPlan(layer, w).algorithm(), StartsWith("winograd"))
            << name_of(stored) << " " << deviation << " " << pruned_below;
      }
    }
  }
}

}  // namespace
}  // namespace transom::test
