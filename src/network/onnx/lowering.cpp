#include "network/onnx/lowering.hpp"

#include <cmath>

#include "network/views.hpp"
#include "tensor/strides.hpp"

namespace transom::onnx {
namespace {

using Operation = Lowering::Operation;

void check_computable(const Value& x) {
  if (x.dtype != DType::float32) {
    fail("it would compute in {}, but Transom runs networks in float32", name_of(x.dtype));
  }
}

double apply(const layers::Function& function, double x, const Value& whole) {
  using Kind = layers::Function::Kind;
  // clang-format off
  switch (function.kind) {
    case Kind::clip:       return std::min<double>(std::max<double>(x, function.alpha), function.beta);
    case Kind::sqrt:       return std::sqrt(x);
    case Kind::reciprocal: return 1 / x;
    case Kind::negate:     return -x;
    case Kind::abs:        return std::abs(x);
    case Kind::floor:      return std::floor(x);
    case Kind::ceil:       return std::ceil(x);
    default:               fail("it takes float32 here, not {}", name_of(whole.dtype));
  }
  // clang-format on
}

/// Converting the result to an integer type truncates it, as ONNX's division does.
double apply(Operation operation, double a, double b) {
  // clang-format off
  switch (operation) {
    case Operation::add:      return a + b;
    case Operation::subtract: return a - b;
    case Operation::multiply: return a * b;
    case Operation::divide:   return a / b;
    case Operation::power:    return std::pow(a, b);
    case Operation::minimum:  return std::min(a, b);
    case Operation::maximum:  return std::max(a, b);
    case Operation::prelu:    break;
  }
  // clang-format on
  return a < 0 ? a * b : a;
}

}  // namespace

const Value& Lowering::input(size_t index) const {
  if (!has(index)) fail("input {} is missing", index + 1);
  return inputs[index];
}

const Value& Lowering::floats(size_t index) const {
  check_computable(input(index));
  return inputs[index];
}

std::vector<int64_t> Lowering::integers(size_t index) const {
  if (!has(index)) return {};
  if (is_floating(inputs[index].dtype) && inputs[index].shape.elements() > 0) {
    fail("input {} must hold integers, but is {}", index + 1, name_of(inputs[index].dtype));
  }
  spend(inputs[index].shape.elements());
  return inputs[index].known.to_vector<int64_t>();
}

std::vector<double> Lowering::reals(size_t index) const {
  if (!has(index)) return {};
  spend(inputs[index].shape.elements());
  return inputs[index].known.to_vector<double>();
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

Value Lowering::add(Layer::Operation operation, const Values& operands, const Shape& output,
                    network::LayerParameters tensors) const {
  return builder_.add({std::move(operation), Layout::nchw, operands[0].shape, output}, operands,
                      std::move(tensors));
}

Value Lowering::add(Layer layer, const Value& operand, network::LayerParameters tensors) const {
  return builder_.add(std::move(layer), {operand}, std::move(tensors));
}

Value Lowering::reshape(const Value& x, const Shape& shape) const {
  if (shape.elements() != x.shape.elements()) {
    fail("the {} elements of {} do not fill the shape {}", x.shape.elements(), to_string(x.shape),
         to_string(shape));
  }
  return shape == x.shape ? x : add(layers::Reshape{}, {x}, shape);
}

Value Lowering::transpose(const Value& x, const Shape& axes) const {
  if (axes == all_axes(axes.rank())) return x;
  return add(layers::Transpose{axes}, {x}, permuted(x.shape, axes));
}

Value Lowering::broadcast(const Value& x, const Shape& shape) const {
  if (broadcast_shapes(x.shape, shape) != shape) {
    fail("{} does not broadcast to {}", to_string(x.shape), to_string(shape));
  }
  return shape == x.shape ? x : add(layers::Broadcast{}, {x}, shape);
}

Value Lowering::slice(const Value& x, int axis, int64_t start, int64_t count, int64_t step) const {
  if (count == x.shape[axis] && step == 1) return x;
  layers::Slice slice;
  for (int i = 0; i < x.shape.rank(); ++i) {
    slice.start.push_back(i == axis ? start : 0);
    slice.step.push_back(i == axis ? step : 1);
  }
  Shape shape = x.shape;
  shape[axis] = count;
  return add(slice, {x}, shape);
}

Value Lowering::map(const layers::Function& function, const Value& x) const {
  if (x.is_known() && x.dtype != DType::float32) {
    return fold({x}, x.dtype, [&](const double* in) { return apply(function, in[0], x); });
  }
  check_computable(x);
  return add(function, {x}, x.shape);
}

Value Lowering::combine(Operation operation, const Value& left, const Value& right) const {
  if (left.dtype != right.dtype && operation != Operation::power) {
    fail("its inputs must have one type, but are {} and {}", name_of(left.dtype),
         name_of(right.dtype));
  }
  if (left.is_known() && right.is_known() && left.dtype != DType::float32) {
    return fold({left, right}, left.dtype, [&](const double* in) {
      if (operation == Operation::divide && in[1] == 0 && !is_floating(left.dtype)) {
        fail("it divides an integer by zero");
      }
      return apply(operation, in[0], in[1]);
    });
  }
  check_computable(left);
  return add(layers::Arithmetic{operation}, {left, right},
             broadcast_shapes(left.shape, right.shape));
}

Value Lowering::fold(const Values& operands, DType dtype,
                     const std::function<double(const double*)>& function) const {
  Shape shape;
  for (const Value& operand : operands) shape = broadcast_shapes(shape, operand.shape);
  const int64_t count = shape.elements();
  spend(static_cast<double>(count) * (operands.size() + 1));
  std::vector<std::vector<double>> columns;
  for (const Value& operand : operands) {
    columns.push_back(network::broadcast(operand.known, shape).to_vector<double>());
  }
  const Tensor result = Tensor::empty(shape, DType::float64);
  auto* const results = result.data<double>();
  std::vector<double> arguments(operands.size());
  for (int64_t i = 0; i < count; ++i) {
    for (size_t k = 0; k < columns.size(); ++k) arguments[k] = columns[k][i];
    results[i] = function(arguments.data());
  }
  return Value::of(result.to(dtype));
}

void Lowering::spend_on_taps(double taps) const {
  // A tap and its start take six values' room, and are copied on their way into a kernel.
  constexpr double kValuesPerTap = 16;
  spend(taps * kValuesPerTap);
}

Value scalar(double value, DType dtype) {
  return Value::of(Tensor::full({}, value, dtype));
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

bool contains(const Shape& axes, int axis) {
  return std::find(axes.begin(), axes.end(), axis) != axes.end();
}

int64_t elements_between(const Shape& shape, int begin, int end) {
  return Shape(std::span(shape.begin() + begin, shape.begin() + end)).elements();
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape shape;
  for (int from_end = std::max(a.rank(), b.rank()); from_end > 0; --from_end) {
    const int64_t first = from_end > a.rank() ? 1 : a[a.rank() - from_end];
    const int64_t second = from_end > b.rank() ? 1 : b[b.rank() - from_end];
    if (first != second && first != 1 && second != 1) {
      fail("the shapes {} and {} do not broadcast", to_string(a), to_string(b));
    }
    shape.push_back(first == 1 ? second : first);
  }
  return shape;
}

}  // namespace transom::onnx
