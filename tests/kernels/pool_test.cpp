// The pooling kernels against the plain loops, on each instruction set.

#include <gmock/gmock.h>

#include <cmath>

#include "support/twins.hpp"

namespace transom::test {
namespace {

using Pool = EachInstructionSet;
TRANSOM_ON_EACH_INSTRUCTION_SET(Pool);

Pooling random_pooling(Dice& dice, Pooling::Kind kind) {
  const bool ceil_mode = dice.one_in(2);
  const int64_t most_kernel = dice.one_of({2, 3, 4, 12});
  Pooling pooling{
      .geometry = {.batch = dice.between(1, 3),
                   .channels = dice.one_of({1, 1, 2, 3, 4, 7, 8, 16, 19, 33, 70, 131}),
                   .height = random_axis(dice, 14, most_kernel, ceil_mode),
                   .width = random_axis(dice, dice.one_of({9, 40, 150}), most_kernel, ceil_mode)},
      .kind = kind,
      .divisor = static_cast<Divisor>(dice.between(0, 2)),
      .fixed_divisor = dice.one_of({3, -2}),
      .indexing = static_cast<Indexing>(dice.between(0, 2)),
      .layout = Layout::nhwc};
  PoolGeometry& geometry = pooling.geometry;
  if (geometry.width.input > 40) geometry.channels = std::min<int64_t>(geometry.channels, 7);
  if (dice.one_in(5)) {
    geometry.adaptive = true;
    geometry.height = {.input = geometry.height.input, .output = dice.between(1, 9)};
    geometry.width = {.input = geometry.width.input, .output = dice.between(1, 20)};
  }
  return pooling;
}

void check_many(Pooling::Kind kind, DType dtype, bool indices, int cases) {
  for (int seed = 0; seed < case_count(cases) && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    check_pool(random_pooling(dice, kind), dtype, indices, dice);
  }
}

TEST_P(Pool, MaximaAreExact) {
  check_many(Pooling::Kind::max, DType::float32, false, 300);
}

TEST_P(Pool, IndicesAreExact) {
  check_many(Pooling::Kind::max, DType::float32, true, 200);
}

TEST_P(Pool, AveragesOfSmallIntegersAreExact) {
  check_many(Pooling::Kind::average, DType::float32, false, 300);
}

TEST_P(Pool, EightBitMaximaAreExact) {
  check_many(Pooling::Kind::max, DType::uint8, false, 150);
  check_many(Pooling::Kind::max, DType::int8, false, 50);
}

TEST_P(Pool, LayersOfManyBlocksMatch) {
  Dice dice(1);
  for (const Pooling::Kind kind : {Pooling::Kind::max, Pooling::Kind::average}) {
    for (const int64_t kernel : {3, 7}) {
      const Axis tall = fitted({50, kernel, kernel == 3 ? 2 : 1, 1, 1, 1});
      const Axis wide = fitted({700, kernel, 2, 1, 1, 1});
      check_pool({.geometry = {2, 3, tall, wide}, .kind = kind, .layout = Layout::nhwc},
                 DType::float32, false, dice);
      check_pool({.geometry = {1, 70, tall, tall}, .kind = kind, .layout = Layout::nhwc},
                 DType::float32, false, dice);
    }
  }
}

TEST_P(Pool, LargeWindowsOfPaddingAloneMatch) {
  Dice dice(2);
  const Axis axis = fitted({12, 7, 1, 1, 8, 8});
  for (const Pooling::Kind kind : {Pooling::Kind::max, Pooling::Kind::average}) {
    check_pool({.geometry = {1, 9, axis, axis}, .kind = kind, .layout = Layout::nhwc},
               DType::float32, false, dice);
  }
}

TEST(Pool, LargeWindowsAreSeparable) {
  const auto algorithm = [](int64_t kernel) {
    return PoolPlan(torch::resolve_max_pool2d({1, 8, 40, 40}, {.kernel_size = kernel, .stride = 1}))
        .algorithm();
  };
  EXPECT_THAT(algorithm(3), testing::StartsWith("direct"));
  EXPECT_THAT(algorithm(13), testing::StartsWith("separable"));
}

TEST(Pool, TheAverageOfAWholePictureKeepsItsAccuracy) {
  const Tensor input = Tensor::full({1, 2, 500, 500}, 0.1);
  EXPECT_NEAR(torch::adaptive_avg_pool2d(input, {.output_size = 1}).at({0, 1, 0, 0}), 0.1, 2e-6);
}

TEST_P(Pool, AMillionLikeValuesKeepTheirAverage) {
  Dice dice(3);
  for (const Shape& shape :
       {Shape{1, 1, 1 << 20, 1}, Shape{1, 4100, 2, 35}, Shape{1, 2, 16000, 3}}) {
    const Pooling pooling{
        .geometry = {1, shape[3], {.input = shape[1]}, {.input = shape[2]}, /*adaptive=*/true},
        .kind = Pooling::Kind::average,
        .layout = Layout::nhwc};
    const Tensor input = fenced(Tensor::full(shape, 0.1), random_memory(dice), dice);
    const Tensor wanted = Tensor::full(pooling.output_shape(), 0.1);
    EXPECT_LT(relative_error(pool(pooling, input), wanted), 2e-5) << shape;
    EXPECT_TRUE(same_bits(pool(pooling, input.to(DType::float16)), wanted.to(DType::float16)));
  }
}

TEST(Pool, ScratchMemoryStaysSmallOnAHugeImage) {
  for (const int64_t kernel : {2, 13, 2000, 4096}) {
    for (const Layout order : {Layout::nhwc, Layout::nchw}) {
      const Shape shape{1, 64, 4096, 4096};
      for (const Pooling& pooling :
           {torch::resolve_max_pool2d(shape, {.kernel_size = kernel, .stride = 1}),
            torch::resolve_avg_pool2d(shape, {.kernel_size = kernel, .stride = 1})}) {
        EXPECT_LT(PoolPlan(pooling, {.memory_order = order}).scratch_bytes(), 8 << 20)
            << describe(pooling);
      }
    }
  }
}

}  // namespace
}  // namespace transom::test
