// The activations on vectors. Included once for each instruction set, hence the toggling guard.
#if defined(TRANSOM_ACTIVATIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TRANSOM_ACTIVATIONS_INL
#undef TRANSOM_ACTIVATIONS_INL
#else
#define TRANSOM_ACTIVATIONS_INL
#endif

#include <limits>
#include <numbers>

#include "kernels/cpu/simd/vectors-inl.hpp"
// After the target is set up.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vector all(float value) {
  return hn::Set(Floats(), value);
}

/// Written with comparisons, because Min and Max drop a NaN on some instruction sets.
HWY_INLINE Vector clip(Vector x, float min, float max) {
  x = hn::IfThenElse(hn::Lt(x, all(min)), all(min), x);
  return hn::IfThenElse(hn::Gt(x, all(max)), all(max), x);
}

HWY_INLINE Vector where_negative(Vector x, Vector replacement) {
  return hn::IfThenElse(hn::Lt(x, all(0)), replacement, x);
}

// Highway's functions hold for a range of arguments. These extend them to all floats.

HWY_INLINE Vector exponential(Vector x) {
  constexpr float kOverflows = 89;
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(Floats(), hn::Min(x, all(kOverflows))));
}

HWY_INLINE Vector hyperbolic_tangent(Vector x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(Floats(), x));
}

HWY_INLINE Vector logarithm(Vector x) {
  const auto is_regular = hn::And(hn::Gt(x, all(0)), hn::Lt(x, all(kInfinity)));
  // The root of +inf, of NaN and of a negative number is their logarithm too.
  const Vector special = hn::IfThenElse(hn::Eq(x, all(0)), all(-kInfinity), hn::Sqrt(x));
  return hn::IfThenElse(is_regular, hn::Log(Floats(), x), special);
}

/// 1 + exp(-x), within 2e-7 of itself, in half the instructions of `exponential`. The 1 hides an
/// underflow, and the result overflows a little early, where a sigmoid is below 1e-38.
HWY_INLINE Vector sigmoid_denominator(Vector x) {
  // Adding this leaves a whole number, with the bias of an exponent, in a float's lowest bits.
  constexpr float kRounder = 0x1.8p23F + 127;
  // The first part of ln 2 has few enough bits for its multiples to be exact.
  constexpr float kLn2High = 0x1.62e4p-1F;
  constexpr float kLn2Low = std::numbers::ln2 - kLn2High;
  x = clamp(Floats(), x, -88.5F, 87);
  const Vector rounded = hn::NegMulAdd(x, all(std::numbers::log2e_v<float>), all(kRounder));
  const Vector exponent = hn::Sub(rounded, all(kRounder));
  const Vector rest = hn::MulAdd(exponent, all(kLn2Low), hn::MulAdd(exponent, all(kLn2High), x));
  // The polynomial with the least relative error to exp(-rest), for |rest| up to ln(2) / 2.
  Vector sum = all(-0.00829030621F);
  TRANSOM_UNROLL for (const float term : {0.0418979761F, -0.166676366F, 0.499991492F, -0.999999707F,
                                          1.0F}) sum = hn::MulAdd(sum, rest, all(term));
  const hn::RebindToUnsigned<Floats> words;
  return hn::MulAdd(sum, hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(words, rounded))),
                    all(1));
}

HWY_INLINE Vector sigmoid(Vector x) {
  return hn::Div(all(1), sigmoid_denominator(x));
}

HWY_INLINE Vector softplus(Vector x) {
  const Vector rest = hn::Log1p(Floats(), exponential(hn::Neg(hn::Abs(x))));
  return hn::Add(clip(x, 0, kInfinity), rest);
}

/// erfc(|x|) within 1.5e-7: formula 7.1.26 of Abramowitz and Stegun.
HWY_INLINE Vector erf_tail(Vector x) {
  const Vector t = hn::Div(all(1), hn::MulAdd(all(0.3275911F), hn::Abs(x), all(1)));
  Vector sum = all(1.061405429F);
  TRANSOM_UNROLL for (const float term :
                      {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    sum = hn::MulAdd(sum, t, all(term));
  }
  return hn::Mul(hn::Mul(sum, t), exponential(hn::Neg(hn::Mul(x, x))));
}

HWY_INLINE Vector error_function(Vector x) {
  // Near 0 the tail's error would swamp the value; here four terms of the series reach 1e-7 of it.
  constexpr float kSeriesReach = 0.25F;
  const Vector square = hn::Mul(x, x);
  Vector series = all(-1.0F / 42);
  for (const float term : {1.0F / 10, -1.0F / 3, 1.0F})
    series = hn::MulAdd(series, square, all(term));
  series = hn::Mul(series, hn::Mul(x, all(2 * std::numbers::inv_sqrtpi_v<float>)));
  return hn::IfThenElse(hn::Lt(hn::Abs(x), all(kSeriesReach)), series,
                        hn::CopySign(hn::Sub(all(1), erf_tail(x)), x));
}

HWY_INLINE Vector normal_distribution(Vector x) {
  const Vector tail =
      hn::Mul(all(0.5F), erf_tail(hn::Mul(x, all(1 / std::numbers::sqrt2_v<float>))));
  return hn::IfThenElse(hn::Lt(x, all(0)), tail, hn::Sub(all(1), tail));
}

inline constexpr float kGeluCubic = 0.044715F;

/// Twice the argument of the tanh in GELU's approximation: (1 + tanh(y)) / 2 is sigmoid(2y).
HWY_INLINE Vector gelu_cubic(Vector x, float coefficient) {
  constexpr float kScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return hn::Mul(all(kScale), hn::MulAdd(hn::Mul(all(coefficient), x), hn::Mul(x, x), x));
}

// The slopes, for the activations whose output does not show them.

HWY_INLINE Vector normal_density(Vector x) {
  constexpr float kPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  return hn::Mul(all(kPeak), exponential(hn::Mul(all(-0.5F), hn::Mul(x, x))));
}

HWY_INLINE Vector gelu_slope(Vector x) {
  return hn::MulAdd(x, normal_density(x), normal_distribution(x));
}

/// Of `x * sigmoid(y)`, where `rise` is `x` times the slope of `y`.
HWY_INLINE Vector gated_slope(Vector y, Vector rise) {
  const Vector gate = sigmoid(y);
  return hn::Mul(gate, hn::MulAdd(rise, hn::Sub(all(1), gate), all(1)));
}

HWY_INLINE Vector gelu_tanh_slope(Vector x) {
  return gated_slope(gelu_cubic(x, kGeluCubic), gelu_cubic(x, 3 * kGeluCubic));
}

HWY_INLINE Vector mish_slope(Vector x) {
  const Vector gate = hyperbolic_tangent(softplus(x));
  return hn::MulAdd(hn::Mul(x, sigmoid(x)), hn::NegMulAdd(gate, gate, all(1)), gate);
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
