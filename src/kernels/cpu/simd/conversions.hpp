#pragma once

#include <array>
#include <cstdint>

#include "kernels/integer_kernels.hpp"

// Passes that change the type of their elements, or work on the codes of a quantised network.

namespace transom::cpu {

/// Two nested loops over a result, a source and an operand, in this order. Their strides count
/// elements. Vectors are used where all of the inner loop's are 1.
struct Runs {
  struct Loop {
    int64_t size;
    std::array<int64_t, 3> strides;
  };

  void* to;
  const void* from;
  const void* operand;
  Loop inner;
  Loop outer;
};

struct ConversionKernels {
  using Convert = void (*)(const Runs&);

  /// To and from float32, rounding to the nearest and a half to the even neighbour.
  Convert widen_float16;
  Convert widen_bfloat16;
  Convert narrow_to_float16;
  Convert narrow_to_bfloat16;

  /// These are as in `IntegerKernels`.
  void (*quantise)(const Runs&, Quantisation);
  void (*dequantise)(const Runs&, Quantisation);
  void (*apply)(const Runs&, const CodeStep&);
  /// Codes less their zero point, as int16.
  void (*centre)(const Runs&, int32_t zero_point);
  /// Adds codes to int32 sums.
  Convert accumulate;
};

ConversionKernels conversion_kernels(int64_t target);

}  // namespace transom::cpu
