#include "kernels/cpu/simd/winograd_transforms.hpp"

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
void transform(const From& source, const To& destination, int lines, int64_t channels,
               Bias... bias) {
  // Copies, which the stores below cannot alias.
  const From from = source;
  const To to = destination;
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

template <size_t kTiling>
constexpr AxisTransforms transforms_of() {
  using In = Grid<const float>;
  using Out = Grid<float>;
  AxisTransforms all{.gather_input = &transform<kInput<kTiling>, Gathered, Out>,
                     .filter = &transform<kFilter<kTiling>, In, Out>,
                     .scatter_output = &transform<kOutput<kTiling>, In, OutputRows, const float*>};
  if constexpr (!kTilings[kTiling].is_long) {
    all.input = &transform<kInput<kTiling>, In, Out>;
    all.output = &transform<kOutput<kTiling>, In, Out>;
    all.output_backwards = &transform<kOutputBackwards<kTiling>, In, Out>;
    all.filter_backwards = &transform<kFilterBackwards<kTiling>, In, Out>;
  }
  return all;
}

template <size_t... kTiling>
constexpr auto all_transforms(std::index_sequence<kTiling...> /*tilings*/) {
  return std::array{transforms_of<kTiling>()...};
}

}  // namespace

winograd::Kernels compiled_winograd_kernels() {
  return {all_transforms(std::make_index_sequence<kTilings.size()>())};
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
transom::cpu::winograd::Kernels transom::cpu::winograd::kernels(int64_t target) {
  return TRANSOM_FOR_TARGET(target, compiled_winograd_kernels)();
}
#endif
