// The float32 gradient kernels against the plain loops, which float64 runs.

#include <cmath>

#include "support/twins.hpp"
#include "transom/context.hpp"

namespace transom::test {
namespace {

using Gradient = EachInstructionSet;
TRANSOM_ON_EACH_INSTRUCTION_SET(Gradient);

Tensor plain_weight_gradient(const Convolution& layer, const Tensor& gradient,
                             const Tensor& input) {
  return conv_weight_gradient(layer, gradient.to(DType::float64), input.to(DType::float64));
}

TEST_P(Gradient, DirectWeightSumsAreExact) {
  for (int seed = 0; seed < case_count(120) && !HasFailure(); ++seed) {
    Dice dice(seed);
    const bool depthwise = dice.one_in(4);
    const int64_t groups = depthwise ? dice.one_of({3, 16, 70}) : dice.one_of({1, 1, 3});
    const int64_t inputs = groups * (depthwise ? 1 : dice.one_of({1, 3, 8, 21}));
    const int64_t outputs = groups * (depthwise ? 1 : dice.one_of({1, 5, 16, 70}));
    check_weight_gradient({.geometry = {dice.between(1, 3), inputs, outputs, groups,
                                        random_axis(dice, 11, 4), random_axis(dice, 23, 5)},
                           .transposed = dice.one_in(4),
                           .layout = Layout::nhwc},
                          dice);
  }
  Dice dice(1);
  check_weight_gradient(square_layer(5, 40, 9, 20, 3), dice);
  check_weight_gradient(square_layer(3, 2, 9, 20, 1, 2), dice);
  check_weight_gradient(square_layer(2, 9, 300, 140, 1), dice);
  check_weight_gradient(square_layer(1, 1500, 1, 1, 1, 30), dice);
}

TEST_P(Gradient, InputGradientsAreExact) {
  for (int seed = 0; seed < case_count(60) && !HasFailure(); ++seed) {
    Dice dice(seed);
    check_input_gradient({.geometry = {dice.between(1, 2), dice.between(1, 20), dice.between(1, 20),
                                       1, random_axis(dice, 9, 3), random_axis(dice, 19, 4),
                                       static_cast<PadMode>(dice.between(0, 3))},
                          .layout = Layout::nhwc},
                         dice);
  }
}

/// Bits that differ from the direct sums' show that Winograd ran.
TEST_P(Gradient, WinogradWeightSumsAreWithinTheBound) {
  Dice dice(1);
  for (const Convolution& layer :
       {square_layer(4, 16, 70, 35, 3), square_layer(4, 13, 32, 66, 5),
        square_layer(2, 15, 48, 48, 3, 1, 2), square_layer(8, 32, 64, 64, 4, 2)}) {
    const Tensor input = fenced(bell_curve(layer.input_shape(), 1), random_memory(dice), dice);
    const Tensor gradient = fenced(bell_curve(layer.output_shape(), 2), random_memory(dice), dice);
    const Tensor fast = fenced(Tensor::full(layer.weight_shape(), NAN), random_memory(dice), dice);
    Workspace workspace;
    ConvWeightGradientPlan(layer).run(gradient, input, fast, workspace);
    EXPECT_FALSE(same_bits(fast, ConvWeightGradientPlan(layer, {.exact = true})(gradient, input)))
        << describe(layer);
    EXPECT_LT(relative_error(fast, plain_weight_gradient(layer, gradient, input)), 2e-5)
        << describe(layer);
  }
}

/// In one block and in several, with slices and tiles that are not full.
TEST_P(Gradient, WideLayersPrepareTheirPoints) {
  Dice dice(2);
  for (const Convolution& layer :
       {square_layer(16, 7, 190, 180, 3), square_layer(5, 30, 120, 125, 3)}) {
    const Tensor input = fenced(bell_curve(layer.input_shape(), 1), random_memory(dice), dice);
    const Tensor gradient = fenced(bell_curve(layer.output_shape(), 2), random_memory(dice), dice);
    const Tensor fast = ConvWeightGradientPlan(layer)(gradient, input);
    const Tensor direct = ConvWeightGradientPlan(layer, {.exact = true})(gradient, input);
    EXPECT_FALSE(same_bits(fast, direct)) << describe(layer);
    EXPECT_LT(relative_error(fast, direct), 2e-5) << describe(layer);
    const ContextScope scope({.threads = 5});
    EXPECT_TRUE(same_bits(ConvWeightGradientPlan(layer)(gradient, input), fast)) << describe(layer);
  }
}

TEST(Gradient, AnOutlierInACornerReachesOnlyItsOwnTaps) {
  const Convolution layer = square_layer(3, 14, 64, 32, 3);
  const Tensor gradient = bell_curve(layer.output_shape(), 2);
  const Tensor input = bell_curve(layer.input_shape(), 1);
  const auto last_row = [&] {
    return ConvWeightGradientPlan(layer)(gradient, input).slice(2, 2, 3);
  };
  const Tensor clean = last_row();
  for (const float outlier : {1e2F, 1e3F, 5e3F, 1e4F, 1e6F, 1e30F, INFINITY, NAN}) {
    input.data<float>()[0] = outlier;
    EXPECT_LT(relative_error(last_row(), clean), 2e-4) << outlier;
  }
}

/// Such a channel leaves some taps without a term, which only direct sums make exactly zero.
TEST(Gradient, NearlyDeadChannelsDoNotCostTheOthersTheirSpeed) {
  const Convolution layer = square_layer(3, 16, 64, 64, 3);
  const Tensor input = bell_curve(layer.input_shape(), 1);
  const Tensor gradient = bell_curve(layer.output_shape(), 2);
  for (const Tensor& images : {input, gradient}) {
    const Tensor below_top_row = images.slice(1, 1, 16).slice(3, 0, 1);
    below_top_row.copy_from(Tensor::zeros(below_top_row.shape()));
  }
  const Tensor fast = ConvWeightGradientPlan(layer)(gradient, input);
  EXPECT_LT(relative_error(fast, plain_weight_gradient(layer, gradient, input)), 2e-5);
  EXPECT_EQ(largest_of(fast.slice(0, 0, 1).slice(2, 0, 1)), 0);
  EXPECT_EQ(largest_of(fast.slice(1, 0, 1).slice(2, 2, 3)), 0);
  EXPECT_FALSE(same_bits(fast, ConvWeightGradientPlan(layer, {.exact = true})(gradient, input)));
}

/// A mean loss gives every output the same gradient, whose rounding errors do not cancel.
TEST(Gradient, InputsThatReachThousandsOfOutputsKeepTheirAccuracy) {
  constexpr int64_t kSide = 121;
  constexpr float kGradient = 0.1F;
  const auto expect_sum = [](const Tensor& result, double terms) {
    EXPECT_NEAR(result.to_vector().front(), terms * kGradient, 2e-5 * terms * kGradient);
  };
  const Axis wide{.input = 1,
                  .kernel = kSide,
                  .pad_before = kSide - 1,
                  .pad_after = kSide - 1,
                  .output = kSide};
  const Tensor gradient = Tensor::full({1, kSide, kSide, 1}, kGradient);

  Pooling pooling{
      .geometry = {1, 1, wide, wide}, .kind = Pooling::Kind::max, .layout = Layout::nhwc};
  const Tensor indices = Tensor::zeros(gradient.shape(), DType::int64);
  expect_sum(PoolGradientPlan(pooling)(gradient, indices), kSide * kSide);

  pooling.kind = Pooling::Kind::average;
  pooling.geometry.adaptive = true;
  pooling.geometry.height = pooling.geometry.width = {.input = 1, .output = kSide};
  expect_sum(PoolGradientPlan(pooling)(gradient), kSide * kSide);

  const Axis padded{.input = 1, .pad_before = kSide - 1, .output = kSide};
  Convolution copies{.geometry = {1, 1, 1, 1, padded, padded}, .layout = Layout::nhwc};
  copies.geometry.pad_mode = PadMode::replicate;
  expect_sum(ConvInputGradientPlan(copies, Tensor::full(copies.weight_shape(), 1))(gradient),
             kSide * kSide);
}

TEST_P(Gradient, PoolingGradientsMatch) {
  for (int seed = 0; seed < case_count(150) && !HasFailure(); ++seed) {
    Dice dice(seed);
    Pooling pooling{.geometry = {dice.between(1, 2), dice.one_of({1, 3, 19, 70}),
                                 random_axis(dice, 40, 4, true), random_axis(dice, 60, 4)},
                    .kind = dice.one_of({Pooling::Kind::max, Pooling::Kind::average}),
                    .divisor = static_cast<Divisor>(dice.between(0, 2)),
                    .layout = Layout::nhwc};
    if (dice.one_in(4)) {
      pooling.geometry.adaptive = true;
      pooling.geometry.height = {.input = dice.between(1, 5), .output = dice.between(1, 12)};
      pooling.geometry.width = {.input = dice.between(1, 20), .output = dice.between(1, 12)};
    }
    check_pool_gradient(pooling, dice);
  }
}

}  // namespace
}  // namespace transom::test
