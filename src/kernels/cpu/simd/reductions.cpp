#include "kernels/cpu/simd/reductions.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>

#include "geometry/divisor.hpp"
#include "kernels/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/reductions.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/halves-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {
namespace {

enum class Operation {
  /// Half the instructions of `max`, but blind to NaN. It also multiplies the taps in pairs and
  /// sums the products, on units that would be idle; if that is NaN, `max` does the work again.
  quick_max,
  max,
  locate_max,
  average,
  /// For a divisor that is a power of two. The frameworks divide, and for any other divisor
  /// multiplying by the reciprocal would round differently.
  scaled_sum,
  /// For a window too long for one running sum.
  long_average,
};

// In place of a window's size: whatever the reduction says, or that with one row.
constexpr int kAnySize = 0;
constexpr int kOneRow = -1;
// Vectors reduced side by side, to hide the latency of each and the loops over the taps.
constexpr int kSideBySide = 4;

/// Calls `body(input_offset, output_offset)` for each place of the loops from `kFirst` outwards.
template <int kFirst, class Body>
HWY_INLINE void for_each_place(const std::array<Repeat, 4>& repeats, const Body& body) {
  for (int64_t a = 0; a < repeats[3].count; ++a) {
    for (int64_t b = 0; b < repeats[2].count; ++b) {
      int64_t row_from = a * repeats[3].input_step + b * repeats[2].input_step;
      int64_t row_to = a * repeats[3].output_step + b * repeats[2].output_step;
      for (int64_t rows = repeats[1].count; rows > 0; --rows) {
        int64_t from = row_from;
        int64_t to = row_to;
        for (int64_t left = kFirst == 0 ? repeats[0].count : 1; left > 0; --left) {
          body(from, to);
          from += repeats[0].input_step;
          to += repeats[0].output_step;
        }
        row_from += repeats[1].input_step;
        row_to += repeats[1].output_step;
      }
    }
  }
}

/// `quick_max` on `kVectors` vectors side by side. Returns the sum of products.
template <int kSize, int kVectors, class D, class T>
HWY_INLINE hn::Vec<D> quick_maxima(D d, const Reduction<T>& r, const T* first, T* output) {
  using V = hn::Vec<D>;
  constexpr int64_t kWidth = hn::MaxLanes(D());
  V maxima[kVectors];
  V probes[kVectors];
  // A NaN in the first tap stays in the maximum by itself.
  TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
    maxima[v] = load_widened(d, first + v * kWidth);
    probes[v] = hn::Zero(d);
  }
  const auto take = [&](const T* earlier, const T* later) TRANSOM_VECTOR_LAMBDA {
    TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
      const V a = load_widened(d, earlier + v * kWidth);
      const V b = load_widened(d, later + v * kWidth);
      maxima[v] = max_of_numbers(maxima[v], max_of_numbers(a, b));
      probes[v] = hn::MulAdd(a, b, probes[v]);
    }
  };
  // A tap that is left over pairs with itself.
  const auto take_row = [&](const T* tap, int64_t count) TRANSOM_VECTOR_LAMBDA {
    for (int64_t pairs = count >> 1; pairs != 0; --pairs, tap += 2 * r.column_step)
      take(tap, tap + r.column_step);
    if ((count & 1) != 0) take(tap, tap);
  };
  if constexpr (kSize == kOneRow) {
    take_row(first + r.column_step, r.columns - 1);
  } else if constexpr (kSize == kAnySize) {
    for (int64_t row = 0; row < r.rows; ++row) take_row(first + row * r.row_step, r.columns);
  } else {
    const auto tap = [&](int i) {
      return first + i / kSize * r.row_step + i % kSize * r.column_step;
    };
    TRANSOM_UNROLL for (int i = 1; i < kSize * kSize; i += 2)
        take(tap(i), tap(std::min(i + 1, kSize * kSize - 1)));
  }
  TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
    store_narrowed(maxima[v], d, output + v * kWidth);
    if (v > 0) probes[0] = hn::MulAdd(probes[v], hn::Set(d, 1), probes[0]);
  }
  return probes[0];
}

/// `long_average` on `kVectors` vectors side by side: sums of sums of sums, each as long as the
/// cube root of the window.
template <int kVectors, class D, class T>
HWY_INLINE void long_averages(D d, const Reduction<T>& r, const T* first, T* output) {
  constexpr int64_t kWidth = hn::MaxLanes(D());
  const auto piece = static_cast<int64_t>(std::cbrt(static_cast<double>(r.rows) * r.columns)) + 32;
  hn::Vec<D> sums[3][kVectors];
  TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) sums[0][v] = sums[1][v] = sums[2][v] =
      hn::Zero(d);
  const auto carry = [&](int level) TRANSOM_VECTOR_LAMBDA {
    TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[level + 1][v] = hn::Add(sums[level + 1][v], sums[level][v]);
      sums[level][v] = hn::Zero(d);
    }
  };
  int64_t taps = 0;
  int64_t pieces = 0;
  for (int64_t row = 0; row < r.rows; ++row) {
    for (int64_t column = 0; column < r.columns; ++column) {
      const T* tap = first + row * r.row_step + column * r.column_step;
      TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[0][v] = hn::Add(sums[0][v], load_widened(d, tap + v * kWidth));
      }
      if (++taps < piece) continue;
      taps = 0;
      carry(0);
      if (++pieces < piece) continue;
      pieces = 0;
      carry(1);
    }
  }
  carry(0);
  carry(1);
  TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
    store_narrowed(hn::Div(sums[2][v], hn::Set(d, r.divisor)), d, output + v * kWidth);
  }
}

/// The other operations on `kVectors` vectors side by side.
template <Operation kOperation, int kSize, int kVectors, class D, class T>
HWY_INLINE void reduce_vectors(D d, const Reduction<T>& r, const T* first, T* output) {
  using V = hn::Vec<D>;
  using Places = hn::RebindToSigned<D>;
  constexpr int64_t kWidth = hn::MaxLanes(D());
  constexpr bool kSums = kOperation == Operation::average || kOperation == Operation::scaled_sum;
  V results[kVectors];

  [[maybe_unused]] hn::Vec<Places> places[kVectors];
  TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
    results[v] = load_widened(d, first + v * kWidth);
    // A sum starts from +0, which turns a window of -0 into +0.
    if constexpr (kSums) results[v] = hn::Add(results[v], hn::Zero(d));
    places[v] = hn::Zero(Places());
  }

  const auto take = [&](const T* tap, int64_t row, int64_t column) TRANSOM_VECTOR_LAMBDA {
    TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
      const V value = load_widened(d, tap + v * kWidth);
      if constexpr (kSums) {
        results[v] = hn::Add(results[v], value);
      } else if constexpr (kOperation == Operation::max) {
        results[v] = max_keeping_first(d, results[v], value);
      } else {
        const auto wins = hn::Or(hn::Gt(value, results[v]), hn::IsNaN(value));
        const auto place = static_cast<int32_t>(row * r.row_weight + column * r.column_weight);
        results[v] = hn::IfThenElse(wins, value, results[v]);
        places[v] =
            hn::IfThenElse(hn::RebindMask(Places(), wins), hn::Set(Places(), place), places[v]);
      }
    }
  };
  if constexpr (kSize == kAnySize) {
    for (int64_t plane = 0, column = 1; plane < r.planes; ++plane, first += r.plane_step) {
      for (int64_t row = 0; row < r.rows; ++row, column = 0) {
        const T* tap = first + row * r.row_step + column * r.column_step;
        for (; column < r.columns; ++column, tap += r.column_step) take(tap, row, column);
      }
    }
  } else {
    TRANSOM_UNROLL for (int tap = 1; tap < kSize * kSize; ++tap) {
      take(first + tap / kSize * r.row_step + tap % kSize * r.column_step, tap / kSize,
           tap % kSize);
    }
  }

  TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
    if constexpr (kOperation == Operation::average)
      results[v] = hn::Div(results[v], hn::Set(d, r.divisor));
    if constexpr (kOperation == Operation::scaled_sum)
      results[v] = hn::Mul(results[v], hn::Set(d, 1 / r.divisor));
    store_narrowed(results[v], d, output + v * kWidth);

    if constexpr (kOperation == Operation::locate_max) {
      hn::StoreU(places[v], Places(), r.places + (output - r.output) + v * kWidth);
    }
  }
}

/// For a length of at least `kVectors` vectors. The last vector may overlap the one before.
/// Returns false if `quick_max` may have missed a NaN.
template <Operation kOperation, int kSize, int kVectors, class D, class T>
HWY_NOINLINE bool reduce_sized(const Reduction<T>& reduction) {
  const D d;
  constexpr int64_t kWidth = hn::MaxLanes(D());
  const Reduction<T> r = reduction;  // A copy, which the stores below cannot alias.
  const int64_t steps = r.length / (kVectors * kWidth);
  const int64_t rest = r.length % (kVectors * kWidth);
  auto probe = hn::Zero(d);
  const auto reduce_at = [&]<int kCount>(const T* input, T* output) TRANSOM_VECTOR_LAMBDA {
    if constexpr (kOperation == Operation::quick_max) {
      probe = hn::Add(probe, quick_maxima<kSize, kCount>(d, r, input, output));
    } else if constexpr (kOperation == Operation::long_average) {
      long_averages<kCount>(d, r, input, output);
    } else {
      reduce_vectors<kOperation, kSize, kCount>(d, r, input, output);
    }
  };
  for_each_place<0>(r.repeats, [&](int64_t from, int64_t to) TRANSOM_VECTOR_LAMBDA {
    const T* input = r.input + from;
    T* output = r.output + to;
    int64_t left = steps;
    do {
      reduce_at.template operator()<kVectors>(input, output);
      input += kVectors * kWidth;
      output += kVectors * kWidth;
    } while (--left > 0);
    for (int64_t i = 0; i < rest; i += kWidth) {
      const int64_t start = std::min(i, rest - kWidth);
      reduce_at.template operator()<1>(input + start, output + start);
    }
  });
  if constexpr (kOperation == Operation::quick_max) return hn::AllFalse(d, hn::IsNaN(probe));
  return true;
}

template <Operation kOperation, int kVectors, class D, class T>
bool reduce_window(const Reduction<T>& r) {
  if (r.planes > 1) return reduce_sized<kOperation, kAnySize, kVectors, D>(r);
  // Unrolled taps are not worth their code where they are seldom used.
  if constexpr (kOperation != Operation::long_average &&
                (kOperation != Operation::max || std::is_integral_v<T>)) {
    if constexpr (kOperation != Operation::average) {
      if (r.rows == 2 && r.columns == 2) return reduce_sized<kOperation, 2, kVectors, D>(r);
    }
    if constexpr (kOperation != Operation::scaled_sum) {
      if (r.rows == 3 && r.columns == 3) return reduce_sized<kOperation, 3, kVectors, D>(r);
    }
  }
  if constexpr (kOperation == Operation::quick_max) {
    if (r.rows == 1) return reduce_sized<kOperation, kOneRow, kVectors, D>(r);
  }
  return reduce_sized<kOperation, kAnySize, kVectors, D>(r);
}

/// Takes the widest vector that the length fills.
template <Operation kOperation, class T, int64_t kWidth = HWY_LANES(T)>
requires(!std::is_class_v<T>) bool reduce(const Reduction<T>& r) {
  using D = hn::CappedTag<T, kWidth>;
  if constexpr (kWidth == HWY_LANES(T)) {
    if (r.length >= kSideBySide * kWidth) return reduce_window<kOperation, kSideBySide, D>(r);
  }
  if constexpr (kWidth == 1) {
    constexpr int kPictureChannels = 3;
    if (r.length == kPictureChannels)
      return reduce_sized<kOperation, kAnySize, kPictureChannels, D>(r);
  } else {
    constexpr int64_t kNarrower = kWidth * sizeof(T) > 16 ? kWidth / 2 : 1;
    if (r.length < kWidth) return reduce<kOperation, T, kNarrower>(r);
  }
  return reduce_window<kOperation, 1, D>(r);
}

/// 16-bit floats always fill a vector.
template <Operation kOperation, class T>
requires std::is_class_v<T>
bool reduce(const Reduction<T>& r) {
  return r.length >= kSideBySide * kLanes ? reduce_window<kOperation, kSideBySide, Floats>(r)
                                          : reduce_window<kOperation, 1, Floats>(r);
}

template <class T>
void max(const Reduction<T>& r) {
  if constexpr (!std::is_integral_v<T>) {
    if (reduce<Operation::quick_max>(r)) return;
  }
  reduce<Operation::max>(r);
}

void locate_max(const Reduction<float>& r) {
  reduce<Operation::locate_max>(r);
}

template <class T>
void average(const Reduction<T>& r) {
  const bool power_of_two = r.divisor > 0 && std::has_single_bit(static_cast<uint64_t>(r.divisor));
  if (r.rows * r.columns > kLongestRunningSum) {
    reduce<Operation::long_average>(r);
  } else {
    power_of_two ? reduce<Operation::scaled_sum>(r) : reduce<Operation::average>(r);
  }
}

/// Every second element of dense rows, for at least a vector of them.
template <class D, class T>
void compact_even([[maybe_unused]] D d, [[maybe_unused]] const Reduction<T>& r) {
#if HWY_TARGET != HWY_SCALAR
  constexpr int64_t kWidth = hn::MaxLanes(D());
  const int64_t count = r.repeats[0].count;
  for_each_place<1>(r.repeats, [&](int64_t from, int64_t to) TRANSOM_VECTOR_LAMBDA {
    for (int64_t next = 0; next < count; next += kWidth) {
      const int64_t i = std::min(next, count - kWidth);
      const T* pair = r.input + from + 2 * i;
      hn::StoreU(hn::ConcatEven(d, hn::LoadU(d, pair + kWidth), hn::LoadU(d, pair)), d,
                 r.output + to + i);
    }
  });
#endif
}

template <class T>
void compact(const Reduction<T>& reduction) {
  const Reduction<T> r = reduction;
  const Repeat pixels = r.repeats[0];
  constexpr int64_t kChunk = 16 / sizeof(T);
  if (HWY_TARGET != HWY_SCALAR && r.length == 1 && pixels.input_step == 2 &&
      pixels.output_step == 1 && pixels.count >= kChunk) {
    if (pixels.count >= static_cast<int64_t>(HWY_LANES(T)))
      return compact_even(hn::ScalableTag<T>(), r);
    return compact_even(hn::CappedTag<T, kChunk>(), r);
  }
  // Where the output is dense, a pixel is moved as one 16-byte chunk, whose excess the next pixel
  // overwrites. That ends where the excess would leave the row.
  const bool chunked = r.length <= kChunk && pixels.output_step == r.length;
  const int64_t chunks = chunked ? pixels.count - (kChunk - 1) / r.length : 0;
  for_each_place<1>(r.repeats, [&](int64_t row_from, int64_t row_to) TRANSOM_VECTOR_LAMBDA {
    const T* from = r.input + row_from;
    T* to = r.output + row_to;
    int64_t i = 0;
    for (; i < chunks; ++i, from += pixels.input_step, to += pixels.output_step) {
      std::memcpy(to, from, kChunk * sizeof(T));
    }
    for (; i < pixels.count; ++i, from += pixels.input_step, to += pixels.output_step) {
      for_each_vector<T>(r.length, [&](auto d, int64_t k) TRANSOM_VECTOR_LAMBDA {
        hn::StoreU(hn::LoadU(d, from + k), d, to + k);
      });
    }
  });
}

template <class T>
ReductionKernels<T> kernels_for() {
  ReductionKernels<T> kernels{.lanes = HWY_LANES(T), .max = &max<T>, .compact = &compact<T>};
  if constexpr (std::is_same_v<T, float>) {
    kernels.locate_max = &locate_max;
    kernels.average = &average<T>;
  }
  return kernels;
}

template <class T>
ReductionKernels<T> kernels_for_16_bits() {
  if constexpr (kLanes >= 8) return {.lanes = kLanes, .max = &max<T>, .average = &average<T>};
  return {};
}

}  // namespace

auto compiled_reduction_kernels() {
  return std::tuple{kernels_for<float>(), kernels_for<uint8_t>(), kernels_for<int8_t>(),
                    kernels_for_16_bits<Float16>(), kernels_for_16_bits<BFloat16>()};
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::cpu {

template <class T>
ReductionKernels<T> reduction_kernels(int64_t target) {
  return std::get<ReductionKernels<T>>(TRANSOM_FOR_TARGET(target, compiled_reduction_kernels)());
}

template ReductionKernels<float> reduction_kernels(int64_t);
template ReductionKernels<uint8_t> reduction_kernels(int64_t);
template ReductionKernels<int8_t> reduction_kernels(int64_t);
template ReductionKernels<Float16> reduction_kernels(int64_t);
template ReductionKernels<BFloat16> reduction_kernels(int64_t);

}  // namespace transom::cpu
#endif
