// A batch norm on one vector of channels. Included once for each instruction set, hence the
// toggling guard.
#if defined(TRANSOM_COLUMN_AFFINE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TRANSOM_COLUMN_AFFINE_INL
#undef TRANSOM_COLUMN_AFFINE_INL
#else
#define TRANSOM_COLUMN_AFFINE_INL
#endif

#include "kernels/cpu/layers/runs-inl.hpp"
#include "kernels/layer_kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {

template <class Part>
HWY_INLINE Vector centre(const ColumnAffine& map, Part part, Vector x) {
  return hn::Sub(x, part.load(map.mean));
}

template <class Part>
HWY_INLINE Vector scale_and_shift(const ColumnAffine& map, Part part, Vector centred) {
  return hn::MulAdd(centred, part.load(map.scale), part.load(map.shift));
}

template <class Part>
HWY_INLINE Vector input_gradient(const NormGradient& norm, Part part, Vector centred,
                                 Vector gradient) {
  const Vector fit = hn::MulAdd(centred, part.load(norm.slope), part.load(norm.intercept));
  return hn::Mul(hn::Sub(gradient, fit), part.load(norm.map.scale));
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
