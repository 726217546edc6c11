#include "kernels/cpu/simd/conversions.hpp"

#include "kernels/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/conversions.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/codes-inl.hpp"
#include "kernels/cpu/simd/halves-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {
namespace {

/// Calls `body(tag, to, from, operand)` on vectors of `Lane`. A run ends with an overlapping one,
/// unless `body` may work in place. Short runs, such as the rows of a small map, take short ones.
template <class Lane, class To, class From, bool kInPlace = false, class Body>
HWY_INLINE void for_each_piece(const Runs& runs, const Body body) {
  const Runs r = runs;  // A copy, which the stores below cannot alias.
  const int64_t count = r.inner.size;
  const bool dense = r.inner.strides == std::array<int64_t, 3>{1, 1, 1};
  for (int64_t row = 0; row < r.outer.size; ++row) {
    To* to = static_cast<To*>(r.to) + row * r.outer.strides[0];
    const From* from = static_cast<const From*>(r.from) + row * r.outer.strides[1];
    const From* operand = static_cast<const From*>(r.operand) + row * r.outer.strides[2];
    int64_t done = 0;
    const auto in_vectors = [&](auto d) TRANSOM_VECTOR_LAMBDA {
      constexpr int64_t kWidth = hn::MaxLanes(decltype(d)());
      for (; done + kWidth <= count; done += kWidth)
        body(d, to + done, from + done, operand + done);
      if (!kInPlace && done < count && count >= kWidth) {
        body(d, to + count - kWidth, from + count - kWidth, operand + count - kWidth);
        done = count;
      }
    };
    if (dense) {
      in_vectors(hn::ScalableTag<Lane>());
      in_vectors(hn::CappedTag<Lane, 16 / sizeof(Lane)>());
    }
    for (; done < count; ++done) {
      body(hn::CappedTag<Lane, 1>(), to + done * r.inner.strides[0],
           from + done * r.inner.strides[1], operand + done * r.inner.strides[2]);
    }
  }
}

template <class To, class From>
void convert(const Runs& runs) {
  for_each_piece<float, To, From>(
      runs, [](auto d, To* to, const From* from, auto)
                TRANSOM_VECTOR_LAMBDA { store_narrowed(load_widened(d, from), d, to); });
}

void quantise(const Runs& runs, Quantisation q) {
  const CodeMaker codes({q.zero_point});
  for_each_piece<float, uint8_t, float>(
      runs, [=](auto d, uint8_t* to, const float* from, auto) TRANSOM_VECTOR_LAMBDA {
        codes.store(d, hn::Div(hn::LoadU(d, from), hn::Set(d, q.scale)), to);
      });
}

void dequantise(const Runs& runs, Quantisation q) {
  for_each_piece<float, float, uint8_t>(
      runs, [=](auto d, float* to, const uint8_t* from, auto) TRANSOM_VECTOR_LAMBDA {
        hn::StoreU(hn::Mul(load_centred(d, from, q.zero_point), hn::Set(d, q.scale)), d, to);
      });
}

void look_up(const Runs& runs, const uint8_t* table) {
  for_each_piece<uint8_t, uint8_t, uint8_t, true>(
      runs, [=](auto d, uint8_t* to, const uint8_t* from, auto) TRANSOM_VECTOR_LAMBDA {
        if constexpr (hn::MaxLanes(decltype(d)()) < 32) {
          for (size_t i = 0; i < hn::Lanes(d); ++i) to[i] = table[from[i]];
        } else {
          // A shuffle looks up 16 entries, and gives 0 for an index with its high bit set. The
          // saturating sum sets that bit for every code outside those entries.
          auto codes = hn::LoadU(d, from);
          auto found = hn::Zero(d);
          TRANSOM_UNROLL for (int first = 0; first < 256; first += 16) {
            const auto indices = hn::SaturatedAdd(codes, hn::Set(d, 0x70));
            found =
                hn::Or(found, hn::TableLookupBytesOr0(hn::LoadDup128(d, table + first), indices));
            codes = hn::Sub(codes, hn::Set(d, 16));
          }
          hn::StoreU(found, d, to);
        }
      });
}

template <bool kAdds>
void combine(const Runs& runs, const CodeStep& step) {
  const CodeMaker codes(step.range);
  const Quantisation own{step.factor, step.zero_point};
  const Quantisation other{step.operand_factor, step.operand_zero_point};
  for_each_piece<float, uint8_t, uint8_t, true>(
      runs,
      [=](auto d, uint8_t* to, const uint8_t* from, const uint8_t* operand) TRANSOM_VECTOR_LAMBDA {
        const auto a = load_centred(d, from, own.zero_point);
        const auto b = load_centred(d, operand, other.zero_point);
        const auto factor = hn::Set(d, own.scale);
        codes.store(d,
                    kAdds ? hn::Add(hn::Mul(a, factor), hn::Mul(b, hn::Set(d, other.scale)))
                          : hn::Mul(hn::Mul(a, b), factor),
                    to);
      });
}

void apply(const Runs& runs, const CodeStep& step) {
  if (!step.has_operand()) return look_up(runs, step.table.data());
  step.kind == CodeStep::Kind::add ? combine<true>(runs, step) : combine<false>(runs, step);
}

void centre(const Runs& runs, int32_t zero_point) {
  for_each_piece<int16_t, int16_t, uint8_t>(
      runs, [=](auto d, int16_t* to, const uint8_t* from, auto) TRANSOM_VECTOR_LAMBDA {
        const auto codes = hn::PromoteTo(d, hn::LoadU(hn::Rebind<uint8_t, decltype(d)>(), from));
        hn::StoreU(hn::Sub(codes, hn::Set(d, static_cast<int16_t>(zero_point))), d, to);
      });
}

void accumulate(const Runs& runs) {
  for_each_piece<int32_t, int32_t, uint8_t, true>(
      runs, [](auto d, int32_t* to, const uint8_t* from, auto) TRANSOM_VECTOR_LAMBDA {
        const auto codes = hn::PromoteTo(d, hn::LoadU(hn::Rebind<uint8_t, decltype(d)>(), from));
        hn::StoreU(hn::Add(hn::LoadU(d, to), codes), d, to);
      });
}

}  // namespace

ConversionKernels compiled_conversion_kernels() {
  return {&convert<float, Float16>,
          &convert<float, BFloat16>,
          &convert<Float16, float>,
          &convert<BFloat16, float>,
          &quantise,
          &dequantise,
          &apply,
          &centre,
          &accumulate};
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
transom::cpu::ConversionKernels transom::cpu::conversion_kernels(int64_t target) {
  return TRANSOM_FOR_TARGET(target, compiled_conversion_kernels)();
}
#endif
