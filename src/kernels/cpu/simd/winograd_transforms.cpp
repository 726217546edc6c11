#include "kernels/cpu/simd/winograd_transforms.hpp"

#include <algorithm>
#include <utility>

#include "kernels/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/winograd_transforms.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {
namespace {

using namespace winograd;

template <size_t kTiling>
constexpr Matrices kMatrices = matrices(kTilings[kTiling]);
template <size_t kTiling>
constexpr Factors kInput = share_opposite_rows(kMatrices<kTiling>.input);
template <size_t kTiling>
constexpr Factors kFilter = share_opposite_rows(kMatrices<kTiling>.filter);
template <size_t kTiling>
constexpr Factors kOutput =
    share_opposite_rows(kMatrices<kTiling>.output.transposed()).transposed();

template <size_t kTiling>
constexpr Factors kOutputBackwards = kOutput<kTiling>.transposed();
template <size_t kTiling>
constexpr Factors kFilterBackwards = kFilter<kTiling>.transposed();

/// The term that a row's sum starts with: one that needs no multiplication, if there is one.
constexpr int leading_term(const Matrix& matrix, int row) {
  int leading = 0;
  for (int column = matrix.columns - 1; column >= 0; --column) {
    if (static_cast<float>(matrix.at[row][column]) == 1) return column;
    if (matrix.at[row][column] != 0) leading = column;
  }
  return leading;
}

/// Adds the terms from `kColumn` on to `sum`. Zeros cost nothing, and ones an addition.
template <const Factors& kFactors, Matrix Factors::*kMatrix, int kRow, int kColumn, class D,
          class V>
HWY_INLINE V add_terms(D d, const V* values, V sum) {
  if constexpr (kColumn == (kFactors.*kMatrix).columns) {
    return sum;
  } else {
    constexpr auto kFactor = static_cast<float>((kFactors.*kMatrix).at[kRow][kColumn]);
    if constexpr (kFactor == 0 || kColumn == leading_term(kFactors.*kMatrix, kRow)) {
    } else if constexpr (kFactor == 1) {
      sum = hn::Add(sum, values[kColumn]);
    } else if constexpr (kFactor == -1) {
      sum = hn::Sub(sum, values[kColumn]);
    } else {
      sum = hn::MulAdd(hn::Set(d, kFactor), values[kColumn], sum);
    }
    return add_terms<kFactors, kMatrix, kRow, kColumn + 1>(d, values, sum);
  }
}

template <const Factors& kFactors, Matrix Factors::*kMatrix, int kRow = 0, class D, class V>
HWY_INLINE void multiply(D d, const V* values, V* results) {
  if constexpr (kRow < (kFactors.*kMatrix).rows) {
    constexpr int kLeading = leading_term(kFactors.*kMatrix, kRow);
    constexpr auto kFactor = static_cast<float>((kFactors.*kMatrix).at[kRow][kLeading]);
    const V start =
        kFactor == 1 ? values[kLeading] : hn::Mul(hn::Set(d, kFactor), values[kLeading]);
    results[kRow] = add_terms<kFactors, kMatrix, kRow, 0>(d, values, start);
    multiply<kFactors, kMatrix, kRow + 1>(d, values, results);
  }
}

/// `Bias` is empty or one pointer, to values that are added to every result.
template <const Factors& kFactors, class From, class To, class... Bias>
void transform(From from, To to, int lines, int64_t channels, Bias... bias) {
  constexpr int kInputs = kFactors.first.columns;
  constexpr int kResults = kFactors.second.rows;
  for (int line = 0; line < lines; ++line) {
    const float* sources[kInputs];
    float* destinations[kResults];
    TRANSOM_UNROLL for (int i = 0; i < kInputs; ++i) sources[i] = from.at(line, i);
    TRANSOM_UNROLL for (int i = 0; i < kResults; ++i) destinations[i] = to.at(line, i);
    for_each_vector(channels, [&](auto d, int64_t channel) TRANSOM_VECTOR_LAMBDA {
      using V = hn::Vec<decltype(d)>;
      V inputs[kInputs];
      V shared[kFactors.first.rows];
      V results[kResults];
      TRANSOM_UNROLL for (int i = 0; i < kInputs; ++i) inputs[i] =
          hn::LoadU(d, sources[i] + channel);
      multiply<kFactors, &Factors::first>(d, inputs, shared);
      multiply<kFactors, &Factors::second>(d, shared, results);
      TRANSOM_UNROLL for (int i = 0; i < kResults; ++i) {
        ((results[i] = hn::Add(results[i], hn::LoadU(d, bias + channel))), ...);
      }
      TRANSOM_UNROLL for (int i = 0; i < kResults; ++i) {
        hn::StoreU(results[i], d, destinations[i] + channel);
      }
    });
  }
}

template <size_t... kTiling>
constexpr auto all_transforms(std::index_sequence<kTiling...> /*tilings*/) {
  using In = Grid<const float>;
  using Out = Grid<float>;
  return std::array{AxisTransforms{&transform<kInput<kTiling>, Scattered<const float>, Out>,
                                   &transform<kInput<kTiling>, In, Out>,
                                   &transform<kFilter<kTiling>, In, Out>,
                                   &transform<kOutput<kTiling>, In, Out>,
                                   &transform<kOutput<kTiling>, In, Scattered<float>, const float*>,
                                   &transform<kOutputBackwards<kTiling>, In, Out>,
                                   &transform<kFilterBackwards<kTiling>, In, Out>}...};
}

HWY_INLINE bool all_zero(const float* values, int64_t count) {
  bool zero = true;
  for_each_vector(count, [&](auto d, int64_t i) TRANSOM_VECTOR_LAMBDA {
    zero &= hn::AllTrue(d, hn::Eq(hn::LoadU(d, values + i), hn::Zero(d)));
  });
  return zero;
}

/// Needs at least a vector of channels. Those in the overlap of the last vector count twice, which
/// is close enough for an estimate.
void energies(const float* const* pixels, int64_t count, const float* scales, int64_t channels,
              float* energies) {
  const Floats d;
  constexpr int kAtOnce = 4;  // Independent sums, to hide the latency of each.
  for (int64_t first = 0; first < count; first += kAtOnce) {
    const float* values[kAtOnce];
    Vector sums[kAtOnce];
    TRANSOM_UNROLL for (int i = 0; i < kAtOnce; ++i) {
      values[i] = pixels[std::min(first + i, count - 1)];
      sums[i] = hn::Zero(d);
    }
    for (int64_t next = 0; next < channels; next += kLanes) {
      const int64_t channel = std::min(next, channels - kLanes);
      const Vector scale = hn::LoadU(d, scales + channel);
      TRANSOM_UNROLL for (int i = 0; i < kAtOnce; ++i) {
        const Vector scaled = hn::Mul(hn::LoadU(d, values[i] + channel), scale);
        sums[i] = hn::MulAdd(scaled, scaled, sums[i]);
      }
    }
    TRANSOM_UNROLL for (int i = 0; i < kAtOnce; ++i) {
      float energy = hn::GetLane(hn::SumOfLanes(d, sums[i]));
      if (energy < kFaintEnergy) energy = all_zero(values[i], channels) ? 0 : kFaintEnergy;
      energies[std::min(first + i, count - 1)] = energy;
    }
  }
}

float survey_weights(const float* weights, int64_t taps, int64_t rows, int64_t width,
                     int32_t* peaks) {
  const Floats d;
  const hn::RebindToSigned<Floats> bits;
  Vector squares = hn::Zero(d);
  for (int64_t row = 0; row < rows; ++row) {
    auto peak = hn::Set(bits, peaks[row]);
    Vector row_squares = hn::Zero(d);  // A chain of its own, which overlaps the next row's.
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t i = 0; i < width; i += kLanes) {
        const Vector values = hn::LoadU(d, weights + (tap * rows + row) * width + i);
        peak = hn::Max(peak, hn::BitCast(bits, hn::Abs(values)));
        row_squares = hn::MulAdd(values, values, row_squares);
      }
    }
    peaks[row] = hn::GetLane(hn::MaxOfLanes(bits, peak));
    squares = hn::Add(squares, row_squares);
  }
  return hn::GetLane(hn::SumOfLanes(d, squares));
}

}  // namespace

winograd::Kernels compiled_winograd_kernels() {
  return {all_transforms(std::make_index_sequence<kTilings.size()>()), &energies, &survey_weights};
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
transom::cpu::winograd::Kernels transom::cpu::winograd::kernels(int64_t target) {
  return TRANSOM_FOR_TARGET(target, compiled_winograd_kernels)();
}
#endif
