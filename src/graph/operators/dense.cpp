#include "graph/operators/rules.hpp"
#include "graph/weight_cache.hpp"
#include "kernels/cpu/training/sparse_gradients.hpp"

namespace transom::graph {

template <>
struct Rules<layers::Dense> {
  using Dense = layers::Dense;
  enum Input : uint8_t { kX, kWeight, kBias };

  /// One matrix of weights serves all rows, which then count as one matrix too.
  static bool shares_weights(NodeRef node) { return node.input(kWeight).shape.rank() == 2; }
  static bool joins_rows(NodeRef node) {
    return shares_weights(node) && node.input().shape.rank() != 2;
  }

  static Tensor as_rows(const Tensor& x, bool joins) {
    if (!joins || x.rank() == 0) return x;
    return x.reshape({elements_between(x.shape(), 0, x.rank() - 1), x.shape()[x.rank() - 1]});
  }

  static Tensor transposed(const Tensor& x) {
    Shape axes = all_axes(x.rank());
    std::swap(axes[x.rank() - 2], axes[x.rank() - 1]);
    return x.permute(axes);
  }

  /// With a row for each input feature.
  static Tensor by_input(const Dense& op, const Tensor& weights) {
    return op.weight_layout == WeightLayout::oihw ? transposed(weights) : weights;
  }

  static std::string describe(const Dense& /*op*/, NodeRef /*node*/) { return "Dense"; }

  static ResultTypes infer(const Dense& op, NodeRef node) {
    const Shape& weights = node.input(kWeight).shape;
    const int by_output = op.weight_layout == WeightLayout::oihw ? 1 : 0;
    Shape shape = node.input().shape;
    const int64_t features =
        std::exchange(shape[shape.rank() - 1], weights[weights.rank() - 1 - by_output]);
    if (const int64_t taken = weights[weights.rank() - 2 + by_output]; features != taken) {
      fail("{} has {} features, but {} takes {}", to_string(node.input().shape), features,
           to_string(weights), taken);
    }
    return {{shape}};
  }

  static Cost cost(const Dense& /*op*/, NodeRef node) {
    const Shape& input = node.input().shape;
    const bool is_layer =
        node.input(kWeight).role != Role::activation && node.input(kWeight).role != Role::input;
    return {is_layer ? node.elements(kWeight) : 0, node.elements(kBias),
            static_cast<long double>(node.output().shape.elements()) * input[input.rank() - 1]};
  }

  static LayoutNeeds layout(const Dense& /*op*/, NodeRef node, const KernelOptions& /*options*/) {
    const bool joins = joins_rows(node);
    return {.order = all_axes(node.output().shape.rank()),
            .dense_inputs = joins ? ~(1U << kWeight) : 1U << kBias,
            .takes_strided_output = !joins};
  }

  /// Where rows are joined, an operand must have them all or be the same for each.
  static bool takes_post_ops(const Dense& /*op*/, NodeRef node) {
    for (size_t i = node.node.own_inputs(); joins_rows(node) && i < node.node.inputs.size(); ++i) {
      const Shape& shape = node.input(i).shape;
      if (shape != node.output().shape && shape.rank() > 0 &&
          shape.elements() != shape[shape.rank() - 1])
        return false;
    }
    return fits_one_pass(node.node, 0);
  }

  static Kernel kernel(const Dense& op, NodeRef node, const KernelOptions& options) {
    const LayerKernels& kernels = options.kernels();
    std::shared_ptr<const void> packed;
    if (const Tensor weights = node.constant(kWeight); weights.defined() && shares_weights(node)) {
      const Tensor matrix = by_input(op, weights);
      const auto pack = [&] { return kernels.pack_matrix(matrix); };
      packed =
          options.weights != nullptr ? options.weights->of(matrix).get("matrix", pack) : pack();
    }
    return {shares_weights(node) ? "dense" : "matrix product",
            [=, joins = joins_rows(node), exact = options.exact, &kernels](const Operands& t) {
              std::array<Tensor, kMaxPostOperands> operands;
              const size_t count = t.post_ops.operands.size();
              for (size_t i = 0; i < count; ++i)
                operands[i] = as_rows(t.post_ops.operands[i], joins);
              kernels.multiply({as_rows(t.inputs[kX], joins),
                                by_input(op, t.inputs[kWeight]),
                                t.input(kBias),
                                packed.get(),
                                {t.post_ops.steps, {operands.data(), count}},
                                exact},
                               as_rows(t.outputs[0], joins), t.workspace);
            }};
  }

  static void differentiate(const Dense& op, Backprop& g) {
    if (g.wants(kWeight) || g.wants(kBias)) return g.add_backward({.inputs = 0b11}, g.gradient());
    // As a node of its own, the product keeps frozen weights packed, and needs no input.
    const bool by_output = op.weight_layout == WeightLayout::oihw;
    g.give(kX, g.builder.add(Dense{by_output ? WeightLayout::hwio : WeightLayout::oihw},
                             {g.gradient(), g.input(kWeight)}));
  }

  static Kernel backward(const Dense& op, NodeRef node, const KernelOptions& options) {
    const bool may_skip_zeros = !options.exact && !options.plain && shares_weights(node);
    return {
        "dense gradient", [=, joins = joins_rows(node), exact = options.exact,
                           &kernels = options.kernels()](const Operands& t) {
          const Tensor x = as_rows(t.inputs[kX], joins);
          const Tensor dy = as_rows(t.inputs.back(), joins);
          const Tensor by_output = transposed(by_input(op, t.inputs[kWeight]));
          const Tensor dx = t.outputs[kX].defined() ? as_rows(t.outputs[kX], joins) : Tensor();
          const Tensor& dw = t.outputs[kWeight];
          const Tensor db = t.output(kBias);
          if (may_skip_zeros && dw.defined() && x.is_contiguous() && by_output.is_contiguous()) {
            const cpu::DenseSizes sizes{x.shape()[0], x.shape()[1], dy.shape()[1]};
            const cpu::GradientOperands operands{
                x.data<const float>(),  by_output.data<const float>(),
                dy.data<const float>(), floats_or_null(dx),
                floats_or_null(db),     dw.data<float>()};
            if (cpu::is_sparse_enough(sizes, operands.output_gradient))
              return cpu::sparse_gradients(sizes, operands, t.workspace);
          }
          if (dx.defined())
            kernels.multiply({.left = dy, .right = by_output, .keeps_denormals = exact}, dx,
                             t.workspace);
          if (dw.defined())
            kernels.multiply({.left = transposed(x), .right = dy, .keeps_denormals = exact},
                             by_input(op, dw), t.workspace);
          if (db.defined())
            kernels.reduce(Reduction::sum, dy, db.reshape({1, db.elements()}), t.workspace);
        }};
  }
};

template const Operator& definition<layers::Dense>();

}  // namespace transom::graph
