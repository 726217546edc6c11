// Max pooling for training, which remembers each winner in a byte.

#include <array>

#include "kernels/cpu/chunks.hpp"
#include "kernels/cpu/instruction_set.hpp"
#include "kernels/cpu/layers/kernels.hpp"
#include "kernels/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/layers/small_max_pool.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/layers/column_affine-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {
namespace {

using Integers = hn::RebindToSigned<Floats>;

/// A pixel at the other end of one of a window's taps.
struct Link {
  int64_t offset;
  int32_t tap;
};
using Links = std::array<Link, SmallMaxPool::kMaxKernel * SmallMaxPool::kMaxKernel>;

/// The first and the end of the taps that lie inside the input.
HWY_INLINE std::pair<int64_t, int64_t> taps_inside(const Axis& axis, int64_t output) {
  const int64_t start = axis.position(output, 0);
  return {std::max<int64_t>(-start, 0), std::min(axis.kernel, axis.input - start)};
}

/// The outputs whose windows hold an input, as that moves along its axis.
struct Holders {
  int64_t begin = 0;
  int64_t end = 0;

  HWY_INLINE void move_to(const Axis& axis, int64_t input) {
    while (end < axis.output && axis.position(end, 0) <= input) ++end;
    while (begin < end && axis.position(begin, axis.kernel) <= input) ++begin;
  }
};

template <bool kNormalises>
void pool_row(const SmallMaxPool pool, const ColumnAffine map, int64_t line, const float* input,
              const PoolResults to) {
  const int64_t channels = pool.channels;
  const int64_t row = line % pool.height.output;
  const int64_t top = line / pool.height.output * pool.height.input + pool.height.position(row, 0);
  const auto [first_row, end_row] = taps_inside(pool.height, row);
  Links links;
  int count = 0;
  std::pair<int64_t, int64_t> listed;
  for (int64_t column = 0; column < pool.width.output; ++column) {
    const auto inside = taps_inside(pool.width, column);
    if (std::exchange(listed, inside) != inside) {
      count = 0;
      for (int64_t y = first_row; y < end_row; ++y) {
        for (int64_t x = inside.first; x < inside.second; ++x) {
          links[count++] = {((top + y) * pool.width.input + x) * channels,
                            static_cast<int32_t>(y * pool.width.kernel + x)};
        }
      }
    }
    const int64_t left = pool.width.position(column, 0) * channels;
    const int64_t at = (line * pool.width.output + column) * channels;
    for_each_part(channels, [&](auto part) TRANSOM_VECTOR_LAMBDA {
      const auto value_of = [&](Vector x) TRANSOM_VECTOR_LAMBDA {
        return kNormalises ? scale_and_shift(map, part, centre(map, part, x)) : x;
      };
      Vector source = part.load(input + (left + links[0].offset));
      Vector best = value_of(source);
      auto winner = hn::Set(Integers(), links[0].tap);
      for (int i = 1; i < count; ++i) {
        const Vector x = part.load(input + (left + links[i].offset));
        const Vector value = value_of(x);
        const auto wins = hn::Gt(value, best);
        winner = hn::IfThenElse(hn::RebindMask(Integers(), wins), hn::Set(Integers(), links[i].tap),
                                winner);
        source = hn::IfThenElse(wins, x, source);
        best = max_keeping_first(Floats(), best, value);
      }
      if (pool.relu) {
        const auto blocked = hn::Le(best, hn::Zero(Floats()));
        winner = hn::IfThenElse(hn::RebindMask(Integers(), blocked),
                                hn::Set(Integers(), SmallMaxPool::kNoWinner), winner);
        best = hn::IfThenZeroElse(blocked, best);
      }
      part.store(best, to.maxima + at);
      part.store(hn::DemoteTo(hn::Rebind<uint8_t, Floats>(), winner), to.winners + at);
      if constexpr (kNormalises) part.store(source, to.winning_inputs + at);
    });
  }
}

/// Each input gathers from its windows, so it is written once.
template <bool kNormalises>
void gradient_row(const SmallMaxPool pool, const NormGradient norm, int64_t line, const float* from,
                  const uint8_t* winners, float* to) {
  const int64_t channels = pool.channels;
  const int64_t row = line % pool.height.input;
  const int64_t top = line / pool.height.input * pool.height.output;
  const int64_t above = std::max<int64_t>(row - pool.height.kernel, 0) / pool.height.stride;
  Holders down{std::min(above, pool.height.output), std::min(above, pool.height.output)};
  down.move_to(pool.height, row);
  Holders across;
  Links links;
  for (int64_t column = 0; column < pool.width.input; ++column) {
    across.move_to(pool.width, column);
    int count = 0;
    for (int64_t y = down.begin; y < down.end; ++y) {
      for (int64_t x = across.begin; x < across.end; ++x) {
        links[count++] = {
            ((top + y) * pool.width.output + x) * channels,
            static_cast<int32_t>((row - pool.height.position(y, 0)) * pool.width.kernel + column -
                                 pool.width.position(x, 0))};
      }
    }
    const int64_t at = (line * pool.width.input + column) * channels;
    for_each_part(channels, [&](auto part) TRANSOM_VECTOR_LAMBDA {
      Vector sum = hn::Zero(Floats());
      for (int i = 0; i < count; ++i) {
        const auto won = hn::Eq(hn::PromoteTo(Integers(), part.load(winners + links[i].offset)),
                                hn::Set(Integers(), links[i].tap));
        sum = hn::Add(sum, hn::IfThenElseZero(hn::RebindMask(Floats(), won),
                                              part.load(from + links[i].offset)));
      }
      if constexpr (kNormalises)
        sum = input_gradient(norm, part, centre(norm.map, part, part.load(norm.input + at)), sum);
      part.store(sum, to + at);
    });
  }
}

}  // namespace

void pool_one_row(const SmallMaxPool& pool, const ColumnAffine* map, int64_t line,
                  const float* input, const PoolResults& to) {
  if (map != nullptr) return pool_row<true>(pool, *map, line, input, to);
  pool_row<false>(pool, {}, line, input, to);
}

void one_gradient_row(const SmallMaxPool& pool, const NormGradient* norm, int64_t line,
                      const float* from, const uint8_t* winners, float* to) {
  if (norm != nullptr) return gradient_row<true>(pool, *norm, line, from, winners, to);
  gradient_row<false>(pool, {}, line, from, winners, to);
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::cpu {

void VectorKernels::max_pool(const SmallMaxPool& pool, const ColumnAffine* before,
                             const float* input, const PoolResults& results) const {
  const auto kernel = TRANSOM_FOR_TARGET(chosen_target(), pool_one_row);
  Chunks(pool.images * pool.height.output, pool.height.kernel * pool.width.input * pool.channels)
      .run([&](int64_t, int64_t first, int64_t count) {
        for (int64_t line = first; line < first + count; ++line)
          kernel(pool, before, line, input, results);
      });
}

void VectorKernels::max_pool_gradient(const SmallMaxPool& pool, const NormGradient* before,
                                      const float* output_gradient, const uint8_t* winners,
                                      float* input_gradient) const {
  const auto kernel = TRANSOM_FOR_TARGET(chosen_target(), one_gradient_row);
  Chunks(pool.images * pool.height.input, pool.width.input * pool.channels)
      .run([&](int64_t, int64_t first, int64_t count) {
        for (int64_t line = first; line < first + count; ++line)
          kernel(pool, before, line, output_gradient, winners, input_gradient);
      });
}

}  // namespace transom::cpu
#endif
