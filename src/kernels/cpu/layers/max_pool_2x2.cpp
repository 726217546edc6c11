#include "kernels/cpu/chunks.hpp"
#include "kernels/cpu/instruction_set.hpp"
#include "kernels/cpu/layers/kernels.hpp"
#include "kernels/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/layers/max_pool_2x2.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {

/// One row of the output, from two of the input.
void pool_row(MaxPool2x2 pool, const float* input, float* output, uint8_t* corners) {
  const int64_t right = pool.channels;
  const int64_t down = pool.columns * right;
  for (int64_t column = 0; column < pool.columns / 2; ++column) {
    for_each_vector(pool.channels, [&](auto d, int64_t c) TRANSOM_VECTOR_LAMBDA {
      const hn::Rebind<uint8_t, decltype(d)> bytes;
      auto best = hn::LoadU(d, input + c);
      auto corner = hn::Zero(d);
      TRANSOM_UNROLL for (int next = 1; next < 4; ++next) {
        const auto value = hn::LoadU(d, input + c + next / 2 * down + next % 2 * right);
        corner = hn::IfThenElse(hn::Gt(value, best), hn::Set(d, next), corner);
        best = max_keeping_first(d, best, value);
      }
      if (pool.relu) {
        const auto blocked = hn::Le(best, hn::Zero(d));
        corner = hn::IfThenElse(blocked, hn::Set(d, MaxPool2x2::kNoCorner), corner);
        best = hn::IfThenZeroElse(blocked, best);
      }
      hn::StoreU(best, d, output + c);
      hn::StoreU(hn::DemoteTo(bytes, hn::NearestInt(corner)), bytes, corners + c);
    });
    input += 2 * right;
    output += right;
    corners += right;
  }
}

void pool_gradient_row(MaxPool2x2 pool, const float* from, const uint8_t* corners, float* to) {
  const int64_t right = pool.channels;
  const int64_t down = pool.columns * right;
  for (int64_t column = 0; column < pool.columns / 2; ++column) {
    for_each_vector(pool.channels, [&](auto d, int64_t c) TRANSOM_VECTOR_LAMBDA {
      const hn::Rebind<uint8_t, decltype(d)> bytes;
      const hn::RebindToSigned<decltype(d)> integers;
      const auto gradient = hn::LoadU(d, from + c);
      const auto winner = hn::PromoteTo(integers, hn::LoadU(bytes, corners + c));
      TRANSOM_UNROLL for (int corner = 0; corner < 4; ++corner) {
        const auto won = hn::RebindMask(d, hn::Eq(winner, hn::Set(integers, corner)));
        hn::StoreU(hn::IfThenElseZero(won, gradient), d,
                   to + c + corner / 2 * down + corner % 2 * right);
      }
    });
    to += 2 * right;
    from += right;
    corners += right;
  }
  if (pool.columns % 2 != 0) {
    std::fill_n(to, right, 0.0F);
    std::fill_n(to + down, right, 0.0F);
  }
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::cpu {
namespace {

/// Calls `body(input offset, output offset)` for each row of the output.
template <class Body>
void for_each_output_row(const MaxPool2x2& pool, const Body& body) {
  const int64_t rows = pool.rows / 2;
  const int64_t line = pool.columns * pool.channels;
  Chunks(pool.images * rows, 2 * line).run([&](int64_t, int64_t first, int64_t count) {
    for (int64_t row = first; row < first + count; ++row) {
      body((row / rows * pool.rows + row % rows * 2) * line,
           row * (pool.columns / 2) * pool.channels);
    }
  });
}

}  // namespace

void VectorKernels::max_pool_2x2(const MaxPool2x2& pool, const float* input, float* output,
                                 uint8_t* corners) const {
  const auto kernel = TRANSOM_FOR_TARGET(chosen_target(), pool_row);
  for_each_output_row(pool, [&](int64_t large, int64_t small) {
    kernel(pool, input + large, output + small, corners + small);
  });
}

void VectorKernels::max_pool_2x2_gradient(const MaxPool2x2& pool, const float* output_gradient,
                                          const uint8_t* corners, float* input_gradient) const {
  const auto kernel = TRANSOM_FOR_TARGET(chosen_target(), pool_gradient_row);
  for_each_output_row(pool, [&](int64_t large, int64_t small) {
    kernel(pool, output_gradient + small, corners + small, input_gradient + large);
  });
  if (pool.rows % 2 == 0) return;
  const int64_t line = pool.columns * pool.channels;
  for (int64_t image = 1; image <= pool.images; ++image) {
    std::fill_n(input_gradient + (image * pool.rows - 1) * line, line, 0.0F);
  }
}

}  // namespace transom::cpu
#endif
