#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "support/describe.hpp"
#include "support/dice.hpp"
#include "transom/ops.hpp"

// Seeded random layers and tensors. Every tensor has its batch axis first and its channels last,
// whatever its strides.

namespace transom::test {

/// `TRANSOM_TEST_CASES` multiplies the number of random cases, for a longer or shorter search.
int case_count(int usual);

/// Calls `check(dice)` for `case_count(cases)` seeds, until one fails.
template <class Check>
void for_each_seed(int cases, const Check& check) {
  for (int seed = 0; seed < case_count(cases) && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    check(dice);
  }
}

/// An axis with at least one window.
Axis random_axis(Dice& dice, int64_t most_input, int64_t most_kernel, bool ceil_mode = false);
/// Sets the output size, first growing the input if no window fits.
Axis fitted(Axis axis, bool ceil_mode = false);

/// A square NHWC layer whose padding keeps the size at stride 1.
Convolution square_layer(int64_t batch, int64_t size, int64_t inputs, int64_t outputs,
                         int64_t kernel, int64_t stride = 1, int64_t dilation = 1);

/// The same layer with so many axes, each like its width.
Convolution with_axes(Convolution layer, int spatial_axes);

enum class Memory : uint8_t { nhwc, nchw, strided, reversed };
Memory random_memory(Dice& dice);
inline Layout order_of(Memory memory) {
  return memory == Memory::nchw ? Layout::nchw : Layout::nhwc;
}

/// A copy of `values` that begins or ends at an unmapped page, so that a stray access crashes.
Tensor fenced(const Tensor& values, Memory memory, Dice& dice);

/// The same for a row-major tensor of any rank, which touches the page after it or the one before.
Tensor fenced(const Tensor& values, bool at_end);

/// Fences the tensors of a case on one side.
struct Fence {
  bool at_end;

  Tensor operator()(const Tensor& values) const { return fenced(values, at_end); }
  /// Room for a result, in which an element that is never written shows.
  Tensor blank(const Shape& shape) const { return fenced(Tensor::full(shape, NAN), at_end); }
};

/// Calls `check(length, fence)` for each length up to `longest`, fenced on each side.
template <class Check>
void for_each_fencing(int64_t longest, const Check& check) {
  for (int64_t length = 1; length <= longest && !testing::Test::HasFailure(); ++length) {
    SCOPED_TRACE(length);
    check(length, Fence{false});
    check(length, Fence{true});
  }
}

/// Whole numbers so small that every float32 sum of their products is exact, in any order.
Tensor small_integers(const Shape& shape, Dice& dice, DType dtype = DType::float32);
/// Roughly normal, with deviation 1.
Tensor bell_curve(const Shape& shape, uint64_t seed);

template <class Function>
Tensor mapped(const Tensor& tensor, Function function) {
  std::vector<float> values = tensor.to_vector();
  for (float& value : values) value = function(value);
  return Tensor::from(tensor.shape(), values);
}

inline Tensor magnitudes(const Tensor& tensor) {
  return mapped(tensor, [](float x) { return std::abs(x); });
}
/// The largest magnitude.
double largest_of(const Tensor& tensor);

/// Equal bits, except that any NaN equals any other.
testing::AssertionResult same_bits(const Tensor& actual, const Tensor& expected);
/// The largest difference over the largest magnitude of `expected`.
double relative_error(const Tensor& actual, const Tensor& expected);

/// Runs a test on each instruction set that the CPU has.
class EachInstructionSet : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { set_instruction_set(GetParam()); }
  void TearDown() override { set_instruction_set(instruction_sets().front()); }
};

#define TRANSOM_ON_EACH_INSTRUCTION_SET(suite)                                \
  INSTANTIATE_TEST_SUITE_P(Cpu, suite, testing::ValuesIn(instruction_sets()), \
                           [](const auto& info) { return test_name(info.param); })

std::string test_name(std::string instruction_set);

}  // namespace transom::test
