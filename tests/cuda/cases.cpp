#include "cuda/cases.hpp"

#include "kernels/gradient_kernel.hpp"
#include "ops/images.hpp"

namespace transom::test {
namespace {

using Kind = Pooling::Kind;

// More rows than two of the tallest strips, so that strips begin, meet and overhang.
constexpr int64_t kLongestAxis = 19;

DType floating_type(RandomLayers& random) {
  return random.one_of({DType::float32, DType::float32, DType::float16, DType::float16,
                        DType::bfloat16, DType::bfloat16, DType::float64});
}

/// Few values, so that many windows have ties, among them both zeros, infinities and NaN.
Tensor awkward_values(RandomLayers& random, const Shape& shape, DType dtype) {
  const int64_t rarity = random.one_of({2, 20});
  Values values(shape.elements());
  for (double& value : values) {
    value = random.one_in(rarity) ? random.one_of({kNaN, kInf, -kInf, -kInf, -0.0, -0.0, 0.0})
                                  : random.between(-4, 1);
  }
  return tensor(shape, values, dtype);
}

/// Puts the tensors of one call on the subject's device: in one memory order without gaps, as is
/// usual, or each in a way of its own.
class Placer {
 public:
  Placer(RandomLayers& random, Device device, Layout layout)
      : random_(random),
        device_(device),
        layout_(layout),
        order_(random.one_of({Layout::nhwc, Layout::nchw})),
        scattered_(random.one_in(4)) {}

  Layout order() const { return order_; }

  Tensor copy(const Tensor& values) {
    if (!values.defined()) return {};
    if (scattered_) return random_.scattered(values.to(device_), layout_);
    Tensor copy = empty_images(values.shape(), layout_, order_, values.dtype(), device_);
    copy.copy_from(values);
    return copy;
  }

  /// Room for `expected`, filled with a value that no case gives.
  Tensor room_for(const Tensor& expected) {
    if (!expected.defined()) return {};
    return copy(Tensor::full(expected.shape(), -77.25, expected.dtype()));
  }

 private:
  RandomLayers& random_;
  Device device_;
  Layout layout_;
  Layout order_;
  bool scattered_;
};

void check_gradient(const Subject& subject, RandomLayers& random, Placer& placer,
                    const Pooling& layer, DType dtype, const Tensor& indices) {
  if (!is_floating(dtype)) return;
  const Tensor gradient = Tensor::random(layer.output_shape(), random.seed(), -1, 1, dtype);
  const Tensor expected = Tensor::empty(layer.input_shape(), dtype);
  Workspace workspace;
  reference::gradients()
      .plan_pool_gradient(layer, {dtype})
      ->run(nhwc_view(gradient, layer), nhwc_view(indices, layer), nhwc_view(expected, layer),
            workspace);
  const Tensor actual = placer.room_for(expected);
  subject.pool_gradient(layer, placer.copy(gradient), actual, placer.copy(indices));
  EXPECT_TRUE(identical(actual, expected)) << "in the gradient";
}

Fusion random_fusion(RandomLayers& random, const Convolution& layer) {
  const ConvGeometry& g = layer.geometry;
  const int64_t side = layer.transposed ? std::min(g.height.input, g.width.input)
                                        : std::min(g.height.output, g.width.output);
  Fusion fusion{.residual = random.one_in(3), .max_pool_2x2 = side >= 2 && random.one_in(4)};
  if (random.one_in(3)) fusion.min = 0;
  if (random.one_in(5)) fusion.max = 6;
  return fusion;
}

}  // namespace

::testing::AssertionResult identical(const Tensor& actual, const Tensor& expected) {
  const Tensor fetched = actual.to(Device::cpu());
  if (auto result = same(fetched, expected); !result) return result;
  const Values a = values_of(fetched);
  const Values b = values_of(expected);
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == 0 && std::signbit(a[i]) != std::signbit(b[i])) {
      return ::testing::AssertionFailure() << "element " << i << " is the other zero";
    }
  }
  return ::testing::AssertionSuccess();
}

void check_max_pooling(const Subject& subject, int trials) {
  RandomLayers random(1);
  for (int trial = 0; trial < trials && !::testing::Test::HasFailure(); ++trial) {
    const Pooling layer = random.pooling(Kind::max, kLongestAxis);
    const DType dtype = random.one_in(8) ? static_cast<DType>(random.between(4, 10))  // Integers.
                                         : floating_type(random);
    SCOPED_TRACE(fmt::format("{} {}", name_of(dtype), describe(layer)));
    const Tensor input = awkward_values(random, layer.input_shape(), dtype);
    const ValuesAndIndices expected =
        PoolPlan(layer, {.dtype = dtype, .indices = true, .algorithm = "reference"})
            .with_indices(input);
    Placer placer(random, subject.device, layer.layout);
    for (const bool with_indices : {false, true}) {
      const Tensor values = placer.room_for(expected.values);
      const Tensor indices = with_indices ? placer.room_for(expected.indices) : Tensor();
      subject.pool(layer, placer.copy(input), values, indices);
      EXPECT_TRUE(identical(values, expected.values));
      EXPECT_TRUE(!with_indices || identical(indices, expected.indices)) << "in the indices";
    }
    check_gradient(subject, random, placer, layer, dtype, expected.indices);
  }
}

void check_average_pooling(const Subject& subject, int trials) {
  RandomLayers random(2);
  for (int trial = 0; trial < trials && !::testing::Test::HasFailure(); ++trial) {
    Pooling layer = random.pooling(Kind::average, kLongestAxis);
    if (trial % 50 == 0) {  // Windows too long for one running sum.
      layer.geometry.adaptive = true;
      layer.geometry.height = layer.geometry.width = {.input = 50, .output = 2};
    }
    if (trial % 50 == 1) {  // Inputs in too many windows for one running sum.
      layer.geometry.adaptive = true;
      layer.geometry.height = layer.geometry.width = {.input = 2, .output = 50};
    }
    const DType dtype = random.one_in(12) ? DType::int64 : floating_type(random);
    SCOPED_TRACE(fmt::format("{} {}", name_of(dtype), describe(layer)));
    // A global average is summed in another order, which only whole numbers do not notice.
    const bool global = layer.geometry.height.output == 1 && layer.geometry.width.output == 1;
    const Tensor input = global || random.one_in(4)
                             ? awkward_values(random, layer.input_shape(), dtype)
                             : Tensor::random(layer.input_shape(), random.seed(), -99, 99, dtype);
    const Tensor expected = PoolPlan(layer, {.dtype = dtype, .algorithm = "reference"})(input);
    Placer placer(random, subject.device, layer.layout);
    const Tensor actual = placer.room_for(expected);
    subject.pool(layer, placer.copy(input), actual, {});
    EXPECT_TRUE(identical(actual, expected));
    check_gradient(subject, random, placer, layer, dtype, {});
  }
}

Convolution wider_convolution(RandomLayers& random) {
  Convolution layer = random.convolution(11);
  if (layer.weight_layout != WeightLayout::hwcm && random.one_in(3)) {
    layer.geometry.in_channels = layer.geometry.out_channels = 8 * layer.geometry.groups;
  }
  return layer;
}

void check_convolutions(const Subject& subject, int trials) {
  RandomLayers random(3);
  for (int trial = 0; trial < trials; ++trial) {
    const Convolution layer = wider_convolution(random);
    const DType dtype = floating_type(random);
    SCOPED_TRACE(fmt::format("{} {}", name_of(dtype), describe(layer)));
    const Fusion fusion = random_fusion(random, layer);
    const ConvGeometry& g = layer.geometry;
    // Every sum stays within 256, up to which even bfloat16 holds all whole numbers.
    const auto draw = [&](const Shape& shape) {
      return Tensor::random(shape, random.seed(), -1, 2, DType::int64).to(dtype);
    };
    const Tensor input = draw(layer.input_shape());
    const Tensor weights = draw(layer.weight_shape());
    const Tensor bias =
        random.one_in(4) ? Tensor() : draw({layer.transposed ? g.in_channels : g.out_channels});
    const Tensor residual = fusion.residual ? draw(layer.output_shape()) : Tensor();
    const Tensor expected = ConvPlan(layer, weights, bias,
                                     {.fusion = fusion, .algorithm = "reference"})(input, residual);

    Placer placer(random, subject.device, layer.layout);
    const Tensor added = placer.copy(residual);
    const bool in_place = fusion.residual && !fusion.max_pool_2x2 && random.one_in(2);
    const Tensor actual = in_place ? added : placer.room_for(expected);
    const ConvPlanOptions options{
        .memory_order = placer.order(), .fusion = fusion, .one_shot = random.one_in(2)};
    EXPECT_NO_THROW(subject.convolve(layer, options, placer.copy(input), weights.to(subject.device),
                                     bias.to(subject.device), added, actual));
    EXPECT_TRUE(same(actual, expected));
  }
}

}  // namespace transom::test
