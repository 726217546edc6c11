// Reductions, running sums, global poolings, and the operators that rank elements along an axis.

#include <cmath>

#include "network/onnx/operators.hpp"
#include "tensor/strides.hpp"

namespace transom::onnx {
namespace {

using Needs = Operator::Needs;
using Kind = layers::Activation::Kind;

/// The reduced axes stay, with a size of 1.
using Reducer = Symbol (*)(const Lowering& op, const Symbol& x, const Shape& axes);

/// Joins the halves of each axis until one element is left. That is exact in any type.
Symbol join_by_halves(const Lowering& op, Binary binary, Symbol x, const Shape& axes) {
  for (const int64_t named : axes) {
    const auto axis = static_cast<int>(named);
    Symbols odd_ones;
    for (int64_t size = x.shape[axis]; size > 1; size /= 2) {
      if (size % 2 == 1) odd_ones.push_back(op.graph.slice(x, axis, size - 1, 1));
      x = op.combine(binary, op.graph.slice(x, axis, 0, size / 2),
                     op.graph.slice(x, axis, size / 2, size / 2));
    }
    for (const Symbol& odd : odd_ones) x = op.combine(binary, x, odd);
  }
  return x;
}

template <Reduction kReduction, Binary kJoin>
Symbol joined(const Lowering& op, const Symbol& x, const Shape& axes) {
  constexpr bool kOnlyChooses = kJoin == Binary::minimum || kJoin == Binary::maximum;
  const bool has_kernel = x.dtype == DType::float32 || (kOnlyChooses && size_of(x.dtype) == 1);
  if (x.shape.elements() > 0 && !has_kernel) return join_by_halves(op, kJoin, x, axes);
  Symbol result = op.graph.reduce(kReduction, x, axes);
  if (result.dtype == x.dtype) return result;
  if (kJoin == Binary::minimum && x.dtype == DType::uint8)
    fail("it takes the minimum of no booleans or bytes");
  return op.cast(result, x.dtype);
}

constexpr Reducer kSum = joined<Reduction::sum, Binary::add>;
constexpr Reducer kProduct = joined<Reduction::product, Binary::multiply>;
constexpr Reducer kMax = joined<Reduction::max, Binary::maximum>;
constexpr Reducer kMin = joined<Reduction::min, Binary::minimum>;

Symbol mean(const Lowering& op, const Symbol& x, const Shape& axes) {
  if (x.dtype == DType::float32) return op.graph.reduce(Reduction::mean, x, axes);
  double count = 1;
  for (const int64_t axis : axes) count *= static_cast<double>(x.shape[static_cast<int>(axis)]);
  return op.combine(Binary::divide, kSum(op, x, axes), scalar(count, x.dtype));
}

Symbol sum_of_squares(const Lowering& op, const Symbol& x, const Shape& axes) {
  if (x.dtype == DType::float32 && axes.rank() > 0)
    return op.graph.reduce(Reduction::sum_of_squares, x, axes);
  return kSum(op, op.combine(Binary::multiply, x, x), axes);
}

Symbol l1_norm(const Lowering& op, const Symbol& x, const Shape& axes) {
  return kSum(op, op.map({Kind::abs}, x), axes);
}

Symbol l2_norm(const Lowering& op, const Symbol& x, const Shape& axes) {
  const Symbol sum = sum_of_squares(op, x, axes);
  return op.root(sum, 2);
}

Symbol lp_norm(const Lowering& op, const Symbol& x, const Shape& axes) {
  const int64_t p = op.node.integer("p", 2);
  if (p == 1 || p == 2) return (p == 1 ? l1_norm : l2_norm)(op, x, axes);
  const auto exponent = static_cast<double>(p);
  return op.root(kSum(op, op.raise(op.map({Kind::abs}, x), exponent), axes), exponent);
}

Symbol log_sum(const Lowering& op, const Symbol& x, const Shape& axes) {
  return op.map({Kind::log}, kSum(op, x, axes));
}

/// The maximum is taken out first, so that no term overflows, unless it is infinite itself.
Symbol log_sum_exp(const Lowering& op, const Symbol& /*x*/, const Shape& axes) {
  const Symbol largest = kMax(op, op.floats(), axes);
  const Symbol shift =
      op.combine(Binary::mask, largest,
                 op.combine(Binary::less, op.map({Kind::abs}, largest), scalar(INFINITY)));
  const Symbol terms = op.map({Kind::exp}, op.combine(Binary::subtract, op.input(), shift));
  return op.combine(Binary::add, log_sum(op, terms, axes), shift);
}

Symbol without_axes_unless_kept(const Lowering& op, const Symbol& result, const Shape& axes) {
  if (op.node.integer("keepdims", 1) != 0) return result;
  Shape shape;
  for (int axis = 0; axis < result.shape.rank(); ++axis) {
    if (!contains(axes, axis)) shape.push_back(result.shape[axis]);
  }
  return op.graph.reshape(result, shape);
}

template <Reducer kReducer>
Symbols reduce_axes(const Lowering& op) {
  const Symbol& x = op.input();
  Shape axes = checked_axes(op.list("axes", 1), x.shape.rank());
  if (axes.rank() == 0 && op.node.integer("noop_with_empty_axes", 0) == 0)
    axes = all_axes(x.shape.rank());
  return {without_axes_unless_kept(op, kReducer(op, x, axes), axes)};
}

template <Reducer kReducer>
Symbols global_pool(const Lowering& op) {
  const Symbol& x = op.floats();
  if (x.shape.rank() < 3) fail("the input needs at least 3 axes, but is {}", to_string(x.shape));
  const Shape axes = all_axes(x.shape.rank());
  return {kReducer(op, x, Shape(std::span(axes.begin() + 2, axes.end())))};
}

/// Zeros stay zeros.
Symbols lp_normalization(const Lowering& op) {
  const Symbol& x = op.floats();
  const Symbol norm = lp_norm(op, x, {checked_axis(op.node.integer("axis", -1), x.shape.rank())});
  const Symbol divisor = op.combine(Binary::add, norm, op.combine(Binary::equal, norm, scalar(0)));
  return {op.combine(Binary::divide, x, divisor)};
}

/// Each round adds what lies twice as far back as in the round before.
Symbols cumulative_sum(const Lowering& op) {
  Symbol x = op.input();
  const std::vector<int64_t> named = op.integers(1);
  if (named.size() != 1) fail("the axis must be one number, but has {}", named.size());
  const int axis = checked_axis(named[0], x.shape.rank());
  if (x.shape.elements() == 0) return {x};
  const int64_t size = x.shape[axis];
  const auto part = [&](int64_t start, int64_t count) {
    return op.graph.slice(x, axis, start, count);
  };
  const bool reverses = op.node.integer("reverse", 0) != 0;
  if (reverses) x = op.graph.slice(x, axis, size - 1, size, -1);
  if (op.node.integer("exclusive", 0) != 0) {
    const Symbol zeros = op.graph.broadcast(scalar(0, x.dtype), part(0, 1).shape);
    x = op.graph.add(graph::Concat{axis}, {zeros, part(0, size - 1)});
  }
  for (int64_t back = 1; back < size; back *= 2) {
    const Symbol sums = op.combine(Binary::add, part(back, size - back), part(0, size - back));
    x = op.graph.add(graph::Concat{axis}, {part(0, back), sums});
  }
  return {reverses ? op.graph.slice(x, axis, size - 1, size, -1) : x};
}

template <bool kSmallest>
Symbols arg_extreme(const Lowering& op) {
  const Symbol& x = op.floats_or_bytes();
  const int axis = checked_axis(op.node.integer("axis", 0), x.shape.rank());
  const Ranking ranking{kSmallest, op.node.integer("select_last_index", 0) != 0};
  return {
      without_axes_unless_kept(op, op.graph.add(graph::ArgExtreme{axis, ranking}, {x}), {axis})};
}

/// The result is sorted even where it need not be.
Symbols top_k(const Lowering& op) {
  const Symbol& x = op.floats_or_bytes();
  const std::vector<int64_t> count =
      op.has(1) ? op.integers(1) : std::vector{op.node.required_integer("k")};
  if (count.size() != 1) fail("K must be one number, but has {}", count.size());
  return op.graph.add_node(graph::TopK{checked_axis(op.node.integer("axis", -1), x.shape.rank()),
                                       count[0], op.node.integer("largest", 1) == 0},
                           {x});
}

template <Reducer kReducer>
constexpr Operator reduction(std::string_view name) {
  return {
      name, reduce_axes<kReducer>, "axes keepdims noop_with_empty_axes", {1, 2}, Needs::settings};
}

constexpr Operator kReduceOperators[] = {
    {"GlobalAveragePool", global_pool<mean>},
    {"GlobalMaxPool", global_pool<kMax>},
    {"GlobalLpPool", global_pool<lp_norm>, "p"},
    reduction<mean>("ReduceMean"),
    reduction<kSum>("ReduceSum"),
    reduction<kProduct>("ReduceProd"),
    reduction<kMin>("ReduceMin"),
    reduction<kMax>("ReduceMax"),
    reduction<sum_of_squares>("ReduceSumSquare"),
    reduction<l1_norm>("ReduceL1"),
    reduction<l2_norm>("ReduceL2"),
    reduction<log_sum>("ReduceLogSum"),
    reduction<log_sum_exp>("ReduceLogSumExp"),
    {"CumSum", cumulative_sum, "exclusive reverse", {2, 2}, Needs::settings},
    {"LpNormalization", lp_normalization, "axis p"},
    {"ArgMax", arg_extreme<false>, "axis keepdims select_last_index"},
    {"ArgMin", arg_extreme<true>, "axis keepdims select_last_index"},
    {"TopK", top_k, "axis k largest sorted", {1, 2}, Needs::settings, 2},
};

}  // namespace

std::span<const Operator> reduce_operators() {
  return kReduceOperators;
}

}  // namespace transom::onnx
