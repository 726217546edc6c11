// Loops over runs of any length, which touch nothing outside them. Included once for each
// instruction set, hence the toggling guard.
#if defined(TRANSOM_RUNS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TRANSOM_RUNS_INL
#undef TRANSOM_RUNS_INL
#else
#define TRANSOM_RUNS_INL
#endif

#include "kernels/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {

/// What is kept for each of this many columns stays in the first-level cache.
inline constexpr int64_t kColumnsAtOnce = 512;

/// Calls `body` with the tag of a wide vector that has no more lanes than `count`.
template <class Body>
HWY_INLINE void with_lanes_for(int64_t count, const Body& body) {
  if (count >= kLanes) return body(Floats());
  if constexpr (kLanes > 4) {
    if (count >= 4) return body(hn::CappedTag<float, 4>());
  }
  body(hn::CappedTag<float, 1>());
}

/// Calls `body(own, i)` on vectors that cover [0, count), which is at least one. The last may
/// overlap the one before, so `i` is where a vector lies, and `own` where it would without that.
template <class D, class Body>
HWY_INLINE void for_each_place(D d, int64_t count, const Body& body) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  int64_t own = 0;
  for (; own + lanes < count; own += lanes) body(own, own);
  body(own, count - lanes);
}

/// A vector's worth of the elements of any run, from `first` on.
struct WholeVector {
  int64_t first;

  template <class T>
  HWY_INLINE auto load(const T* run) const {
    return hn::LoadU(hn::Rebind<T, Floats>(), run + first);
  }
  template <class V, class T>
  HWY_INLINE void store(V value, T* run) const {
    hn::StoreU(value, hn::Rebind<T, Floats>(), run + first);
  }
};

/// The same for fewer elements. The other lanes are loaded as 0.
struct PartialVector {
  int64_t first;
  size_t count;

  // Only AVX-512's masks are both fast and sure to touch nothing beyond them.
  template <class T>
  HWY_INLINE auto load(const T* run) const {
    const hn::Rebind<T, Floats> d;
    if constexpr (HWY_TARGET == HWY_AVX3)
      return hn::MaskedLoad(hn::FirstN(d, count), d, run + first);
    HWY_ALIGN T lanes[kLanes] = {};
    std::memcpy(lanes, run + first, count * sizeof(T));
    return hn::Load(d, lanes);
  }
  template <class V, class T>
  HWY_INLINE void store(V value, T* run) const {
    const hn::Rebind<T, Floats> d;
    if constexpr (HWY_TARGET == HWY_AVX3)
      return hn::BlendedStore(value, hn::FirstN(d, count), d, run + first);
    HWY_ALIGN T lanes[kLanes];
    hn::Store(value, d, lanes);
    std::memcpy(run + first, lanes, count * sizeof(T));
  }
};

/// Calls `body(part)` on such vectors, which cover [0, count) once. So it may work in place.
template <class Body>
HWY_INLINE void for_each_part(int64_t count, const Body& body) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) body(WholeVector{first});
  if (first < count) body(PartialVector{first, static_cast<size_t>(count - first)});
}

template <class D, class Join>
HWY_INLINE float join_lanes(D /*d*/, hn::Vec<D> x, const Join& join) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::GetLane(x);
  } else {
    // Found through their arguments, as a target with one lane has no halves.
    const hn::Half<D> half;
    return join_lanes(half, join(half, LowerHalf(half, x), UpperHalf(half, x)), join);
  }
}

/// Joins the `count` floats that `load(i)` gives a vector at a time. It may load one twice, but
/// then takes `neutral` for it.
template <class D, class Join, class Load>
HWY_INLINE float join_run(D d, int64_t count, float neutral, const Join& join, const Load& load) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t whole = (count - 1) / lanes * lanes;
  auto joined = hn::IfThenElse(hn::FirstN(d, whole + lanes - count), hn::Set(d, neutral),
                               load(count - lanes));
  int64_t i = 0;
  // Four vectors are joined apart, so that a long run does not wait for each in turn.
  for (; i + 4 * lanes <= whole; i += 4 * lanes) {
    joined = join(d, joined,
                  join(d, join(d, load(i), load(i + lanes)),
                       join(d, load(i + 2 * lanes), load(i + 3 * lanes))));
  }
  for (; i < whole; i += lanes) joined = join(d, joined, load(i));
  return join_lanes(d, joined, join);
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
