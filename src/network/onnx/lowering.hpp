#pragma once

#include <functional>
#include <vector>

#include "network/graph.hpp"
#include "network/onnx/model.hpp"
#include "runtime/fail.hpp"

namespace transom::onnx {

using network::Value;
using network::Values;

/// One node while it is turned into steps. What is done to known values is computed at once, which
/// is how the arithmetic on shapes disappears.
class Lowering {
 public:
  using Operation = layers::Arithmetic::Kind;

  Lowering(const NodeProto& proto, int64_t version, const Values& operands,
           network::Builder& builder)
      : node(proto), opset(version), inputs(operands), builder_(builder) {}

  const NodeProto& node;
  const int64_t opset;
  const Values& inputs;

  bool has(size_t index) const { return index < inputs.size() && inputs[index].is_given(); }
  /// Throws if it was left out.
  const Value& input(size_t index = 0) const;
  /// The same for one that must be float32.
  const Value& floats(size_t index = 0) const;
  /// The elements of a known input; none if it was left out.
  std::vector<int64_t> integers(size_t index) const;
  std::vector<double> reals(size_t index) const;
  /// Of a known input with one element.
  double real(size_t index, double fallback) const;
  /// A list that was an attribute in earlier opsets and is an input in later ones.
  std::vector<int64_t> list(std::string_view attribute, size_t index) const;

  Value add(Layer::Operation operation, const Values& operands, const Shape& output,
            network::LayerParameters tensors = {}) const;
  Value add(Layer layer, const Value& operand, network::LayerParameters tensors = {}) const;

  Value reshape(const Value& x, const Shape& shape) const;
  Value transpose(const Value& x, const Shape& axes) const;
  Value broadcast(const Value& x, const Shape& shape) const;
  /// `count` elements along one axis.
  Value slice(const Value& x, int axis, int64_t start, int64_t count, int64_t step = 1) const;
  Value map(const layers::Function& function, const Value& x) const;
  Value combine(Operation operation, const Value& left, const Value& right) const;
  /// Applies `function` to the elements of known values, broadcast together. Doubles hold every
  /// size.
  Value fold(const Values& operands, DType dtype,
             const std::function<double(const double*)>& function) const;
  /// A known value in another type.
  Value convert(const Value& x, DType dtype) const { return builder_.convert(x, dtype); }

  /// An operator that makes a tensor or a table itself must first say so, as in `network::Budget`.
  void spend(double values) const { builder_.budget.spend(values); }
  /// The same for the taps of a `layers::Resampling`.
  void spend_on_taps(double taps) const;

 private:
  network::Builder& builder_;
};

Value scalar(double value, DType dtype = DType::float32);

/// A negative axis counts from the end.
int checked_axis(int64_t axis, int rank);
/// The same for several, of which none may come twice.
Shape checked_axes(const std::vector<int64_t>& axes, int rank);
bool contains(const Shape& axes, int axis);

/// The number of elements along the axes from `begin` up to `end`.
int64_t elements_between(const Shape& shape, int begin, int end);
/// As in NumPy.
Shape broadcast_shapes(const Shape& a, const Shape& b);

}  // namespace transom::onnx
