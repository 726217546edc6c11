#include "network/onnx/lowering.hpp"

#include <cmath>

#include "kernels/reference/post_ops.hpp"
#include "kernels/scalars.hpp"

namespace transom::onnx {
namespace {

using Kind = layers::Activation::Kind;

void check_computable(const Symbol& x) {
  if (x.dtype != DType::float32) {
    fail("it would compute in {}, but Transom runs networks in float32", name_of(x.dtype));
  }
}

/// In training, a weight is no longer known.
const Tensor& elements_of(const Symbol& x, size_t index) {
  if (!x.is_known()) fail("input {} must not depend on the data or on the weights", index + 1);
  return x.known;
}

bool is_unsigned(DType dtype) {
  return dtype == DType::uint8 || dtype == DType::uint16 || dtype == DType::uint32;
}

/// For a value whose numbers fit that type, and are held as its own would be.
Symbol declared_as(const Symbol& x, DType dtype) {
  return {x.shape, dtype, {}, x.id};
}

/// Applies `function` to the elements of two known values, as T. The result has the first's type.
template <class T, class Function>
Symbol fold(const Lowering& op, const Symbol& left, const Symbol& right, const Function& function) {
  const Shape shape = broadcast_shapes(left.shape, right.shape);
  op.spend(3 * static_cast<double>(shape.elements()));
  std::vector<T> results = broadcast(left.known, shape).template to_vector<T>();
  const std::vector<T> others = broadcast(right.known, shape).template to_vector<T>();
  std::transform(results.begin(), results.end(), others.begin(), results.begin(), function);
  return Symbol::of(Tensor::from(shape, results).to(left.dtype));
}

Symbol combine_integers(const Lowering& op, Binary binary, const Symbol& left,
                        const Symbol& right) {
  if (left.is_known() && right.is_known()) {
    return fold<int64_t>(op, left, right,
                         [=](int64_t a, int64_t b) { return integer_result(binary, a, b); });
  }
  const bool stays_in_range = binary == Binary::minimum || binary == Binary::maximum ||
                              binary == Binary::equal || binary == Binary::less ||
                              binary == Binary::mask;
  if (stays_in_range && size_of(left.dtype) == 1) return op.graph.combine(binary, left, right);
  const Symbol result = op.graph.add(graph::IntegerArithmetic{binary},
                                     {op.cast(left, DType::int64), op.cast(right, DType::int64)});
  return stays_in_range ? declared_as(result, left.dtype) : op.cast(result, left.dtype);
}

}  // namespace

const Symbol& Lowering::input(size_t index) const {
  if (!has(index)) fail("input {} is missing", index + 1);
  return inputs[index];
}

const Symbol& Lowering::floats(size_t index) const {
  check_computable(input(index));
  return inputs[index];
}

std::vector<int64_t> Lowering::integers(size_t index) const {
  if (!has(index)) return {};
  if (is_floating(inputs[index].dtype) && inputs[index].shape.elements() > 0) {
    fail("input {} must hold integers, but is {}", index + 1, name_of(inputs[index].dtype));
  }
  spend(inputs[index].shape.elements());
  return elements_of(inputs[index], index).to_vector<int64_t>();
}

std::vector<double> Lowering::reals(size_t index) const {
  if (!has(index)) return {};
  spend(inputs[index].shape.elements());
  return elements_of(inputs[index], index).to_vector<double>();
}

double Lowering::real(size_t index, double fallback) const {
  if (!has(index)) return fallback;
  if (inputs[index].shape.elements() != 1) {
    fail("input {} must be one number, but is {}", index + 1, to_string(inputs[index].shape));
  }
  return reals(index)[0];
}

std::vector<int64_t> Lowering::list(std::string_view attribute, size_t index) const {
  return has(index) ? integers(index) : node.integers(attribute);
}

Symbol Lowering::cast(const Symbol& x, DType dtype) const {
  dtype = computed_type(dtype);
  if (x.is_known() || x.dtype == dtype) return graph.convert(x, dtype);
  if (dtype == DType::float64) check_computable(scalar(0, dtype));
  const bool is_held_alike = graph::held_type(x.dtype) == graph::held_type(dtype);
  if (is_held_alike && (dtype == DType::float32 || dtype == DType::int64))
    return declared_as(x, dtype);
  return declared_as(
      is_floating(dtype) ? graph.add(graph::Copy{}, {x}) : graph.add(graph::Narrow{dtype}, {x}),
      dtype);
}

Symbol Lowering::map(const layers::Activation& function, const Symbol& x) const {
  if (!is_floating(x.dtype)) {
    const Symbol zero = scalar(0, x.dtype);
    if (function == layers::Activation::relu()) return combine(Binary::maximum, x, zero);
    if (function.kind == Kind::negate) return combine(Binary::subtract, zero, x);
    if (function.kind == Kind::abs)
      return is_unsigned(x.dtype) ? x : combine(Binary::maximum, x, map({Kind::negate}, x));
  }
  if (x.is_known() && x.dtype != DType::float32) {
    return fold<double>(*this, x, x,
                        [&](double a, double) { return reference::activate(function, a); });
  }
  check_computable(x);
  return graph.map(function, x);
}

Symbol Lowering::combine(Binary binary, const Symbol& left, const Symbol& right) const {
  if (left.dtype != right.dtype && binary != Binary::power) {
    fail("its inputs must have one type, but are {} and {}", name_of(left.dtype),
         name_of(right.dtype));
  }
  if (!is_floating(left.dtype) && !is_floating(right.dtype))
    return combine_integers(*this, binary, left, right);
  if (left.is_known() && right.is_known() && left.dtype != DType::float32) {
    return fold<double>(*this, left, right,
                        [=](double a, double b) { return reference::combine(binary, a, b); });
  }
  check_computable(left);
  return graph.combine(binary, left, cast(right, DType::float32));
}

Symbol Lowering::compare(Binary binary, const Symbol& left, const Symbol& right) const {
  const Symbol result = combine(binary, left, right);
  return result.is_known() || graph::held_type(result.dtype) != DType::float32
             ? cast(result, DType::uint8)
             : declared_as(result, DType::uint8);
}

Symbol Lowering::raise(const Symbol& x, double exponent) const {
  check_computable(x);
  if (exponent == 1) return x;
  if (exponent == 2 || exponent == 3) return combine(Binary::multiply, raise(x, exponent - 1), x);
  if (exponent == 0.5) return map({Kind::sqrt}, x);
  if (exponent == -0.5 || exponent == -1) return map({Kind::reciprocal}, raise(x, -exponent));
  if (exponent != 0.75) return combine(Binary::power, x, scalar(exponent));
  const Symbol root = raise(x, 0.5);
  return combine(Binary::multiply, raise(root, 0.5), root);
}

Symbol Lowering::root(const Symbol& sum, double p) const {
  if (!training || sum.is_known()) return raise(sum, 1 / p);
  // The root's slope at 0 is infinite. As in PyTorch, the norm of zeros passes no gradient.
  const Symbol never_zero = combine(Binary::add, sum, combine(Binary::equal, sum, scalar(0)));
  return combine(Binary::mask, raise(never_zero, 1 / p), sum);
}

void Lowering::spend_on_taps(double taps) const {
  // A tap and its start take six values' room, and are copied on their way into a kernel.
  constexpr double kValuesPerTap = 16;
  spend(taps * kValuesPerTap);
}

int checked_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("there is no axis {} among {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Shape checked_axes(const std::vector<int64_t>& axes, int rank) {
  Shape checked;
  for (const int64_t axis : axes) {
    if (contains(checked, checked_axis(axis, rank))) fail("axis {} is named twice", axis);
    checked.push_back(checked_axis(axis, rank));
  }
  return checked;
}

}  // namespace transom::onnx
