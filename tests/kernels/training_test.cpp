// The kernels of training against their definitions, on fenced tensors whose lengths leave every
// remainder of a vector.

#include "kernels/cpu/training/sparse_gradients.hpp"
#include "kernels/cpu/training/updates.hpp"
#include "kernels/layer_kernels.hpp"
#include "support/cases.hpp"

namespace transom::test {
namespace {

using Training = EachInstructionSet;
TRANSOM_ON_EACH_INSTRUCTION_SET(Training);

// Two of the widest vectors, and one element more.
constexpr int64_t kLongestRun = 33;

float* floats(const Tensor& tensor) {
  return tensor.data<float>();
}

TEST_P(Training, DropoutDrawsTheSameOnEveryInstructionSet) {
  for (const int64_t count : {1, 7, 33, 40'000}) {
    const Tensor x = fenced(Tensor::random({count}, 1, -4, 4), /*at_end=*/true);
    const Tensor y = fenced(Tensor::zeros({count}), /*at_end=*/true);
    const Tensor wanted = Tensor::empty({count});
    cpu::layer_kernels().drop(0.5, 7, count, floats(x), floats(y));
    reference::layer_kernels().drop(0.5, 7, count, floats(x), floats(wanted));
    ASSERT_TRUE(same_bits(y, wanted));
    for (int64_t i = 0; i < count; ++i) ASSERT_TRUE(y.at({i}) == 0 || y.at({i}) == 2 * x.at({i}));
  }
}

SmallMaxPool random_pool(int64_t channels, Dice& dice) {
  const auto axis = [&] {
    const int64_t kernel = dice.between(1, SmallMaxPool::kMaxKernel);
    return fitted({dice.between(3, 7), kernel, dice.between(1, 3), 1, dice.between(0, kernel / 2),
                   dice.between(0, kernel / 2)});
  };
  return {2, axis(), axis(), channels, false};
}

Pooling pooling_of(const SmallMaxPool& pool) {
  return {.geometry = {pool.images, pool.channels, pool.height, pool.width},
          .layout = Layout::nhwc};
}

TEST_P(Training, PoolingWithWinnersMatchesMaxPooling) {
  for_each_fencing(kLongestRun, [](int64_t channels, const Fence& fence) {
    Dice dice(channels);
    const SmallMaxPool sizes = random_pool(channels, dice);
    const Pooling pooling = pooling_of(sizes);
    const Tensor input = fence(small_integers(pooling.input_shape(), dice));
    const Tensor output = fence.blank(pooling.output_shape());
    const Tensor winners = fence(Tensor::zeros(output.shape(), DType::uint8));
    const Tensor gradient = fence.blank(input.shape());
    cpu::layer_kernels().max_pool(sizes, nullptr, floats(input),
                                  {floats(output), winners.data<uint8_t>()});
    cpu::layer_kernels().max_pool_gradient(sizes, nullptr, floats(output), winners.data<uint8_t>(),
                                           floats(gradient));

    const auto [maxima, indices] = pool_with_indices(pooling, input.to(DType::float64));
    ASSERT_TRUE(same_bits(output, maxima));
    ASSERT_TRUE(same_bits(gradient, pool_gradient(pooling, maxima, indices)));
  });
}

/// Five rows of numbers for each channel: a map's three, and the two of its gradient.
NormGradient norm_of(const Tensor& x, const Tensor& table) {
  const int64_t channels = table.shape()[1];
  const auto row = [&](int index) { return floats(table) + index * channels; };
  return {{x.elements() / channels, channels, row(0), row(1), row(2)}, floats(x), row(3), row(4)};
}

void expect_twins(const std::function<std::vector<Tensor>(const LayerKernels&)>& run) {
  const std::vector<Tensor> results = run(cpu::layer_kernels());
  const std::vector<Tensor> wanted = run(reference::layer_kernels());
  for (size_t i = 0; i < results.size(); ++i)
    ASSERT_LE(relative_error(results[i], wanted[i]), 1e-5) << "result " << i;
}

TEST_P(Training, BatchNormalisationMatchesItsTwin) {
  using Kind = layers::Activation::Kind;
  const std::array<layers::Activation, 4> activations{{ColumnAffine{}.activation,
                                                       {Kind::clip, 0, 1},
                                                       {Kind::hard_swish, 0.5, 0.5},
                                                       {Kind::swish, 1}}};
  for_each_fencing(kLongestRun, [&](int64_t channels, const Fence& fence) {
    const Tensor x = fence(Tensor::random({9, channels}, 1, -3, 3));
    const Tensor dy = fence(Tensor::random(x.shape(), 2));
    const Tensor table = fence(Tensor::random({5, channels}, 3));
    NormGradient norm = norm_of(x, table);
    norm.map.activation = activations[channels % 4];
    expect_twins([&](const LayerKernels& kernels) {
      const Tensor y = fence.blank(x.shape()), dx = fence(dy.clone());
      const Tensor sums = Tensor::empty({2, channels}, DType::float64);
      const Tensor mean = fence.blank({channels}), variance = fence.blank({channels});
      Workspace workspace;
      kernels.moments(x.reshape({1, 9, channels}), floats(mean), floats(variance), workspace);
      kernels.normalise(norm.map, floats(x), channels % 3 == 0 ? floats(dy) : nullptr, floats(y));
      kernels.normalisation_sums(norm.map, floats(x), floats(dy), sums.data<double>(),
                                 sums.data<double>() + channels, workspace);
      kernels.normalisation_gradient(norm, floats(dx), floats(dx));
      return std::vector{mean.clone(), variance.clone(), y.clone(), sums, dx.clone()};
    });
  });
}

TEST_P(Training, PoolingBehindABatchNormMatchesItsTwin) {
  for_each_fencing(kLongestRun, [](int64_t channels, const Fence& fence) {
    Dice dice(channels);
    SmallMaxPool pool = random_pool(channels, dice);
    pool.relu = dice.one_in(2);
    const Tensor dy = fence(Tensor::random(pooling_of(pool).output_shape(), 2));
    const Tensor table = fence(Tensor::random({5, channels}, 3));
    expect_twins([&](const LayerKernels& kernels) {
      const Tensor x = fence(Tensor::random(pooling_of(pool).input_shape(), 1, -3, 3));
      const Tensor y = fence.blank(dy.shape()), sources = fence.blank(dy.shape());
      const Tensor winners = fence(Tensor::zeros(dy.shape(), DType::uint8));
      const NormGradient norm = norm_of(x, table);
      kernels.max_pool(pool, &norm.map, floats(x),
                       {floats(y), winners.data<uint8_t>(), floats(sources)});
      kernels.max_pool_gradient(pool, &norm, floats(dy), winners.data<uint8_t>(), floats(x));
      return std::vector{y.clone(), sources.clone(), x.clone()};
    });
  });
}

TEST_P(Training, AnUpdateFollowsItsFormula) {
  for_each_fencing(kLongestRun, [](int64_t count, const Fence& fence) {
    const Tensor start = Tensor::random({count}, 1);
    const Tensor values = fence(start);
    const Tensor gradients = fence(Tensor::random({count}, 2));
    const Tensor means = fence(Tensor::full({count}, 1));
    const Tensor squares = fence(Tensor::full({count}, 2));
    cpu::apply({count, floats(values), floats(gradients), floats(means), floats(squares),
                /*l1=*/0.25F, /*l2=*/0.5F, /*shrink=*/0.75F, /*beta1=*/0.5F, /*gain1=*/0.5F,
                /*beta2=*/0.75F, /*gain2=*/0.25F, /*rate=*/0.125F, /*epsilon=*/1});
    for (int64_t i = 0; i < count; ++i) {
      const double w = start.at({i});
      const double g = gradients.at({i}) + std::copysign(0.25, w) + w / 2;
      const double step = (1 + g) / 2 / (std::sqrt(1.5 + g * g / 4) + 1);
      ASSERT_NEAR(values.at({i}), 0.75 * w - step / 8, 1e-6);
    }
  });
}

/// Runs `kernel` on a gradient that is mostly zeros, and compares with the plain loops.
template <class Kernel>
void check_sparse(const Convolution& layer, const Fence& fence, Dice& dice, const Kernel& kernel) {
  SCOPED_TRACE(describe(layer));
  const auto stored = [](const Tensor& oihw) { return oihw.permute({0, 2, 3, 1}); };
  const auto wide = [](const Tensor& tensor) { return tensor.to(DType::float64); };
  const Tensor x = fence(small_integers(layer.input_shape(), dice));
  const Tensor filters = small_integers(layer.weight_shape(), dice);
  const Tensor w = fence(stored(filters));
  const Tensor dy = fence(mapped(small_integers(layer.output_shape(), dice),
                                 [](float v) { return std::abs(v) == 4 ? v : 0; }));
  const Tensor dx = fence.blank(x.shape());
  const Tensor dw = fence.blank(w.shape());
  const Tensor db = fence.blank({layer.geometry.out_channels});
  Workspace workspace;
  kernel(
      cpu::GradientOperands{floats(x), floats(w), floats(dy), floats(dx), floats(db), floats(dw)},
      workspace);
  ASSERT_EQ(relative_error(dx, conv_input_gradient(layer, wide(dy), wide(filters))), 0);
  ASSERT_EQ(relative_error(dw, stored(conv_weight_gradient(layer, wide(dy), wide(x)))), 0);
  ASSERT_EQ(relative_error(db, conv_bias_gradient(layer, wide(dy))), 0);
}

TEST_P(Training, SparseGradientsAreExact) {
  for_each_fencing(kLongestRun, [](int64_t extra, const Fence& fence) {
    Dice dice(extra);
    const ContextScope scope({.threads = dice.one_of({1, 2, 16})});
    const Convolution conv = square_layer(dice.one_of({1, 9}), dice.between(2, 4), 21 + extra,
                                          dice.between(1, 5), 3, dice.between(1, 2));
    check_sparse(conv, fence, dice, [&](const auto& operands, Workspace& workspace) {
      cpu::sparse_gradients(conv.geometry, operands, workspace);
    });
    const cpu::DenseSizes sizes{3, dice.one_of({255, 383}) + extra, 5};
    check_sparse(square_layer(sizes.samples, 1, sizes.inputs, sizes.outputs, 1), fence, dice,
                 [&](const auto& operands, Workspace& workspace) {
                   cpu::sparse_gradients(sizes, operands, workspace);
                 });
  });
}

TEST_P(Training, SkippedZerosStillMakeNanOfAnInfiniteInput) {
  const cpu::DenseSizes sizes{3, 300, 5};
  const Convolution conv = square_layer(9, 4, 24, 5, 3);
  const Convolution dense = square_layer(sizes.samples, 1, sizes.inputs, sizes.outputs, 1);
  for (const Convolution* layer : {&conv, &dense}) {
    for (const float outlier : {NAN, INFINITY}) {
      Dice dice(1);
      const Tensor x = small_integers(layer->input_shape(), dice);
      floats(x)[x.elements() / 2 + 100] = outlier;
      const Tensor dy = mapped(small_integers(layer->output_shape(), dice),
                               [](float v) { return std::abs(v) == 4 ? v : 0; });
      const Tensor wanted =
          conv_weight_gradient(*layer, dy.to(DType::float64), x.to(DType::float64))
              .permute({0, 2, 3, 1});
      const Tensor dw = Tensor::zeros(wanted.shape());
      const cpu::GradientOperands operands{floats(x), floats(dw), floats(dy),
                                           nullptr,   nullptr,    floats(dw)};
      Workspace workspace;
      layer == &conv ? cpu::sparse_gradients(conv.geometry, operands, workspace)
                     : cpu::sparse_gradients(sizes, operands, workspace);
      const auto without_signed_zeros = [](const Tensor& sums) {
        return mapped(sums, [](float v) { return v + 0; });
      };
      EXPECT_TRUE(same_bits(without_signed_zeros(dw), without_signed_zeros(wanted)))
          << describe(*layer);
    }
  }
}

TEST_P(Training, ASparseDenseLayerIsExactWhenItsBandsAreCut) {
  const ContextScope scope({.threads = 16});
  const cpu::DenseSizes sizes{23, 400, 150};
  Dice dice(1);
  check_sparse(square_layer(sizes.samples, 1, sizes.inputs, sizes.outputs, 1), Fence{true}, dice,
               [&](const auto& operands, Workspace& workspace) {
                 cpu::sparse_gradients(sizes, operands, workspace);
               });
}

}  // namespace
}  // namespace transom::test
