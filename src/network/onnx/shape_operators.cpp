// Operators that only move elements.

#include "network/onnx/operators.hpp"
#include "runtime/integer_math.hpp"
#include "tensor/strides.hpp"

namespace transom::onnx {
namespace {

using Needs = Operator::Needs;

Symbols identity(const Lowering& op) {
  return {op.input()};
}

std::string unless_idle(const NodeProto& node, std::span<const StaticInfo> inputs) {
  if (inputs.size() < 3 || node.inputs[2].empty()) return "";
  const Tensor& training = inputs[2].constant;
  const bool is_off = training.defined() && training.to_vector<double>() == std::vector{0.0};
  return is_off ? "" : "in training mode";
}

Symbols dropout(const Lowering& op) {
  Symbol x = op.input();
  // It drops nothing here, but a port makes a layer of it.
  if (op.training && !x.is_known() && (!op.has(1) || op.input(1).is_known())) {
    const double rate = op.real(1, op.node.real("ratio", 0.5F));
    if (rate > 0 && rate < 1) x = op.graph.add(layers::Dropout{rate, /*training=*/false}, {x});
  }
  return {x, op.graph.broadcast(scalar(1, op.opset < 10 ? x.dtype : DType::uint8), x.shape)};
}

Symbols flatten(const Lowering& op) {
  const Shape& shape = op.input().shape;
  const int64_t written = op.node.integer("axis", 1);
  const int axis = written == shape.rank() ? shape.rank() : checked_axis(written, shape.rank());
  return {op.graph.reshape(
      op.input(), {elements_between(shape, 0, axis), elements_between(shape, axis, shape.rank())})};
}

Symbols reshape(const Lowering& op) {
  const Symbol& x = op.input();
  Shape shape(op.integers(1));
  std::optional<int> free_axis;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 0 && op.node.integer("allowzero", 0) == 0) {
      shape[axis] = x.shape[checked_axis(axis, x.shape.rank())];
    } else if (shape[axis] == -1 && !free_axis) {
      free_axis = axis;
      shape[axis] = 1;
    }
  }
  if (free_axis) {
    if (shape.elements() == 0 || x.shape.elements() % shape.elements() != 0) {
      fail("the {} elements of {} do not fill the shape {}", x.shape.elements(), to_string(x.shape),
           to_string(Shape(op.integers(1))));
    }
    shape[*free_axis] = x.shape.elements() / shape.elements();
  }
  return {op.graph.reshape(x, shape)};
}

Symbols squeeze(const Lowering& op) {
  const Symbol& x = op.input();
  const Shape axes = checked_axes(op.list("axes", 1), x.shape.rank());
  Shape shape;
  for (int axis = 0; axis < x.shape.rank(); ++axis) {
    if (axes.rank() == 0 ? x.shape[axis] != 1 : !contains(axes, axis)) {
      shape.push_back(x.shape[axis]);
    } else if (x.shape[axis] != 1) {
      fail("axis {} of {} is not of size 1", axis, to_string(x.shape));
    }
  }
  return {op.graph.reshape(x, shape)};
}

Symbols unsqueeze(const Lowering& op) {
  const Symbol& x = op.input();
  const Shape written(op.list("axes", 1));
  const int rank = x.shape.rank() + written.rank();
  const Shape axes = checked_axes({written.begin(), written.end()}, rank);
  Shape shape;
  for (int axis = 0, old = 0; axis < rank; ++axis)
    shape.push_back(contains(axes, axis) ? 1 : x.shape[old++]);
  return {op.graph.reshape(x, shape)};
}

Symbols transpose(const Lowering& op) {
  const int rank = op.input().shape.rank();
  Shape axes = checked_axes(op.node.integers("perm"), rank);
  if (axes.rank() == 0) {
    for (int axis = rank - 1; axis >= 0; --axis) axes.push_back(axis);
  }
  if (axes.rank() != rank) fail("perm must name all axes of {}", to_string(op.input().shape));
  return {op.graph.transpose(op.input(), axes)};
}

bool has_channels_inside_blocks(const NodeProto& node) {
  const std::string mode = node.text("mode", "DCR");
  if (mode != "DCR" && mode != "CRD") fail("mode must be DCR or CRD");
  return mode == "DCR";
}

Symbols space_to_depth(const Lowering& op) {
  const Shape& in = op.input().shape;
  const int64_t block = op.node.required_integer("blocksize");
  if (in.rank() != 4 || block < 1 || in[2] % block != 0 || in[3] % block != 0)
    fail("blocksize={} does not divide the height and the width of {}", block, to_string(in));
  const Symbol moved = op.graph.transpose(
      op.graph.reshape(op.input(), {in[0], in[1], in[2] / block, block, in[3] / block, block}),
      has_channels_inside_blocks(op.node) ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4});
  return {op.graph.reshape(
      moved, {in[0], checked_mul(in[1], checked_mul(block, block)), in[2] / block, in[3] / block})};
}

Symbols depth_to_space(const Lowering& op) {
  const Symbol& x = op.input();
  const int64_t block = op.node.required_integer("blocksize");
  if (x.shape.rank() != 4 || block < 1 || x.shape[1] % checked_mul(block, block) != 0) {
    fail("blocksize={} does not divide the channels of {} twice", block, to_string(x.shape));
  }
  const Shape& in = x.shape;
  const int64_t channels = in[1] / (block * block);
  const Symbol moved =
      has_channels_inside_blocks(op.node)
          ? op.graph.transpose(op.graph.reshape(x, {in[0], block, block, channels, in[2], in[3]}),
                               {0, 3, 4, 1, 5, 2})
          : op.graph.transpose(op.graph.reshape(x, {in[0], channels, block, block, in[2], in[3]}),
                               {0, 1, 4, 2, 5, 3});
  return {op.graph.reshape(
      moved, {in[0], channels, checked_mul(in[2], block), checked_mul(in[3], block)})};
}

Symbols expand(const Lowering& op) {
  return {
      op.graph.broadcast(op.input(), broadcast_shapes(op.input().shape, Shape(op.integers(1))))};
}

Symbols tile(const Lowering& op) {
  Symbol x = op.input();
  const std::vector<int64_t> repeats = op.integers(1);
  if (std::ssize(repeats) != x.shape.rank())
    fail("repeats must have a value for each axis of {}", to_string(x.shape));
  for (int axis = 0; axis < x.shape.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    Shape apart(std::span(x.shape.begin(), axis));
    apart.push_back(1);
    for (int later = axis; later < x.shape.rank(); ++later) apart.push_back(x.shape[later]);
    Shape repeated = apart;
    repeated[axis] = repeats[axis];
    Shape joined = x.shape;
    joined[axis] = checked_mul(joined[axis], repeats[axis]);
    x = op.graph.reshape(op.graph.broadcast(op.graph.reshape(x, apart), repeated), joined);
  }
  return {x};
}

Symbols concat(const Lowering& op) {
  const Symbol& first = op.input();
  const int axis = checked_axis(op.node.required_integer("axis"), first.shape.rank());
  for (size_t i = 1; i < op.inputs.size(); ++i) {
    if (op.input(i).dtype == first.dtype) continue;
    fail("{} and {} cannot be joined", name_of(first.dtype), name_of(op.input(i).dtype));
  }
  return op.graph.add_node(graph::Concat{axis}, op.inputs);
}

Symbols split(const Lowering& op) {
  const Symbol& x = op.input();
  const int axis = checked_axis(op.node.integer("axis", 0), x.shape.rank());
  const int64_t total = x.shape[axis];
  const int64_t count = std::ssize(op.node.outputs);
  std::vector<int64_t> sizes = op.list("split", 1);
  if (sizes.empty() && op.node.integer("num_outputs", count) == count) {
    sizes.assign(count, ceil_div(total, count));
    if (op.opset >= 18) sizes.back() = total - sizes[0] * (count - 1);
  }
  Symbols parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > total - start) break;
    parts.push_back(op.graph.slice(x, axis, std::exchange(start, start + size), size));
  }
  if (parts.size() != sizes.size() || std::ssize(parts) != count || start != total) {
    fail("axis {} of {} does not split into these {} parts", axis, to_string(x.shape), count);
  }
  return parts;
}

Symbols slice(const Lowering& op) {
  Symbol x = op.input();
  const std::vector<int64_t> starts = op.list("starts", 1);
  const std::vector<int64_t> ends = op.list("ends", 2);
  Shape axes = checked_axes(op.list("axes", 3), x.shape.rank());
  if (axes.rank() == 0) axes = all_axes(std::min(static_cast<int>(starts.size()), x.shape.rank()));
  const std::vector<int64_t> steps =
      op.has(4) ? op.integers(4) : std::vector<int64_t>(starts.size(), 1);
  if (std::ssize(starts) != axes.rank() || ends.size() != starts.size() ||
      steps.size() != starts.size()) {
    fail(
        "starts, ends, axes and steps must be equally long, and no longer than the input has axes");
  }
  for (int i = 0; i < axes.rank(); ++i) {
    const auto axis = static_cast<int>(axes[i]);
    const int64_t size = x.shape[axis];
    if (steps[i] == 0) fail("a step must not be 0");
    if (size == 0) continue;
    const int64_t step = std::clamp(steps[i], -size, size);
    const auto position = [&](int64_t index, int64_t least) {
      return std::clamp(index < 0 ? index + size : index, least, step > 0 ? size : size - 1);
    };
    const int64_t start = position(starts[i], 0);
    const int64_t end = position(ends[i], step > 0 ? 0 : -1);
    const int64_t count = step > 0 ? ceil_div(end - start, step) : ceil_div(start - end, -step);
    x = op.graph.slice(x, axis, start, std::max<int64_t>(count, 0), step);
  }
  return {x};
}

PadMode pad_mode_of(const std::string& mode) {
  if (mode == "constant") return PadMode::zeros;
  if (mode == "reflect") return PadMode::reflect;
  if (mode == "edge") return PadMode::replicate;
  if (mode != "wrap") fail("mode must be constant, reflect, edge or wrap");
  return PadMode::circular;
}

Symbols pad(const Lowering& op) {
  Symbol x = op.input();
  const int rank = x.shape.rank();
  const std::vector<int64_t> pads = op.list("pads", 1);
  const Shape axes = op.has(3) ? checked_axes(op.integers(3), rank) : all_axes(rank);
  if (std::ssize(pads) != int64_t{2} * axes.rank()) {
    fail("pads must have {} values, but has {}", 2 * axes.rank(), pads.size());
  }
  layers::Padding padding{.mode = pad_mode_of(op.node.text("mode", "constant")),
                          .value = op.real(2, op.node.real("value", 0))};
  for (int axis = 0; axis < rank; ++axis) padding.before.push_back(0);
  padding.after = padding.before;
  Shape shape = x.shape;
  for (int i = 0; i < axes.rank(); ++i) {
    const auto axis = static_cast<int>(axes[i]);
    const int64_t before = pads[i];
    const int64_t after = pads[i + axes.rank()];
    // Negative padding crops.
    const int64_t kept =
        checked_add(shape[axis] + std::min<int64_t>(before, 0), std::min<int64_t>(after, 0));
    shape[axis] = checked_add(checked_add(shape[axis], before), after);
    if (shape[axis] < 0 || (kept <= 0 && shape[axis] > 0 && padding.mode != PadMode::zeros)) {
      fail("pads leave nothing of axis {} of {}", axis, to_string(op.input().shape));
    }
    if (kept < 0) {
      // The crop reaches into the other side's padding.
      x = op.graph.slice(x, axis, 0, 0);
      padding.after[axis] = shape[axis];
      continue;
    }
    x = op.graph.slice(x, axis, -std::min<int64_t>(before, 0), kept);
    padding.before[axis] = std::max<int64_t>(before, 0);
    padding.after[axis] = std::max<int64_t>(after, 0);
  }
  return {shape == x.shape ? x : op.graph.add(padding, {x})};
}

constexpr Operator kShapeOperators[] = {
    {"Identity", identity},
    {"Dropout", dropout, "ratio seed", {1, 3}, Needs::nothing, 2, unless_idle},
    {"Flatten", flatten, "axis"},
    {"Reshape", reshape, "allowzero", {2, 2}, Needs::settings},
    {"Squeeze", squeeze, "axes", {1, 2}, Needs::settings},
    {"Unsqueeze", unsqueeze, "axes", {1, 2}, Needs::settings},
    {"Transpose", transpose, "perm"},
    {"DepthToSpace", depth_to_space, "blocksize mode"},
    {"SpaceToDepth", space_to_depth, "blocksize mode"},
    {"Expand", expand, "", {2, 2}, Needs::settings},
    {"Tile", tile, "", {2, 2}, Needs::settings},
    {"Concat", concat, "axis", {1, Operator::kAny}},
    {"Split", split, "axis num_outputs split", {1, 2}, Needs::settings, Operator::kAny},
    {"Slice", slice, "axes ends starts", {1, 5}, Needs::settings},
    {"Pad", pad, "mode pads value", {1, 4}, Needs::settings},
};

}  // namespace

std::span<const Operator> shape_operators() {
  return kShapeOperators;
}

}  // namespace transom::onnx
