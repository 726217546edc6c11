// The kernels between convolutions against their definitions and their plain twins, on fenced
// tensors whose lengths leave every remainder of a vector.

#include <bit>
#include <functional>
#include <map>

#include "kernels/layer_kernels.hpp"
#include "support/cases.hpp"
#include "tensor/strides.hpp"

namespace transom::test {
namespace {

using Between = EachInstructionSet;
TRANSOM_ON_EACH_INSTRUCTION_SET(Between);

using Function = layers::Activation::Kind;
using Arithmetic = Binary;

// Two of the widest vectors, and one element more.
constexpr int64_t kLongestRun = 33;

const LayerKernels& vectors() {
  return cpu::layer_kernels();
}

const LayerKernels& plain() {
  return reference::layer_kernels();
}

/// A fenced copy without gaps, with its axes in this order in memory.
Tensor in_order(const Tensor& values, const Shape& order) {
  return fenced(values.permute(order), /*at_end=*/true).permute(inverse(order));
}

Shape random_order(int rank, Dice& dice) {
  Shape order = all_axes(rank);
  for (int axis = 1; axis < rank; ++axis)
    std::swap(order[axis], order[static_cast<int>(dice.between(0, axis))]);
  return order;
}

double sigmoid(double x) {
  return 1 / (1 + std::exp(-x));
}

/// (1 + tanh(y)) / 2 is sigmoid(2y), which does not cancel.
double gelu_argument(double x) {
  return 2 * std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x);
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
    {Function::softplus,
     [](double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }},
    {Function::mish, [](double x) { return x * std::tanh(std::log1p(std::exp(x))); }},
    {Function::gelu, [](double x) { return x * std::erfc(-x / std::sqrt(2)) / 2; }},
    {Function::gelu_tanh, [](double x) { return x * sigmoid(gelu_argument(x)); }},
    {Function::erf, [](double x) { return std::erf(x); }},
    {Function::exp, [](double x) { return std::exp(x); }},
    {Function::log, [](double x) { return std::log(x); }},
    {Function::sqrt, [](double x) { return std::sqrt(x); }},
    {Function::reciprocal, [](double x) { return 1 / x; }},
    {Function::negate, [](double x) { return -x; }},
    {Function::abs, [](double x) { return std::abs(x); }},
    {Function::floor, [](double x) { return std::floor(x); }},
    {Function::ceil, [](double x) { return std::ceil(x); }},
    {Function::round, [](double x) { return std::nearbyint(x); }},
    {Function::sin, [](double x) { return std::sin(x); }},
    {Function::cos, [](double x) { return std::cos(x); }}};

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
      vectors().elementwise(from, {std::array{PostOp::of({kind, 0.25F, 0.5F})}}, to);
      for (int64_t i = 0; i < count; ++i) {
        const double wanted = function(from.at({i}));
        ASSERT_NEAR(to.at({i}), wanted, 1e-6 * std::max(1.0, std::abs(wanted)))
            << "function " << static_cast<int>(kind);
      }
    }
  });
}

/// Floats of every size and both signs, closely spaced where the activations bend.
Tensor floats_of_every_size() {
  std::vector<float> values{0, 20, 88, INFINITY, NAN, std::numeric_limits<float>::max()};
  const uint32_t step = 50'000'000 / case_count(1000) | 1;
  for (uint32_t bits = 1; bits < std::bit_cast<uint32_t>(INFINITY);) {
    const float value = values.emplace_back(std::bit_cast<float>(bits));
    bits += value > 0.1F && value < 100 ? step / 32 + 1 : step;
  }
  for (size_t i = values.size(); i-- > 0;) values.push_back(-values[i]);
  return Tensor::from({std::ssize(values)}, values);
}

TEST_P(Between, SmoothFunctionsAreRightToTheLastPlaces) {
  static const Tensor from = floats_of_every_size();
  const Tensor to = Tensor::empty(from.shape());
  const auto* arguments = from.data<const float>();
  const auto* results = to.data<const float>();
  for (const Function kind : {Function::sigmoid, Function::swish, Function::tanh, Function::erf,
                              Function::gelu, Function::gelu_tanh, Function::mish,
                              Function::softplus, Function::exp, Function::sin, Function::cos}) {
    vectors().elementwise(from, {std::array{PostOp::of(layers::Activation{kind, 1})}}, to);
    // Near their zeros, the sine and the cosine are right to a share of 1 and not of themselves.
    const double noise = kind == Function::sin || kind == Function::cos ? 1e-7
                         : kind == Function::exp ? std::numeric_limits<float>::denorm_min()
                                                 : 1e-35;
    const bool saturates =
        kind == Function::sigmoid || kind == Function::tanh || kind == Function::erf;
    const auto function =
        kind == Function::swish ? +[](double x) { return x * sigmoid(x); } : kFunctions.at(kind);
    for (int64_t i = 0, count = from.elements(); i < count; ++i) {
      const double x = arguments[i];
      const double wanted = function(x);
      // An error in the sigmoid's argument comes out multiplied by that, on the falling side.
      const double rounding =
          kind == Function::gelu_tanh && x < 0 ? 2e-7 * std::min(-gelu_argument(x), 100.0) : 0;
      const double allowed = (7e-7 + rounding) * std::abs(wanted) + noise;
      const bool is_right = std::isnan(wanted) ? std::isnan(results[i])
                            : std::isinf(x) || std::isinf(results[i])
                                ? results[i] == static_cast<float>(wanted)
                                : std::abs(results[i] - wanted) <= allowed;
      if (is_right && !(saturates && std::abs(results[i]) > 1)) continue;
      FAIL() << "function " << static_cast<int>(kind) << " of " << x << " is " << wanted << ", not "
             << results[i];
    }
  }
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
      vectors().elementwise(left, {std::array{PostOp::of(kind)}, {&right, 1}}, to);
      ASSERT_TRUE(same_bits(to, each(operation))) << "operator " << static_cast<int>(kind);
    }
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
    vectors().copy(from, anywhere);
    ASSERT_TRUE(same_bits(anywhere, values));
    const Tensor dense =
        fenced(Tensor::zeros(shape), dice.one_of({Memory::nhwc, Memory::nchw}), dice);
    vectors().elementwise(from, {std::array{PostOp::of(layers::Activation{Function::abs})}}, dense);
    ASSERT_TRUE(same_bits(dense, values));
  }
}

TEST_P(Between, SlopesAreThoseOfTheFunctions) {
  const Tensor x = Tensor::random({kLongestRun}, 1, 0.1, 3);
  const Tensor dy = Tensor::random(x.shape(), 2);
  for (const auto& entry : kFunctions) {
    const layers::Activation activation{entry.first, 0.25F, 0.5F};
    const bool needs_positive = entry.first == Function::log || entry.first == Function::sqrt;
    for (const float sign : {1.0F, needs_positive ? 1.0F : -1.0F}) {
      const Tensor input = mapped(x, [&](float value) { return sign * value; });
      const Tensor at = slope_follows_from_output(activation) ? mapped(input, entry.second) : input;
      for (const LayerKernels* kernels : {&vectors(), &plain()}) {
        const Tensor dx = Tensor::empty(x.shape());
        kernels->elementwise(
            dy, {std::array{PostOp{PostOp::Kind::activation_gradient, activation}}, {&at, 1}}, dx);
        for (int64_t i = 0; i < kLongestRun; ++i) {
          constexpr double kStep = 1e-6;
          const double value = input.at({i});
          const double wanted = dy.at({i}) *
                                (entry.second(value + kStep) - entry.second(value - kStep)) /
                                (2 * kStep);
          ASSERT_NEAR(dx.at({i}), wanted, 2e-6 * std::max(1.0, std::abs(wanted)))
              << "function " << static_cast<int>(entry.first);
        }
      }
    }
  }
}

TEST_P(Between, ListsOfPostOpsAreExactWithAnyOperandsAndInPlace) {
  for (int seed = 0; seed < case_count(300); ++seed) {
    Dice dice(seed);
    const Shape shape{dice.between(1, 2), dice.between(1, 4), dice.between(1, 40),
                      dice.one_of<int64_t>({1, 3, 8, 21, 64, 70})};
    const Tensor from = fenced(small_integers(shape, dice), random_memory(dice), dice);
    std::vector<PostOp> steps;
    std::vector<Tensor> operands;
    const auto add_rectifier = [&] {
      steps.push_back(PostOp::of(
          dice.one_of<layers::Activation>({{Function::clip, -20, 30}, {Function::leaky_relu, 2}})));
    };
    // The steps of a norm run as one.
    constexpr std::array kNorm{Binary::subtract, Binary::multiply, Binary::add};
    const size_t norm_steps = dice.one_in(4) ? kNorm.size() : 0;
    for (size_t i = 0, count = dice.between(1, kMaxPostOperands); i < count; ++i) {
      if (i >= norm_steps && dice.one_in(3)) add_rectifier();
      const Binary any = dice.one_of({Binary::add, Binary::subtract, Binary::multiply,
                                      Binary::prelu, Binary::less, Binary::mask});
      steps.push_back(PostOp::of(i < norm_steps ? kNorm[i] : any, dice.one_in(2)));
      Shape own = shape;
      for (int axis = 0; axis < 4; ++axis) own[axis] = dice.one_in(2) ? 1 : own[axis];
      operands.push_back(
          dice.one_in(6) ? from : fenced(small_integers(own, dice), random_memory(dice), dice));
    }
    if (dice.one_in(2)) add_rectifier();
    const Tensor wanted = Tensor::empty(shape);
    plain().elementwise(from, {steps, operands}, wanted);
    const Tensor to =
        dice.one_in(2) ? from : fenced(Tensor::zeros(shape), random_memory(dice), dice);
    vectors().elementwise(from, {steps, operands}, to);
    ASSERT_EQ(to.to_vector(), wanted.to_vector()) << "seed " << seed;
  }
}

TEST_P(Between, ReductionsAreExactAlongAnyAxes) {
  for (int seed = 0; seed < case_count(100); ++seed) {
    Dice dice(seed);
    const Shape shape{dice.between(1, 3), dice.one_of<int64_t>({1, 5, 150}), dice.between(1, 3),
                      dice.one_of<int64_t>({1, 2, 19, 64})};
    Shape reduced = shape;
    for (int axis = 0; axis < 4; ++axis) reduced[axis] = dice.one_in(2) ? 1 : shape[axis];
    const Reduction kind =
        dice.one_of({Reduction::sum, Reduction::mean, Reduction::max, Reduction::min,
                     Reduction::sum_of_squares, Reduction::product});
    const Tensor values = mapped(small_integers(shape, dice), [&](float x) {
      return kind != Reduction::product ? x : x < 0 ? -1.0F : 1.0F;
    });
    const Shape order = random_order(4, dice);
    const Tensor to = in_order(Tensor::zeros(reduced), order);
    const Tensor wanted = Tensor::empty(reduced);
    Workspace workspace;
    vectors().reduce(kind, in_order(values, order), to, workspace);
    plain().reduce(kind, values, wanted, workspace);
    ASSERT_EQ(to.to_vector(), wanted.to_vector()) << "seed " << seed;
  }
}

TEST_P(Between, SoftmaxesMatchAlongAxesOfAnyLengthAndPlace) {
  for (int seed = 0; seed < case_count(150); ++seed) {
    Dice dice(seed);
    const bool is_long = dice.one_in(10);
    const Shape shape{dice.one_of<int64_t>({1, 3, is_long ? 2 : 70}),
                      is_long ? dice.between(2000, 5000) : dice.between(1, 40),
                      dice.one_of<int64_t>({1, 1, 1, 3, 6, 21})};
    const Shape sizes = seed % 25 == 0 ? Shape{2, shape[1] % 23 + 1, 1030} : shape;
    const double reach = dice.one_of({1.0, 20.0});
    const Tensor from = fenced(Tensor::random(sizes, seed, -reach, reach), /*at_end=*/true);
    from.data<float>()[dice.between(0, from.elements() - 1)] =
        dice.one_of({NAN, INFINITY, -INFINITY, 300.0F, from.data<float>()[0]});
    const bool logarithm = dice.one_in(2);
    const Tensor to = fenced(Tensor::zeros(sizes), /*at_end=*/true);
    std::vector<float> wanted(from.elements());
    vectors().softmax(logarithm, from, to.data<float>());
    plain().softmax(logarithm, from, wanted.data());
    // The distance from the maximum is rounded, by 2^-24 of up to twice the reach.
    const double share = 1e-6 + 1.2e-7 * reach;
    for (const float* result = to.data<float>(); const float value : wanted) {
      const float ours = *result++;
      ASSERT_TRUE(std::isnan(value)
                      ? std::isnan(ours)
                      : ours == value || std::abs(ours - value) <= share * std::abs(value) + 1e-35)
          << "seed " << seed << ": " << ours << " for " << value;
    }
  }
}

/// Few values, so that many are equal.
Tensor with_ties(const Shape& shape, Dice& dice) {
  const int64_t rarity = dice.one_of<int64_t>({5, 100, 1'000'000});
  const Tensor values = Tensor::random(shape, dice.between(0, 1000), -1, 1);
  const float levels = dice.one_of({1.0F, 20.0F, 1e6F});
  for (float& x : std::span(values.data<float>(), values.elements())) x = std::round(x * levels);
  for (int64_t odd = values.elements() / rarity; odd > 0; --odd) {
    values.data<float>()[dice.between(0, values.elements() - 1)] =
        dice.one_of({NAN, -NAN, INFINITY, -INFINITY});
  }
  return fenced(values, /*at_end=*/true);
}

TEST_P(Between, ExtremesAreFoundAmongTiesAndNaNs) {
  for (int seed = 0; seed < case_count(200); ++seed) {
    Dice dice(seed);
    const Shape shape{dice.between(1, 3), dice.between(1, 40),
                      dice.one_of<int64_t>({1, 1, 1, 3, 21, 530})};
    const Tensor from = with_ties(shape, dice);
    const Ranking ranking{dice.one_in(2), dice.one_in(2)};
    std::vector<int64_t> found(shape[0] * shape[2], -1);
    std::vector<int64_t> wanted = found;
    vectors().arg_extreme(ranking, from, found.data());
    plain().arg_extreme(ranking, from, wanted.data());
    ASSERT_EQ(found, wanted) << "seed " << seed;
  }
}

TEST_P(Between, TheTopOfARowIsFoundAmongTiesAndNaNs) {
  for (int seed = 0; seed < case_count(100); ++seed) {
    Dice dice(seed);
    const int64_t rows = seed == 0 ? 1 : dice.between(1, 3);
    const int64_t length = seed == 0 ? 300'001 : dice.between(1, dice.one_in(2) ? 40 : 2000);
    const int64_t count = dice.between(1, std::min<int64_t>(length, dice.one_in(2) ? 5 : 400));
    const Tensor from = with_ties({rows, length}, dice);
    const bool smallest = dice.one_in(2);
    const auto top = [&](const LayerKernels& kernels) {
      std::pair result(Tensor::empty({rows * count}), std::vector<int64_t>(rows * count));
      Workspace workspace;
      kernels.top_k(smallest, count, from, result.first.data<float>(), result.second.data(),
                    workspace);
      return result;
    };
    const auto [values, positions] = top(vectors());
    const auto [wanted_values, wanted_positions] = top(plain());
    ASSERT_EQ(positions, wanted_positions) << "seed " << seed;
    ASSERT_TRUE(same_bits(values, wanted_values)) << "seed " << seed;
  }
}

TEST(Between, IntegersKeepAllTheirBits) {
  constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
  constexpr int64_t kOdd = (int64_t{1} << 60) + 1;
  const Tensor left = Tensor::from<int64_t>({3}, {kOdd, -7, kLeast});
  const Tensor right = Tensor::from<int64_t>({3}, {1, 2, -1});
  const std::map<Binary, std::vector<int64_t>> wanted{
      {Binary::add, {kOdd + 1, -5, ~kLeast}},
      {Binary::subtract, {kOdd - 1, -9, kLeast + 1}},
      {Binary::multiply, {kOdd, -14, kLeast}},
      {Binary::divide, {kOdd, -3, kLeast}},
      {Binary::power, {kOdd, 49, 0}},
      {Binary::remainder, {0, -1, 0}},
      {Binary::modulo, {0, 1, 0}},
      {Binary::maximum, {kOdd, 2, -1}},
      {Binary::less, {0, 1, 1}}};
  const Tensor to = Tensor::empty({3}, DType::int64);
  for (const LayerKernels* kernels : {&vectors(), &plain()}) {
    for (const auto& [binary, results] : wanted) {
      kernels->combine_integers(binary, left, right, to);
      EXPECT_EQ(to.to_vector<int64_t>(), results);
    }
    EXPECT_THROW(
        kernels->combine_integers(Binary::divide, left, Tensor::zeros({}, DType::int64), to),
        Error);
  }
}

TEST(Between, IndicesGatherAndScatterWithAnyStrides) {
  for (int seed = 0; seed < case_count(60); ++seed) {
    Dice dice(seed);
    const Shape shape{dice.between(1, 3), dice.between(1, 5), dice.between(1, 6)};
    const auto axis = static_cast<int>(dice.between(0, 2));
    Shape picked = shape;
    for (int k = 0; k < 3; ++k) picked[k] = dice.between(1, k == axis ? 9 : shape[k]);
    std::vector<int64_t> places(picked.elements());
    for (int64_t& place : places) place = dice.between(-shape[axis], shape[axis] - 1);
    const Tensor indices = in_order(Tensor::from(picked, places), random_order(3, dice));
    const DType dtype = dice.one_of({DType::float32, DType::int64});
    const auto tensor = [&](const Shape& sizes) {
      return in_order(small_integers(sizes, dice).to(dtype), random_order(3, dice));
    };
    const Tensor whole = tensor(shape);
    const std::array parts{tensor(picked), tensor(picked)};
    vectors().gather(axis, whole, indices, parts[0]);
    plain().gather(axis, whole, indices, parts[1]);
    ASSERT_EQ(parts[0].to_vector(), parts[1].to_vector()) << "seed " << seed;

    const Tensor updates = tensor(picked);
    const Tensor wanted = whole.clone();
    vectors().scatter(axis, updates, indices, whole);
    plain().scatter(axis, updates, indices, wanted);
    ASSERT_EQ(whole.to_vector(), wanted.to_vector()) << "seed " << seed;

    const Tensor outside = Tensor::full(picked, static_cast<double>(shape[axis]), DType::int64);
    ASSERT_THROW(vectors().gather(axis, whole, outside, parts[0]), Error);
    ASSERT_THROW(vectors().scatter(axis, updates, outside, whole), Error);
  }
}

TEST(Between, UnpoolingTakesAnyIndicesAndKeepsTheLater) {
  for (int seed = 0; seed < case_count(30); ++seed) {
    Dice dice(seed);
    const Shape in{dice.between(1, 3), dice.between(1, 40), dice.between(1, 4), dice.between(1, 4)};
    const Shape out{in[0], in[1], dice.between(1, 5), dice.between(1, 5)};
    const int64_t plane = out[2] * out[3];
    std::vector<int64_t> places(in.elements());
    for (int64_t i = 0; i < in.elements(); ++i)
      places[i] = i / (in[2] * in[3]) * plane + dice.between(0, plane - 1);
    if (dice.one_in(2)) places.back() = dice.between(-out.elements(), out.elements() - 1);
    const Tensor from = in_order(small_integers(in, dice), random_order(4, dice));
    const Tensor indices = in_order(Tensor::from(in, places), random_order(4, dice));
    const Tensor to = in_order(Tensor::full(out, 7), {0, 2, 3, 1});
    const Tensor wanted = Tensor::empty(out);
    vectors().scatter_into_planes(from, indices, to);
    plain().scatter_into_planes(from, indices, wanted);
    ASSERT_EQ(to.to_vector(), wanted.to_vector()) << "seed " << seed;
    const Tensor outside = Tensor::full(in, static_cast<double>(out.elements()), DType::int64);
    ASSERT_THROW(vectors().scatter_into_planes(from, outside, to), Error);
  }
}

TEST_P(Between, MomentsSurviveALargeOffset) {
  for (const Shape& shape :
       {Shape{2, 300, 37}, Shape{3, 9000, 1}, Shape{1, 5, 600}, Shape{4, 1, 3}}) {
    const Tensor from = fenced(Tensor::random(shape, 1, 99, 101), /*at_end=*/true);
    const auto moments = [&](const LayerKernels& kernels) {
      std::array results{Tensor::empty({shape[0] * shape[2]}),
                         Tensor::empty({shape[0] * shape[2]})};
      Workspace workspace;
      kernels.moments(from, results[0].data<float>(), results[1].data<float>(), workspace);
      return results;
    };
    EXPECT_LT(relative_error(moments(vectors())[0], moments(plain())[0]), 1e-6);
    EXPECT_LT(relative_error(moments(vectors())[1], moments(plain())[1]), 1e-5);
  }
}

TEST_P(Between, ResamplingIsExact) {
  const TapTable table{{0, 1, 3, 3}, {{1, 1}, {0, 2}, {1, -3}}};
  for_each_fencing(kLongestRun, [&](int64_t count, const Fence& fence) {
    Dice dice(count);
    const Tensor from = fence(small_integers({2, 2, 2, count}, dice));
    for (const int tables : {1, 2, 3}) {
      const bool down = (tables & 1) != 0;
      const bool across = (tables & 2) != 0;
      const auto resampled = [&](const LayerKernels& kernels) {
        const Tensor to = fence.blank({2, down ? 3 : 2, across ? 3 : 2, count});
        Workspace workspace;
        kernels.resample(from, down ? table : TapTable(), across ? table : TapTable(), 7, to,
                         workspace);
        return to;
      };
      const Tensor result = resampled(vectors());
      ASSERT_EQ(result.to_vector(), resampled(plain()).to_vector());
      if (across) continue;
      ASSERT_EQ(result.at({1, 1, 1, 0}), 2 * from.at({1, 0, 1, 0}) - 3 * from.at({1, 1, 1, 0}));
      ASSERT_EQ(result.at({1, 2, 1, 0}), 7);
    }
  });
}

/// Neighbouring taps that move along the input, as those of a Resize do.
TapTable sliding_taps(int64_t inputs, int64_t outputs, Dice& dice) {
  const int64_t most = dice.between(1, 5);
  const bool has_gaps = dice.one_in(5);
  TapTable table{{0}};
  for (int64_t i = 0; i < outputs; ++i) {
    const int64_t first = i * inputs / outputs;
    const int64_t end = std::min(inputs, first + dice.between(has_gaps ? 0 : 1, most));
    for (int64_t source = first; source < end; ++source)
      table.taps.push_back({source, dice.one_of({1.0F, 2.0F, -3.0F})});
    table.starts.push_back(table.taps.size());
  }
  return table;
}

TEST_P(Between, ResamplingIsExactOnFewChannelsAndWithAnyStrides) {
  for (int seed = 0; seed < case_count(120); ++seed) {
    Dice dice(seed);
    const Shape in{dice.between(1, 2), dice.between(1, 6), dice.between(1, 30),
                   dice.one_of<int64_t>({1, 1, 2, 3, 5, 21})};
    const Shape out{in[0], dice.between(1, 20), dice.between(1, 70), in[3]};
    const Tensor from = fenced(small_integers(in, dice), dice.one_in(2));
    const TapTable rows = sliding_taps(in[1], out[1], dice);
    const TapTable columns = sliding_taps(in[2], out[2], dice);
    const Tensor to =
        in_order(Tensor::zeros(out), dice.one_in(3) ? random_order(4, dice) : all_axes(4));
    const Tensor wanted = Tensor::empty(out);
    Workspace workspace;
    vectors().resample(from, rows, columns, 7, to, workspace);
    plain().resample(from, rows, columns, 7, wanted, workspace);
    ASSERT_EQ(to.to_vector(), wanted.to_vector()) << "seed " << seed;
  }
}

TEST_P(Between, MatrixProductsAreExactWithAnyStrides) {
  for (int seed = 0; seed < case_count(120); ++seed) {
    Dice dice(seed);
    const int64_t stack = dice.between(1, 2);
    const bool is_large = dice.one_in(8);
    const int64_t rows = dice.between(1, is_large ? 120 : 13);
    const int64_t depth = is_large || !dice.one_in(6) ? dice.between(0, 9) : dice.between(500, 600);
    const int64_t columns = dice.between(1, is_large ? 280 : 70);
    const auto matrices = [&](int64_t height, int64_t width) {
      const Tensor values = small_integers({stack, height, width}, dice);
      return values.elements() == 0 ? values : in_order(values, random_order(3, dice));
    };
    const std::array steps{PostOp::of(Binary::add), PostOp::of(layers::Activation::relu())};
    const Tensor residual = matrices(rows, columns);
    MatrixProduct product{matrices(rows, depth), matrices(depth, columns)};
    if (dice.one_in(2)) product.bias = fenced(small_integers({columns}, dice), /*at_end=*/true);
    if (dice.one_in(2)) product.post_ops = {steps, {&residual, 1}};
    const std::shared_ptr<const void> packed =
        stack == 1 && dice.one_in(2) ? vectors().pack_matrix(product.right) : nullptr;
    product.packed = packed.get();
    const Tensor to = matrices(rows, columns);
    const Tensor wanted = Tensor::empty(to.shape());
    Workspace workspace;
    vectors().multiply(product, to, workspace);
    plain().multiply(product, wanted, workspace);
    ASSERT_EQ(to.to_vector(), wanted.to_vector()) << "seed " << seed;
  }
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
