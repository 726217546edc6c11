#include "kernels/cpu/layers/steps.hpp"

#include <cmath>
#include <utility>

#include "kernels/cpu/simd/targets.hpp"
#include "kernels/scalars.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/layers/steps.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/layers/activations-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {

namespace {

using Kind = layers::Activation::Kind;

template <class Function>
HWY_INLINE void map_rows(const StepRows& rows, const Function& function) {
  const StepRows r = rows;  // A copy, which the stores below cannot alias.
  for (int64_t row = 0; row < r.rows; ++row) {
    const float* from = r.from + row * r.from_stride;
    float* to = r.to + row * r.to_stride;
    for (int64_t i = 0; i < r.columns; i += kLanes) {
      hn::StoreU(function(hn::LoadU(Floats(), from + i)), Floats(), to + i);
    }
  }
}

/// Reads an operand along a row. A row's one value is read again and again from `repeated`, so that
/// a single loop serves both forms.
class OperandReader {
 public:
  HWY_INLINE OperandReader(const StepOperand& operand, int64_t row, float* repeated)
      : next_(operand.data + row * operand.stride), step_(operand.is_column ? 0 : kLanes) {
    if (!operand.is_column) return;
    hn::Store(all(*next_), Floats(), repeated);
    next_ = repeated;
  }
  HWY_INLINE Vector next() { return hn::LoadU(Floats(), std::exchange(next_, next_ + step_)); }

 private:
  const float* next_;
  int64_t step_;
};

/// The function takes the operand and, with two, the addend. A third is subtracted before it.
template <int kOperands = 1, class Function>
HWY_INLINE void combine_rows(const StepRows& rows, const Function& function) {
  const StepRows r = rows;
  HWY_ALIGN float repeated[3][kLanes];
  for (int64_t row = 0; row < r.rows; ++row) {
    const float* from = r.from + row * r.from_stride;
    OperandReader operand(r.operand, row, repeated[0]);
    OperandReader addend(kOperands > 1 ? r.addend : StepOperand{}, row, repeated[1]);
    OperandReader subtrahend(kOperands > 2 ? r.subtrahend : StepOperand{}, row, repeated[2]);
    float* to = r.to + row * r.to_stride;
    for (int64_t i = 0; i < r.columns; i += kLanes) {
      Vector value = hn::LoadU(Floats(), from + i);
      if constexpr (kOperands > 2) value = hn::Sub(value, subtrahend.next());
      if constexpr (kOperands > 1) {
        hn::StoreU(function(value, operand.next(), addend.next()), Floats(), to + i);
      } else {
        hn::StoreU(function(value, operand.next()), Floats(), to + i);
      }
    }
  }
}

/// The same, and then the rows' rectifier if they have one.
template <int kOperands, class Function>
HWY_INLINE void combine_and_rectify(const StepRows& rows, const Function& function) {
  if (rows.rectifier == nullptr) return combine_rows<kOperands>(rows, function);
  const float alpha = rows.rectifier->alpha;
  const float beta = rows.rectifier->beta;
  if (rows.rectifier->kind == Kind::clip) {
    return combine_rows<kOperands>(rows, [=](auto... values) TRANSOM_VECTOR_LAMBDA {
      return clamp(Floats(), function(values...), alpha, beta);
    });
  }
  combine_rows<kOperands>(rows, [=](auto... values) TRANSOM_VECTOR_LAMBDA {
    const Vector x = function(values...);
    return where_negative(x, hn::Mul(x, all(alpha)));
  });
}

void activate(const layers::Activation& activation, const StepRows& rows) {
  const float alpha = activation.alpha;
  const float beta = activation.beta;
#define TRANSOM_CASE(kind, expression) \
  case Kind::kind:                     \
    return map_rows(rows, [&](Vector x) TRANSOM_VECTOR_LAMBDA { return expression; })
  if (activation.kind == Kind::swish && alpha == 1) {
    return map_rows(
        rows, [](Vector x) TRANSOM_VECTOR_LAMBDA { return hn::Div(x, sigmoid_denominator(x)); });
  }
  switch (activation.kind) {
    TRANSOM_CASE(clip, clamp(Floats(), x, alpha, beta));
    TRANSOM_CASE(leaky_relu, where_negative(x, hn::Mul(x, all(alpha))));
    TRANSOM_CASE(
        elu, hn::Mul(all(beta), where_negative(x, hn::Mul(all(alpha), hn::Expm1(Floats(), x)))));
    TRANSOM_CASE(sigmoid, sigmoid(x));
    TRANSOM_CASE(tanh, hyperbolic_tangent(x));
    TRANSOM_CASE(hard_sigmoid, ramp(x, alpha, beta));
    TRANSOM_CASE(swish, swish(x, alpha));
    TRANSOM_CASE(hard_swish, hn::Mul(x, ramp(x, alpha, beta)));
    TRANSOM_CASE(softplus, softplus(x));
    TRANSOM_CASE(mish, hn::Mul(x, mish_gate(x)));
    TRANSOM_CASE(gelu, gelu(x));
    TRANSOM_CASE(gelu_tanh, hn::Div(x, sigmoid_denominator(gelu_cubic(x, kGeluCubic))));
    TRANSOM_CASE(erf, error_function(x));
    TRANSOM_CASE(exp, exponential(x));
    TRANSOM_CASE(log, logarithm(x));
    TRANSOM_CASE(sqrt, hn::Sqrt(x));
    TRANSOM_CASE(reciprocal, hn::Div(all(1), x));
    TRANSOM_CASE(negate, hn::Neg(x));
    TRANSOM_CASE(abs, hn::Abs(x));
    TRANSOM_CASE(floor, hn::Floor(x));
    TRANSOM_CASE(ceil, hn::Ceil(x));
    TRANSOM_CASE(round, hn::Round(x));
    TRANSOM_CASE(sin, sine(x));
    TRANSOM_CASE(cos, cosine(x));
  }
#undef TRANSOM_CASE
}

/// `x` is the activation's input or its output.
void multiply_by_slope(const layers::Activation& activation, const StepRows& rows) {
  const float alpha = activation.alpha;
  const float beta = activation.beta;
  const auto unless_positive = [](Vector x, Vector slope) TRANSOM_VECTOR_LAMBDA {
    return hn::IfThenElse(hn::Gt(x, all(0)), all(1), slope);
  };
#define TRANSOM_CASE(kind, expression)                                                   \
  case Kind::kind:                                                                       \
    return combine_rows(rows, [&]([[maybe_unused]] Vector dy, [[maybe_unused]] Vector x) \
                                  TRANSOM_VECTOR_LAMBDA { return expression; })
#define TRANSOM_SLOPE(kind, slope) TRANSOM_CASE(kind, hn::Mul(dy, slope))
  switch (activation.kind) {
    TRANSOM_CASE(clip, where_inside(x, alpha, beta, dy));
    TRANSOM_SLOPE(leaky_relu, unless_positive(x, all(alpha)));
    TRANSOM_SLOPE(elu, hn::Mul(all(beta), unless_positive(x, hn::Mul(all(alpha), exponential(x)))));
    TRANSOM_SLOPE(sigmoid, hn::Mul(hn::Sub(all(1), x), x));
    TRANSOM_SLOPE(tanh, hn::Mul(hn::Sub(all(1), x), hn::Add(all(1), x)));
    TRANSOM_CASE(hard_sigmoid,
                 where_inside(hn::MulAdd(x, all(alpha), all(beta)), 0, 1, hn::Mul(dy, all(alpha))));
    TRANSOM_SLOPE(swish, swish_slope(x, alpha));
    TRANSOM_CASE(hard_swish, through_hard_swish(dy, x, alpha, beta));
    TRANSOM_SLOPE(softplus, sigmoid(x));
    TRANSOM_SLOPE(mish, mish_slope(x));
    TRANSOM_SLOPE(gelu, gelu_slope(x));
    TRANSOM_SLOPE(gelu_tanh, gelu_tanh_slope(x));
    TRANSOM_SLOPE(erf, hn::Mul(all(2 * std::numbers::inv_sqrtpi_v<float>), decay(hn::Mul(x, x))));
    TRANSOM_SLOPE(exp, x);
    TRANSOM_CASE(log, hn::Div(dy, x));
    TRANSOM_CASE(sqrt, hn::Div(dy, hn::Add(x, x)));
    TRANSOM_SLOPE(reciprocal, hn::Neg(hn::Mul(x, x)));
    TRANSOM_CASE(negate, hn::Neg(dy));
    TRANSOM_SLOPE(abs, hn::IfThenZeroElse(hn::Eq(x, all(0)), hn::CopySign(all(1), x)));
    TRANSOM_SLOPE(sin, cosine(x));
    TRANSOM_SLOPE(cos, hn::Neg(sine(x)));
    case Kind::round:
    case Kind::floor:
      TRANSOM_CASE(ceil, all(0));
  }
#undef TRANSOM_SLOPE
#undef TRANSOM_CASE
}

/// For what Highway lacks and networks rarely need. The readers multiply out the usual powers.
HWY_NOINLINE Vector lane_by_lane(Binary binary, Vector first, Vector second) {
  HWY_ALIGN float lanes[2][kLanes];
  hn::Store(first, Floats(), lanes[0]);
  hn::Store(second, Floats(), lanes[1]);
  for (int i = 0; i < kLanes; ++i) {
    lanes[0][i] = binary == Binary::power ? std::pow(lanes[0][i], lanes[1][i])
                                          : real_remainder(binary, lanes[0][i], lanes[1][i]);
  }
  return hn::Load(Floats(), lanes[0]);
}

void combine(Binary binary, bool reversed, const StepRows& rows) {
#define TRANSOM_IN_ORDER(first, second, expression) \
  combine_rows(rows, [](Vector first, Vector second) TRANSOM_VECTOR_LAMBDA { return expression; })
#define TRANSOM_SYMMETRIC(kind, expression) \
  case Binary::kind:                        \
    return TRANSOM_IN_ORDER(a, b, expression)
#define TRANSOM_ORDERED(kind, expression) \
  case Binary::kind:                      \
    return reversed ? TRANSOM_IN_ORDER(b, a, expression) : TRANSOM_IN_ORDER(a, b, expression)
  switch (binary) {
    TRANSOM_SYMMETRIC(add, hn::Add(a, b));
    TRANSOM_ORDERED(subtract, hn::Sub(a, b));
    TRANSOM_SYMMETRIC(multiply, hn::Mul(a, b));
    TRANSOM_ORDERED(divide, hn::Div(a, b));
    TRANSOM_ORDERED(power, lane_by_lane(Binary::power, a, b));
    TRANSOM_ORDERED(remainder, lane_by_lane(Binary::remainder, a, b));
    TRANSOM_ORDERED(modulo, lane_by_lane(Binary::modulo, a, b));
    TRANSOM_ORDERED(minimum, hn::Neg(max_keeping_first(Floats(), hn::Neg(a), hn::Neg(b))));
    TRANSOM_ORDERED(maximum, max_keeping_first(Floats(), a, b));
    TRANSOM_ORDERED(prelu, where_negative(a, hn::Mul(a, b)));
    TRANSOM_SYMMETRIC(equal, hn::IfThenElseZero(hn::Eq(a, b), all(1)));
    TRANSOM_ORDERED(less, hn::IfThenElseZero(hn::Lt(a, b), all(1)));
    TRANSOM_ORDERED(mask, hn::IfThenZeroElse(hn::Eq(b, all(0)), a));
  }
#undef TRANSOM_ORDERED
#undef TRANSOM_SYMMETRIC
#undef TRANSOM_IN_ORDER
}

void apply_step(const PostOp& step, const StepRows& rows) {
  if (rows.addend.data != nullptr) {
    // Rounded twice, as the two steps are when they run apart.
    const auto affine = [](Vector x, Vector factor, Vector addend)
                            TRANSOM_VECTOR_LAMBDA { return hn::Add(hn::Mul(x, factor), addend); };
    const auto is_number = [](const StepOperand& own) { return own.is_column && own.stride == 0; };
    if (rows.subtrahend.data != nullptr) return combine_and_rectify<3>(rows, affine);
    if (rows.rectifier == nullptr && is_number(rows.operand) && is_number(rows.addend)) {
      return map_rows(rows,
                      [=, factor = *rows.operand.data, addend = *rows.addend.data](Vector x)
                          TRANSOM_VECTOR_LAMBDA { return affine(x, all(factor), all(addend)); });
    }
    return combine_and_rectify<2>(rows, affine);
  }
  if (rows.rectifier != nullptr)
    return combine_and_rectify<1>(
        rows, [](Vector a, Vector b) TRANSOM_VECTOR_LAMBDA { return hn::Add(a, b); });
  if (step.kind == PostOp::Kind::binary) return combine(step.binary, step.reversed, rows);
  if (step.kind == PostOp::Kind::activation) return activate(step.activation, rows);
  multiply_by_slope(step.activation, rows);
}

}  // namespace

StepKernel compiled_step_kernel() {
  return {kLanes, &apply_step};
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::cpu {

StepKernel step_kernel(int64_t target) {
  return TRANSOM_FOR_TARGET(target, compiled_step_kernel)();
}

}  // namespace transom::cpu
#endif
