// What all vector kernels share. Included once for each instruction set, hence the toggling guard.
#if defined(TRANSOM_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TRANSOM_VECTORS_INL
#undef TRANSOM_VECTORS_INL
#else
#define TRANSOM_VECTORS_INL
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "runtime/poison.hpp"

// Unrolls a loop of constant length completely, so that arrays of vectors live in registers. With a
// sanitizer's checks around every load, that would take minutes to compile.
#ifdef TRANSOM_ADDRESS_SANITIZER
#define TRANSOM_UNROLL
#else
#define TRANSOM_UNROLL _Pragma("GCC unroll 32")
#endif
// Marks a lambda that handles vectors: it must share its caller's instruction set and registers.
#define TRANSOM_VECTOR_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr int kLanes = HWY_LANES(float);
inline constexpr int kRegisters = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;
/// The vectors in a row of a panel of weights.
inline constexpr int kPanelVectors = kRegisters / 8;
inline constexpr int kLineFloats = 16;

/// Fetches a line into the second-level cache, and leaves the first to the work at hand.
HWY_INLINE void prefetch_outer(const void* address) {
  __builtin_prefetch(address, /*write=*/0, /*locality=*/2);
}

/// GCC would otherwise load a value again for each multiply-add that uses it.
template <class V>
HWY_INLINE V kept_in_register(V value) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  auto raw = value.raw;  // With the member itself, GCC writes the struct to the stack.
  asm("" : "+v"(raw));
  return V{raw};
#else
  return value;
#endif
}

/// Keeps the compiler from turning a running pointer into a base and an index. On Intel's CPUs, a
/// multiply-add that reads through those is two operations.
template <class T>
HWY_INLINE void keep_pointer(const T*& pointer) {
  asm("" : "+r"(pointer));
}

/// A bit for each lane.
template <class D, class Mask>
HWY_INLINE uint64_t mask_bits(D d, Mask mask) {
  uint8_t bytes[8] = {};
  hn::StoreMaskBits(d, mask, bytes);
  uint16_t bits = 0;
  std::memcpy(&bits, bytes, sizeof bits);
  return bits;
}

/// Calls `body(tag, i)` on vectors that cover [0, count), which is at least one. The last may
/// overlap the one before, so `body` must not read what it writes.
template <class T = float, class Body>
HWY_INLINE void for_each_whole_vector(int64_t count, const Body& body) {
  constexpr int64_t kWidth = HWY_LANES(T);
  const int64_t last = count - kWidth;
  for (int64_t i = 0; i < count; i += kWidth) body(hn::ScalableTag<T>(), i < last ? i : last);
}

/// The same for any count. It touches nothing outside that.
template <class T = float, class Body>
HWY_INLINE void for_each_vector(int64_t count, const Body& body) {
  constexpr int64_t kWidth = HWY_LANES(T);
  if (HWY_UNLIKELY(count < kWidth)) {
    for (int64_t i = 0; i < count; ++i) body(hn::CappedTag<T, 1>(), i);
    return;
  }
  for_each_whole_vector<T>(count, body);
}

/// The same without overlap, for a `body` that works in place.
template <class Body>
HWY_INLINE void for_each_vector_once(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(Floats(), i);
  for (; i < count; ++i) body(hn::CappedTag<float, 1>(), i);
}

/// The maximum, where `earlier` wins a tie of -0 and +0 and stays if either is NaN.
template <class V>
HWY_INLINE V max_of_numbers(V earlier, V later) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Max(later, earlier);  // x86 returns its second operand in those cases.
#else
  return hn::IfThenElse(hn::Gt(later, earlier), later, earlier);
#endif
}

/// Keeps a NaN, which Min and Max drop on some instruction sets.
template <class D, class V>
HWY_INLINE V clamp(D d, V value, float min, float max) {
  value = max_of_numbers(value, hn::Set(d, min));
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Min(hn::Set(d, max), value);
#else
  return hn::IfThenElse(hn::Gt(value, hn::Set(d, max)), hn::Set(d, max), value);
#endif
}

/// The maximum as PyTorch defines it: as above, but a NaN in either wins.
template <class D, class V>
HWY_INLINE V max_keeping_first(D d, V earlier, V later) {
  if constexpr (std::is_floating_point_v<hn::TFromD<D>>) {
    // A mask of ones is itself a NaN.
    return hn::Or(max_of_numbers(earlier, later), hn::VecFromMask(d, hn::IsNaN(later)));
  } else {
    return hn::Max(earlier, later);
  }
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
