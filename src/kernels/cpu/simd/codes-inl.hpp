// How vector kernels read and make codes. Included once for each instruction set.
#if defined(TRANSOM_CODES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TRANSOM_CODES_INL
#undef TRANSOM_CODES_INL
#else
#define TRANSOM_CODES_INL
#endif

#include "kernels/cpu/simd/vectors-inl.hpp"
#include "kernels/integer_kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {

/// One code for each lane of `d`, less the zero point.
template <class D>
HWY_INLINE auto load_centred(D d, const uint8_t* codes, int32_t zero_point) {
  const hn::RebindToSigned<D> integers;
  const auto wide = hn::PromoteTo(integers, hn::LoadU(hn::Rebind<uint8_t, D>(), codes));
  return hn::ConvertTo(d, hn::Sub(wide, hn::Set(integers, zero_point)));
}

/// A `CodeRange`, ready for vectors.
class CodeMaker {
 public:
  HWY_INLINE explicit CodeMaker(const CodeRange& range)
      : min_(static_cast<float>(range.min - range.zero_point)),
        max_(static_cast<float>(range.max - range.zero_point)),
        offset_(range.zero_point - kWholeBits) {}

  /// A vector of uint8 with as many lanes as `values`.
  template <class D, class V>
  HWY_INLINE auto operator()(D d, V values) const {
    const hn::RebindToSigned<D> integers;
    const V clamped = hn::Min(max_of_numbers(hn::Set(d, min_), values), hn::Set(d, max_));
    const auto rounded = hn::BitCast(integers, hn::Add(clamped, hn::Set(d, kWhole)));
    const auto codes = hn::Add(rounded, hn::Set(integers, offset_));
    return hn::U8FromU32(hn::BitCast(hn::RebindToUnsigned<D>(), codes));
  }

  template <class D, class V>
  HWY_INLINE void store(D d, V values, uint8_t* to) const {
    hn::StoreU((*this)(d, values), hn::Rebind<uint8_t, D>(), to);
  }

 private:
  // Floats near this one are whole numbers, so adding it rounds, and leaves the result in the low
  // bits. That takes one instruction everywhere.
  static constexpr float kWhole = 0x1.8p23F;
  static constexpr int32_t kWholeBits = 0x4B400000;

  float min_;
  float max_;
  int32_t offset_;
};

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
