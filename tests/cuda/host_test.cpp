// The GPU kernels, with every thread of their grids run on the host.

#include "cuda/cases.hpp"
#include "kernels/cuda/threads/finish.hpp"
#include "kernels/cuda/threads/launch_pool.hpp"
#include "kernels/cuda/threads/padding.hpp"
#include "kernels/cuda/threads/strided_copy.hpp"
#include "kernels/cuda/threads/sums.hpp"
#include "kernels/gradient_kernel.hpp"
#include "ops/images.hpp"

namespace transom::test {
namespace {

using namespace transom::cuda;

struct HostGrid {
  /// Backwards, so that a thread which relied on an earlier one would show.
  template <class Kernel>
  static void run(int64_t threads, const Kernel& kernel) {
    while (threads-- > 0) kernel(threads);
  }
};

void pool_on_host(const Pooling& layer, const Tensor& input, const Tensor& output,
                  const Tensor& indices) {
  Workspace workspace;
  launch_pool_forward<HostGrid>(
      layer, {nhwc_view(input, layer), nhwc_view(output, layer), nhwc_view(indices, layer)},
      workspace);
}

void pool_gradient_on_host(const Pooling& layer, const Tensor& output_gradient,
                           const Tensor& input_gradient, const Tensor& indices) {
  launch_pool_gradient<HostGrid>(
      layer, {nhwc_view(input_gradient, layer), nhwc_view(output_gradient, layer),
              nhwc_view(indices, layer)});
}

/// What cuDNN demands of a layer.
void expect_plain(const Axis& axis) {
  EXPECT_EQ(axis.pad_before, axis.pad_after);
  EXPECT_LT(axis.pad_before, axis.extent());
  EXPECT_EQ(axis.output, output_size(axis));
}

/// Our steps before and after cuDNN, with the reference in its place.
void convolve_on_host(const Convolution& layer, const ConvPlanOptions& options, const Tensor& input,
                      const Tensor& weights, const Tensor& bias, const Tensor& residual,
                      const Tensor& output) {
  const Frame frame(layer.geometry);
  expect_plain(frame.inner.height);
  expect_plain(frame.inner.width);
  const Convolution inner{frame.inner, layer.transposed, Layout::nhwc, layer.weight_layout};
  Tensor images = nhwc_view(input, layer);
  Finishing steps{.bias = bias, .fusion = options.fusion, .residual = nhwc_view(residual, layer)};
  if (layer.transposed) {
    steps.top = frame.top;
    steps.left = frame.left;
  } else if (frame.needs_copy) {
    const Tensor padded =
        empty_images(inner.input_shape(), Layout::nhwc, *options.memory_order, input.dtype());
    launch_pad<HostGrid>(frame, images, padded);
    images = padded;
  }
  const Tensor sums = ConvPlan(inner, weights, {}, {.algorithm = "reference"})(images);
  launch_finish<HostGrid>(steps, sums, nhwc_view(output, layer));
}

const Subject& host() {
  static const Subject subject{Device::cpu(), pool_on_host, pool_gradient_on_host,
                               convolve_on_host};
  return subject;
}

TEST(CudaThreads, FindMaximaAndTheirGradients) {
  check_max_pooling(host(), 900);
}

TEST(CudaThreads, FindAveragesAndTheirGradients) {
  check_average_pooling(host(), 900);
}

TEST(CudaThreads, PadAndFinishConvolutions) {
  check_convolutions(host(), 600);
}

TEST(CudaThreads, FoldPaddingAndSumChannels) {
  RandomLayers random(4);
  Workspace workspace;
  for (int trial = 0; trial < 200; ++trial) {
    ConvGeometry geometry = random.convolution(30).geometry;
    geometry.batch = random.one_of({1, 2, 2, 35});
    geometry.in_channels = random.one_of({1, 3, 8});
    geometry.pad_mode = random.one_of({PadMode::reflect, PadMode::replicate, PadMode::circular});
    const DType dtype =
        random.one_of({DType::float16, DType::bfloat16, DType::float32, DType::float64});
    Shape shape = input_shape(geometry);
    const Tensor actual = random.scattered(Tensor::zeros(shape, dtype), Layout::nhwc);
    const Tensor expected = Tensor::empty(shape, dtype);
    shape[1] += geometry.height.pad_before + geometry.height.pad_after;
    shape[2] += geometry.width.pad_before + geometry.width.pad_after;
    const Tensor padded =
        random.scattered(small_integers(shape, random.seed(), dtype), Layout::nhwc);
    launch_fold<HostGrid>(geometry, padded, actual);
    reference::gradients().fold_padding(geometry, padded, expected, workspace);
    ASSERT_TRUE(same(actual, expected)) << describe(Convolution{geometry});

    const Tensor sums = Tensor::full({1, 1, 1, shape[3]}, kNaN, dtype);
    const Tensor expected_sums = sums.clone();
    launch_plane_sums<HostGrid>(padded, sums, 1, workspace);
    reference::gradients().sum_channels(padded, expected_sums, workspace);
    ASSERT_TRUE(same(sums, expected_sums)) << shape;
  }
}

TEST(CudaThreads, CopyAnyView) {
  for (const DType dtype : {DType::int8, DType::float16, DType::float32, DType::int64}) {
    const Tensor source =
        counting({3, 1, 4, 2, 5}, dtype).permute({4, 0, 1, 3, 2}).slice(0, 1, 5, 3);
    const Tensor whole = Tensor::zeros({2, 3, 1, 2, 8}, dtype);
    launch_copy<HostGrid>(source, whole.slice(4, 1, 8, 2));
    EXPECT_TRUE(same(whole.slice(4, 1, 8, 2), source));
    EXPECT_TRUE(same(whole.slice(4, 0, 8, 2), Tensor::zeros(source.shape(), dtype)));
  }
}

TEST(CudaThreads, DivideOnEitherSideOf31Bits) {
  RandomLayers random(5);
  const auto near_a_power = [&] {
    return std::max<int64_t>((int64_t{1} << random.between(0, 40)) + random.between(-3, 3), 1);
  };
  for (int trial = 0; trial < 50'000; ++trial) {
    const int64_t divisor = random.one_in(2) ? near_a_power() : random.between(1, near_a_power());
    const int64_t dividend = near_a_power() / divisor * divisor + random.between(-1, 1);
    if (dividend < 0) continue;
    int64_t quotient = dividend;
    ASSERT_EQ(FastDivisor(divisor).take(quotient), dividend % divisor)
        << dividend << "/" << divisor;
    ASSERT_EQ(quotient, dividend / divisor);
  }
}

/// Runs the last thread alone, for tensors too large to be walked.
struct LastThread {
  template <class Kernel>
  static void run(int64_t threads, const Kernel& kernel) {
    kernel(threads - 1);
  }
};

TEST(CudaThreads, CountBeyond32Bits) {
  constexpr int64_t kSide = 100'000;
  const Axis halved{.input = 2 * kSide, .kernel = 2, .stride = 2, .output = kSide};
  const Pooling layer{.geometry = {.batch = 3, .height = halved, .width = halved},
                      .indexing = Indexing::batch};
  float value = 5;
  float maximum = 0;
  int64_t index = 0;
  const Strides repeated{0, 0, 0, 0};
  launch_with_lanes<LastThread, float, PoolPass::max_with_indices, 1>(
      layer, {Tensor::borrow(&value, {3, 2 * kSide, 2 * kSide, 1}, repeated),
              Tensor::borrow(&maximum, {3, kSide, kSide, 1}, repeated),
              Tensor::borrow(&index, {3, kSide, kSide, 1}, repeated)});
  EXPECT_EQ(maximum, 5);
  EXPECT_EQ(index, element_index(layer, 2, 2 * kSide - 2, 2 * kSide - 2, 0));
}

}  // namespace
}  // namespace transom::test
