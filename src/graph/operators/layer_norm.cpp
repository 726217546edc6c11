#include "graph/operators/rules.hpp"

namespace transom::graph {

/// Its further results are each line's mean, and one over its deviation.
template <>
struct Rules<LayerNorm> : WithoutWeights {
  using Kind = layers::Activation::Kind;

  static std::string describe(const LayerNorm& op, NodeRef /*node*/) {
    return fmt::format("LayerNorm[axes {}]", fmt::join(op.axes, " "));
  }

  static ResultTypes infer(const LayerNorm& op, NodeRef node) {
    Shape lines = node.input().shape;
    for (const int64_t axis : op.axes)
      lines[static_cast<int>(axis)] = std::min<int64_t>(lines[static_cast<int>(axis)], 1);
    return {{node.input().shape}, {lines}, {lines}};
  }

  /// The normalised axes are innermost.
  static LayoutNeeds layout(const LayerNorm& op, NodeRef node, const KernelOptions& /*options*/) {
    Shape order;
    for (const bool is_normalised : {false, true}) {
      for (const int64_t axis : order_of(node.input())) {
        if (contains(op.axes, static_cast<int>(axis)) == is_normalised) order.push_back(axis);
      }
    }
    return {.order = order,
            .dense_inputs = kFirstInput,
            .takes_strided_output = true,
            .first_overwritable = 0};
  }

  static bool takes_post_ops(const LayerNorm& /*op*/, NodeRef node) {
    return fits_one_pass(node.node, 2);
  }

  /// Two passes: one for the moments, and one that normalises and applies the post-ops.
  static Kernel kernel(const LayerNorm& op, NodeRef node, const KernelOptions& options) {
    const int64_t count = node.output(1).shape.elements();
    const Shape lines{count, node.input().shape.elements() / count, 1};
    return {
        "layer norm", [lines, epsilon = Tensor::full({}, op.epsilon),
                       &kernels = options.kernels()](const Operands& t) {
          const Tensor& x = t.inputs[0];
          const Tensor& factors = t.outputs[2];
          kernels.moments(Tensor::borrow(x.data<const float>(), lines), t.outputs[1].data<float>(),
                          factors.data<float>(), t.workspace);
          const std::array invert{PostOp::of(Binary::add),
                                  PostOp::of(layers::Activation{Kind::sqrt}),
                                  PostOp::of(layers::Activation{Kind::reciprocal})};
          kernels.elementwise(factors, {invert, {&epsilon, 1}}, factors);
          const std::array steps{PostOp::of(Binary::subtract), PostOp::of(Binary::multiply)};
          run_with_post_ops(kernels, x, {steps, t.outputs.subspan(1)}, t.post_ops, t.outputs[0]);
        }};
  }

  /// The gradient loses its straight-line fit to the result.
  static void differentiate(const LayerNorm& op, Backprop& g) {
    Builder& b = g.builder;
    const auto times = [&](const Symbol& x, const Symbol& y) {
      return b.combine(Binary::multiply, x, y);
    };
    const auto minus = [&](const Symbol& x, const Symbol& y) {
      return b.combine(Binary::subtract, x, y);
    };
    const Symbol dy = g.gradient();
    const Symbol standard = times(minus(g.input(), g.output(1)), g.output(2));
    const Symbol intercept = b.reduce(Reduction::mean, dy, op.axes);
    const Symbol slope = b.reduce(Reduction::mean, times(dy, standard), op.axes);
    g.give(0, times(minus(minus(dy, intercept), times(standard, slope)), g.output(2)));
  }
};

template const Operator& definition<LayerNorm>();

}  // namespace transom::graph
