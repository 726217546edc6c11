#pragma once

#include <array>
#include <cstdint>

// The pooling kernels.

namespace transom::cpu {

/// Repeats of a window, or of a copy.
struct Repeat {
  int64_t count = 1;
  int64_t input_step = 0;
  int64_t output_step = 0;
};

/// Windows of one size, repeated along four nested loops (innermost first). At each place, `length`
/// consecutive elements are reduced side by side: a pixel's channels, or a whole stretch of a row.
template <class T>
struct Reduction {
  const T* input;
  T* output;
  int64_t length;
  std::array<Repeat, 4> repeats;
  int64_t rows, row_step;
  int64_t columns, column_step;
  /// For the average of a small window in a volume.
  int64_t planes = 1;
  int64_t plane_step = 0;

  /// For averages: a whole number.
  float divisor = 1;
  /// For `locate_max`: laid out like `output`, it gets `row * row_weight + column * column_weight`
  /// of the winning tap.
  int32_t* places = nullptr;
  int32_t row_weight = 0;
  int32_t column_weight = 0;
};

template <class T>
struct ReductionKernels {
  using Kernel = void (*)(const Reduction<T>&);

  int lanes;
  /// Taps are taken in row-major order, so ties and rounding are as in the frameworks.
  Kernel max;
  /// These two are null for integers.
  Kernel locate_max;
  Kernel average;
  /// Copies `length` elements at each place; a window's size is not read. The input must be
  /// followed by a vector of readable memory.
  Kernel compact;
};

/// For float, uint8_t and int8_t. `Float16` and `BFloat16` have only `max` and `average`, for
/// lengths of at least a vector, and only with the wide instruction sets; elsewhere they have no
/// lanes.
template <class T>
ReductionKernels<T> reduction_kernels(int64_t target);

}  // namespace transom::cpu
