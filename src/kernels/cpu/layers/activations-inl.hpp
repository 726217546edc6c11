// The activations on vectors. Included once for each instruction set, hence the toggling guard.
//
// Those that are our own are within 7e-7 of their value for every argument, which is 6 to 12 units
// in the last place. Only results below 1e-35 may become 0. GELU's tanh form, and a swish with a
// factor, round the argument of their sigmoid as the frameworks do, which shows in the far tail.
#if defined(TRANSOM_ACTIVATIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TRANSOM_ACTIVATIONS_INL
#undef TRANSOM_ACTIVATIONS_INL
#else
#define TRANSOM_ACTIVATIONS_INL
#endif

#include <cmath>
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

HWY_INLINE Vector where_negative(Vector x, Vector replacement) {
  return hn::IfThenElse(hn::Lt(x, all(0)), replacement, x);
}

/// Keeps a NaN, as `clamp` does.
template <class D, class V>
HWY_INLINE V at_most(D d, V x, float max) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Min(hn::Set(d, max), x);
#else
  return hn::IfThenElse(hn::Gt(x, hn::Set(d, max)), hn::Set(d, max), x);
#endif
}

// Highway's functions hold for a range of arguments. These extend them to all floats.

HWY_INLINE Vector logarithm(Vector x) {
  const auto is_regular = hn::And(hn::Gt(x, all(0)), hn::Lt(x, all(kInfinity)));
  // The root of +inf, of NaN and of a negative number is their logarithm too.
  const Vector special = hn::IfThenElse(hn::Eq(x, all(0)), all(-kInfinity), hn::Sqrt(x));
  return hn::IfThenElse(is_regular, hn::Log(Floats(), x), special);
}

/// Highway's sine and cosine lose digits as the angle grows, and networks' angles are small.
inline constexpr float kLargestVectorAngle = 1000;

HWY_NOINLINE inline Vector with_large_angles(Vector x, Vector result, float (*function)(float)) {
  HWY_ALIGN float lanes[2][kLanes];
  hn::Store(x, Floats(), lanes[0]);
  hn::Store(result, Floats(), lanes[1]);
  for (int i = 0; i < kLanes; ++i) {
    if (!(std::abs(lanes[0][i]) < kLargestVectorAngle)) lanes[1][i] = function(lanes[0][i]);
  }
  return hn::Load(Floats(), lanes[1]);
}

/// Zero for the others, whose conversion to an integer would overflow.
HWY_INLINE Vector small_angles(Vector x) {
  return hn::IfThenElseZero(hn::Lt(hn::Abs(x), all(kLargestVectorAngle)), x);
}

HWY_INLINE Vector for_any_angle(Vector x, Vector result, float (*function)(float)) {
  const bool are_small = hn::AllTrue(Floats(), hn::Lt(hn::Abs(x), all(kLargestVectorAngle)));
  return are_small ? result : with_large_angles(x, result, function);
}

HWY_INLINE Vector sine(Vector x) {
  return for_any_angle(x, hn::Sin(Floats(), small_angles(x)),
                       [](float angle) { return std::sin(angle); });
}

HWY_INLINE Vector cosine(Vector x) {
  return for_any_angle(x, hn::Cos(Floats(), small_angles(x)),
                       [](float angle) { return std::cos(angle); });
}

// The rest are our own, as networks spend time in them. Their polynomials and quotients have the
// least relative error for their degrees. A division costs one instruction, and its unit works
// beside the others; an approximate reciprocal with a Newton step measured a quarter slower.

/// The terms begin with that of the highest power.
template <class V, size_t kTerms>
HWY_INLINE V polynomial(V x, const float (&terms)[kTerms]) {
  const hn::DFromV<V> d;
  V sum = hn::Set(d, terms[0]);
  TRANSOM_UNROLL for (size_t i = 1; i < kTerms; ++i) sum = hn::MulAdd(sum, x, hn::Set(d, terms[i]));
  return sum;
}

/// Adding this leaves a whole number, with the bias of an exponent, in a float's lowest bits.
inline constexpr float kRounder = 0x1.8p23F + 127;
/// The first part of ln 2 has few enough bits for its multiples to be exact.
inline constexpr float kLn2High = 0x1.62e4p-1F;
/// From here on, the power of two in exp(-x) is 0.
inline constexpr float kDecayVanishes = 88;

/// 2 to the power of `rounded - kRounder`. It is 0 for a power of -127, and infinite for 128.
template <class V>
HWY_INLINE V power_of_two(V rounded) {
  const hn::DFromV<V> d;
  return hn::BitCast(d,
                     hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<decltype(d)>(), rounded)));
}

/// exp(-x) over 2 to the power of `exponent`, which is the whole number nearest to -x / ln 2.
template <class V>
HWY_INLINE V decay_within_octave(V x, V exponent) {
  const hn::DFromV<V> d;
  V rest;
  if constexpr (HWY_NATIVE_FMA) {
    // The float nearest to ln 2 is off by only 2e-9, and a fused product is not rounded.
    rest = hn::MulAdd(exponent, hn::Set(d, std::numbers::ln2_v<float>), x);
  } else {
    constexpr float kLn2Low = std::numbers::ln2 - kLn2High;
    rest = hn::MulAdd(exponent, hn::Set(d, kLn2Low), hn::MulAdd(exponent, hn::Set(d, kLn2High), x));
  }
  return polynomial(
      rest, {-0.00829030621F, 0.0418979761F, -0.166676366F, 0.499991492F, -0.999999707F, 1.0F});
}

/// `addend + exp(-x)` for an `x` from -89 to `kDecayVanishes`.
template <class V>
HWY_INLINE V plus_decay(float addend, V x) {
  const hn::DFromV<V> d;
  const V rounded =
      hn::NegMulAdd(x, hn::Set(d, std::numbers::log2e_v<float>), hn::Set(d, kRounder));
  return hn::MulAdd(decay_within_octave(x, hn::Sub(rounded, hn::Set(d, kRounder))),
                    power_of_two(rounded), hn::Set(d, addend));
}

/// exp(-x) for an `x` that is not negative. It is exactly 1 at 0.
template <class V>
HWY_INLINE V decay(V x) {
  return plus_decay(0, at_most(hn::DFromV<V>(), x, kDecayVanishes));
}

/// The power of two comes in two halves, which reach the denormals and the largest floats.
HWY_INLINE Vector exponential(Vector x) {
  constexpr float kTwiceBiased = kRounder + 127;
  const hn::RebindToUnsigned<Floats> words;
  x = clamp(Floats(), hn::Neg(x), -89, 105);
  const Vector rounded = hn::NegMulAdd(x, all(std::numbers::log2e_v<float>), all(kTwiceBiased));
  const auto half = hn::ShiftRight<1>(hn::BitCast(words, rounded));
  const auto other_half = hn::Sub(hn::BitCast(words, rounded), half);
  return hn::Mul(hn::Mul(decay_within_octave(x, hn::Sub(rounded, all(kTwiceBiased))),
                         power_of_two(hn::BitCast(Floats(), half))),
                 power_of_two(hn::BitCast(Floats(), other_half)));
}

/// 1 + exp(-x). It overflows a little early, where a sigmoid is below 1e-38.
HWY_INLINE Vector sigmoid_denominator(Vector x) {
  return plus_decay(1, clamp(Floats(), x, -88.5F, 87));
}

HWY_INLINE Vector sigmoid(Vector x) {
  return hn::Div(all(1), sigmoid_denominator(x));
}

HWY_INLINE Vector swish(Vector x, float factor) {
  return hn::Div(x, sigmoid_denominator(hn::Mul(x, all(factor))));
}

HWY_INLINE Vector ramp(Vector x, float slope, float intercept) {
  return clamp(Floats(), hn::MulAdd(x, all(slope), all(intercept)), 0, 1);
}

/// max(x, 0) + log(1 + exp(-|x|)). The polynomial is log(1 + y) / y from 0 to 1.
HWY_INLINE Vector softplus(Vector x) {
  const Vector y = decay(hn::Abs(x));
  return hn::MulAdd(y,
                    polynomial(y, {0.00536481664F, -0.0300657637F, 0.0792044923F, -0.137537986F,
                                   0.191536531F, -0.248571634F, 0.33321324F, -0.499996483F, 1.0F}),
                    max_of_numbers(x, all(0)));
}

/// tanh(softplus(x)), which is n / (n + 2) for n = e^x (e^x + 2).
HWY_INLINE Vector mish_gate(Vector x) {
  // The gate is exactly 1 and 0 at these ends.
  const Vector growth = plus_decay(0, clamp(Floats(), hn::Neg(x), -20, kDecayVanishes));
  const Vector n = hn::Mul(growth, hn::Add(growth, all(2)));
  return hn::Div(n, hn::Add(n, all(2)));
}

/// x P(x^2) / Q(x^2), for a function that rises from -1 to 1. At `reach` the quotient has passed 1.
template <size_t kTerms>
HWY_INLINE Vector odd_quotient(Vector x, float reach, const float (&p)[kTerms],
                               const float (&q)[kTerms]) {
  x = clamp(Floats(), x, -reach, reach);
  const Vector square = hn::Mul(x, x);
  return clamp(Floats(), hn::Div(hn::Mul(x, polynomial(square, p)), polynomial(square, q)), -1, 1);
}

HWY_INLINE Vector hyperbolic_tangent(Vector x) {
  return odd_quotient(x, 12, {1.33190623e-08F, 2.05834767e-05F, 0.00349403429F, 0.133797184F, 1.0F},
                      {7.76201603e-07F, 0.000328309252F, 0.025871072F, 0.467130333F, 1.0F});
}

HWY_INLINE Vector error_function(Vector x) {
  return odd_quotient(
      x, 5,
      {2.04196635e-06F, 0.000284808397F, 0.00377961202F, 0.0527902953F, 0.190783933F, 1.12837911F},
      {3.80040183e-05F, 0.00116521283F, 0.0149974432F, 0.114257559F, 0.502410591F, 1.0F});
}

/// `x * x + addend`, where the two nearly cancel, without rounding the square first.
HWY_INLINE Vector square_plus(Vector x, Vector addend) {
  if constexpr (HWY_NATIVE_FMA) return hn::MulAdd(x, x, addend);
  // The square of a float's first 12 bits is exact.
  const hn::RebindToUnsigned<Floats> words;
  const Vector high = hn::And(x, hn::BitCast(Floats(), hn::Set(words, 0xFFFFF000)));
  return hn::MulAdd(hn::Sub(x, high), hn::Add(x, high), hn::MulAdd(high, high, addend));
}

/// From here on, the tail of the normal distribution is 0.
inline constexpr float kTailVanishes = 13.27F;

/// The normal distribution at an `x` from `-kTailVanishes` to 0. It is 2^(-x^2 / kOctave) times a
/// quotient, which also makes up for the bits of ln 2 that `kOctave` lacks.
HWY_INLINE Vector normal_tail(Vector x) {
  constexpr float kOctave = 2 * kLn2High;
  const Vector rounded = hn::MulAdd(hn::Mul(x, x), all(-1 / kOctave), all(kRounder));
  const Vector rest = square_plus(x, hn::Mul(hn::Sub(rounded, all(kRounder)), all(kOctave)));
  const Vector fall = polynomial(rest, {-0.000259304186F, 0.00261973636F, -0.0208345968F,
                                        0.12499775F, -0.500000894F, 1.00000012F});
  const Vector ratio = hn::Div(
      polynomial(x, {9.71995064e-07F, -0.0131902993F, 0.102090038F, -0.328718334F, 0.49999997F}),
      polynomial(x, {0.033120539F, -0.255026102F, 0.865393221F, -1.4553169F, 1.0F}));
  return hn::Mul(hn::Mul(ratio, fall), power_of_two(rounded));
}

/// -|x|, but no further than the tail reaches.
HWY_INLINE Vector into_tail(Vector x) {
  return max_of_numbers(hn::Or(x, all(-0.0F)), all(-kTailVanishes));
}

HWY_INLINE Vector normal_distribution(Vector x) {
  const Vector tail = normal_tail(into_tail(x));
  return hn::IfThenElse(hn::Lt(x, all(0)), tail, hn::Sub(all(1), tail));
}

/// max(x, 0) - |x| times the tail, which needs no choice between the two sides. The minimum makes
/// -inf give NaN, as it does in the frameworks.
HWY_INLINE Vector gelu(Vector x) {
  const Vector mirrored = into_tail(x);
  return hn::MulAdd(hn::Min(x, mirrored), normal_tail(mirrored), max_of_numbers(x, all(0)));
}

inline constexpr float kGeluCubic = 0.044715F;

/// Twice the argument of the tanh in GELU's approximation: (1 + tanh(y)) / 2 is sigmoid(2y).
HWY_INLINE Vector gelu_cubic(Vector x, float coefficient) {
  constexpr float kScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return hn::Mul(x, hn::MulAdd(hn::Mul(x, x), all(kScale * coefficient), all(kScale)));
}

// The slopes, for the activations whose output does not show them.

HWY_INLINE Vector normal_density(Vector x) {
  constexpr float kPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  return hn::Mul(all(kPeak), decay(hn::Mul(all(0.5F), hn::Mul(x, x))));
}

HWY_INLINE Vector gelu_slope(Vector x) {
  return hn::MulAdd(x, normal_density(x), normal_distribution(x));
}

/// Of `x * sigmoid(y)`, where `rise` is `x` times the slope of `y`.
HWY_INLINE Vector gated_slope(Vector y, Vector rise) {
  const Vector gate = sigmoid(y);
  return hn::Mul(gate, hn::MulAdd(rise, hn::Sub(all(1), gate), all(1)));
}

HWY_INLINE Vector swish_slope(Vector x, float factor) {
  return gated_slope(hn::Mul(x, all(factor)), hn::Mul(x, all(factor)));
}

/// Where an activation is flat, even a gradient that is NaN is stopped.
HWY_INLINE Vector where_inside(Vector x, float min, float max, Vector gradient) {
  return hn::IfThenZeroElse(hn::Or(hn::Le(x, all(min)), hn::Ge(x, all(max))), gradient);
}

HWY_INLINE Vector through_hard_swish(Vector gradient, Vector x, float slope, float intercept) {
  const Vector gate = hn::MulAdd(x, all(slope), all(intercept));
  return hn::IfThenElse(
      hn::Ge(gate, all(1)), gradient,
      where_inside(gate, 0, 1, hn::Mul(gradient, hn::MulAdd(x, all(slope), gate))));
}

HWY_INLINE Vector gelu_tanh_slope(Vector x) {
  return gated_slope(gelu_cubic(x, kGeluCubic), gelu_cubic(x, 3 * kGeluCubic));
}

HWY_INLINE Vector mish_slope(Vector x) {
  const Vector gate = mish_gate(x);
  return hn::MulAdd(hn::Mul(x, sigmoid(x)), hn::NegMulAdd(gate, gate, all(1)), gate);
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
