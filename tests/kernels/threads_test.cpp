// The same bits on any number of threads, from several threads at once, and after a fork.

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "runtime/denormals.hpp"
#include "support/cases.hpp"

namespace transom::test {
namespace {

class Threads : public testing::Test {
 protected:
  void TearDown() override { set_num_threads(usual_); }

 private:
  int usual_ = num_threads();
};

/// A layer of each algorithm, large enough for five threads, on data whose sums round.
std::vector<Tensor> run_every_algorithm() {
  Convolution depthwise = square_layer(2, 45, 72, 72, 3);
  depthwise.geometry.groups = 72;
  Convolution upsampling = square_layer(2, 30, 40, 48, 4, 2);
  upsampling.transposed = true;
  const std::pair<Convolution, const char*> layers[] = {
      {square_layer(1, 30, 40, 70, 3), "direct"},
      {square_layer(1, 7, 900, 40, 3), "direct"},
      {square_layer(1, 30, 40, 70, 3), "winograd"},
      {square_layer(1, 7, 200, 200, 3), "winograd"},
      {square_layer(2, 150, 3, 3, 5), "planar"},
      {square_layer(1, 60, 50, 3, 3), "narrow"},
      {depthwise, "depthwise"},
      {upsampling, ""}};
  std::vector<Tensor> results;
  for (const auto& [layer, algorithm] : layers) {
    const Tensor input = Tensor::random(layer.input_shape(), 1);
    input.data<float>()[input.elements() / 3] = 1e9F;  // Sends some outputs the direct way.
    results.push_back(ConvPlan(layer, Tensor::random(layer.weight_shape(), 2), {},
                               {.algorithm = algorithm})(input));
  }
  for (const Convolution& layer :
       {square_layer(16, 28, 32, 40, 3), square_layer(16, 28, 1, 32, 5), depthwise}) {
    results.push_back(conv_weight_gradient(layer, Tensor::random(layer.output_shape(), 1),
                                           Tensor::random(layer.input_shape(), 2)));
  }
  // Pruned filters, and a channel that is zero but for its top row, keep both guards busy.
  const Convolution guarded = square_layer(4, 20, 40, 70, 3);
  const Tensor sparse =
      mapped(bell_curve(guarded.weight_shape(), 1), [](float w) { return w > 1.5F ? w : 0; });
  const Tensor x =
      mapped(bell_curve(guarded.input_shape(), 2), [](float v) { return std::max(v, 0.0F); });
  x.slice(1, 1, 20).slice(3, 0, 1).copy_from(Tensor::zeros({4, 19, 20, 1}));
  results.push_back(ConvPlan(guarded, sparse, {}, {.algorithm = "winograd"})(x));
  results.push_back(conv_weight_gradient(guarded, results.back(), x));
  const Tensor images = Tensor::random({3, 20, 90, 90}, 3);
  results.push_back(torch::avg_pool2d(images, {.kernel_size = 3, .stride = 2}));
  results.push_back(torch::avg_pool2d(images, {.kernel_size = 9, .stride = 1, .padding = 4}));
  results.push_back(torch::max_pool2d_with_indices(images, {.kernel_size = 2}).indices);
  results.push_back(torch::dropout(images, {.seed = 4}));
  return results;
}

bool all_same(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
  return std::equal(actual.begin(), actual.end(), expected.begin(), expected.end(),
                    [](const Tensor& a, const Tensor& b) { return bool{same_bits(a, b)}; });
}

TEST_F(Threads, AnyCountGivesTheSameBits) {
  set_num_threads(1);
  const std::vector<Tensor> expected = run_every_algorithm();
  for (const int threads : {2, 5, 64}) {
    set_num_threads(threads);
    const std::vector<Tensor> actual = run_every_algorithm();
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_TRUE(same_bits(actual[i], expected[i]))
          << "layer " << i << ", " << threads << " threads";
    }
  }
}

TEST_F(Threads, ACallerThatFlushesDenormalsChangesNoResult) {
  const Tensor input = Tensor::full({4, 16, 64, 64}, 0x1p-140);
  const Tensor expected = Tensor::full({4, 16, 32, 32}, 0x1p-140);
  for (const int threads : {1, 2}) {
    set_num_threads(threads);
    Tensor maxima, averages;
    {
      const DenormalMode mode(/*flush=*/true);
      maxima = torch::max_pool2d(input, {.kernel_size = 2});
      averages = torch::avg_pool2d(input, {.kernel_size = 2});
    }
    EXPECT_TRUE(same_bits(maxima, expected));
    EXPECT_TRUE(same_bits(averages, expected));
  }
}

TEST_F(Threads, AForkedChildGivesTheSameBits) {
  set_num_threads(2);
  const std::vector<Tensor> expected = run_every_algorithm();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);  // The fault that this looks for is a hang.
    _exit(all_same(run_every_algorithm(), expected) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(Threads, OnePlanServesSeveralCallersAtOnce) {
  const Convolution layer = square_layer(1, 24, 32, 32, 3);
  const ConvPlan plan(layer, Tensor::random(layer.weight_shape(), 1));
  std::atomic<int> right = 0;
  std::vector<std::thread> callers;
  for (uint64_t seed = 0; seed < 4; ++seed) {
    const Tensor input = Tensor::random(layer.input_shape(), seed);
    callers.emplace_back([&, input, expected = plan(input)] {
      for (int i = 0; i < 5; ++i) right += same_bits(plan(input), expected) ? 1 : 0;
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(right, 20);
}

TEST_F(Threads, ACountThatCannotBeOneIsRefused) {
  EXPECT_THROW(set_num_threads(0), Error);
  EXPECT_THROW(set_num_threads(257), Error);
}

}  // namespace
}  // namespace transom::test
