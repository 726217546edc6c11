#pragma once

#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <numeric>
#include <string>
#include <vector>

#include "support/refusal.hpp"
#include "transom/ops.hpp"

namespace transom::test {

using ::testing::AllOf;
using ::testing::HasSubstr;
using Values = std::vector<double>;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

inline Tensor tensor(const Shape& shape, const Values& values, DType dtype = DType::float32) {
  return Tensor::from(shape, values).to(dtype);
}

inline Values values_of(const Tensor& tensor) {
  return tensor.to_vector<double>();
}

/// 1, 2, 3, ... in row-major order.
inline Tensor counting(const Shape& shape, DType dtype = DType::float32) {
  Values values(shape.elements());
  std::iota(values.begin(), values.end(), 1);
  return tensor(shape, values, dtype);
}

/// Seeded whole numbers so small that their sums are exact in any order.
inline Tensor small_integers(const Shape& shape, uint64_t seed, DType dtype = DType::float32) {
  return Tensor::random(shape, seed, -4, 5, DType::int64).to(dtype);
}

inline Tensor to_nhwc(const Tensor& nchw) {
  return nchw.permute({0, 2, 3, 1});
}
inline Tensor to_nchw(const Tensor& nhwc) {
  return nhwc.permute({0, 3, 1, 2});
}
inline Tensor channels_last(const Tensor& nchw) {
  return to_nchw(to_nhwc(nchw).clone());
}

inline ::testing::AssertionResult same(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape() || actual.dtype() != expected.dtype()) {
    return ::testing::AssertionFailure()
           << name_of(actual.dtype()) << " " << actual.shape() << " should be "
           << name_of(expected.dtype()) << " " << expected.shape();
  }
  const Values a = values_of(actual);
  const Values b = values_of(expected);
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] != b[i] && !(std::isnan(a[i]) && std::isnan(b[i]))) {
      return ::testing::AssertionFailure() << "element " << i << " is " << a[i] << ", not " << b[i];
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace transom::test

#define ERROR_OF(...) ::transom::test::refusal([&] { __VA_ARGS__; })
