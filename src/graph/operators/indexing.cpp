// The operators that move elements by indices which are known only when the graph runs.

#include "graph/operators/rules.hpp"

namespace transom::graph {
namespace {

void check_indices(int axis, NodeRef node) {
  const Shape& indexed = node.input().shape;
  const Shape& indices = node.input(1).shape;
  bool fits = indices.rank() == indexed.rank() && (indexed[axis] > 0 || indices.elements() == 0);
  for (int other = 0; fits && other < indexed.rank(); ++other)
    fits = other == axis || indices[other] <= indexed[other];
  if (!fits) {
    fail("indices of {} do not fit axis {} of {}", to_string(indices), axis, to_string(indexed));
  }
}

struct FollowsTheIndexed : WithoutWeights {
  static LayoutNeeds layout(const auto& /*op*/, NodeRef node, const KernelOptions& /*options*/) {
    return {.order = order_of(node.input()), .takes_strided_output = true};
  }
};

}  // namespace

template <>
struct Rules<GatherElements> : FollowsTheIndexed {
  static std::string describe(const GatherElements& op, NodeRef /*node*/) {
    return fmt::format("GatherElements[axis {}]", op.axis);
  }

  static ResultTypes infer(const GatherElements& op, NodeRef node) {
    check_indices(op.axis, node);
    return {like(node.input(), node.input(1).shape)};
  }

  static Kernel kernel(const GatherElements& op, NodeRef /*node*/, const KernelOptions& options) {
    return {"gather", [op, &kernels = options.kernels()](const Operands& t) {
              kernels.gather(op.axis, t.inputs[0], t.inputs[1], t.outputs[0]);
            }};
  }

  static void differentiate(const GatherElements& /*op*/, Backprop& /*g*/) {
    fail("gathering elements by indices has no gradient");
  }
};

template <>
struct Rules<ScatterElements> : FollowsTheIndexed {
  static std::string describe(const ScatterElements& op, NodeRef /*node*/) {
    return fmt::format("ScatterElements[axis {}]", op.axis);
  }

  static ResultTypes infer(const ScatterElements& op, NodeRef node) {
    check_indices(op.axis, node);
    if (node.input(2).shape != node.input(1).shape) {
      fail("the values are {}, but their indices {}", to_string(node.input(2).shape),
           to_string(node.input(1).shape));
    }
    return {like(node.input(), node.input().shape)};
  }

  static Kernel kernel(const ScatterElements& op, NodeRef /*node*/, const KernelOptions& options) {
    return {"scatter", [op, &kernels = options.kernels()](const Operands& t) {
              kernels.copy(t.inputs[0], t.outputs[0]);
              if (t.inputs[1].elements() > 0)
                kernels.scatter(op.axis, t.inputs[2], t.inputs[1], t.outputs[0]);
            }};
  }

  static void differentiate(const ScatterElements& /*op*/, Backprop& /*g*/) {
    fail("scattering elements by indices has no gradient");
  }
};

template <>
struct Rules<ScatterIntoPlanes> : WithoutWeights {
  static std::string describe(const ScatterIntoPlanes& /*op*/, NodeRef /*node*/) {
    return "ScatterIntoPlanes";
  }

  static ResultTypes infer(const ScatterIntoPlanes& op, NodeRef /*node*/) { return {{op.shape}}; }

  static LayoutNeeds layout(const ScatterIntoPlanes& /*op*/, NodeRef /*node*/,
                            const KernelOptions& /*options*/) {
    return {channels_last(4, Layout::nchw, 2)};
  }

  static Kernel kernel(const ScatterIntoPlanes& /*op*/, NodeRef /*node*/,
                       const KernelOptions& options) {
    return {"unpool", [&kernels = options.kernels()](const Operands& t) {
              kernels.scatter_into_planes(t.inputs[0], t.inputs[1], t.outputs[0]);
            }};
  }

  static void differentiate(const ScatterIntoPlanes& /*op*/, Backprop& /*g*/) {
    fail("unpooling has no gradient");
  }
};

template const Operator& definition<ScatterIntoPlanes>();
template const Operator& definition<GatherElements>();
template const Operator& definition<ScatterElements>();

}  // namespace transom::graph
