#include "transom/gradients.hpp"

#include "ops/helpers.hpp"
#include "support/random_layers.hpp"
#include "transom/torch.hpp"

namespace transom::test {
namespace {

using Kind = Pooling::Kind;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

Tensor random64(const Shape& shape, uint64_t seed) {
  return Tensor::random(shape, seed, -1, 1, DType::float64);
}

/// The sum of `output * output_gradient`, whose gradients are the ones under test. A window of
/// nothing but padding has the constant maximum -inf, which is left out.
double loss(const Tensor& output, const Values& output_gradient) {
  const Values values = values_of(output);
  double sum = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] != -kInf) sum += values[i] * output_gradient[i];
  }
  return sum;
}

/// Compares with central differences of `forward` in each element of `argument`.
void expect_finite_differences(const Tensor& gradient, const Tensor& argument,
                               const Tensor& output_gradient,
                               const std::function<Tensor()>& forward) {
  // The operators are linear over so short a step, and rounding errors are about 1e-16 / kStep.
  constexpr double kStep = 1e-6;
  const Values weights = values_of(output_gradient);
  Values differences;
  for (double& element : std::span(argument.data<double>(), argument.elements())) {
    const double original = element;
    element = original + kStep;
    const double above = loss(forward(), weights);
    element = original - kStep;
    differences.push_back((above - loss(forward(), weights)) / (2 * kStep));
    element = original;
  }
  EXPECT_EQ(gradient.shape(), argument.shape());
  EXPECT_THAT(values_of(gradient), Pointwise(DoubleNear(1e-7), differences));
}

TEST(ConvGradients, MatchFiniteDifferences) {
  RandomLayers random(1);
  for (int trial = 0; trial < 120; ++trial) {
    const Convolution layer = random.convolution(5);
    SCOPED_TRACE(describe(layer));
    const ConvGeometry& g = layer.geometry;
    const Tensor x = random64(layer.input_shape(), random.seed());
    const Tensor w = random64(layer.weight_shape(), random.seed());
    const Tensor b = random64({layer.transposed ? g.in_channels : g.out_channels}, random.seed());
    const Tensor dy = random.scattered(random64(layer.output_shape(), random.seed()), layer.layout);
    const auto forward = [&] { return convolve(layer, x, w, b); };
    expect_finite_differences(conv_input_gradient(layer, dy, w), x, dy, forward);
    expect_finite_differences(conv_weight_gradient(layer, dy, random.scattered(x, layer.layout)), w,
                              dy, forward);
    expect_finite_differences(conv_bias_gradient(layer, dy), b, dy, forward);
  }
}

TEST(PoolGradients, MatchFiniteDifferences) {
  RandomLayers random(2);
  for (int trial = 0; trial < 200; ++trial) {
    Pooling layer = random.pooling(trial % 2 == 0 ? Kind::max : Kind::average, 7);
    layer.geometry.channels = random.between(1, 3);
    SCOPED_TRACE(describe(layer));
    const Tensor x = random64(layer.input_shape(), random.seed());
    const Tensor dy = random.scattered(random64(layer.output_shape(), random.seed()), layer.layout);
    const Tensor indices = layer.kind == Kind::max ? pool_with_indices(layer, x).indices : Tensor();
    expect_finite_differences(pool_gradient(layer, dy, indices), x, dy,
                              [&] { return pool(layer, x); });
  }
}

TEST(ConvGradients, AreExactOnSmallIntegersInEveryType) {
  RandomLayers random(3);
  for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
    for (int trial = 0; trial < 40; ++trial) {
      const Convolution layer = random.convolution();
      SCOPED_TRACE(describe(layer));
      const Tensor x = small_integers(layer.input_shape(), random.seed(), DType::float64);
      const Tensor w = small_integers(layer.weight_shape(), random.seed(), DType::float64);
      const Tensor dy = small_integers(layer.output_shape(), random.seed(), DType::float64);
      const ConvInputGradientPlan exact(layer, w.to(dtype), {.exact = true});
      EXPECT_TRUE(same(exact(dy.to(dtype)), conv_input_gradient(layer, dy, w).to(dtype)));
      EXPECT_TRUE(same(conv_weight_gradient(layer, dy.to(dtype), x.to(dtype)),
                       conv_weight_gradient(layer, dy, x).to(dtype)));
      EXPECT_TRUE(
          same(conv_bias_gradient(layer, dy.to(dtype)), conv_bias_gradient(layer, dy).to(dtype)));
    }
  }
}

TEST(ConvGradients, WriteIntoStridedViews) {
  Convolution layer = torch::resolve_conv2d({2, 3, 5, 5}, {6, 1, 3, 3}, {.groups = 3});
  layer.weight_layout = WeightLayout::hwcm;
  const Tensor x = small_integers(layer.input_shape(), 1);
  const Tensor dy = small_integers(layer.output_shape(), 2);
  const Tensor dw = Tensor::full({2, 3, 3, 3}, kNaN).permute({3, 2, 1, 0});
  const Tensor db = Tensor::full({12}, kNaN).slice(0, 0, 12, 2);
  Workspace workspace;
  ConvWeightGradientPlan(layer).run(dy, x, dw, workspace, db);
  EXPECT_TRUE(same(dw, conv_weight_gradient(layer, dy, x)));
  EXPECT_TRUE(same(db, conv_bias_gradient(layer, dy)));
}

TEST(ConvGradients, OfAnEmptyBatchAreZero) {
  const Convolution layer = torch::resolve_conv2d({0, 2, 4, 4}, {3, 2, 3, 3});
  const Tensor dy = Tensor::empty(layer.output_shape());
  EXPECT_TRUE(same(conv_weight_gradient(layer, dy, Tensor::empty({0, 2, 4, 4})),
                   Tensor::zeros({3, 2, 3, 3})));
  EXPECT_TRUE(same(conv_bias_gradient(layer, dy), Tensor::zeros({3})));
  EXPECT_EQ(conv_input_gradient(layer, dy, Tensor::zeros({3, 2, 3, 3})).shape(),
            Shape({0, 2, 4, 4}));
}

TEST(PoolGradients, GoToTheFirstOfEqualMaximaAndAddUp) {
  const Pooling layer =
      torch::resolve_max_pool2d({1, 1, 1, 4}, {.kernel_size = {1, 2}, .stride = 1});
  const Tensor indices = pool_with_indices(layer, tensor({1, 1, 1, 4}, {1, 5, 5, 5})).indices;
  EXPECT_THAT(values_of(pool_gradient(layer, tensor({1, 1, 1, 3}, {1, 10, 100}), indices)),
              ElementsAre(0, 11, 100, 0));
}

TEST(Gradients, HaveTheSameBitsOnAnyNumberOfThreads) {
  const Shape shape{2, 40, 24, 24};
  const Convolution conv = torch::resolve_conv2d(shape, {40, 40, 3, 3}, {.padding = 1});
  const Pooling average =
      torch::resolve_avg_pool2d(shape, {.kernel_size = 3, .stride = 1, .padding = 1});
  const Tensor x = Tensor::random(shape, 1);
  const Tensor dy = Tensor::random(shape, 2);
  const Tensor w = Tensor::random(conv.weight_shape(), 3);
  const int usual = num_threads();
  const auto on = [&](int threads) {
    set_num_threads(threads);
    return std::vector{conv_input_gradient(conv, dy, w), conv_weight_gradient(conv, dy, x),
                       conv_bias_gradient(conv, dy), pool_gradient(average, dy)};
  };
  const std::vector<Tensor> one = on(1);
  const std::vector<Tensor> three = on(3);
  set_num_threads(usual);
  for (size_t i = 0; i < one.size(); ++i) EXPECT_TRUE(same(one[i], three[i])) << i;
}

TEST(Gradients, RefuseWhatTheyCannotDo) {
  const Shape shape{1, 1, 2, 2};
  const Tensor ones = Tensor::full(shape, 1);
  const Convolution conv = torch::resolve_conv2d(shape, {1, 1, 1, 1});
  const Tensor w = Tensor::full({1, 1, 1, 1}, 1);
  Workspace workspace;
  EXPECT_THAT(ERROR_OF(conv_input_gradient(conv, w, w)), HasSubstr("must have the shape 1x1x2x2"));
  EXPECT_THAT(ERROR_OF(ConvInputGradientPlan(conv, w).run(ones, ones, workspace)),
              HasSubstr("input_gradient overlaps output_gradient"));
  EXPECT_THAT(ERROR_OF(ConvInputGradientPlan(conv, w, {.fusion = {.min = 0}})),
              HasSubstr("no fusion"));
  EXPECT_THROW(conv_weight_gradient(conv, ones.to(DType::int32), ones.to(DType::int32)), TypeError);

  Pooling max = torch::resolve_max_pool2d(shape, {.kernel_size = 2});
  EXPECT_THAT(ERROR_OF(pool_gradient(max, w)), HasSubstr("indices is required"));
  for (const double index : {4.0, -2.0, -0x1p63}) {
    EXPECT_THAT(ERROR_OF(pool_gradient(max, w, Tensor::full(w.shape(), index, DType::int64))),
                HasSubstr("is not in channel 0 of image 0"));
  }
  const Pooling across{.geometry = {.channels = 2, .channel_window = 2}};
  EXPECT_THAT(ERROR_OF(PoolGradientPlan{across}), HasSubstr("over the spatial axes"));
}

}  // namespace
}  // namespace transom::test
