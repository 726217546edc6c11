// Multiplies the words of two vectors and adds them to sums. Included once for each instruction
// set.
//
// Highway 1.0.3 has no dot product of bytes. The instructions are written out, and used only on a
// CPU that has them, which spares compiling every kernel for one more target.
#if defined(TRANSOM_DOT_PRODUCTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TRANSOM_DOT_PRODUCTS_INL
#undef TRANSOM_DOT_PRODUCTS_INL
#else
#define TRANSOM_DOT_PRODUCTS_INL
#endif

#include "kernels/cpu/simd/vectors-inl.hpp"

#if HWY_ARCH_X86
#include <cpuid.h>
#elif HWY_ARCH_ARM_A64 && defined(__linux__)
#include <sys/auxv.h>
#endif

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {

using Words = hn::ScalableTag<int32_t>;
using WordVector = hn::Vec<Words>;

/// Pairs of int16, on any CPU.
struct PairProduct {
  static HWY_INLINE WordVector add(WordVector sums, WordVector inputs, WordVector weights) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    // Given two instructions, GCC starts all of a tile's products first, and spills the sums.
    auto raw = sums.raw;
    decltype(raw) products;
    asm("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0"
        : "+v"(raw), "=&v"(products)
        : "v"(inputs.raw), "v"(weights.raw));
    return WordVector{raw};
#elif HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
    const hn::Repartition<int16_t, Words> pairs;
    // On x86 all products go to the first of the two sums.
    WordVector unused = hn::Zero(Words());
    return kept_in_register(hn::ReorderWidenMulAccumulate(
        Words(), hn::BitCast(pairs, inputs), hn::BitCast(pairs, weights), sums, unused));
#else
    const auto low = [](WordVector words) TRANSOM_VECTOR_LAMBDA {
      return hn::ShiftRight<16>(hn::ShiftLeft<16>(words));
    };
    const WordVector high = hn::Mul(hn::ShiftRight<16>(inputs), hn::ShiftRight<16>(weights));
    return hn::Add(hn::Add(sums, hn::Mul(low(inputs), low(weights))), high);
#endif
  }
};

#undef TRANSOM_DOT_PRODUCT
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2

// VNNI has one encoding for AVX-512, and another for CPUs without that.
#if HWY_TARGET == HWY_AVX3
#define TRANSOM_DOT_PRODUCT(name) name " %2, %1, %0"
inline bool has_dot_product() {
  return __builtin_cpu_supports("avx512vnni");
}
#else
#define TRANSOM_DOT_PRODUCT(name) "%{vex%} " name " %2, %1, %0"
inline bool has_dot_product() {
  constexpr unsigned kAvxVnni = 1 << 4;
  unsigned features = 0;
  unsigned other = 0;
  return __get_cpuid_count(7, 1, &features, &other, &other, &other) != 0 &&
         (features & kAvxVnni) != 0;
}
#endif

struct PairDotProduct {
  static HWY_INLINE WordVector add(WordVector sums, WordVector inputs, WordVector weights) {
    auto raw = sums.raw;
    asm(TRANSOM_DOT_PRODUCT("vpdpwssd") : "+v"(raw) : "v"(inputs.raw), "v"(weights.raw));
    return WordVector{raw};
  }
};

struct ByteDotProduct {
  static constexpr int32_t kOffset = 0;
  static HWY_INLINE WordVector add(WordVector sums, WordVector inputs, WordVector weights) {
    auto raw = sums.raw;
    asm(TRANSOM_DOT_PRODUCT("vpdpbusd") : "+v"(raw) : "v"(inputs.raw), "v"(weights.raw));
    return WordVector{raw};
  }
};

#elif HWY_ARCH_ARM_A64 && defined(__linux__) && HWY_TARGET != HWY_EMU128 && HWY_TARGET != HWY_SCALAR

#define TRANSOM_DOT_PRODUCT(name) ".arch armv8.2-a+crypto+dotprod\n" name " %0.4s, %1.16b, %2.16b"
inline bool has_dot_product() {
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
}

using PairDotProduct = PairProduct;

/// Both sides are signed here, so the codes have their high bits flipped.
struct ByteDotProduct {
  static constexpr int32_t kOffset = 128;
  static HWY_INLINE WordVector add(WordVector sums, WordVector inputs, WordVector weights) {
    const WordVector flipped = hn::Xor(inputs, hn::Set(Words(), static_cast<int32_t>(0x80808080)));
    auto raw = sums.raw;
    asm(TRANSOM_DOT_PRODUCT("sdot") : "+w"(raw) : "w"(flipped.raw), "w"(weights.raw));
    return WordVector(raw);
  }
};

#endif

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
