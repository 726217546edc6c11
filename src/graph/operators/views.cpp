// The operators that move nothing where they can help it, and the copy that does when they cannot.

#include "graph/operators/rules.hpp"

namespace transom::graph {
namespace {

/// For an operator that is a view of any input.
struct AlwaysAView : WithoutWeights {
  static LayoutNeeds layout(const auto& /*op*/, NodeRef node, const KernelOptions& /*options*/) {
    return {all_axes(node.output().shape.rank())};
  }
  static Kernel kernel(const auto& /*op*/, NodeRef /*node*/, const KernelOptions& /*options*/) {
    throw std::logic_error("a view has no kernel");
  }
};

}  // namespace

template <>
struct Rules<Copy> : WithoutWeights {
  static std::string describe(const Copy& /*op*/, NodeRef /*node*/) { return "Copy"; }
  static ResultTypes infer(const Copy& op, NodeRef node) {
    return {{node.input().shape, op.dtype, op.device}};
  }

  static LayoutNeeds layout(const Copy& /*op*/, NodeRef node, const KernelOptions& /*options*/) {
    return {.order = order_of(node.input()), .takes_strided_output = true, .reorders = true};
  }

  static Kernel kernel(const Copy& /*op*/, NodeRef /*node*/, const KernelOptions& options) {
    return {"copy", [&kernels = options.kernels()](const Operands& t) {
              kernels.copy(t.inputs[0], t.outputs[0]);
            }};
  }

  static void differentiate(const Copy& /*op*/, Backprop& g) { g.give(0, g.gradient()); }
};

template <>
struct Rules<layers::Reshape> : WithoutWeights {
  static std::string describe(const layers::Reshape& /*op*/, NodeRef /*node*/) { return "Reshape"; }

  static ResultTypes infer(const layers::Reshape& op, NodeRef node) {
    const Shape& shape = node.input().shape;
    if (op.shape.elements() != shape.elements()) {
      fail("the {} elements of {} do not fill the shape {}", shape.elements(), to_string(shape),
           to_string(op.shape));
    }
    return {like(node.input(), op.shape)};
  }

  static std::optional<View> view(const layers::Reshape& op, const Shape& input,
                                  const Strides& strides) {
    const std::optional<Strides> reshaped =
        op.shape == input ? strides : view_strides(input, strides, op.shape);
    return reshaped ? std::optional(View{0, *reshaped}) : std::nullopt;
  }

  /// It follows the node's wish, if the kernel can then see its output in the shape of its input.
  static LayoutNeeds layout(const layers::Reshape& op, NodeRef node,
                            const KernelOptions& /*options*/) {
    const int rank = op.shape.rank();
    const Shape& order = node.node.order;
    if (order.rank() != rank || op.shape.elements() == 0) return {all_axes(rank)};
    return {view_strides(op.shape, dense_strides(op.shape, order), node.input().shape)
                ? order
                : all_axes(rank)};
  }

  static Kernel kernel(const layers::Reshape& /*op*/, NodeRef /*node*/,
                       const KernelOptions& options) {
    return {"reorder", [&kernels = options.kernels()](const Operands& t) {
              kernels.copy(t.inputs[0], t.outputs[0].reshape(t.inputs[0].shape()));
            }};
  }

  static void differentiate(const layers::Reshape& /*op*/, Backprop& g) {
    g.give(0, g.builder.reshape(g.gradient(), g.input().shape));
  }
};

template <>
struct Rules<Transpose> : AlwaysAView {
  static std::string describe(const Transpose& op, NodeRef /*node*/) {
    return fmt::format("Transpose[{}]", fmt::join(op.axes, " "));
  }
  static ResultTypes infer(const Transpose& op, NodeRef node) {
    return {like(node.input(), permuted(node.input().shape, op.axes))};
  }
  static View view(const Transpose& op, const Shape& /*input*/, const Strides& strides) {
    return {0, permuted(strides, op.axes)};
  }
  static void differentiate(const Transpose& op, Backprop& g) {
    g.give(0, g.builder.transpose(g.gradient(), inverse(op.axes)));
  }
};

template <>
struct Rules<Broadcast> : AlwaysAView {
  static std::string describe(const Broadcast& /*op*/, NodeRef /*node*/) { return "Broadcast"; }

  static ResultTypes infer(const Broadcast& op, NodeRef node) {
    if (broadcast_shapes(node.input().shape, op.shape) != op.shape) {
      fail("{} does not broadcast to {}", to_string(node.input().shape), to_string(op.shape));
    }
    return {like(node.input(), op.shape)};
  }

  static View view(const Broadcast& op, const Shape& input, const Strides& strides) {
    return {0, broadcast_strides(input, strides, op.shape)};
  }
  static void differentiate(const Broadcast& /*op*/, Backprop& g) { g.give(0, g.gradient()); }
};

template <>
struct Rules<Slice> : AlwaysAView {
  static std::string describe(const Slice& op, NodeRef /*node*/) {
    return fmt::format("Slice[from {}, step {}]", fmt::join(op.start, " "),
                       fmt::join(op.step, " "));
  }
  static ResultTypes infer(const Slice& op, NodeRef node) { return {like(node.input(), op.shape)}; }

  static View view(const Slice& op, const Shape& /*input*/, const Strides& strides) {
    View view{0, strides};
    for (int axis = 0; axis < strides.rank(); ++axis) {
      view.offset += op.start[axis] * strides[axis];
      if (op.shape[axis] > 1) view.strides[axis] *= op.step[axis];
    }
    return view;
  }

  static void differentiate(const Slice& op, Backprop& g) {
    const Shape whole = g.input().shape;
    Symbol gradient = g.gradient();
    layers::Padding padding{op.start, whole};
    for (int axis = 0; axis < whole.rank(); ++axis) {
      padding.after[axis] -= op.start[axis] + op.shape[axis];
      if (op.step[axis] == 1) continue;
      auto sources = std::make_shared<std::vector<int64_t>>();
      for (int64_t i = 0; i < op.shape[axis]; ++i)
        sources->push_back(op.start[axis] + i * op.step[axis]);
      gradient = g.builder.add(Gather{axis, sources, whole[axis]}, {gradient});
      padding.before[axis] = padding.after[axis] = 0;
    }
    g.give(0, gradient.shape == whole ? gradient : g.builder.add(padding, {gradient}));
  }
};

template const Operator& definition<Copy>();
template const Operator& definition<layers::Reshape>();
template const Operator& definition<Transpose>();
template const Operator& definition<Broadcast>();
template const Operator& definition<Slice>();

}  // namespace transom::graph
