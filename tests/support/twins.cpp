#include "support/twins.hpp"

#include <gmock/gmock.h>

namespace transom::test {
namespace {

/// Room for a result, in which an element that is never written shows.
Tensor blank(const Shape& shape, Dice& dice, DType dtype = DType::float32) {
  return fenced(Tensor::full(shape, NAN, dtype), random_memory(dice), dice);
}

Fusion random_fusion(Dice& dice, const Shape& output) {
  if (dice.one_in(2)) return {};
  return {.residual = dice.one_in(2),
          .min = dice.one_of({Fusion{}.min, 0.0F}),
          .max = dice.one_of({Fusion{}.max, 6.0F}),
          .max_pool_2x2 = output.rank() == 4 && output[1] > 1 && output[2] > 1 && dice.one_in(2)};
}

/// Mostly ties, with zeros of both signs, and sometimes infinities and NaNs.
Tensor awkward_floats(const Shape& shape, Dice& dice) {
  Tensor tensor = Tensor::random(shape, dice.seed(), -3, 1, DType::int8).to(DType::float32);
  auto* values = tensor.data<float>();
  const int64_t count = shape.elements();
  for (int64_t i = 0; i < count / 8; ++i) values[dice.between(0, count - 1)] = -0.0F;
  for (int64_t i = dice.one_of({0, 1, 2}) * count / 40; i > 0; --i) {
    values[dice.between(0, count - 1)] = dice.one_of({NAN, INFINITY, -INFINITY, -INFINITY});
  }
  return tensor;
}

}  // namespace

/// Direct sums of small integers are exact. Winograd's transforms round.
void check_conv(const Convolution& layer, const std::string& algorithm, Dice& dice, Bound bound) {
  SCOPED_TRACE(describe(layer));
  const Shape shape = layer.output_shape();
  const Fusion fusion = random_fusion(dice, shape);
  const Memory memory = random_memory(dice);
  const Memory output_memory = dice.one_in(4) ? random_memory(dice) : memory;
  const Tensor input = fenced(small_integers(layer.input_shape(), dice), memory, dice);
  const Tensor weights =
      fenced(small_integers(layer.weight_shape(), dice), random_memory(dice), dice);
  const Tensor bias = dice.one_in(2)
                          ? fenced(small_integers({shape[shape.rank() - 1]}, dice), dice.one_in(2))
                          : Tensor();
  const Tensor residual =
      fusion.residual ? fenced(small_integers(shape, dice), output_memory, dice) : Tensor();
  const ConvPlan twin(layer, weights, bias, {.fusion = fusion, .algorithm = "reference"});
  const Tensor expected = blank(twin.output_shape(), dice);
  Workspace workspace;
  twin.run(input, expected, workspace, residual);

  const ConvPlan plan(layer, weights, bias,
                      {.memory_order = order_of(memory),
                       .fusion = fusion,
                       .exact = algorithm.empty(),
                       .one_shot = dice.one_in(2),
                       .algorithm = algorithm});
  if (!layer.transposed) {
    ASSERT_THAT(plan.algorithm(), testing::StartsWith(algorithm));
  }
  const bool in_place = fusion.residual && !fusion.max_pool_2x2 && dice.one_in(2);
  const Tensor output =
      in_place ? residual : fenced(Tensor::full(plan.output_shape(), NAN), output_memory, dice);
  plan.run(input, output, workspace, residual);

  if (!algorithm.starts_with("winograd")) {
    ASSERT_EQ(relative_error(output, expected), 0) << plan.algorithm();
    return;
  }
  // A clamp hides how large the sums are, which is what rounding errors follow.
  const ConvPlanOptions plain{.algorithm = "reference"};
  double tolerance = 2e-5 * largest_of(ConvPlan(layer, weights, bias, plain)(input));
  if (bound == Bound::cancelling_terms) {
    const Tensor sums = ConvPlan(layer, magnitudes(weights), {}, plain)(magnitudes(input));
    tolerance = std::max(tolerance, 1e-5 * largest_of(sums));
  }
  const std::vector<float> got = output.to_vector();
  const std::vector<float> wanted = expected.to_vector();
  for (size_t i = 0; i < got.size(); ++i) {
    ASSERT_NEAR(got[i], wanted[i], tolerance) << plan.algorithm() << ", element " << i;
  }
}

void check_pool(const Pooling& pooling, DType dtype, bool indices, Dice& dice) {
  SCOPED_TRACE(describe(pooling));
  const Memory memory = random_memory(dice);
  const Memory output_memory = dice.one_in(4) ? random_memory(dice) : memory;
  const Shape shape = pooling.input_shape();
  const Tensor input = fenced(
      dtype == DType::float32 ? awkward_floats(shape, dice)
                              : Tensor::random(shape, dice.seed(), 0, 256, DType::int16).to(dtype),
      memory, dice);
  const PoolPlan reference(pooling, {.dtype = dtype, .indices = indices, .algorithm = "reference"});
  const PoolPlan plan(pooling,
                      {.dtype = dtype, .memory_order = order_of(memory), .indices = indices});
  ASSERT_THAT(plan.algorithm(), testing::HasSubstr("vectors"));

  const auto unset = [&](DType type) {
    return fenced(Tensor::full(plan.output_shape(), 77, type), output_memory, dice);
  };
  const Tensor output = unset(dtype);
  const Tensor places = indices ? unset(DType::int64) : Tensor();
  Workspace workspace;
  plan.run(input, output, workspace, places);
  const Tensor expected = unset(dtype);
  const Tensor expected_places = indices ? unset(DType::int64) : Tensor();
  reference.run(input, expected, workspace, expected_places);
  ASSERT_TRUE(same_bits(output, expected)) << plan.algorithm();
  if (indices) {
    ASSERT_TRUE(same_bits(places, expected_places));
  }
}

void check_input_gradient(const Convolution& layer, Dice& dice) {
  SCOPED_TRACE(describe(layer));
  const Tensor weights = small_integers(layer.weight_shape(), dice);
  const Tensor gradient = small_integers(layer.output_shape(), dice);
  const auto in = [&](DType dtype) {
    Tensor result = blank(layer.input_shape(), dice, dtype);
    Workspace workspace;
    ConvInputGradientPlan(layer, fenced(weights.to(dtype), random_memory(dice), dice),
                          {.exact = true})
        .run(fenced(gradient.to(dtype), random_memory(dice), dice), result, workspace);
    return result;
  };
  ASSERT_EQ(relative_error(in(DType::float32), in(DType::float64)), 0);
}

void check_weight_gradient(const Convolution& layer, Dice& dice) {
  SCOPED_TRACE(describe(layer));
  const Tensor input = fenced(small_integers(layer.input_shape(), dice), random_memory(dice), dice);
  const Tensor gradient =
      fenced(small_integers(layer.output_shape(), dice), random_memory(dice), dice);
  const Tensor weights = blank(layer.weight_shape(), dice);
  const Tensor bias =
      fenced(Tensor::full({gradient.shape()[gradient.rank() - 1]}, NAN), dice.one_in(2));
  Workspace workspace;
  ConvWeightGradientPlan(layer, {.exact = true}).run(gradient, input, weights, workspace, bias);
  ASSERT_EQ(relative_error(weights, conv_weight_gradient(layer, gradient.to(DType::float64),
                                                         input.to(DType::float64))),
            0);
  ASSERT_EQ(relative_error(bias, conv_bias_gradient(layer, gradient.to(DType::float64))), 0);
}

void check_pool_gradient(const Pooling& pooling, Dice& dice) {
  SCOPED_TRACE(describe(pooling));
  // Positive, so that the largest result says how large the terms were.
  const Tensor gradient = magnitudes(small_integers(pooling.output_shape(), dice));
  Tensor indices;
  if (pooling.kind == Pooling::Kind::max) {
    indices = pool_with_indices(pooling, small_integers(pooling.input_shape(), dice)).indices;
    indices = fenced(indices, random_memory(dice), dice);
  }
  const auto in = [&](DType dtype) {
    Tensor result = blank(pooling.input_shape(), dice, dtype);
    Workspace workspace;
    PoolGradientPlan(pooling, {.dtype = dtype})
        .run(fenced(gradient.to(dtype), random_memory(dice), dice), result, workspace, indices);
    return result;
  };
  ASSERT_LE(relative_error(in(DType::float32), in(DType::float64)), indices.defined() ? 0 : 2e-5);
}

}  // namespace transom::test
