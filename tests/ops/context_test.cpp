// A context changes what its plan or scope uses, and nothing else.

#include <gmock/gmock.h>

#include <algorithm>
#include <thread>

#include "runtime/parallel.hpp"
#include "support/cases.hpp"
#include "support/refusal.hpp"

namespace transom::test {
namespace {

using testing::HasSubstr;

/// Gives each call of `work` a new thread, and remembers how it was used.
class CountingExecutor final : public Executor {
 public:
  int threads() const override { return 3; }

  void run(int count, const std::function<void(int)>& work) override {
    ++runs;
    largest_count = std::max(largest_count, count);
    std::vector<std::jthread> threads;
    threads.reserve(count);
    for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
  }

  int runs = 0;
  int largest_count = 0;
};

TEST(Context, ScopesNestAndReachTheirOwnTasksOnly) {
  const int usual_threads = num_threads();
  const std::string usual_set = instruction_set();
  const std::string plainest = instruction_sets().back();
  {
    const ContextScope outer({.threads = 7, .instruction_set = plainest});
    {
      const ContextScope inner({.threads = 5, .executor = std::make_shared<CountingExecutor>()});
      parallel_for(20, 5, [&](int64_t /*task*/, int /*worker*/) {
        EXPECT_EQ(num_threads(), 5);
        EXPECT_EQ(instruction_set(), plainest);
      });
    }
    EXPECT_EQ(num_threads(), 7);
    std::jthread([&] { EXPECT_EQ(num_threads(), usual_threads); }).join();
  }
  EXPECT_EQ(num_threads(), usual_threads);
  EXPECT_EQ(instruction_set(), usual_set);
}

TEST(Context, BadFieldsAreRefusedByName) {
  const int usual = num_threads();
  EXPECT_THAT(refusal([] { const ContextScope scope({.threads = 0}); }),
              HasSubstr("threads must be from 1 to 256, but is 0"));
  EXPECT_THAT(refusal([] { const ContextScope scope({.threads = 9, .instruction_set = "MMX"}); }),
              HasSubstr("'MMX' is not available"));
  EXPECT_THAT(refusal([] { const ContextScope scope({.memory_limit = -1}); }),
              HasSubstr("memory_limit must be at least 1 byte, but is -1"));
  EXPECT_EQ(num_threads(), usual);
}

TEST(Context, AnErrorComesBackThroughAHostsExecutor) {
  const ContextScope scope({.executor = std::make_shared<CountingExecutor>()});
  EXPECT_THROW(parallel_for(9, 3, [](int64_t /*task*/, int /*worker*/) { throw Error("no"); }),
               Error);
}

TEST(Context, EachHasAMemoryLimitOfItsOwn) {
  const Context context{.memory_limit = 5 << 20};
  const Tensor outside = Tensor::empty({2 << 20});
  const ContextScope scope(context);
  Tensor first = Tensor::empty({1 << 20});
  EXPECT_EQ(context.memory_limit->used(), 4 << 20);
  EXPECT_THAT(refusal([] { Tensor::empty({1 << 19}); }),
              HasSubstr("needs 2 MiB, but its context has a memory_limit of 5 MiB, with 4 MiB in"));
  {
    const ContextScope other({.memory_limit = 5 << 20});
    EXPECT_NO_THROW(Tensor::empty({1 << 20}));
  }
  std::jthread([&] { first = {}; }).join();
  EXPECT_EQ(context.memory_limit->used(), 0);
  EXPECT_NO_THROW(Tensor::empty({1 << 20}));
}

/// Checks that `make_and_run(context)` heeds the executor, the count and the memory limit.
template <class Function>
void expect_context_is_used(const Function& make_and_run) {
  const Tensor expected = make_and_run({});
  const auto executor = std::make_shared<CountingExecutor>();
  EXPECT_TRUE(same_bits(make_and_run({.threads = 1, .executor = executor}), expected));
  EXPECT_EQ(executor->runs, 0);
  EXPECT_TRUE(same_bits(make_and_run({.executor = executor}), expected));
  EXPECT_EQ(executor->largest_count, 3);
  EXPECT_THAT(refusal([&] { make_and_run({.memory_limit = 100}); }), HasSubstr("memory_limit"));
}

TEST(Context, PoolingPlansUseTheirs) {
  const Tensor images = Tensor::random({4, 32, 64, 64}, 1);
  const Pooling pooling = torch::resolve_avg_pool2d(images.shape(), {.kernel_size = 2});
  expect_context_is_used(
      [&](const Context& context) { return PoolPlan(pooling, {.context = context})(images); });
  const Tensor gradient = Tensor::random(pooling.output_shape(), 2);
  expect_context_is_used([&](const Context& context) {
    return PoolGradientPlan(pooling, {.context = context})(gradient);
  });
}

TEST(Context, ConvolutionPlansUseTheirs) {
  const Convolution layer = square_layer(1, 6, 512, 512, 1);
  const Tensor images = Tensor::random(layer.input_shape(), 1);
  const Tensor weights = Tensor::random(layer.weight_shape(), 2);
  expect_context_is_used([&](const Context& context) {
    return ConvPlan(layer, weights, {}, {.context = context})(images);
  });
  expect_context_is_used([&](const Context& context) {
    return ConvInputGradientPlan(layer, weights, {.context = context})(images);
  });
  expect_context_is_used([&](const Context& context) {
    return ConvWeightGradientPlan(layer, {.context = context})(images, images);
  });
}

TEST(Context, APlanHasTheInstructionSetOfItsContext) {
  const Convolution layer = square_layer(1, 8, 16, 16, 3);
  const Tensor images = Tensor::random(layer.input_shape(), 1);
  const Tensor weights = Tensor::random(layer.weight_shape(), 2);
  const std::string usual = instruction_set();
  for (const std::string& name : instruction_sets()) {
    const ConvPlan plan(layer, weights, {}, {.context = {.instruction_set = name}});
    EXPECT_EQ(instruction_set(), usual);
    set_instruction_set(name);
    const Tensor expected = ConvPlan(layer, weights)(images);
    set_instruction_set(usual);
    EXPECT_TRUE(same_bits(plan(images), expected)) << name;
  }
}

}  // namespace
}  // namespace transom::test
