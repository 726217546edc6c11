// The kernels between convolutions against their definitions, on fenced tensors whose lengths
// leave every remainder of a vector.

#include "kernels/cpu/elementwise/elementwise.hpp"

#include <functional>
#include <map>

#include "support/cases.hpp"

namespace transom::test {
namespace {

using Between = EachInstructionSet;
TRANSOM_ON_EACH_INSTRUCTION_SET(Between);

using Function = layers::Function::Kind;
using Arithmetic = layers::Arithmetic::Kind;

// Two of the widest vectors, and one element more.
constexpr int64_t kLongestRun = 33;

double sigmoid(double x) {
  return 1 / (1 + std::exp(-x));
}

/// With alpha = 0.25 and beta = 0.5.
const std::map<Function, double (*)(double)> kFunctions{
    {Function::clip, [](double x) { return std::clamp(x, 0.25, 0.5); }},
    {Function::leaky_relu, [](double x) { return x < 0 ? x / 4 : x; }},
    {Function::elu, [](double x) { return (x < 0 ? std::expm1(x) / 4 : x) / 2; }},
    {Function::sigmoid, sigmoid},
    {Function::tanh, [](double x) { return std::tanh(x); }},
    {Function::hard_sigmoid, [](double x) { return std::clamp(x / 4 + 0.5, 0.0, 1.0); }},
    {Function::swish, [](double x) { return x * sigmoid(x / 4); }},
    {Function::hard_swish, [](double x) { return x * std::clamp(x / 4 + 0.5, 0.0, 1.0); }},
    {Function::softplus, [](double x) { return std::log1p(std::exp(x)); }},
    {Function::mish, [](double x) { return x * std::tanh(std::log1p(std::exp(x))); }},
    {Function::gelu, [](double x) { return x * std::erfc(-x / std::sqrt(2)) / 2; }},
    {Function::gelu_tanh,
     [](double x) {
       return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
     }},
    {Function::erf, [](double x) { return std::erf(x); }},
    {Function::exp, [](double x) { return std::exp(x); }},
    {Function::log, [](double x) { return std::log(x); }},
    {Function::sqrt, [](double x) { return std::sqrt(x); }},
    {Function::reciprocal, [](double x) { return 1 / x; }},
    {Function::negate, [](double x) { return -x; }},
    {Function::abs, [](double x) { return std::abs(x); }},
    {Function::floor, [](double x) { return std::floor(x); }},
    {Function::ceil, [](double x) { return std::ceil(x); }}};

const std::map<Arithmetic, float (*)(float, float)> kOperators{
    {Arithmetic::add, [](float a, float b) { return a + b; }},
    {Arithmetic::subtract, [](float a, float b) { return a - b; }},
    {Arithmetic::multiply, [](float a, float b) { return a * b; }},
    {Arithmetic::divide, [](float a, float b) { return a / b; }},
    {Arithmetic::power, [](float a, float b) { return std::pow(a, b); }},
    {Arithmetic::minimum, [](float a, float b) { return std::min(a, b); }},
    {Arithmetic::maximum, [](float a, float b) { return std::max(a, b); }},
    {Arithmetic::prelu, [](float a, float b) { return a < 0 ? a * b : a; }}};

TEST_P(Between, FunctionsMatch) {
  for_each_fencing(kLongestRun, [](int64_t count, const Fence& fence) {
    for (const auto& [kind, function] : kFunctions) {
      const bool needs_positive = kind == Function::log || kind == Function::sqrt;
      const Tensor from = fence(Tensor::random({count}, count, needs_positive ? 0.1 : -4, 4));
      const Tensor to = fence.blank({count});
      cpu::Elementwise().map({kind, 0.25F, 0.5F}, from, to);
      for (int64_t i = 0; i < count; ++i) {
        const double wanted = function(from.at({i}));
        ASSERT_NEAR(to.at({i}), wanted, 1e-6 * std::max(1.0, std::abs(wanted)))
            << "function " << static_cast<int>(kind);
      }
    }
  });
}

TEST_P(Between, ArithmeticIsExact) {
  for_each_fencing(kLongestRun, [](int64_t count, const Fence& fence) {
    const Tensor left = fence(Tensor::random({count}, 1));
    const Tensor right = fence(Tensor::random({count}, 2));
    const Tensor to = fence.blank({count});
    const auto each = [&](const std::function<float(float, float)>& operation) {
      return mapped(left, [&, i = 0](float a) mutable { return operation(a, right.at({i++})); });
    };
    for (const auto& [kind, operation] : kOperators) {
      cpu::Elementwise().combine(kind, left, right, to);
      ASSERT_TRUE(same_bits(to, each(operation))) << "operator " << static_cast<int>(kind);
    }
    cpu::Elementwise().affine(left, right, right, to);
    ASSERT_TRUE(same_bits(to, each([](float a, float b) { return a * b + b; })));
  });
}

TEST_P(Between, CopiesAndGathersKeepEveryElement) {
  for (int seed = 0; seed < case_count(100); ++seed) {
    Dice dice(seed);
    const Shape shape{dice.between(1, 2), dice.between(1, 5), dice.between(1, 40),
                      dice.between(1, 40)};
    const Tensor values = Tensor::random(shape, seed, 1, 2);
    const Tensor from = fenced(values, random_memory(dice), dice);
    const Tensor anywhere = fenced(Tensor::zeros(shape), random_memory(dice), dice);
    cpu::Elementwise().copy(from, anywhere);
    ASSERT_TRUE(same_bits(anywhere, values));
    const Tensor dense =
        fenced(Tensor::zeros(shape), dice.one_of({Memory::nhwc, Memory::nchw}), dice);
    cpu::Elementwise().map({Function::abs}, from, dense);
    ASSERT_TRUE(same_bits(dense, values));
  }
}

TEST_P(Between, SoftmaxMatchesAlongEitherAxis) {
  for_each_fencing(kLongestRun, [](int64_t count, const Fence& fence) {
    for (const int axis : {0, 1}) {
      const Tensor from = fence(Tensor::random({3, count}, 1, -5, 5));
      const Tensor to = fence.blank({3, count});
      cpu::Elementwise().softmax({axis}, from, to);
      for (int64_t line = 0; line < from.shape()[1 - axis]; ++line) {
        const auto own = [&](const Tensor& all) { return all.slice(1 - axis, line, line + 1); };
        double sum = 0;
        for (const double x : own(from).to_vector<double>()) sum += std::exp(x);
        const Tensor wanted = mapped(own(from), [&](double x) { return std::exp(x) / sum; });
        ASSERT_LT(relative_error(own(to), wanted), 1e-6);
      }
    }
  });
}

TEST_P(Between, ResamplingAndMatrixProductsAreExact) {
  for_each_fencing(kLongestRun, [](int64_t count, const Fence& fence) {
    Dice dice(count);
    const Tensor rows = fence(small_integers({2, count}, dice));
    const Tensor resampled = fence.blank({3, count});
    cpu::Elementwise().resample({0, {0, 1, 3, 3}, {{1, 1}, {0, 2}, {1, -3}}, 0}, rows, resampled);
    const Tensor product = fence.blank({3, count});
    Workspace workspace;
    cpu::Elementwise().multiply(fence(Tensor::from<float>({3, 2}, {0, 1, 2, -3, 0, 0})), rows,
                                product, workspace);
    for (const Tensor& result : {resampled, product}) {
      for (int64_t i = 0; i < count; ++i) {
        ASSERT_EQ(result.at({0, i}), rows.at({1, i}));
        ASSERT_EQ(result.at({1, i}), 2 * rows.at({0, i}) - 3 * rows.at({1, i}));
        ASSERT_EQ(result.at({2, i}), 0);
      }
    }
  });
}

TEST(Between, DropoutAndUnpoolingReadAnyStrides) {
  for (int seed = 0; seed < case_count(40); ++seed) {
    Dice dice(seed);
    const Pooling pooling{.geometry = {2, dice.between(1, 19), fitted({dice.between(1, 9)}),
                                       fitted({dice.between(2, 19), 2, 2})},
                          .layout = Layout::nhwc};
    const Tensor input = Tensor::random(pooling.input_shape(), seed, 1, 2);
    const auto scatter = [&](const Tensor& x) { return fenced(x, random_memory(dice), dice); };
    ASSERT_TRUE(same_bits(drop(scatter(input), 0.5, seed), drop(input, 0.5, seed)));

    const auto [values, indices] = pool_with_indices(pooling, input);
    ASSERT_TRUE(
        same_bits(pool(pooling, unpool(pooling, scatter(values), scatter(indices))), values));
  }
}

}  // namespace
}  // namespace transom::test
