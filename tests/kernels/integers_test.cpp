// The kernels of quantised networks against their plain twins, with no tolerance.

#include <gmock/gmock.h>

#include "kernels/cpu/simd/simd.hpp"
#include "kernels/integer_kernels.hpp"
#include "ops/images.hpp"
#include "support/cases.hpp"

namespace transom::test {
namespace {

using Integers = EachInstructionSet;
TRANSOM_ON_EACH_INSTRUCTION_SET(Integers);

/// Evenly spread from `least` to `most`, or at times only those two.
Tensor whole_numbers(const Shape& shape, int least, int most, DType dtype, Dice& dice) {
  const bool extreme = dice.one_in(3);
  const int odds = dice.one_of({2, 50});
  const Tensor values = Tensor::random(shape, dice.seed(), extreme ? 0 : least,
                                       extreme ? odds : most + 1, DType::int16);
  if (!extreme) return values.to(dtype);
  if (dice.one_in(2)) std::swap(least, most);
  return mapped(values, [&](float x) { return static_cast<float>(x == 0 ? least : most); })
      .to(dtype);
}

/// With consecutive channels, and at times with gaps between its pixels.
Tensor fenced_pixels(const Tensor& values, Dice& dice) {
  Shape shape = values.shape();
  const int last = shape.rank() - 1;
  const int64_t gap = dice.one_of({0, 0, 3});
  shape[last] += gap;
  Tensor view =
      fenced(Tensor::zeros(shape, values.dtype()), dice.one_in(2)).slice(last, gap, shape[last]);
  view.copy_from(values);
  return view;
}

Tensor random_codes(const Shape& shape, Dice& dice) {
  return fenced_pixels(whole_numbers(shape, 0, 255, DType::uint8, dice), dice);
}

int32_t random_zero_point(Dice& dice) {
  return dice.one_of({0, 0, 128, 255, static_cast<int>(dice.between(0, 255))});
}

CodeRange random_range(Dice& dice) {
  const int32_t zero_point = random_zero_point(dice);
  return {zero_point, dice.one_in(2) ? 0 : zero_point,
          dice.one_in(2) ? 255 : std::max(zero_point, 200)};
}

/// Powers of two among the factors make many ties.
CodeStep random_step(Dice& dice) {
  CodeStep step{static_cast<CodeStep::Kind>(dice.between(0, 2)),
                random_zero_point(dice),
                random_zero_point(dice),
                dice.one_of({0.5F, 0.37F, 0x1p-7F}),
                dice.one_of({0.5F, 0.71F}),
                random_range(dice)};
  for (uint8_t& code : step.table) code = static_cast<uint8_t>(dice.between(0, 255));
  return step;
}

IntegerConvProblem problem_of(const Convolution& layer, const Tensor& weights) {
  return {layer.geometry, layer.transposed, filters_view(weights, layer.weight_layout)};
}

Tensor result_of(const IntegerKernels& kernels, const IntegerConvProblem& problem,
                 const Convolution& layer, const Tensor& input, const std::vector<Tensor>& operands,
                 Dice& dice) {
  const auto conv = kernels.plan_conv(problem);
  if (&kernels != &reference::integer_kernels() && !layer.transposed) {
    EXPECT_THAT(conv->algorithm(), testing::StartsWith(problem.algorithm));
  }
  Tensor output = fenced_pixels(Tensor::full(layer.output_shape(), 77, problem.result), dice);
  Workspace workspace;
  conv->run(input, output, operands, workspace);
  return output;
}

void check_layer(const Convolution& layer, const std::string& algorithm, int most_weight,
                 Dice& dice) {
  SCOPED_TRACE(describe(layer));
  const int least_weight = most_weight == 127 ? -128 : -most_weight;
  IntegerConvProblem problem = problem_of(
      layer, whole_numbers(layer.weight_shape(), least_weight, most_weight, DType::int16, dice));
  problem.algorithm = algorithm;
  problem.input_zero_point = random_zero_point(dice);
  problem.result = dice.one_of({DType::uint8, DType::uint8, DType::int32, DType::float32});
  problem.range = random_range(dice);
  const Shape shape = layer.output_shape();
  for (int64_t channel = 0; channel < shape[shape.rank() - 1]; ++channel) {
    problem.bias.push_back(static_cast<int32_t>(dice.between(-30000, 30000)));
    problem.factors.push_back(dice.one_of({0x1p-8F, 1.3e-3F, 3e-5F}));
  }
  std::vector<Tensor> operands;
  while (problem.result == DType::uint8 && dice.one_in(2)) {
    if (problem.steps.emplace_back(random_step(dice)).has_operand())
      operands.push_back(random_codes(shape, dice));
  }
  ASSERT_TRUE(sums_fit(problem));
  const Tensor input = random_codes(layer.input_shape(), dice);
  ASSERT_TRUE(
      same_bits(result_of(cpu::integer_kernels(), problem, layer, input, operands, dice),
                result_of(reference::integer_kernels(), problem, layer, input, operands, dice)));
}

Convolution random_layer(Dice& dice, int64_t groups, int64_t inputs, int64_t outputs) {
  Convolution layer{.transposed = dice.one_in(4),
                    .layout = Layout::nhwc,
                    .weight_layout = dice.one_of({WeightLayout::oihw, WeightLayout::hwio})};
  if (layer.transposed) std::swap(inputs, outputs);
  layer.geometry = {dice.between(1, 2), groups * inputs, groups * outputs, groups};
  Axes axes;
  if (dice.one_in(6)) axes.push_back(random_axis(dice, 3, 2));
  axes.push_back(random_axis(dice, 6, 3));
  axes.push_back(random_axis(dice, 15, 5));
  set_axes(layer.geometry, axes);
  if (!layer.transposed)
    layer.geometry.pad_mode = static_cast<PadMode>(dice.one_of({0, 0, 0, 1, 2, 3}));
  return layer;
}

TEST_P(Integers, DirectSumsAreExact) {
  const bool has_bytes = cpu::Simd::chosen().integers.multiply_bytes != nullptr;
  for_each_seed(60, [&](Dice& dice) {
    const bool bytes = has_bytes && dice.one_in(2);
    check_layer(random_layer(dice, dice.one_of({1, 1, 3}), dice.one_of({1, 3, 4, 6, 16}),
                             dice.one_of({1, 8, 19, 32, 48, 70})),
                bytes ? "direct int8" : "direct int16", bytes ? 127 : 255, dice);
  });
}

TEST_P(Integers, DepthwiseSumsAreExact) {
  for_each_seed(40, [](Dice& dice) {
    check_layer(random_layer(dice, dice.one_of({1, 5, 16, 35, 70}), 1, 1), "depthwise", 255, dice);
  });
  if (GetParam() == "portable") return;
  Dice dice(1);
  Convolution grouped = square_layer(1, 9, 36, 36, 3);
  grouped.geometry.groups = 9;
  check_layer(grouped, "depthwise", 255, dice);
}

TEST_P(Integers, WinogradIsExact) {
  for_each_seed(30, [](Dice& dice) {
    Convolution layer = random_layer(dice, dice.one_of({1, 1, 2}), dice.one_of({3, 16, 37}),
                                     dice.one_of({5, 16, 70}));
    layer.transposed = false;
    for (Axis* axis : {&layer.geometry.height, &layer.geometry.width})
      *axis = fitted({dice.between(1, 11), 3, 1, 1, dice.between(0, 2), dice.between(0, 2)});
    layer.geometry.depth = fitted({layer.geometry.depth.input, 1, layer.geometry.depth.stride});
    const bool large = dice.one_in(2);
    check_layer(layer, large ? "winograd int16 F(4x4,3x3)" : "winograd int16 F(2x2,3x3)",
                large ? 227 : 255, dice);
  });
}

TEST_P(Integers, TheLargeTileIsUsedOnlyWhereTheWeightsProveItExact) {
  Dice dice(1);
  // 255 * 127 * 9 * 115 is just under 2^25.
  for (const int64_t inputs : {115, 116}) {
    for (const double weight : {127, -127}) {
      const Convolution layer = square_layer(1, 8, inputs, 16, 3);
      IntegerConvProblem problem =
          problem_of(layer, Tensor::full(layer.weight_shape(), weight, DType::int16));
      problem.result = DType::int32;
      problem.algorithm = "winograd int16 F(4x4,3x3)";
      if (inputs == 116) {
        EXPECT_THROW(cpu::integer_kernels().plan_conv(problem), Error);
        continue;
      }
      const Tensor input = Tensor::full(layer.input_shape(), 255, DType::uint8);
      const Tensor sums = result_of(cpu::integer_kernels(), problem, layer, input, {}, dice);
      EXPECT_EQ(sums.slice(1, 1, 7).slice(2, 1, 7).to_vector<double>(),
                std::vector<double>(size_t{6} * 6 * 16, 255 * weight * 9 * inputs));
    }
  }
}

TEST(Integers, SumsThatCouldPass32BitsAreKnown) {
  // 255 * 255 * 33025 is just under 2^31.
  for (const int64_t inputs : {33025, 33026}) {
    const Convolution layer = square_layer(1, 1, inputs, 1, 1);
    IntegerConvProblem problem =
        problem_of(layer, Tensor::full(layer.weight_shape(), -255, DType::int16));
    EXPECT_EQ(sums_fit(problem), inputs == 33025);
    problem.bias = {-40000};
    EXPECT_FALSE(sums_fit(problem));
  }
}

TEST(Integers, LayersOfManyBlocksMatch) {
  for (const int threads : {1, 3}) {
    const ContextScope scope({.threads = threads});
    Dice dice(threads);
    check_layer(square_layer(2, 40, 16, 72, 3), "winograd", 127, dice);
    check_layer(square_layer(1, 20, 256, 136, 1), "direct", 127, dice);
    check_layer(square_layer(1, 150, 3, 16, 7, 2), "", 127, dice);
    Convolution depthwise = square_layer(1, 70, 96, 96, 3, 2);
    depthwise.geometry.groups = 96;
    check_layer(depthwise, "depthwise", 127, dice);
  }
}

TEST_P(Integers, QuantisingRoundsHalvesToEvenAndSaturates) {
  const Tensor values =
      Tensor::from<float>({10}, {1, 3, 5, -1, -3, 1000, -1000, INFINITY, -INFINITY, NAN});
  for (const IntegerKernels* kernels : {&cpu::integer_kernels(), &reference::integer_kernels()}) {
    const Tensor codes = Tensor::empty({10}, DType::uint8);
    kernels->quantise(values, {2, 7}, codes);
    EXPECT_THAT(codes.to_vector<int>(), testing::ElementsAre(7, 9, 9, 7, 5, 255, 0, 255, 0, 0));
  }
}

TEST_P(Integers, PassesMatch) {
  for_each_seed(40, [](Dice& dice) {
    const Shape shape{dice.between(1, 2), dice.between(1, 9), dice.one_of({1, 7, 130}),
                      dice.one_of({1, 3, 20, 70})};
    const auto anywhere = [&](const Tensor& values) {
      return fenced(values, random_memory(dice), dice);
    };
    const auto both = [&](DType dtype, const auto& run) {
      const Tensor got = anywhere(Tensor::full(shape, 77, dtype));
      const Tensor wanted = Tensor::empty(shape, dtype);
      run(cpu::integer_kernels(), got);
      run(reference::integer_kernels(), wanted);
      ASSERT_TRUE(same_bits(got, wanted));
    };
    const Quantisation q{dice.one_of({0.02F, 2.0F}), random_zero_point(dice)};
    const Tensor floats =
        anywhere(dice.one_in(2) ? bell_curve(shape, dice.seed()) : small_integers(shape, dice));
    both(DType::uint8,
         [&](const IntegerKernels& k, const Tensor& to) { k.quantise(floats, q, to); });
    const Tensor codes = anywhere(random_codes(shape, dice));
    both(DType::float32,
         [&](const IntegerKernels& k, const Tensor& to) { k.dequantise(codes, q, to); });
    const CodeStep step = random_step(dice);
    const Tensor operand = anywhere(random_codes(shape, dice));
    both(DType::uint8,
         [&](const IntegerKernels& k, const Tensor& to) { k.apply(step, codes, operand, to); });
  });
}

TEST_P(Integers, AveragesMatch) {
  for_each_seed(30, [](Dice& dice) {
    const Pooling pooling{
        .geometry = {dice.between(1, 2), dice.one_of({3, 21, 300}), random_axis(dice, 5, 3, true),
                     random_axis(dice, 7, 4), /*adaptive=*/dice.one_in(4)},
        .kind = Pooling::Kind::average,
        .divisor = dice.one_of({Divisor::input_taps, Divisor::padded_taps}),
        .layout = Layout::nhwc};
    const Tensor codes = random_codes(pooling.input_shape(), dice);
    const int32_t zero_point = random_zero_point(dice);
    const float factor = dice.one_of({1.0F, 1.7F});
    const CodeRange range = random_range(dice);
    const auto with = [&](const IntegerKernels& kernels) {
      Tensor result = random_codes(pooling.output_shape(), dice);
      kernels.average(pooling, codes, zero_point, factor, range, result);
      return result;
    };
    ASSERT_TRUE(same_bits(with(cpu::integer_kernels()), with(reference::integer_kernels())));
  });
}

}  // namespace
}  // namespace transom::test
