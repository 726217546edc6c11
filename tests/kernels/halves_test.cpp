// The vector kernels on float16 and bfloat16, against the plain loops on each instruction set.

#include <gmock/gmock.h>

#include "support/cases.hpp"

namespace transom::test {
namespace {

using testing::HasSubstr;

using Halves = EachInstructionSet;
TRANSOM_ON_EACH_INSTRUCTION_SET(Halves);

DType random_half(Dice& dice) {
  return dice.one_of({DType::float16, DType::bfloat16});
}

Axes random_axes(Dice& dice) {
  Axes axes;
  for (int64_t left = dice.one_of({1, 2, 2, 2, 3}); left > 0; --left)
    axes.push_back(random_axis(dice, left == 1 ? 40 : 6, 3));
  return axes;
}

/// Sums of small whole numbers are exact in float32, so both round the same number, once.
TEST_P(Halves, ConvolutionsRoundOnce) {
  for_each_seed(60, [](Dice& dice) {
    const std::string algorithm = dice.one_of({"direct", "planar", "depthwise"});
    const bool depthwise = algorithm == "depthwise";
    const int64_t groups = depthwise ? dice.one_of({3, 40}) : 1;
    Convolution layer{.geometry = {dice.between(1, 2), depthwise ? groups : dice.one_of({1, 3, 35}),
                                   depthwise ? groups : dice.one_of({2, 37}), groups},
                      .transposed = dice.one_in(4),
                      .layout = Layout::nhwc};
    set_axes(layer.geometry, random_axes(dice));
    SCOPED_TRACE(describe(layer));
    const DType dtype = random_half(dice);
    const auto tensor = [&](const Shape& shape) {
      return fenced(Tensor::random(shape, dice.seed(), -40, 40, DType::int8).to(dtype),
                    random_memory(dice), dice);
    };
    const Shape shape = layer.output_shape();
    const Fusion fusion{.residual = dice.one_in(3),
                        .min = dice.one_of({Fusion{}.min, 0.0F}),
                        .max_pool_2x2 = !layer.transposed && shape.rank() == 4 && shape[1] > 1 &&
                                        shape[2] > 1 && dice.one_in(3)};
    const Tensor weights = tensor(layer.weight_shape());
    const Tensor bias = small_integers({shape[shape.rank() - 1]}, dice, dtype);
    const Tensor input = tensor(layer.input_shape());
    const Tensor residual = fusion.residual ? tensor(shape) : Tensor();
    const ConvPlan plan(layer, weights, bias,
                        {.memory_order = dice.one_of({Layout::nhwc, Layout::nchw}),
                         .fusion = fusion,
                         .algorithm = algorithm});
    const Tensor output = tensor(plan.output_shape());
    Workspace workspace;
    plan.run(input, output, workspace, residual);
    const ConvPlan twin(layer, weights, bias, {.fusion = fusion, .algorithm = "reference"});
    ASSERT_EQ(output.to_vector(), twin(input, residual).to_vector()) << plan.algorithm();
  });
}

TEST_P(Halves, WinogradGivesTheRoundedResultOfFloat32) {
  Dice dice(1);
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    for (const Memory memory : {Memory::nhwc, Memory::nchw}) {
      const Convolution layer = square_layer(2, 21, 40, 24, 3);
      const Tensor weights = bell_curve(layer.weight_shape(), 1).to(dtype);
      const Tensor input = fenced(bell_curve(layer.input_shape(), 2).to(dtype), memory, dice);
      const ConvPlanOptions options{.memory_order = order_of(memory), .algorithm = "winograd"};
      const ConvPlan wide(layer, weights.to(DType::float32), {}, options);
      EXPECT_TRUE(same_bits(ConvPlan(layer, weights, {}, options)(input),
                            wide(input.to(DType::float32)).to(dtype)));
    }
  }
}

TEST_P(Halves, EveryValueSurvivesWideningAndNarrowing) {
  const Axis all{.input = 1 << 16, .output = 1 << 16};
  Tensor bits = Tensor::empty({1, 1, all.input, 1}, DType::uint16);
  for (int i = 0; i < all.input; ++i) bits.data<uint16_t>()[i] = static_cast<uint16_t>(i);
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const Tensor values = Tensor::wrap(bits.raw_data(), dtype, bits.shape(), bits.strides());
    EXPECT_TRUE(same_bits(
        pool({.geometry = {.width = all}, .layout = Layout::nhwc}, values).to(DType::float32),
        values.to(DType::float32)));
  }
}

TEST_P(Halves, PoolingMatches) {
  for_each_seed(80, [](Dice& dice) {
    Pooling pooling{.geometry = {dice.between(1, 2), dice.one_of({1, 3, 40})},
                    .kind = dice.one_of({Pooling::Kind::max, Pooling::Kind::average}),
                    .layout = Layout::nhwc};
    set_axes(pooling.geometry, random_axes(dice));
    pooling.geometry.adaptive = dice.one_in(5);
    SCOPED_TRACE(describe(pooling));
    const Memory memory = random_memory(dice);
    PoolPlanOptions options{.dtype = random_half(dice),
                            .memory_order = order_of(memory),
                            .indices = pooling.kind == Pooling::Kind::max && dice.one_in(2)};
    const Tensor input =
        fenced(small_integers(pooling.input_shape(), dice, options.dtype), memory, dice);
    const PoolPlan plan(pooling, options);
    ASSERT_THAT(plan.algorithm(), HasSubstr("vectors"));
    options.algorithm = "reference";
    const PoolPlan twin(pooling, options);
    ASSERT_TRUE(same_bits(plan(input), twin(input)));
    if (options.indices) {
      ASSERT_TRUE(same_bits(plan.with_indices(input).indices, twin.with_indices(input).indices));
    }
  });
}

TEST(Halves, AWeightGradientIsRoundedOnce) {
  for_each_seed(10, [](Dice& dice) {
    Convolution layer{.geometry = {2, 3, 5}, .transposed = dice.one_in(3), .layout = Layout::nhwc};
    set_axes(layer.geometry, random_axes(dice));
    const DType dtype = random_half(dice);
    const Tensor input =
        fenced(small_integers(layer.input_shape(), dice, dtype), random_memory(dice), dice);
    const Tensor gradient = small_integers(layer.output_shape(), dice, dtype);
    const Tensor exact =
        conv_weight_gradient(layer, gradient.to(DType::float64), input.to(DType::float64));
    ASSERT_EQ(conv_weight_gradient(layer, gradient, input).to_vector(),
              exact.to(dtype).to_vector());
  });
}

TEST(Halves, APoolingOfManyBlocksMatches) {
  for (const Layout layout : {Layout::nhwc, Layout::nchw}) {
    const Axis axis = fitted({150, 3, 2, 1, 1, 1});
    const Pooling pooling{.geometry = {1, 24, axis, axis}, .layout = layout};
    const Tensor input = bell_curve(pooling.input_shape(), 1).to(DType::float16);
    const ValuesAndIndices got = pool_with_indices(pooling, input);
    const ValuesAndIndices wanted = pool_with_indices(pooling, input.to(DType::float32));
    EXPECT_TRUE(same_bits(got.values, wanted.values.to(DType::float16)));
    EXPECT_TRUE(same_bits(got.indices, wanted.indices));
  }
}

}  // namespace
}  // namespace transom::test
