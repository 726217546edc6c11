// How vector kernels read and write floats of 16 bits. Included once for each instruction set.
#if defined(TRANSOM_HALVES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TRANSOM_HALVES_INL
#undef TRANSOM_HALVES_INL
#else
#define TRANSOM_HALVES_INL
#endif

#include "kernels/cpu/simd/vectors-inl.hpp"
#include "transom/dtype.hpp"

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {

// Elsewhere Highway's emulation neither rounds nor keeps infinities.
inline constexpr bool kConvertsFloat16 =
    HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 ||
    (HWY_ARCH_ARM_A64 && kLanes > 1 && HWY_TARGET != HWY_EMU128);

/// `T` is the type of the lanes or, for lanes of float, `Float16` or `BFloat16`.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_widened(D d, const T* from) {
  if constexpr (std::is_same_v<T, hn::TFromD<D>>) {
    return hn::LoadU(d, from);
  } else if constexpr (std::is_same_v<T, Float16> && !kConvertsFloat16) {
    float values[hn::MaxLanes(D())];
    for (size_t i = 0; i < hn::Lanes(d); ++i) values[i] = from[i];
    return hn::LoadU(d, values);
  } else {
    const auto bits = hn::LoadU(hn::Rebind<uint16_t, D>(), &from->bits);
    if constexpr (std::is_same_v<T, Float16>) {
      return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), bits));
    } else {
      return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), bits)));
    }
  }
}

/// Rounds to the nearest, and a half to the even neighbour.
template <class D, class T>
HWY_INLINE void store_narrowed(hn::Vec<D> values, D d, T* to) {
  const hn::Rebind<uint16_t, D> halves;
  if constexpr (std::is_same_v<T, hn::TFromD<D>>) {
    hn::StoreU(values, d, to);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    const hn::RebindToUnsigned<D> words;
    const auto bits = hn::BitCast(words, values);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
    const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(words, 0x7FFF)), odd));
    const auto kept =
        hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(values)), hn::Set(words, 0x7FC0), rounded);
    hn::StoreU(hn::DemoteTo(halves, hn::BitCast(hn::RebindToSigned<D>(), kept)), halves, &to->bits);
  } else if constexpr (kConvertsFloat16) {
    const auto narrow = hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), values);
    hn::StoreU(hn::BitCast(halves, narrow), halves, &to->bits);
  } else {
    float lanes[hn::MaxLanes(D())];
    hn::StoreU(values, d, lanes);
    for (size_t i = 0; i < hn::Lanes(d); ++i) to[i] = Float16(lanes[i]);
  }
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
