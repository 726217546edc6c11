// Reductions, and the softmax that is made of two.

#include <cmath>

#include "graph/operators/rules.hpp"

namespace transom::graph {
namespace {

using Kind = layers::Activation::Kind;

// In the order of their kinds.
constexpr std::array kReductionNames{"sum", "mean", "max", "min", "product"};

struct KeepsTheInputOrder : WithoutWeights {
  static LayoutNeeds layout(const auto& /*op*/, NodeRef node, const KernelOptions& /*options*/) {
    return {.order = order_of(node.input()), .dense_inputs = kFirstInput};
  }
};

}  // namespace

template <>
struct Rules<Reduce> : KeepsTheInputOrder {
  static std::string describe(const Reduce& op, NodeRef /*node*/) {
    return fmt::format("Reduce[{}, axes {}]", kReductionNames[static_cast<size_t>(op.kind)],
                       fmt::join(op.axes, " "));
  }

  static ResultTypes infer(const Reduce& op, NodeRef node) {
    Shape shape = node.input().shape;
    for (const int64_t axis : op.axes) shape[static_cast<int>(axis)] = 1;
    return {{shape}};
  }

  static Kernel kernel(const Reduce& op, NodeRef /*node*/, const KernelOptions& options) {
    return {kReductionNames[static_cast<size_t>(op.kind)],
            [kind = op.kind, &kernels = options.kernels()](const Operands& t) {
              kernels.reduce(kind, t.inputs[0], t.outputs[0], t.workspace);
            }};
  }

  static void differentiate(const Reduce& op, Backprop& g) {
    Builder& b = g.builder;
    const Symbol x = g.input();
    Symbol dy = g.gradient();
    if (op.kind == Reduction::product) fail("a product along axes has no gradient");
    if (op.kind == Reduction::max || op.kind == Reduction::min) {
      // As in PyTorch's amax, equal winners share the gradient.
      const Symbol won = b.combine(Binary::equal, x, g.output());
      dy = b.combine(Binary::mask,
                     b.combine(Binary::divide, dy, b.reduce(Reduction::sum, won, op.axes)), won);
    } else if (op.kind == Reduction::mean) {
      const int64_t count = x.shape.elements() / dy.shape.elements();
      dy = b.combine(Binary::divide, dy, scalar(static_cast<double>(count)));
    }
    g.give(0, b.broadcast(dy, x.shape));
  }
};

/// Its further results are each line's maximum and two sums.
template <>
struct Rules<layers::Softmax> : KeepsTheInputOrder {
  static std::string describe(const layers::Softmax& op, NodeRef /*node*/) {
    return fmt::format("{}[axis {}]", op.logarithm ? "LogSoftmax" : "Softmax", op.axis);
  }

  static ResultTypes infer(const layers::Softmax& op, NodeRef node) {
    Shape lines = node.input().shape;
    lines[op.axis] = std::min<int64_t>(lines[op.axis], 1);
    return {{node.input().shape}, {lines}, {lines}, {lines}};
  }

  static Kernel kernel(const layers::Softmax& op, NodeRef /*node*/, const KernelOptions& options) {
    return {"softmax", [op, &kernels = options.kernels()](const Operands& t) {
              const Tensor& x = t.inputs[0];
              const Tensor& y = t.outputs[0];
              const std::span<const Tensor> maxima = t.outputs.subspan(1, 1);
              const std::span<const Tensor> sums = t.outputs.subspan(2, 1);
              const PostOp subtract = PostOp::of(Binary::subtract);
              const PostOp exp = PostOp::of(layers::Activation{Kind::exp});
              kernels.reduce(Reduction::max, x, maxima[0], t.workspace);
              kernels.elementwise(x, {std::array{subtract, exp}, maxima}, y);
              if (!op.logarithm) {
                kernels.reduce(Reduction::sum, y, sums[0], t.workspace);
                return kernels.elementwise(y, {std::array{PostOp::of(Binary::divide)}, sums}, y);
              }
              // The maximum's own term, a 1, would swamp the others, which are all that its
              // logarithm is made of. So the terms below 1 are summed apart from the ones.
              const PostOp floor = PostOp::of(layers::Activation{Kind::floor});
              kernels.elementwise(
                  y, {std::array{floor, PostOp::of(Binary::subtract, /*reversed=*/true)}, {&y, 1}},
                  y);
              kernels.reduce(Reduction::sum, y, sums[0], t.workspace);
              kernels.elementwise(x, {std::array{subtract, exp, floor}, maxima}, y);
              kernels.reduce(Reduction::sum, y, t.outputs[3], t.workspace);
              const auto* ones = t.outputs[3].data<const float>();
              for (float& sum : std::span(sums[0].data<float>(), sums[0].elements()))
                sum = std::log1p(sum + (*ones++ - 1));
              kernels.elementwise(x, {std::array{subtract, subtract}, t.outputs.subspan(1, 2)}, y);
            }};
  }

  static void differentiate(const layers::Softmax& op, Backprop& g) {
    Builder& b = g.builder;
    const Symbol dy = g.gradient();
    const Symbol y = g.output();
    const auto times = [&](const Symbol& left, const Symbol& right) {
      return b.combine(Binary::multiply, left, right);
    };
    const Symbol sum = b.reduce(Reduction::sum, op.logarithm ? dy : times(dy, y), {op.axis});
    g.give(0, op.logarithm ? b.combine(Binary::subtract, dy, times(b.map({Kind::exp}, y), sum))
                           : times(b.combine(Binary::subtract, dy, sum), y));
  }
};

template const Operator& definition<Reduce>();
template const Operator& definition<layers::Softmax>();

}  // namespace transom::graph
