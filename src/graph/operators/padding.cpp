#include "geometry/windows.hpp"
#include "graph/operators/rules.hpp"
#include "runtime/integer_math.hpp"

namespace transom::graph {
namespace {

/// Copies the input into the middle, and then fills the margins an axis at a time. The corners are
/// right once the last of their axes has had its turn.
void pad(const LayerKernels& kernels, const layers::Padding& padding, const Tensor& filler,
         const Tensor& from, const Tensor& to) {
  Tensor middle = to;
  for (int axis = 0; axis < to.rank(); ++axis) {
    middle = middle.slice(axis, padding.before[axis], padding.before[axis] + from.shape()[axis]);
  }
  kernels.copy(from, middle);
  for (int axis = 0; axis < to.rank(); ++axis) {
    const int64_t before = padding.before[axis];
    const int64_t size = from.shape()[axis];
    const auto fill = [&](int64_t begin, int64_t end) {
      if (padding.mode == PadMode::zeros) {
        const Tensor margin = to.slice(axis, begin, end);
        return kernels.copy(broadcast(filler, margin.shape()), margin);
      }
      for (int64_t i = begin; i < end; ++i) {
        const int64_t source = before + padded_source(i - before, size, padding.mode);
        kernels.copy(to.slice(axis, source, source + 1), to.slice(axis, i, i + 1));
      }
    };
    fill(0, before);
    fill(before + size, to.shape()[axis]);
  }
}

}  // namespace

template <>
struct Rules<layers::Padding> : WithoutWeights {
  static std::string describe(const layers::Padding& op, NodeRef /*node*/) {
    return fmt::format("Padding[before {}, after {}]", fmt::join(op.before, " "),
                       fmt::join(op.after, " "));
  }

  static ResultTypes infer(const layers::Padding& op, NodeRef node) {
    Shape shape = node.input().shape;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      shape[axis] = checked_add(checked_add(shape[axis], op.before[axis]), op.after[axis]);
    }
    return {like(node.input(), shape)};
  }

  static LayoutNeeds layout(const layers::Padding& /*op*/, NodeRef node,
                            const KernelOptions& /*options*/) {
    return {.order = order_of(node.input()), .takes_strided_output = true};
  }

  static Kernel kernel(const layers::Padding& op, NodeRef /*node*/, const KernelOptions& options) {
    return {"pad", [op, filler = Tensor::full({}, op.value), &kernels = options.kernels()](
                       const Operands& t) { pad(kernels, op, filler, t.inputs[0], t.outputs[0]); }};
  }

  static void differentiate(const layers::Padding& op, Backprop& g) {
    const Shape shape = g.input().shape;
    Symbol gradient = g.gradient();
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (op.mode == PadMode::zeros || gradient.shape[axis] == shape[axis]) {
        gradient = g.builder.slice(gradient, axis, op.before[axis], shape[axis]);
        continue;
      }
      auto sources = std::make_shared<std::vector<int64_t>>();
      for (int64_t i = 0; i < gradient.shape[axis]; ++i)
        sources->push_back(padded_source(i - op.before[axis], shape[axis], op.mode));
      gradient = g.builder.add(Gather{axis, sources, shape[axis]}, {gradient});
    }
    g.give(0, gradient);
  }
};

template const Operator& definition<layers::Padding>();

}  // namespace transom::graph
