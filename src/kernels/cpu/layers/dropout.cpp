#include "kernels/cpu/chunks.hpp"
#include "kernels/cpu/instruction_set.hpp"
#include "kernels/cpu/layers/kernels.hpp"
#include "kernels/cpu/simd/targets.hpp"
#include "runtime/random.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/layers/dropout.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {

void drop_chunk(double rate, uint64_t key, int64_t count, const float* input, float* output) {
  // A draw has 24 bits, which compare correctly as signed numbers.
  const auto threshold = static_cast<int32_t>(rate * (1 << 24));
  const auto scale = static_cast<float>(rate < 1 ? 1 / (1 - rate) : 0);
  for_each_vector_once(count, [&](auto d, int64_t i) TRANSOM_VECTOR_LAMBDA {
    const hn::RebindToUnsigned<decltype(d)> words;
    const hn::RebindToSigned<decltype(d)> integers;
    // The multiplications and shifts of MurmurHash3's finaliser, with half of the key before each
    // round. Vectors have no 64-bit multiplication for `random_bits`.
    auto bits = hn::Iota(words, static_cast<uint32_t>(key + i));
    bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<16>(bits)), hn::Set(words, 0x85EBCA6BU));
    bits = hn::Add(bits, hn::Set(words, static_cast<uint32_t>(key >> 32)));
    bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<13>(bits)), hn::Set(words, 0xC2B2AE35U));
    bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<16>(bits)), hn::Set(words, 0x85EBCA6BU));
    const auto draw = hn::BitCast(integers, hn::ShiftRight<8>(bits));
    const auto dropped = hn::RebindMask(d, hn::Lt(draw, hn::Set(integers, threshold)));
    const auto kept = hn::Mul(hn::LoadU(d, input + i), hn::Set(d, scale));
    hn::StoreU(hn::IfThenZeroElse(dropped, kept), d, output + i);
  });
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::cpu {

void VectorKernels::drop(double rate, uint64_t seed, int64_t count, const float* input,
                         float* output) const {
  const auto kernel = TRANSOM_FOR_TARGET(chosen_target(), drop_chunk);
  Chunks(count, 1).run([&](int64_t chunk, int64_t first, int64_t size) {
    kernel(rate, random_bits(seed, chunk), size, input + first, output + first);
  });
}

}  // namespace transom::cpu
#endif
