// The operators that move elements by indices, which may depend on the data.

#include "kernels/scalars.hpp"
#include "network/onnx/operators.hpp"
#include "runtime/integer_math.hpp"
#include "tensor/strides.hpp"

namespace transom::onnx {
namespace {

using Needs = Operator::Needs;

Symbol indices_of(const Lowering& op) {
  const Symbol& indices = op.input(1);
  if (is_floating(indices.dtype) && indices.shape.elements() > 0)
    fail("input 2 must hold integers, but is {}", name_of(indices.dtype));
  return op.cast(indices, DType::int64);
}

/// The kernels move float32 and int64, which hold every type but one.
const Symbol& movable(const Lowering& op, size_t index = 0) {
  return op.input(index).dtype == DType::float64 ? op.floats(index) : op.input(index);
}

Shape axes_between(const Shape& shape, int begin, int end) {
  return Shape(std::span(shape.begin() + begin, shape.begin() + end));
}

Shape joined(Shape front, const Shape& back) {
  for (const int64_t size : back) front.push_back(size);
  return front;
}

/// Known indices need no check when the graph runs, and a single one makes a view.
Symbol gather_known(const Lowering& op, int axis) {
  const Symbol& x = op.input();
  op.spend_on_taps(op.input(1).shape.elements());
  std::vector<int64_t> sources = op.integers(1);
  for (int64_t& index : sources) index = checked_index(index, x.shape[axis]);
  if (sources.size() == 1) return op.graph.slice(x, axis, sources[0], 1);
  if (!x.is_known()) {
    return op.graph.add(
        graph::Gather{axis, std::make_shared<std::vector<int64_t>>(std::move(sources))}, {x});
  }
  Shape picked = x.shape;
  picked[axis] = std::ssize(sources);
  op.spend(picked.elements());
  const Tensor result = Tensor::empty(picked, x.dtype);
  for (int64_t i = 0; i < picked[axis]; ++i)
    result.slice(axis, i, i + 1).copy_from(x.known.slice(axis, sources[i], sources[i] + 1));
  return Symbol::of(result);
}

Symbols gather(const Lowering& op) {
  const Symbol& x = op.input();
  const int rank = x.shape.rank();
  const int axis = checked_axis(op.node.integer("axis", 0), rank);
  const Shape shape = joined(joined(axes_between(x.shape, 0, axis), op.input(1).shape),
                             axes_between(x.shape, axis + 1, rank));
  if (op.input(1).is_known() && (x.is_known() || graph::held_type(x.dtype) == DType::float32))
    return {op.graph.reshape(gather_known(op, axis), shape)};
  Shape picked = x.shape;
  picked[axis] = op.input(1).shape.elements();
  Shape line = picked;
  for (int other = 0; other < rank; ++other) line[other] = other == axis ? line[other] : 1;
  const Symbol indices = op.graph.broadcast(op.graph.reshape(indices_of(op), line), picked);
  return {
      op.graph.reshape(op.graph.add(graph::GatherElements{axis}, {movable(op), indices}), shape)};
}

Symbols gather_elements(const Lowering& op) {
  const int axis = checked_axis(op.node.integer("axis", 0), op.input().shape.rank());
  return {op.graph.add(graph::GatherElements{axis}, {movable(op), indices_of(op)})};
}

const Symbol& updates_of(const Lowering& op) {
  if (op.input(2).dtype == op.input(0).dtype) return movable(op, 2);
  fail("{} cannot be put into {}", name_of(op.input(2).dtype), name_of(op.input(0).dtype));
}

Symbols scatter_elements(const Lowering& op) {
  const int axis = checked_axis(op.node.integer("axis", 0), op.input().shape.rank());
  return {op.graph.add(graph::ScatterElements{axis}, {op.input(), indices_of(op), updates_of(op)})};
}

/// The data of GatherND or ScatterND with three axes: the batch, those that the tuples of indices
/// name, and the rest.
struct Tuples {
  Symbol data;
  /// Along the middle axis.
  Symbol indices;
  /// Of the elements that are moved.
  Shape shape;
};

Tuples tuples_of(const Lowering& op, int64_t batch_axes) {
  const Shape& sizes = movable(op).shape;
  const Symbol tuples = indices_of(op);
  const int last = tuples.shape.rank() - 1;
  if (batch_axes < 0 || batch_axes > last || tuples.shape[last] < 1 ||
      tuples.shape[last] > sizes.rank() - batch_axes ||
      !std::equal(sizes.begin(), sizes.begin() + batch_axes, tuples.shape.begin())) {
    fail("indices of {} do not fit {}", to_string(tuples.shape), to_string(sizes));
  }
  const auto begin = static_cast<int>(batch_axes);
  const auto end = static_cast<int>(begin + tuples.shape[last]);
  const Shape lines{elements_between(sizes, 0, begin), elements_between(sizes, begin, end),
                    elements_between(sizes, end, sizes.rank())};
  const int64_t count = elements_between(tuples.shape, begin, last);
  Symbol flat;
  for (int axis = begin; axis < end; ++axis) {
    Symbol index = op.graph.reshape(op.graph.slice(tuples, last, axis - begin, 1),
                                    {checked_mul(lines[0], count)});
    if (end - begin > 1) {
      // Looking an index up checks it, and counts a negative one from the end.
      op.spend(2.0 * static_cast<double>(sizes[axis]));
      const Tensor offsets = Tensor::empty({sizes[axis]}, DType::int64);
      const int64_t stride = elements_between(sizes, axis + 1, end);
      for (int64_t i = 0; int64_t & offset : std::span(offsets.data<int64_t>(), sizes[axis]))
        offset = stride * i++;
      index = op.graph.add(graph::GatherElements{}, {Symbol::of(offsets), index});
    }
    flat = axis == begin ? index : op.combine(Binary::add, flat, index);
  }
  return {
      op.graph.reshape(op.input(), lines),
      op.graph.broadcast(op.graph.reshape(flat, {lines[0], count, 1}), {lines[0], count, lines[2]}),
      joined(axes_between(tuples.shape, 0, last), axes_between(sizes, end, sizes.rank()))};
}

Symbols gather_nd(const Lowering& op) {
  const Tuples tuples = tuples_of(op, op.node.integer("batch_dims", 0));
  return {op.graph.reshape(op.graph.add(graph::GatherElements{1}, {tuples.data, tuples.indices}),
                           tuples.shape)};
}

Symbols scatter_nd(const Lowering& op) {
  const Tuples tuples = tuples_of(op, 0);
  if (op.input(2).shape != tuples.shape) {
    fail("the updates must be {}, but are {}", to_string(tuples.shape),
         to_string(op.input(2).shape));
  }
  const Symbol updates = op.graph.reshape(updates_of(op), tuples.indices.shape);
  return {op.graph.reshape(
      op.graph.add(graph::ScatterElements{1}, {tuples.data, tuples.indices, updates}),
      op.input().shape)};
}

std::string unless_replacing(const NodeProto& node, std::span<const StaticInfo> /*inputs*/) {
  return node.text("reduction", "none") == "none" ? "" : "with a reduction";
}

Shape unpooled_shape(const Lowering& op) {
  if (op.has(2)) return Shape(op.integers(2));
  Shape shape = op.input().shape;
  const std::vector<int64_t> kernel = op.node.integers("kernel_shape");
  std::vector<int64_t> strides = op.node.integers("strides");
  std::vector<int64_t> pads = op.node.integers("pads");
  const size_t axes = kernel.size();
  if (strides.empty()) strides.assign(axes, 1);
  if (pads.empty()) pads.assign(2 * axes, 0);
  if (std::ssize(kernel) + 2 != shape.rank() || strides.size() != axes || pads.size() != 2 * axes ||
      std::any_of(pads.begin(), pads.end(), [](int64_t pad) { return pad < 0; })) {
    fail("kernel_shape, strides and pads do not fit the input {}", to_string(shape));
  }
  for (size_t i = 0; i < axes; ++i) {
    int64_t& size = shape[static_cast<int>(i) + 2];
    size = checked_add(checked_add(checked_mul(size - 1, strides[i]), kernel[i]),
                       -checked_add(pads[i], pads[i + axes]));
  }
  return shape;
}

/// Its indices count through the whole result.
Symbols max_unpool(const Lowering& op) {
  const Symbol& x = op.floats();
  if (op.input(1).shape != x.shape) {
    fail("the values are {}, but their indices {}", to_string(x.shape),
         to_string(op.input(1).shape));
  }
  const Shape shape = unpooled_shape(op);
  const Shape flat{x.shape.elements()};
  return {op.graph.reshape(
      op.graph.add(graph::ScatterElements{},
                   {op.graph.broadcast(scalar(0), {shape.elements()}),
                    op.graph.reshape(indices_of(op), flat), op.graph.reshape(x, flat)}),
      shape)};
}

std::string unless_sized(const NodeProto& /*node*/, std::span<const StaticInfo> inputs) {
  return inputs.size() < 3 || inputs[2].is_known ? "" : "with sizes that depend on the data";
}

constexpr Operator kIndexOperators[] = {
    {"Gather", gather, "axis", {2, 2}},
    {"GatherElements", gather_elements, "axis", {2, 2}},
    {"GatherND", gather_nd, "batch_dims", {2, 2}},
    {"ScatterElements",
     scatter_elements,
     "axis reduction",
     {3, 3},
     Needs::nothing,
     1,
     unless_replacing},
    {"ScatterND", scatter_nd, "reduction", {3, 3}, Needs::nothing, 1, unless_replacing},
    {"MaxUnpool", max_unpool, "kernel_shape pads strides", {2, 3}, Needs::nothing, 1, unless_sized},
};

}  // namespace

std::span<const Operator> index_operators() {
  return kIndexOperators;
}

}  // namespace transom::onnx
