// The vector kernels on signals and volumes against the plain loops, on each instruction set.

#include <gmock/gmock.h>

#include "support/twins.hpp"

namespace transom::test {
namespace {

using SignalsAndVolumes = EachInstructionSet;
TRANSOM_ON_EACH_INSTRUCTION_SET(SignalsAndVolumes);

Axes random_axes(Dice& dice, bool ceil_mode = false) {
  Axes axes;
  if (dice.one_in(4)) {
    axes.push_back(random_axis(dice, 90, 12, ceil_mode));
  } else {
    for (const int64_t most : {6, 5, 11}) axes.push_back(random_axis(dice, most, 3, ceil_mode));
  }
  return axes;
}

Convolution layer_of(Dice& dice, const Axes& axes, int64_t groups, int64_t inputs, int64_t outputs,
                     bool transposed) {
  if (transposed) std::swap(inputs, outputs);
  Convolution layer{.geometry = {dice.between(1, 2), groups * inputs, groups * outputs, groups},
                    .transposed = transposed,
                    .layout = Layout::nhwc,
                    .weight_layout = dice.one_of({WeightLayout::oihw, WeightLayout::hwio})};
  set_axes(layer.geometry, axes);
  if (!transposed) layer.geometry.pad_mode = static_cast<PadMode>(dice.one_of({0, 0, 1, 2, 3}));
  return layer;
}

Convolution random_layer(Dice& dice, int64_t groups, int64_t inputs, int64_t outputs) {
  const Axes axes = random_axes(dice);
  return layer_of(dice, axes, groups, inputs, outputs, dice.one_in(3));
}

Pooling random_pooling(Dice& dice) {
  Pooling pooling{
      .geometry = {dice.between(1, 2), dice.one_of({1, 3, 16, 21})},
      .kind = dice.one_of({Pooling::Kind::max, Pooling::Kind::average}),
      .divisor = dice.one_of({Divisor::input_taps, Divisor::padded_taps, Divisor::fixed}),
      .fixed_divisor = 7,
      .indexing = dice.one_of({Indexing::plane, Indexing::image, Indexing::batch}),
      .layout = Layout::nhwc};
  Axes axes = random_axes(dice, dice.one_in(2));
  pooling.geometry.adaptive = dice.one_in(4);
  for (Axis& axis : axes) {
    if (pooling.geometry.adaptive) axis.output = dice.between(1, 4);
  }
  set_axes(pooling.geometry, axes);
  return pooling;
}

TEST_P(SignalsAndVolumes, DirectSumsAreExact) {
  for_each_seed(25, [](Dice& dice) {
    check_conv(random_layer(dice, dice.between(1, 2), dice.one_of({1, 3, 8}), dice.between(1, 19)),
               "direct", dice);
    check_conv(random_layer(dice, dice.between(1, 3), dice.between(1, 3), dice.between(1, 5)),
               "planar", dice);
    check_conv(random_layer(dice, 1, dice.between(16, 21), dice.between(1, 3)), "narrow", dice);
    check_conv(random_layer(dice, dice.one_of({3, 16, 21}), 1, 1), "depthwise", dice);
  });
}

TEST_P(SignalsAndVolumes, WinogradSumsThePlanesOfAFilter) {
  for_each_seed(16, [](Dice& dice) {
    Axes axes;
    axes.push_back(random_axis(dice, 6, 3));
    for (const int64_t taps : {dice.one_of({1, 2, 3, 3}), 3}) {
      axes.push_back(fitted({dice.between(2, 7), taps, taps == 3 && dice.one_in(4) ? 2 : 1, 1,
                             dice.between(0, 1), dice.between(0, 1)}));
    }
    check_conv(layer_of(dice, axes, dice.between(1, 2), dice.one_of({16, 19}), dice.one_of({3, 21}),
                        /*transposed=*/false),
               "winograd", dice);
  });
}

TEST_P(SignalsAndVolumes, LongTilesMatch) {
  struct Tile {
    const char* name;
    int64_t least_taps, most_taps;
  };
  for (const Tile& tile : {Tile{"winograd F(1x6,1x3)", 3, 3}, Tile{"winograd F(1x4,1x5)", 4, 14},
                           Tile{"winograd F(1x4,1x7)", 7, 7}, Tile{"winograd F(1x5,1x6)", 5, 17}}) {
    for_each_seed(12, [&](Dice& dice) {
      Axes axes;
      if (dice.one_in(4)) axes.push_back(fitted({.input = 3}));
      axes.push_back(fitted({dice.between(1, 70), dice.between(tile.least_taps, tile.most_taps), 1,
                             dice.one_of({1, 1, 3, 5}), dice.between(0, 9), dice.between(0, 9)}));
      check_conv(layer_of(dice, axes, dice.between(1, 2), dice.one_of({16, 19, 35}),
                          dice.one_of({3, 21, 70}), /*transposed=*/false),
                 tile.name, dice);
    });
  }
}

TEST_P(SignalsAndVolumes, GradientsAreExact) {
  for_each_seed(20, [](Dice& dice) {
    const bool depthwise = dice.one_in(4);
    const Convolution layer =
        depthwise ? random_layer(dice, 5, 1, 1)
                  : random_layer(dice, dice.between(1, 2), dice.between(1, 5), dice.between(1, 9));
    check_input_gradient(layer, dice);
    check_weight_gradient(layer, dice);
  });
}

TEST_P(SignalsAndVolumes, PoolingMatches) {
  for_each_seed(60, [](Dice& dice) {
    const Pooling pooling = random_pooling(dice);
    const bool is_max = pooling.kind == Pooling::Kind::max;
    const bool indices = is_max && dice.one_in(2);
    check_pool(pooling, is_max && !indices && dice.one_in(3) ? DType::uint8 : DType::float32,
               indices, dice);
    check_pool_gradient(pooling, dice);
  });
}

TEST(SignalsAndVolumes, LayersOfManyBlocksMatchOnAnyNumberOfThreads) {
  Dice dice(1);
  for (const Convolution& layer : {with_axes(square_layer(2, 18, 16, 16, 3), 3),
                                   with_axes(square_layer(2, 3000, 16, 16, 11, 1, 3), 1)}) {
    check_conv(layer, "winograd", dice);
    const Tensor input = bell_curve(layer.input_shape(), 1);
    const Tensor weights = bell_curve(layer.weight_shape(), 2);
    const auto on = [&](int threads) {
      const Context context{.threads = threads};
      const Tensor output = ConvPlan(layer, weights, {}, {.context = context})(input);
      return std::pair{output, ConvWeightGradientPlan(layer, {.context = context})(output, input)};
    };
    const auto [output, gradient] = on(1);
    const ConvWeightGradientPlan directly(layer, {.exact = true});
    EXPECT_LT(relative_error(gradient, directly(output, input)), 2e-5);
    for (const int threads : {2, 7}) {
      const auto [other_output, other_gradient] = on(threads);
      EXPECT_TRUE(same_bits(other_output, output));
      EXPECT_TRUE(same_bits(other_gradient, gradient));
    }
  }
}

TEST(SignalsAndVolumes, DeepSumsKeepTheBound) {
  for (const Convolution& layer : {with_axes(square_layer(1, 4, 1024, 16, 3), 3),
                                   with_axes(square_layer(1, 96, 2048, 16, 3), 1),
                                   with_axes(square_layer(1, 96, 1024, 16, 7), 1),
                                   with_axes(square_layer(1, 96, 512, 16, 11), 1),
                                   with_axes(square_layer(1, 96, 2048, 16, 11), 1)}) {
    const Tensor weights = bell_curve(layer.weight_shape(), 1);
    const ConvPlan plan(layer, weights, {}, {.algorithm = "winograd"});
    for (const float floor : {-INFINITY, 0.0F}) {
      const Tensor input =
          mapped(bell_curve(layer.input_shape(), 2), [&](float x) { return std::max(x, floor); });
      const Tensor wanted = convolve(layer, input.to(DType::float64), weights.to(DType::float64));
      EXPECT_LT(relative_error(plan(input), wanted), 2e-5) << plan.algorithm() << describe(layer);
    }
  }
}

TEST(SignalsAndVolumes, WholeNumbersStayWhole) {
  Dice dice(2);
  for (const Convolution& layer : {with_axes(square_layer(1, 8, 32, 32, 3), 3),
                                   with_axes(square_layer(1, 400, 32, 32, 7), 1)}) {
    const Tensor input = small_integers(layer.input_shape(), dice);
    const Tensor weights = small_integers(layer.weight_shape(), dice);
    EXPECT_EQ(relative_error(ConvPlan(layer, weights)(input),
                             convolve(layer, input.to(DType::float64), weights.to(DType::float64))),
              0);
  }
}

TEST(SignalsAndVolumes, ScratchMemoryStaysSmall) {
  for (const Layout order : {Layout::nhwc, Layout::nchw}) {
    for (const int64_t channels : {1, 32, 320}) {
      for (const int64_t stride : {1, 2}) {
        Convolution layer = with_axes(square_layer(1, 256, channels, channels, 3, stride), 3);
        layer.transposed = stride == 2 && channels == 32;
        const ConvPlan plan(layer, Tensor::zeros(layer.weight_shape()), {},
                            {.memory_order = order});
        EXPECT_LT(plan.scratch_bytes(), 8 << 20) << plan.algorithm();
      }
      for (const int64_t window : {3, 256}) {
        Pooling pooling{.geometry = {1, channels}, .kind = Pooling::Kind::average};
        set_axes(pooling.geometry,
                 axes_of(with_axes(square_layer(1, 256, 1, 1, window, window), 3).geometry));
        const PoolPlan plan(pooling, {.memory_order = order});
        EXPECT_THAT(plan.algorithm(), testing::HasSubstr("vectors"));
        EXPECT_LT(plan.scratch_bytes(), 8 << 20);
      }
    }
  }
}

}  // namespace
}  // namespace transom::test
