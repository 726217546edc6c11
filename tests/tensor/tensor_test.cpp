#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "transom/ops.hpp"

namespace transom {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Tensor counting(const Shape& shape) {
  std::vector<float> values(shape.elements());
  std::iota(values.begin(), values.end(), 0.0F);
  return Tensor::from(shape, values);
}

TEST(Tensor, ReshapeInfersOneSize) {
  const Tensor x = counting({2, 3, 4});
  EXPECT_EQ(x.reshape({-1, 4}).shape(), Shape({6, 4}));
  EXPECT_EQ(x.reshape({-1}).raw_data(), x.raw_data());
  EXPECT_THAT([&] { x.reshape({-1, -1}); }, ThrowsMessage<Error>(HasSubstr("only one size")));
  EXPECT_THAT([&] { x.reshape({-1, 5}); }, ThrowsMessage<Error>(HasSubstr("24 elements")));
  EXPECT_EQ(Tensor::empty({0, 3}).reshape({-1, 3}).shape(), Shape({0, 3}));
  EXPECT_THROW(Tensor::empty({0, 3}).reshape({0, -1}), Error);
}

TEST(Tensor, ReshapeKeepsRowMajorOrderForEveryView) {
  const Tensor x = counting({4, 6, 4});
  const Tensor views[] = {x.slice(0, 0, 4, 2).slice(1, 0, 6), x.slice(1, 0, 3), x.slice(2, 1, 4, 2),
                          x.slice(1, 3, 6).permute({2, 0, 1}), x.slice(0, 1, 3).permute({0, 2, 1})};
  const Shape shapes[] = {{48}, {2, 24}, {4, 12}, {12, 4}, {2, 2, 3, 4}, {1, 6, 1, 8}, {3, 16}};
  for (const Tensor& view : views) {
    for (const Shape& shape : shapes) {
      EXPECT_EQ(view.reshape(shape).to_vector(), view.to_vector())
          << view.shape() << " as " << shape;
    }
  }
  EXPECT_EQ(views[1].reshape({2, 2, 12}).raw_data(), x.raw_data());
}

TEST(Tensor, LongAxesAreCopiedInAnyOrder) {
  for (const Shape& shape : {Shape{3, 700, 5}, Shape{2, 300, 270}, Shape{2, 2, 40'000}}) {
    const Tensor tensor = Tensor::random(shape, /*seed=*/1);
    for (std::array<int64_t, 3> order{0, 1, 2}; std::ranges::next_permutation(order).found;) {
      const Tensor view = tensor.permute({order[0], order[1], order[2]});
      const Tensor copy = view.contiguous();
      const Shape& size = view.shape();
      for (int64_t i = 0; i < view.elements(); ++i) {
        const int64_t offset = i / size[2] / size[1] * view.strides()[0] +
                               i / size[2] % size[1] * view.strides()[1] +
                               i % size[2] * view.strides()[2];
        ASSERT_EQ(copy.data<const float>()[i], tensor.data<const float>()[offset]);
      }
    }
  }
}

TEST(Tensor, ViewsShareMemory) {
  float values[] = {0, 1, 2, 3, 4, 5};
  const Tensor transposed = Tensor::borrow(values, {2, 3}).permute({1, 0});
  values[1] = 9;
  EXPECT_THAT(transposed.to_vector(), ElementsAre(0, 3, 9, 4, 2, 5));
  EXPECT_THAT(transposed.slice(0, 0, 3, 2).to_vector(), ElementsAre(0, 3, 2, 5));
  EXPECT_THAT(Tensor::borrow(values + 5, {3}, {-2}).to_vector(), ElementsAre(5, 3, 9));
  EXPECT_FALSE(transposed.is_contiguous());
  EXPECT_TRUE(transposed.contiguous().is_contiguous());
}

TEST(Tensor, MisuseIsRefused) {
  const float constants[] = {1, 2};
  const Tensor view = Tensor::borrow(constants, {2});
  EXPECT_THROW(view.data<float>(), Error);
  EXPECT_THROW(view.copy_from(Tensor::zeros({2})), Error);
  EXPECT_THROW(view.data<const double>(), TypeError);
  EXPECT_THROW(view.at({2}), Error);
  EXPECT_THROW(view.slice(0, 1, 3), Error);
  EXPECT_THROW(counting({2, 2}).permute({0, 0}), Error);
  EXPECT_THROW(Tensor::from({3}, {1, 2}), Error);
  EXPECT_THROW(Tensor::empty({2, -1}), Error);
  EXPECT_THAT(
      [] {
        Tensor::empty({1LL << 40, 1LL << 40});
      },
      ThrowsMessage<Error>(HasSubstr("2^63")));
  EXPECT_THAT([] { Tensor::empty({1LL << 50}); }, ThrowsMessage<Error>(HasSubstr("GiB")));
}

TEST(Tensor, FloatsSaturateIntoIntegers) {
  const Tensor x = Tensor::from({5}, {-1e30F, -1.9F, NAN, 200.7F, 1e30F});
  EXPECT_THAT(x.to_vector<uint8_t>(), ElementsAre(0, 0, 0, 200, 255));
  EXPECT_THAT(x.to_vector<int64_t>(), ElementsAre(INT64_MIN, -1, 0, 200, INT64_MAX));
}

TEST(Tensor, RandomValuesFollowTheSeed) {
  EXPECT_EQ(Tensor::random({3000}, 1).to_vector(), Tensor::random({3000}, 1).to_vector());
  EXPECT_NE(Tensor::random({3000}, 1).to_vector(), Tensor::random({3000}, 2).to_vector());
  const auto dice = Tensor::random({3000}, 1, 1, 7, DType::int32).to_vector<int32_t>();
  for (int face = 1; face <= 6; ++face)
    EXPECT_NEAR(std::count(dice.begin(), dice.end(), face), 500, 80);
}

/// Every value survives the trip through float, and a value between two goes to the nearer one, or
/// at the midpoint to the even one.
template <class Half>
void check_rounding(uint16_t infinity) {
  const auto value_of = [](int bits) {
    return float{std::bit_cast<Half>(static_cast<uint16_t>(bits))};
  };
  for (int bits = 0; bits + 1 < infinity; ++bits) {
    const float middle = value_of(bits) + (value_of(bits + 1) - value_of(bits)) / 2;
    ASSERT_EQ(Half(value_of(bits)).bits, bits);
    ASSERT_EQ(Half(-value_of(bits)).bits, bits | 0x8000);
    ASSERT_EQ(Half(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(Half(middle).bits, bits + bits % 2);
    ASSERT_EQ(Half(std::nextafter(middle, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(value_of(infinity), INFINITY);
  EXPECT_EQ(Half(INFINITY).bits, infinity);
  EXPECT_TRUE(std::isnan(Half(NAN)));
}

TEST(Tensor, SixteenBitFloatsRoundToNearestEven) {
  check_rounding<Float16>(0x7C00);
  check_rounding<BFloat16>(0x7F80);
  EXPECT_EQ(Float16(1).bits, 0x3C00);
  EXPECT_EQ(Float16(0x1p-24F).bits, 1);
  EXPECT_EQ(Float16(65519), 65504);
  EXPECT_EQ(Float16(65520), INFINITY);
}

}  // namespace
}  // namespace transom
