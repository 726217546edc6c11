#pragma once

#include <vector>

#include "graph/builder.hpp"
#include "network/onnx/model.hpp"
#include "runtime/fail.hpp"
#include "tensor/broadcast.hpp"

namespace transom::onnx {

using graph::scalar;
using graph::Symbol;
using graph::Symbols;

/// One node while it is lowered. What is done to known values is computed at once, which
/// is how the arithmetic on shapes disappears.
class Lowering {
 public:
  Lowering(const NodeProto& proto, const Symbols& operands, transom::graph::Builder& builder,
           bool trains)
      : node(proto), opset(proto.opset), inputs(operands), graph(builder), training(trains) {}

  const NodeProto& node;
  const int64_t opset;
  const Symbols& inputs;
  transom::graph::Builder& graph;
  const bool training;

  bool has(size_t index) const { return index < inputs.size() && inputs[index].is_given(); }
  /// Throws if it was left out.
  const Symbol& input(size_t index = 0) const;
  /// The same for one that must be float32.
  const Symbol& floats(size_t index = 0) const;
  /// The same, but it may also have 8 bits, which float32 holds exactly.
  const Symbol& floats_or_bytes() const { return size_of(input().dtype) == 1 ? input() : floats(); }
  /// As `floats`, but one that was left out is not given.
  Symbol optional_floats(size_t index) const { return has(index) ? floats(index) : Symbol(); }
  /// The elements of a known input; none if it was left out.
  std::vector<int64_t> integers(size_t index) const;
  std::vector<double> reals(size_t index) const;
  /// Of a known input with one element.
  double real(size_t index, double fallback) const;
  /// A list that was an attribute in earlier opsets and is an input in later ones.
  std::vector<int64_t> list(std::string_view attribute, size_t index) const;

  // These take integers too, on which they are exact and wrap around as the type does.
  Symbol cast(const Symbol& x, DType dtype) const;
  Symbol map(const layers::Activation& function, const Symbol& x) const;
  /// The result has the type of `left`.
  Symbol combine(Binary binary, const Symbol& left, const Symbol& right) const;
  /// The same with a boolean result.
  Symbol compare(Binary binary, const Symbol& left, const Symbol& right) const;

  /// The powers that networks use are multiplied out, or made of square roots.
  Symbol raise(const Symbol& x, double exponent) const;
  /// The last step of a p-norm.
  Symbol root(const Symbol& sum, double p) const;

  /// An operator that makes a tensor or a table itself must first say so, as in `graph::Budget`.
  void spend(double values) const { graph.budget.spend(values); }
  /// The same for the taps of a `TapTable`.
  void spend_on_taps(double taps) const;
};

/// A negative axis counts from the end.
int checked_axis(int64_t axis, int rank);
/// The same for several, of which none may come twice.
Shape checked_axes(const std::vector<int64_t>& axes, int rank);

}  // namespace transom::onnx
