// Worked examples, and the places where other libraries have gone wrong. The expected values follow
// from the definitions in docs/operators.md.

#include "ops/helpers.hpp"

namespace transom::test {
namespace {

/// The int64 NHWC image that counts along rows, then down, then through the channels.
Tensor ramp(int64_t height, int64_t width, int64_t channels) {
  return to_nhwc(counting({1, channels, height, width}, DType::int64)).clone();
}

/// Each channel's values in turn.
Values planes(const Tensor& nhwc) {
  return values_of(to_nchw(nhwc));
}

TEST(WorkedExamples, TensorFlowMaxPool) {
  const auto pooled = [](int ksize, int strides, const char* padding) {
    return planes(tf::max_pool(ramp(4, 7, 2), {ksize, strides, padding}));
  };
  EXPECT_EQ(pooled(2, 1, "SAME"),
            (Values{9,  10, 11, 12, 13, 14, 14, 16, 17, 18, 19, 20, 21, 21, 23, 24, 25, 26, 27,
                    28, 28, 23, 24, 25, 26, 27, 28, 28, 37, 38, 39, 40, 41, 42, 42, 44, 45, 46,
                    47, 48, 49, 49, 51, 52, 53, 54, 55, 56, 56, 51, 52, 53, 54, 55, 56, 56}));
  EXPECT_EQ(pooled(1, 2, "SAME"),
            (Values{1, 3, 5, 7, 15, 17, 19, 21, 29, 31, 33, 35, 43, 45, 47, 49}));
  EXPECT_EQ(pooled(2, 3, "SAME"), (Values{9, 12, 14, 23, 26, 28, 37, 40, 42, 51, 54, 56}));
  EXPECT_EQ(pooled(2, 3, "VALID"), (Values{9, 12, 37, 40}));
}

TEST(WorkedExamples, PoolingAcrossChannels) {
  const Tensor result = tf::max_pool(
      ramp(2, 2, 6), {.ksize = {1, 1, 1, 2}, .strides = {1, 1, 1, 2}, .padding = "SAME"});
  EXPECT_EQ(result.shape(), (Shape{1, 2, 2, 3}));
  EXPECT_EQ(planes(result), (Values{5, 6, 7, 8, 13, 14, 15, 16, 21, 22, 23, 24}));
}

TEST(WorkedExamples, CeilMode) {
  const Tensor x = tensor(
      {1, 5, 5}, {1, 2, 0, 3, 1, 0, 1, 2, 3, 1, 1, 2, 1, 0, 0, 5, 2, 3, 1, 1, 2, 1, 0, 1, 1});
  EXPECT_TRUE(same(torch::max_pool2d(x, {.kernel_size = 3, .ceil_mode = true}),
                   tensor({1, 2, 2}, {2, 3, 5, 1})));
  EXPECT_TRUE(same(torch::max_pool2d(x, {.kernel_size = 3}), tensor({1, 1, 1}, {2})));
}

TEST(MaxPool, AcrossTheBatchInBothFormats) {
  const Tensor x = tensor({4, 1, 2, 2}, {1, 9, 2, 0, 5, 3, 1, 7, -1, -2, 8, 4, -3, -1, 6, 6});
  const Tensor expected = tensor({2, 1, 2, 2}, {5, 9, 2, 7, -1, -1, 8, 6});
  const Ints run{2, 1, 1, 1};
  EXPECT_TRUE(same(tf::max_pool(x, {run, run}), expected));
  EXPECT_TRUE(
      same(tf::max_pool(to_nchw(x).clone(), {run, run, "SAME", "NCHW"}), to_nchw(expected)));
}

TEST(MaxPool, TheFirstOfEqualsWinsEvenAtMinusInfinity) {
  const auto [values, indices] = torch::max_pool2d_with_indices(
      tensor({1, 1, 9}, {-kInf, -kInf, -kInf, 2, 7, 7, -0.0, 0.0, -1}), {.kernel_size = {1, 3}});
  EXPECT_EQ(values_of(values), (Values{-kInf, 7, 0}));
  EXPECT_TRUE(std::signbit(values.at({0, 0, 2})));
  EXPECT_EQ(values_of(indices), (Values{0, 4, 6}));
}

TEST(MaxPool, TheLastNaNWins) {
  const auto [values, indices] = torch::max_pool2d_with_indices(
      tensor({1, 1, 9}, {kNaN, kInf, 1, kNaN, kNaN, 5, 1, 2, kNaN}), {.kernel_size = {1, 3}});
  EXPECT_TRUE(same(values, tensor({1, 1, 3}, {kNaN, kNaN, kNaN})));
  EXPECT_EQ(values_of(indices), (Values{0, 4, 8}));
}

TEST(MaxPool, EveryChannelTreatsNaNAlike) {
  constexpr int kChannels = 37;  // Whole vectors and a tail, on any instruction set.
  Values values;
  for (const double value : {kNaN, 3.0, 3.0, kNaN, 1.0, 2.0}) {
    values.insert(values.end(), kChannels, value);
  }
  Values expected(2 * kChannels, kNaN);
  expected.insert(expected.end(), kChannels, 2);
  EXPECT_TRUE(same(tf::max_pool(tensor({1, 1, 6, kChannels}, values), {{1, 2}, 2}),
                   tensor({1, 1, 3, kChannels}, expected)));
}

TEST(MaxPool, IntegersStayExactBesidePadding) {
  constexpr int64_t kBig = -(int64_t{1} << 60);
  const Tensor x = Tensor::from<int64_t>({1, 1, 3}, {kBig - 1, kBig - 3, kBig - 2});
  const Tensor result = torch::max_pool2d(x, {.kernel_size = 2, .padding = 1});
  EXPECT_EQ(result.dtype(), DType::int64);
  EXPECT_EQ(result.to_vector<int64_t>(), (std::vector{kBig - 1, kBig - 2}));
}

TEST(MaxPool, AWindowOfPaddingAloneHasNoIndex) {
  const torch::MaxPool2dOptions options{
      .kernel_size = {1, 2}, .stride = 1, .padding = {0, 1}, .dilation = {1, 2}};
  const auto [values, indices] = torch::max_pool2d_with_indices(counting({2, 1, 1}), options);
  EXPECT_EQ(values_of(values), (Values{-kInf, -kInf}));
  EXPECT_EQ(values_of(indices), (Values{-1, -1}));
  EXPECT_EQ(values_of(torch::max_pool2d(counting({1, 1, 1}, DType::int8), options)), Values{-128});
}

TEST(MaxPool, AdaptiveWindowsMayRepeat) {
  const auto [values, indices] = torch::adaptive_max_pool2d_with_indices(
      tensor({1, 1, 3}, {4, 1, 6}), {.output_size = {std::nullopt, 5}});
  EXPECT_TRUE(same(values, tensor({1, 1, 5}, {4, 4, 1, 6, 6})));
  EXPECT_EQ(values_of(indices), (Values{0, 0, 1, 2, 2}));
}

TEST(MaxPool, UnpoolingPutsMaximaBack) {
  const Tensor x = tensor({1, 2, 5}, {1, 8, 2, 3, 9, 4, 5, 7, 6, 9});
  const auto [values, indices] = torch::max_pool2d_with_indices(x, {.kernel_size = 2});
  EXPECT_TRUE(same(torch::max_unpool2d(values, indices, {.kernel_size = 2, .output_size = {2, 5}}),
                   tensor({1, 2, 5}, {0, 8, 0, 0, 0, 0, 0, 7, 0, 0})));
}

TEST(AvgPool, TheOverhangOfCeilModeIsNotCounted) {
  const Tensor result =
      torch::avg_pool2d(Tensor::full({1, 1, 4}, 1),
                        {.kernel_size = {1, 3}, .stride = 2, .padding = {0, 1}, .ceil_mode = true});
  EXPECT_EQ(result.to_vector(), (std::vector{2.0F / 3, 1.0F, 0.5F}));
}

TEST(AvgPool, TensorFlowDoesNotCountPadding) {
  EXPECT_EQ(values_of(tf::avg_pool(counting({1, 1, 3, 1}), {.ksize = 3, .padding = "SAME"})),
            (Values{1.5, 2, 2.5}));
}

TEST(AvgPool, SixteenBitFloatsAreSummedWidely) {
  EXPECT_EQ(values_of(torch::avg_pool2d(Tensor::full({1, 3, 3}, 50000, DType::float16), {3})),
            values_of(Tensor::full({1}, 50000, DType::float16)));
  EXPECT_EQ(values_of(tf::avg_pool(Tensor::full({1, 40, 40, 1}, 1, DType::bfloat16), {40})),
            Values{1});
}

TEST(AvgPool, IntegersAreTruncatedAndNeverTrap) {
  EXPECT_EQ(values_of(torch::avg_pool2d(tensor({1, 1, 4}, {-1, -2, 1, 2}, DType::int64), {{1, 2}})),
            (Values{-1, 1}));
  const std::vector least{std::numeric_limits<int64_t>::min()};
  EXPECT_EQ(
      torch::avg_pool2d(Tensor::from({1, 1, 1}, least), {.kernel_size = 1, .divisor_override = -1})
          .to_vector<int64_t>(),
      least);
}

TEST(Conv, TheOddCellOfSameGoesLast) {
  const Tensor x = counting({1, 1, 4, 1});
  const Tensor w = tensor({1, 3, 1, 1}, {100, 10, 1});
  EXPECT_EQ(values_of(tf::conv2d(x, w, {.strides = 2, .padding = "SAME"})), (Values{123, 340}));
  EXPECT_EQ(
      values_of(torch::conv2d(to_nchw(x), tensor({1, 1, 1, 2}, {10, 1}), {.padding = "same"})),
      (Values{12, 23, 34, 40}));
}

TEST(Conv, DepthwiseMultiplierKeepsAChannelsOutputsTogether) {
  EXPECT_EQ(values_of(tf::depthwise_conv2d(tensor({1, 1, 1, 2}, {1, 10}), counting({1, 1, 2, 3}))),
            (Values{1, 2, 3, 40, 50, 60}));
}

TEST(Conv, DepthwiseTakesStrideWithDilation) {
  const Tensor result = tf::depthwise_conv2d(counting({1, 1, 9, 1}), tensor({1, 2, 1, 1}, {10, 1}),
                                             {.strides = 2, .dilations = {3, 3}});
  EXPECT_TRUE(same(result, tensor({1, 1, 3, 1}, {14, 36, 58})));
}

TEST(Conv, AnOutlierReachesOnlyItsOwnWindows) {
  const Tensor w = Tensor::random({32, 32, 3, 3}, 1);
  const Tensor x = Tensor::random({1, 32, 24, 24}, 2);
  const auto beyond_corner = [&] { return values_of(torch::conv2d(x, w).slice(2, 1, 22)); };
  const Values clean = beyond_corner();
  const double largest = *std::max_element(clean.begin(), clean.end());
  for (const double outlier : {1e9, -3e38, kInf, kNaN}) {
    x.data<float>()[0] = static_cast<float>(outlier);
    const Values disturbed = beyond_corner();
    EXPECT_TRUE(std::equal(clean.begin(), clean.end(), disturbed.begin(), [&](double a, double b) {
      return std::abs(a - b) <= 2e-4 * largest;
    })) << outlier;
  }
}

TEST(Conv, NarrowIntegersWrapAndWideOnesAreExact) {
  EXPECT_EQ(values_of(torch::conv2d(Tensor::full({1, 1, 3}, 100, DType::int8),
                                    Tensor::full({1, 1, 1, 3}, 3, DType::int8))),
            Values{900 - 1024});
  const Tensor big = Tensor::from<int64_t>({1, 1, 1, 2}, {(int64_t{1} << 31) + 1, -1});
  EXPECT_EQ(torch::conv2d(big, big).to_vector<int64_t>()[0],
            (int64_t{1} << 62) + (int64_t{1} << 32) + 2);
}

TEST(Conv, SixteenBitFloatsAreSummedWidely) {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const Tensor ones = Tensor::full({1, 4096, 1, 1}, 1, dtype);
    EXPECT_TRUE(same(torch::conv2d(ones, ones), Tensor::full({1, 1, 1, 1}, 4096, dtype)));
  }
}

TEST(Conv, TensorFlowTakesSeveralBatchAxes) {
  const Tensor x = small_integers({2, 3, 4, 5, 2}, 1);
  const Tensor w = small_integers({2, 2, 2, 3}, 2);
  EXPECT_TRUE(
      same(tf::conv2d(x, w), tf::conv2d(x.reshape({6, 4, 5, 2}), w).reshape({2, 3, 3, 4, 3})));
}

TEST(ConvTranspose, OutputPaddingIsNotAppendedZeros) {
  const Tensor x = tensor({1, 1, 2}, {1, 10});
  const Tensor w = counting({1, 1, 1, 3});
  const Tensor bias = tensor({1}, {0.5});
  EXPECT_EQ(values_of(torch::conv_transpose2d(x, w, bias, {{1, 2}, {0, 1}, {0, 1}})),
            (Values{2.5, 13.5, 20.5, 30.5}));
  EXPECT_EQ(values_of(torch::conv_transpose2d(x, w, bias, {{1, 2}, 0, {0, 1}})),
            (Values{1.5, 2.5, 13.5, 20.5, 30.5, 0.5}));
}

TEST(ConvTranspose, NineAndTenAreBothReachableFromFive) {
  const Tensor x = counting({1, 5, 5, 1});
  const Tensor w = counting({3, 3, 1, 1});
  for (const int64_t size : {9, 10}) {
    const Shape shape{1, size, size, 1};
    EXPECT_EQ(tf::conv2d_transpose(x, w, {.output_shape = shape, .strides = 2}).shape(), shape);
    EXPECT_EQ(torch::conv_transpose2d(to_nchw(x), w.permute({3, 2, 0, 1}),
                                      {.stride = 2, .padding = 1, .output_size = {size, size}})
                  .shape(),
              (Shape{1, 1, size, size}));
  }
  EXPECT_THAT(ERROR_OF(tf::conv2d_transpose(x, w, {.output_shape = {1, 11, 10, 1}, .strides = 2})),
              HasSubstr("the height can be 9 or 10 and the width 9 or 10"));
}

TEST(Dropout, KeepsTheRightShareAndScalesIt) {
  const Tensor x = Tensor::full({100, 1000}, 3);
  for (const Tensor& result :
       {torch::dropout(x, {.p = 0.25, .seed = 1}), tf::dropout(x, {.rate = 0.25, .seed = 2}),
        tf::dropout(x, {.seed = 3, .keep_prob = 0.75})}) {
    const Values values = values_of(result);
    const auto dropped = std::count(values.begin(), values.end(), 0);
    EXPECT_EQ(dropped + std::count(values.begin(), values.end(), 4), x.elements());
    EXPECT_NEAR(dropped, 25000, 600);  // The standard deviation is 137.
  }
}

TEST(Dropout, TheMaskFollowsFromTheSeedAndNotFromTheStrides) {
  const Tensor x = counting({2, 3, 5, 7});
  const Tensor result = torch::dropout(channels_last(x), {.seed = 5});
  EXPECT_TRUE(same(result, torch::dropout(x, {.seed = 5})));
  EXPECT_TRUE(to_nhwc(result).is_contiguous());
  EXPECT_FALSE(same(result, torch::dropout(x, {.seed = 6})));
  EXPECT_FALSE(same(torch::dropout(x), torch::dropout(x)));
  torch::dropout(x, {.inplace = true, .seed = 5});
  EXPECT_TRUE(same(x, result));
}

TEST(Dropout, ADroppedValueIsPositiveZero) {
  for (const double value : values_of(torch::dropout(tensor({3}, {kNaN, -kInf, -1}), {.p = 1}))) {
    EXPECT_TRUE(value == 0 && !std::signbit(value));
  }
  EXPECT_EQ(values_of(torch::dropout(counting({2}), {.p = 1, .training = false})), (Values{1, 2}));
}

TEST(Dropout, NoiseShapeSharesDraws) {
  const Tensor result =
      tf::dropout(Tensor::full({3, 64, 2}, 1), {.rate = 0.5, .noise_shape = {64, 1}, .seed = 1});
  const Tensor line = result.slice(0, 0, 1).slice(2, 0, 1);
  EXPECT_TRUE(same(result.slice(0, 2, 3).slice(2, 1, 2), line));
  EXPECT_THAT(values_of(line), AllOf(::testing::Contains(0), ::testing::Contains(2)));
}

void expect_error(const std::string& message, const std::string& part) {
  EXPECT_THAT(message, HasSubstr(part));
}

TEST(Errors, PyTorchMessagesNameTheArgumentAndAWayOut) {
  const Tensor x = counting({1, 2, 4, 3});
  const Tensor w = counting({2, 2, 2, 2});
  expect_error(ERROR_OF(torch::conv2d(x, w, {.groups = 0})),
               "conv2d: groups must be at least 1, but is 0");
  expect_error(ERROR_OF(torch::conv2d(x, w, {.dilation = {1, (int64_t{1} << 32) + 2}})),
               "dilation must be at most 2147483647, but is [1, 4294967298]");
  expect_error(ERROR_OF(torch::conv2d(x, w, {.dilation = 3})),
               "2x2 kernel (4x4 with dilation 3x3) is larger than the 4x3 input");
  expect_error(ERROR_OF(torch::conv2d(x, counting({1, 3, 1, 1}))), "input.permute(0, 3, 1, 2)");
  expect_error(ERROR_OF(torch::conv2d(x, w, {.stride = 2, .padding = "same"})), "needs stride 1");
  expect_error(ERROR_OF(torch::conv2d(x, w, {.padding = 3, .padding_mode = "reflect"})),
               "at most [3, 2]");
  expect_error(ERROR_OF(torch::conv2d(x, w, counting({3}))), "bias must be a vector of 2 values");
  expect_error(ERROR_OF(torch::conv_transpose2d(x, w, {.stride = 2, .output_padding = 2})),
               "at most [1, 1], but is 2");
  expect_error(ERROR_OF(torch::conv_transpose2d(x, w, {.stride = 3, .output_size = {9, 9}})),
               "the height can be 11, 12 or 13 and the width 8, 9 or 10");
  expect_error(ERROR_OF(torch::max_pool2d(x, {})), "kernel_size is required");
  expect_error(ERROR_OF(torch::max_pool2d(x, {.kernel_size = 3, .padding = 2})), "at most [1, 1]");
  expect_error(ERROR_OF(torch::adaptive_avg_pool2d(x, {.output_size = 0})), "at least 1");
  expect_error(ERROR_OF(torch::max_unpool2d(x, Tensor::full(x.shape(), 48, DType::int64), {2})),
               "indices must be from 0 to 47");
  expect_error(ERROR_OF(torch::dropout(x, {.p = kNaN})), "from 0 to 1, but is nan");
  EXPECT_THROW(torch::conv2d(x, w.to(DType::float64)), TypeError);
  EXPECT_THROW(torch::avg_pool2d(x.to(DType::uint8), {2}), TypeError);
}

TEST(Errors, TensorFlowMessagesNameTheArgumentAndAWayOut) {
  const Tensor x = counting({1, 3, 6, 4});
  const Tensor w = counting({4, 1, 4, 4});
  expect_error(ERROR_OF(tf::conv2d(x, w)), "the 4x1 kernel is larger than the 3x6 input");
  expect_error(ERROR_OF(tf::conv2d(x, w, {.padding = "same"})), "in capitals");
  expect_error(ERROR_OF(tf::conv2d(x, counting({1, 1, 3, 1}))), "data_format='NCHW'");
  expect_error(ERROR_OF(tf::conv2d(x, w, {.strides = {1, 1, 2, 2}})), "must be 1 for the batch");
  expect_error(ERROR_OF(tf::conv2d(x, w, {.padding = {{1, 1}, {1, 1}}})), "each of the 4 axes");
  expect_error(ERROR_OF(tf::conv2d_transpose(x, w, {.output_shape = {3, 6, 4}})),
               "output_shape must be [batch, height, width, channels]");
  expect_error(ERROR_OF(tf::max_pool(counting({3, 6, 4}), {.ksize = 2, .data_format = "NHWC"})),
               "add a batch axis");
  expect_error(ERROR_OF(tf::max_pool(x, {{1, 1, 1, 2}, {1, 2, 2, 2}})), "both [1, 1, 1, 2]");
  expect_error(ERROR_OF(tf::max_pool(x, {{1, 1, 1, 3}, {1, 1, 1, 3}})), "divide the input's 4");
  expect_error(ERROR_OF(tf::avg_pool(x, {{1, 1, 1, 2}, {1, 1, 1, 2}})), "avg_pool: ksize is");
  expect_error(ERROR_OF(tf::dropout(x, {.rate = 1})), "below 1");
  expect_error(ERROR_OF(tf::dropout(x, {.rate = 0.5, .noise_shape = {6, 2}})), "noise_shape 6x2");
}

TEST(Errors, AGpuRefusesVolumesByName) {
  float never_read = 0;
  const Tensor x =
      Tensor::wrap(&never_read, DType::float32, {1, 1, 1, 1, 1}, {1, 1, 1, 1, 1}, Device::cuda());
  expect_error(ERROR_OF(torch::conv3d(x, x)), "conv3d: 3-D operators run only on the CPU");
  expect_error(ERROR_OF(torch::max_pool3d(x, {1})), "max_pool3d: 3-D operators");
  expect_error(ERROR_OF(tf::avg_pool(x, {1})), "avg_pool: 3-D operators");
}

TEST(Errors, MessagesNameTheAxesOfSignalsAndVolumes) {
  const Tensor signal = counting({1, 2, 4});
  const Tensor volume = counting({1, 2, 2, 4, 3});
  const Tensor w = counting({2, 2, 2, 2, 2});
  expect_error(ERROR_OF(torch::conv1d(signal, counting({1, 2, 5}))),
               "conv1d: the kernel of length 5 is larger than the input of length 4");
  expect_error(ERROR_OF(torch::max_pool1d(signal, {{2, 2}})),
               "kernel_size must be one number, but");
  expect_error(ERROR_OF(torch::conv3d(signal, w)), "or (channels, depth, height, width)");
  expect_error(ERROR_OF(torch::conv3d(volume, w, {.stride = {1, 2}})),
               "one number or (depth, height, width)");
  expect_error(
      ERROR_OF(torch::conv_transpose3d(volume, w, {.stride = 2, .output_size = {4, 8, 9}})),
      "the depth can be 4 or 5, the height 8 or 9 and the width 6 or 7");
  expect_error(ERROR_OF(torch::avg_pool3d(volume, {.kernel_size = 3, .padding = 1})),
               "whatever the padding");
  expect_error(ERROR_OF(torch::adaptive_avg_pool3d(volume, {{2, 2}})), "but has 2 numbers");
  expect_error(ERROR_OF(torch::conv(4, volume, w, {})), "spatial_axes must be at most 3");
  expect_error(ERROR_OF(tf::conv3d(volume, w)), "data_format='NCDHW'");
  expect_error(
      ERROR_OF(tf::conv1d(signal, counting({1, 4, 1}), {.padding = {{0, 0}, {1, 1}, {0, 0}}})),
      "pairs only for images");
  expect_error(ERROR_OF(tf::max_pool(volume, {{1, 1, 1, 1, 3}, {1, 1, 1, 1, 3}})),
               "must be 1 for the batch and the channels");
}

}  // namespace
}  // namespace transom::test
