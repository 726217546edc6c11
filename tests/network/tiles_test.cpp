// Tiles beside the same network on the whole image.

#include "transom/tiles.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>

#include "support/dice.hpp"
#include "transom/error.hpp"

namespace transom {
namespace {

using Method = TiledPlan::Method;
using test::Dice;

/// As a share of the largest expected value.
double largest_error(const Tensor& actual, const Tensor& expected) {
  EXPECT_EQ(actual.shape(), expected.shape());
  const std::vector<float> found = actual.to_vector();
  const std::vector<float> wanted = expected.to_vector();
  double error = 0;
  double largest = 1e-30;
  for (size_t i = 0; i < std::min(found.size(), wanted.size()); ++i) {
    if (std::isnan(found[i])) return INFINITY;
    error = std::max<double>(error, std::abs(found[i] - wanted[i]));
    largest = std::max<double>(largest, std::abs(wanted[i]));
  }
  return error / largest;
}

std::string random_layer(Dice& dice) {
  const int64_t kernel = dice.between(1, 4);
  const int64_t stride = dice.between(1, 3);
  const int64_t pad = dice.between(0, 3);
  const auto text = [&](std::initializer_list<const char*> choices) {
    return dice.one_of(choices);
  };
  switch (dice.between(0, 7)) {
    case 0:
      return fmt::format(
          "x = Conv2d(4, ({}, 3), stride={}, padding={}, dilation={}, "
          "padding_mode='{}')(x)",
          kernel, stride, pad, dice.between(1, 2), text({"zeros", "reflect", "replicate"}));
    case 1:
      return fmt::format("x = ConvTranspose2d(4, {}, stride={}, padding={}, output_padding={})(x)",
                         kernel, stride, pad / 2, dice.between(0, stride - 1));
    case 2:
      return fmt::format("x = {}Pool2d({}, {}, {}, ceil_mode={})(x)", text({"Max", "Avg"}), kernel,
                         stride, std::min(pad, kernel / 2), text({"True", "False"}));
    case 3:
      return fmt::format(
          "x = F.interpolate(x, scale_factor={}, {})", text({"2", "3", "1.5", "0.5"}),
          text({"mode='nearest'", "mode='bilinear'", "mode='bilinear', align_corners=True"}));
    case 4:
      return fmt::format("x = F.pad(x, ({}, {}, {}, 0), mode='{}')", pad, kernel, stride,
                         text({"constant", "reflect", "replicate"}));
    case 5:
      return "x = x + ReLU()(BatchNorm2d()(Conv2d(4, 3, padding=1)(x)))";
    case 6:
      return "x = Conv2d(4, 1)(torch.cat([x, Conv2d(2, 5, padding=2)(x)], 1))";
    default:
      return "x = Softmax(dim=1)(x)";
  }
}

TEST(Tiles, RandomNetworksGiveTheWholeResult) {
  constexpr int kCases = 150;
  int compared = 0;
  for (int seed = 0; seed < kCases; ++seed) {
    Dice dice(seed);
    std::string text = "x = Conv2d(4, 1)(x)\n";
    for (int64_t layers = dice.between(1, 4); layers > 0; --layers)
      text += random_layer(dice) + "\n";
    const Tensor input = Tensor::random({1, 2, dice.between(12, 23), dice.between(12, 23)}, seed);
    const int64_t side = dice.between(5, 11);
    SCOPED_TRACE(fmt::format("{}{} in tiles of {}", text, to_string(input.shape()), side));
    const Network network = Network::parse(text);
    Tensor expected;
    try {
      expected = network(input);
    } catch (const Error&) {
      continue;  // The layers have left nothing of the image.
    }
    const TiledPlan plan(network, input.shape(), side);
    ASSERT_EQ(plan.method(), Method::exact);
    ASSERT_LT(largest_error(plan(input), expected), 2e-5);
    ++compared;
  }
  EXPECT_GT(compared, kCases * 4 / 5);
}

constexpr const char* kUNet = R"(
a = ReLU()(Conv2d(4, 3, padding=1)(x))
b = ReLU()(Conv2d(8, 3, padding=1)(MaxPool2d(2)(a)))
c = ReLU()(Conv2d(8, 5, padding=2)(MaxPool2d(2)(b)))
c = c + Conv2d(8, 5, padding=2)(c)
d = Conv2d(8, 3, padding=1)(torch.cat([b, ConvTranspose2d(8, 2, stride=2)(c)], 1))
e = Conv2d(3, 3, padding=1)(torch.cat([a, F.interpolate(d, scale_factor=2)], 1))
)";

TEST(Tiles, AUNetGivesTheWholeResultForEachImageOfABatch) {
  const Network network = Network::parse(kUNet);
  const Tensor input = Tensor::random({2, 3, 44, 60}, 1);
  const TiledPlan plan(network, input.shape(), 13);
  EXPECT_EQ(plan.tiles(), 4 * 5);
  EXPECT_LT(largest_error(plan(input), network(input)), 2e-5);
}

TEST(Tiles, ASizeThatTheLayersRefuseIsMirroredAndCutBack) {
  const Network network = Network::parse(kUNet);
  const Tensor input = Tensor::random({1, 3, 21, 30}, 1);
  Tensor padded = Tensor::empty({1, 3, 24, 32});
  for (int64_t i = 0; i < padded.elements(); ++i) {
    const int64_t row = i / 32 % 24;
    const int64_t column = i % 32;
    padded.data<float>()[i] =
        input.at({0, i / (24 * 32), std::min(row, 41 - row), std::min(column, 59 - column)});
  }
  const Tensor expected = network(padded).slice(2, 0, 21).slice(3, 0, 30);
  for (const int64_t side : {0, 7})
    EXPECT_LT(largest_error(TiledPlan(network, input.shape(), side)(input), expected), 2e-5);
}

TEST(Tiles, ChannelsMayComeLast) {
  const Network network = Network::parse(
      "Conv2D(4, 3, strides=2, padding='same')\nConv2DTranspose(3, 3, strides=2, padding='same')");
  const Tensor input = Tensor::random({1, 21, 18, 3}, 1);
  const TiledPlan plan(network, input.shape(), 7);
  EXPECT_EQ(plan.method(), Method::exact);
  EXPECT_LT(largest_error(plan(input), network(input)), 2e-5);
}

// It looks at all of its input, and makes no use of that.
constexpr const char* kGlobal = "x = Identity()(x)\ny = x + 0 * AdaptiveAvgPool2d(1)(x)\n";

TEST(Tiles, BlendingWeightsAddUpToOne) {
  for (const char* last : {"ReLU()", "Upsample(scale_factor=3)", "AvgPool2d(2)"}) {
    const Network network = Network::parse(std::string(kGlobal) + last);
    for (const int64_t side : {2, 8, 24, 34}) {
      const Tensor input = Tensor::random({1, 2, 26, 70}, side);
      const TiledPlan plan(network, input.shape(), side);
      EXPECT_EQ(plan.method(), Method::blended);
      EXPECT_LT(largest_error(plan(input), network(input)), 1e-6) << last << side;
    }
  }
}

TEST(Tiles, BlendedTilesLeaveNoStep) {
  // Each tile of a ramp becomes flat, at its own mean. Those of neighbours differ by up to 192.
  const Network network = Network::parse("y = 0 * x + AdaptiveAvgPool2d(1)(x)");
  const Tensor ramp = Tensor::empty({1, 1, 1, 704});
  for (int64_t i = 0; i < ramp.elements(); ++i) ramp.data<float>()[i] = static_cast<float>(i);
  const std::vector<float> result = TiledPlan(network, ramp.shape(), 256)(ramp).to_vector();
  EXPECT_FLOAT_EQ(result.front(), 127.5);
  EXPECT_FLOAT_EQ(result.back(), 703 - 127.5);
  for (size_t i = 1; i < result.size(); ++i)
    EXPECT_LT(std::abs(result[i] - result[i - 1]), 192 / 20);
}

TEST(Tiles, RefusesAClassifier) {
  EXPECT_THROW(TiledPlan(Network::parse("Flatten()\nLinear(2)"), {1, 1, 9, 9}, 4), Error);
}

}  // namespace
}  // namespace transom
