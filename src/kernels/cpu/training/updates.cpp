#include "kernels/cpu/training/updates.hpp"

#include "kernels/cpu/chunks.hpp"
#include "kernels/cpu/instruction_set.hpp"
#include "kernels/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/training/updates.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {

void update_chunk(const Update& update, int64_t first, int64_t count) {
  const Update u = update;  // A copy, which the stores below cannot alias.
  for_each_vector_once(count, [&](auto d, int64_t offset) TRANSOM_VECTOR_LAMBDA {
    const int64_t i = first + offset;
    const auto value = hn::LoadU(d, u.values + i);
    auto gradient = hn::MulAdd(hn::Set(d, u.l2), value, hn::LoadU(d, u.gradients + i));
    if (u.l1 != 0) {
      const auto pull = hn::CopySignToAbs(hn::Set(d, u.l1), value);
      gradient = hn::Add(gradient, hn::IfThenZeroElse(hn::Eq(value, hn::Zero(d)), pull));
    }
    auto direction = hn::MulAdd(hn::Set(d, u.beta1), hn::LoadU(d, u.first_moments + i),
                                hn::Mul(hn::Set(d, u.gain1), gradient));
    hn::StoreU(direction, d, u.first_moments + i);
    if (u.second_moments != nullptr) {
      const auto square = hn::MulAdd(hn::Set(d, u.beta2), hn::LoadU(d, u.second_moments + i),
                                     hn::Mul(hn::Mul(hn::Set(d, u.gain2), gradient), gradient));
      hn::StoreU(square, d, u.second_moments + i);
      direction = hn::Div(direction, hn::Add(hn::Sqrt(square), hn::Set(d, u.epsilon)));
    }
    const auto shrunk = hn::Mul(value, hn::Set(d, u.shrink));
    hn::StoreU(hn::NegMulAdd(hn::Set(d, u.rate), direction, shrunk), d, u.values + i);
  });
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
void transom::cpu::apply(const Update& update) {
  const auto kernel = TRANSOM_FOR_TARGET(chosen_target(), update_chunk);
  Chunks(update.count, 1).run([&](int64_t, int64_t first, int64_t count) {
    kernel(update, first, count);
  });
}
#endif
