// Memory follows the job, however many shapes come by.

#include <gmock/gmock.h>
#include <malloc.h>

#include "runtime/poison.hpp"
#include "support/cases.hpp"
#include "support/refusal.hpp"

namespace transom::test {
namespace {

class Heap : public testing::Test {
 protected:
  void SetUp() override {
    if (kPoisonsMemory) GTEST_SKIP() << "the sanitizer has a heap of its own";
  }

  static int64_t bytes_in_use() {
    const struct mallinfo2 heap = mallinfo2();
    return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
  }
};

TEST_F(Heap, TenThousandChangingShapesLeaveNothingBehind) {
  const Tensor values = Tensor::random({1 << 16}, 1);
  const auto any = [&](const Shape& shape) {
    return values.slice(0, 0, shape.elements()).reshape(shape);
  };
  Dice dice(1);
  const auto call = [&](int count) {
    for (int i = 0; i < count; ++i) {
      const int64_t channels = dice.between(1, 20);
      const int64_t kernel = dice.between(1, 3);
      const Tensor x = any({1, channels, dice.between(3, 24), dice.between(3, 24)});
      const Tensor w = any({channels, channels, kernel, kernel});
      switch (i % 4) {
        case 0:
          torch::conv2d(x, w);
          break;
        case 1:
          torch::conv_transpose2d(x, w, {.stride = 2});
          break;
        case 2:
          torch::max_pool2d_with_indices(x, {.kernel_size = kernel});
          break;
        default:
          conv_weight_gradient(torch::resolve_conv2d(x.shape(), w.shape(), {.padding = "same"}), x,
                               x);
      }
    }
  };
  // The largest call comes first, as the thread's workspace grows to the largest need.
  const Tensor largest = any({1, 32, 32, 32});
  conv_weight_gradient(torch::resolve_conv2d(largest.shape(), {32, 32, 3, 3}, {.padding = 1}),
                       largest, largest);
  call(1000);
  const int64_t before = bytes_in_use();
  call(case_count(10'000));
  // A cache of 16 bytes a call would show.
  EXPECT_LT(bytes_in_use() - before, 128 << 10);
}

TEST(Limits, BroadcastWeightsThatFitNowhereAreRefused) {
  static constexpr float kOne = 1;
  const Convolution layer = square_layer(1, 64, 1 << 30, 1, 63);
  const Tensor weights = Tensor::borrow(&kOne, layer.weight_shape(), {0, 0, 0, 0});
  EXPECT_THAT(refusal([&] { ConvPlan(layer, weights); }), testing::HasSubstr("has a limit of"));
}

TEST_F(Heap, APlanHoldsOnlyItsPackedWeights) {
  const auto held_by_plan = [](const Convolution& layer) {
    const Tensor weights = Tensor::zeros(layer.weight_shape());
    const int64_t before = bytes_in_use();
    const ConvPlan plan(layer, weights);
    return bytes_in_use() - before;
  };
  constexpr int64_t kFilterBytes = 128 * 128 * 9 * 4;
  EXPECT_LT(held_by_plan(square_layer(64, 4096, 128, 128, 3)), 5.2 * kFilterBytes);
  Convolution sparse = square_layer(1, 3'000'000, 1, 1, 1, 1'000'000);
  sparse.transposed = true;
  EXPECT_LT(held_by_plan(sparse), 64 << 10);
}

}  // namespace
}  // namespace transom::test
