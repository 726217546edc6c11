// Tensors of more than 2^31 elements. Every output must be written, and a sample of them must be
// what the definition gives.

#include <algorithm>
#include <limits>

#include "geometry/windows.hpp"
#include "support/cases.hpp"

namespace transom::test {
namespace {

// Of a square picture of one channel, and of sixteen.
constexpr int64_t kGreySide = 46400;
constexpr int64_t kSide = kGreySide / 4;
constexpr int64_t kElements = kGreySide * kGreySide;
static_assert(kElements > int64_t{1} << 31);

/// Views of two buffers, with the axes N, H, W, C.
class Huge : public testing::Test {
 protected:
  static Tensor input(const Shape& shape, Layout order) {
    static const Tensor values = Tensor::random({kElements}, 1);
    return view(values, shape, order);
  }

  static Tensor blank(const Shape& shape, Layout order) {
    std::fill_n(room().data<float>(), shape.elements(), NAN);
    return view(room(), shape, order);
  }

  static const Tensor& room() {
    static const Tensor values = Tensor::empty({kElements});
    return values;
  }

  /// `wanted(index)` is the right output there. The sample has both ends, and is dense near the
  /// last.
  template <class Definition>
  static void check(const Tensor& output, double tolerance, const Definition& wanted) {
    const float* values = output.data<float>();
    EXPECT_TRUE(
        std::none_of(values, values + output.elements(), [](float x) { return std::isnan(x); }));
    Dice dice(1);
    for (int sample = 0; sample < 3000; ++sample) {
      Shape index;
      for (const int64_t size : output.shape()) {
        index.push_back(
            sample == 0 ? 0
                        : dice.between(sample % 2 ? 0 : std::max<int64_t>(size - 3, 0), size - 1));
      }
      ASSERT_NEAR(output.at(index), wanted(index), tolerance) << index;
    }
  }

 private:
  static Tensor view(const Tensor& buffer, const Shape& shape, Layout order) {
    const Tensor flat = buffer.slice(0, 0, shape.elements());
    if (order == Layout::nhwc) return flat.reshape(shape);
    return flat.reshape({shape[0], shape[3], shape[1], shape[2]}).permute({0, 2, 3, 1});
  }
};

double convolved(const Convolution& layer, const Tensor& input, const Tensor& weights,
                 const Shape& at) {
  const ConvGeometry& g = layer.geometry;
  const auto source = [&](const Axis& axis, int64_t index, int64_t tap) {
    if (!layer.transposed) return padded_source(axis.position(index, tap), axis.input, g.pad_mode);
    const int64_t offset = index - axis.position(0, tap);
    const bool reaches =
        offset >= 0 && offset % axis.stride == 0 && offset / axis.stride < axis.output;
    return reaches ? offset / axis.stride : kZeroPadding;
  };
  const int64_t depth = input.shape()[3] / g.groups;
  const int64_t first = at[3] / (layer.output_shape()[3] / g.groups) * depth;
  double sum = 0;
  for (int64_t i = 0; i < g.height.kernel; ++i) {
    for (int64_t j = 0; j < g.width.kernel; ++j) {
      const int64_t row = source(g.height, at[1], i);
      const int64_t column = source(g.width, at[2], j);
      for (int64_t c = 0; c < depth && row != kZeroPadding && column != kZeroPadding; ++c) {
        sum += static_cast<double>(input.at({at[0], row, column, first + c})) *
               weights.at(layer.transposed ? Shape{c, at[3], i, j} : Shape{at[3], c, i, j});
      }
    }
  }
  return sum;
}

Convolution with_groups(Convolution layer, int64_t groups) {
  layer.geometry.groups = groups;
  return layer;
}

TEST_F(Huge, Convolutions) {
  Convolution upsampling = square_layer(1, kSide, 16, 16, 3, 2);
  upsampling.transposed = true;
  const Convolution signal{.geometry = {1, 1, 1, 1, {}, fitted({kElements, 5, 1, 1, 2, 2})},
                           .layout = Layout::nhwc};
  const struct {
    Convolution layer;
    Layout order;
    const char* algorithm;
  } cases[] = {{square_layer(1, kSide, 16, 16, 3), Layout::nhwc, "direct"},
               {square_layer(1, kSide, 16, 16, 3), Layout::nchw, "winograd"},
               {square_layer(100 * 100, kSide / 100, 16, 16, 3), Layout::nhwc, "winograd"},
               {square_layer(1, kSide, 16, 2, 3), Layout::nhwc, "narrow"},
               {with_groups(square_layer(1, kSide, 16, 16, 3), 16), Layout::nhwc, "depthwise"},
               {square_layer(1, kGreySide, 1, 1, 3), Layout::nchw, "planar"},
               {upsampling, Layout::nhwc, ""},
               {signal, Layout::nchw, ""}};
  for (const auto& one : cases) {
    SCOPED_TRACE(describe(one.layer));
    const Tensor weights = Tensor::random(one.layer.weight_shape(), 2);
    const ConvPlan plan(one.layer, weights, {},
                        {.memory_order = one.order, .algorithm = one.algorithm});
    const Tensor x = input(one.layer.input_shape(), one.order);
    const Tensor y = blank(plan.output_shape(), one.order);
    Workspace workspace;
    plan.run(x, y, workspace);
    EXPECT_LT(workspace.bytes(), int64_t{num_threads()} << 23);
    // An output is no larger than the largest one, whose usual size is the root of its terms.
    const double terms = static_cast<double>(weights.elements()) / y.shape()[3];
    check(y, 2e-5 * std::sqrt(terms),
          [&](const Shape& at) { return convolved(one.layer, x, weights, at); });
  }
}

TEST_F(Huge, AWeightGradientReachesTheLastPixel) {
  const Convolution layer = square_layer(1, kSide, 16, 16, 3);
  const Tensor x = input(layer.input_shape(), Layout::nhwc);
  const Tensor dy = blank(layer.output_shape(), Layout::nhwc);
  std::fill_n(dy.data<float>(), kElements, 0.0F);
  dy.slice(1, kSide - 2, kSide - 1)
      .slice(2, kSide - 2, kSide - 1)
      .copy_from(Tensor::full({1, 1, 1, 16}, 1));
  const Tensor window = x.slice(1, kSide - 3, kSide).slice(2, kSide - 3, kSide);
  const Tensor dw = conv_weight_gradient(layer, dy, x);
  for (int64_t filter = 0; filter < 16; ++filter) {
    EXPECT_LT(relative_error(dw.slice(0, filter, filter + 1).permute({0, 2, 3, 1}), window), 2e-5);
  }
}

struct Pooled {
  double value;
  int64_t index;
};

Pooled pooled(const Pooling& pooling, const Tensor& input, const Shape& at) {
  const Window rows = pool_window(pooling.geometry.height, false, at[1]);
  const Window columns = pool_window(pooling.geometry.width, false, at[2]);
  Pooled best{-std::numeric_limits<double>::infinity(), -1};
  double sum = 0;
  for (int64_t y = rows.first; y < rows.first + rows.count; ++y) {
    for (int64_t x = columns.first; x < columns.first + columns.count; ++x) {
      const double value = input.at({at[0], y, x, at[3]});
      if (value > best.value) best = {value, y * input.shape()[2] + x};
      sum += value;
    }
  }
  return pooling.kind == Pooling::Kind::max ? best : Pooled{sum / (rows.count * columns.count), -1};
}

TEST_F(Huge, Poolings) {
  const auto square = [](int64_t side, int64_t channels, int64_t kernel, int64_t stride) {
    const Axis axis = fitted({side, kernel, stride, 1, kernel / 2, kernel / 2});
    return PoolGeometry{1, channels, axis, axis};
  };
  const std::pair<PoolGeometry, Layout> cases[] = {
      {square(kSide, 16, 3, 1), Layout::nhwc},
      {square(kSide, 16, 7, 2), Layout::nchw},
      {square(kGreySide, 1, 3, 1), Layout::nchw},
      {{1, 1, {}, fitted({kElements, 3, 1, 1, 1, 1})}, Layout::nchw}};
  for (const auto& one : cases) {
    for (const Pooling::Kind kind : {Pooling::Kind::max, Pooling::Kind::average}) {
      const Pooling pooling{.geometry = one.first, .kind = kind, .layout = Layout::nhwc};
      SCOPED_TRACE(describe(pooling));
      const Tensor x = input(pooling.input_shape(), one.second);
      const Tensor y = blank(pooling.output_shape(), one.second);
      Workspace workspace;
      PoolPlan(pooling, {.memory_order = one.second}).run(x, y, workspace);
      EXPECT_LT(workspace.bytes(), int64_t{num_threads()} << 23);
      check(y, kind == Pooling::Kind::max ? 0 : 1e-6,
            [&](const Shape& at) { return pooled(pooling, x, at).value; });
    }
  }
}

TEST_F(Huge, IndicesPastThirtyOneBitsLeadTheGradientBack) {
  const Axis axis = fitted({kGreySide, 8, 8});
  const Pooling pooling{.geometry = {1, 1, axis, axis}, .layout = Layout::nhwc};
  const Tensor x = input(pooling.input_shape(), Layout::nhwc);
  const ValuesAndIndices found = pool_with_indices(pooling, x);
  const Shape last{0, axis.output - 1, axis.output - 1, 0};
  const Pooled wanted = pooled(pooling, x, last);
  ASSERT_GT(wanted.index, std::numeric_limits<int32_t>::max());
  EXPECT_EQ(found.indices.at<int64_t>(last), wanted.index);
  check(found.values, 0, [&](const Shape& at) { return pooled(pooling, x, at).value; });

  const Tensor dx = blank(x.shape(), Layout::nhwc);
  Workspace workspace;
  PoolGradientPlan(pooling).run(found.values, dx, workspace, found.indices);
  check(dx, 0, [&](const Shape& at) {
    const Pooled own = pooled(pooling, x, {0, at[1] / 8, at[2] / 8, 0});
    return own.index == at[1] * kGreySide + at[2] ? own.value : 0;
  });
  EXPECT_EQ(dx.data<float>()[wanted.index], wanted.value);
}

}  // namespace
}  // namespace transom::test
