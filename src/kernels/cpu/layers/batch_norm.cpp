#include "kernels/cpu/chunks.hpp"
#include "kernels/cpu/instruction_set.hpp"
#include "kernels/cpu/layers/kernels.hpp"
#include "kernels/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/layers/batch_norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {

/// Adds up two sums for each column: `add(tag, column, element, first, second)` adds an element's
/// terms to them. The sums of four rows at a time stay in registers.
template <class Add>
HWY_INLINE void sum_columns(int64_t rows, int64_t channels, float* sums, const Add& add) {
  constexpr int kRows = 4;
  const auto add_rows = [&](int64_t row, auto count) TRANSOM_VECTOR_LAMBDA {
    for_each_vector_once(channels, [&](auto d, int64_t c) TRANSOM_VECTOR_LAMBDA {
      auto first = hn::LoadU(d, sums + c);
      auto second = hn::LoadU(d, sums + channels + c);
      TRANSOM_UNROLL for (int i = 0; i < decltype(count)::value; ++i) {
        add(d, c, (row + i) * channels + c, first, second);
      }
      hn::StoreU(first, d, sums + c);
      hn::StoreU(second, d, sums + channels + c);
    });
  };
  std::fill_n(sums, 2 * channels, 0.0F);
  int64_t row = 0;
  for (; row + kRows <= rows; row += kRows) add_rows(row, std::integral_constant<int, kRows>());
  for (; row < rows; ++row) add_rows(row, std::integral_constant<int, 1>());
}

template <class D, class V>
HWY_INLINE V mapped(D d, const ColumnAffine& map, int64_t channel, V centred) {
  return hn::MulAdd(centred, hn::LoadU(d, map.scale + channel), hn::LoadU(d, map.shift + channel));
}

/// `value`, or 0 where the ReLU blocks. Working the output out again costs less than reading it.
template <class D, class V>
HWY_INLINE V unless_blocked(D d, const ColumnAffine& map, int64_t channel, V centred, V value) {
  if (!map.relu) return value;
  return hn::IfThenZeroElse(hn::Le(mapped(d, map, channel, centred), hn::Zero(d)), value);
}

void normalise_rows(ColumnAffine map, int64_t rows, const float* input, float* output) {
  for (; rows > 0; --rows, input += map.channels, output += map.channels) {
    for_each_vector(map.channels, [&](auto d, int64_t c) TRANSOM_VECTOR_LAMBDA {
      const auto centred = hn::Sub(hn::LoadU(d, input + c), hn::LoadU(d, map.mean + c));
      hn::StoreU(unless_blocked(d, map, c, centred, mapped(d, map, c, centred)), d, output + c);
    });
  }
}

/// The sums of the gradient, and of the gradient times `x - mean`.
void gradient_sums(ColumnAffine map, int64_t rows, const float* input, const float* gradients,
                   float* sums) {
  sum_columns(rows, map.channels, sums,
              [=](auto d, int64_t c, int64_t i, auto& sum, auto& products) TRANSOM_VECTOR_LAMBDA {
                const auto centred = hn::Sub(hn::LoadU(d, input + i), hn::LoadU(d, map.mean + c));
                const auto gradient =
                    unless_blocked(d, map, c, centred, hn::LoadU(d, gradients + i));
                sum = hn::Add(sum, gradient);
                products = hn::MulAdd(gradient, centred, products);
              });
}

/// Takes from the gradient its straight-line fit to the input: `line` has the intercepts, then the
/// slopes.
void input_gradient_rows(ColumnAffine map, int64_t rows, const float* input, const float* from,
                         const float* line, float* to) {
  const int64_t channels = map.channels;
  for (; rows > 0; --rows, input += channels, from += channels, to += channels) {
    for_each_vector(channels, [&](auto d, int64_t c) TRANSOM_VECTOR_LAMBDA {
      const auto centred = hn::Sub(hn::LoadU(d, input + c), hn::LoadU(d, map.mean + c));
      const auto gradient = unless_blocked(d, map, c, centred, hn::LoadU(d, from + c));
      const auto fit =
          hn::MulAdd(centred, hn::LoadU(d, line + channels + c), hn::LoadU(d, line + c));
      hn::StoreU(hn::Mul(hn::Sub(gradient, fit), hn::LoadU(d, map.scale + c)), d, to + c);
    });
  }
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::cpu {
namespace {

/// Two rows of sums for each chunk, on cache lines of their own.
class PartialSums {
 public:
  PartialSums(int64_t chunks, int64_t channels, Workspace& workspace)
      : chunks_(chunks),
        stride_(round_up(2 * channels, 16)),
        sums_(reinterpret_cast<float*>(workspace.reserve(chunks * stride_ * sizeof(float)))) {}

  float* of(int64_t chunk) const { return sums_ + chunk * stride_; }
  double total(int64_t column) const {
    double sum = 0;
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) sum += of(chunk)[column];
    return sum;
  }

 private:
  int64_t chunks_;
  int64_t stride_;
  float* sums_;
};

}  // namespace

void VectorKernels::normalise(const ColumnAffine& map, const float* input, float* output) const {
  const auto kernel = TRANSOM_FOR_TARGET(chosen_target(), normalise_rows);
  Chunks(map.rows, map.channels).run([&](int64_t, int64_t first, int64_t count) {
    kernel(map, count, input + first * map.channels, output + first * map.channels);
  });
}

void VectorKernels::normalisation_gradient(const ColumnAffine& map, const float* inverse_deviation,
                                           const float* input, const float* output_gradient,
                                           float* input_gradient, float* weight_gradient,
                                           float* bias_gradient, Workspace& workspace) const {
  const auto sum_kernel = TRANSOM_FOR_TARGET(chosen_target(), gradient_sums);
  const auto input_kernel = TRANSOM_FOR_TARGET(chosen_target(), input_gradient_rows);
  const int64_t channels = map.channels;
  const Chunks chunks(map.rows, channels);
  const PartialSums sums(chunks.count(), channels, workspace);
  chunks.run([&](int64_t chunk, int64_t first, int64_t count) {
    const int64_t at = first * channels;
    sum_kernel(map, count, input + at, output_gradient + at, sums.of(chunk));
  });
  float* line = sums.of(0);
  for (int64_t c = 0; c < channels; ++c) {
    const auto of_bias = static_cast<float>(sums.total(c));
    const auto of_weight = static_cast<float>(sums.total(channels + c) * inverse_deviation[c]);
    if (bias_gradient != nullptr) bias_gradient[c] = of_bias;
    if (weight_gradient != nullptr) weight_gradient[c] = of_weight;
    line[c] = of_bias / map.rows;
    line[channels + c] = of_weight * inverse_deviation[c] / map.rows;
  }
  if (input_gradient == nullptr) return;
  chunks.run([&](int64_t, int64_t first, int64_t count) {
    const int64_t at = first * channels;
    input_kernel(map, count, input + at, output_gradient + at, line, input_gradient + at);
  });
}

}  // namespace transom::cpu
#endif
