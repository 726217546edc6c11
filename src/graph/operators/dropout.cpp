#include "ops/dropout.hpp"

#include "graph/operators/rules.hpp"
#include "runtime/random.hpp"

namespace transom::graph {

/// Its seed keeps its draws apart from those of the graph's other dropouts.
template <>
struct Rules<layers::Dropout> : WithoutWeights {
  using Dropout = layers::Dropout;

  static std::string describe(const Dropout& op, NodeRef /*node*/) {
    return fmt::format("Dropout[{}{}]", op.rate, op.training ? ", training" : "");
  }
  static ResultTypes infer(const Dropout& /*op*/, NodeRef node) {
    return {like(node.input(), node.input().shape)};
  }

  static std::optional<View> view(const Dropout& op, const Shape& /*input*/,
                                  const Strides& strides) {
    return op.training ? std::nullopt : std::optional(View{0, strides});
  }

  static LayoutNeeds layout(const Dropout& /*op*/, NodeRef node, const KernelOptions& options) {
    if (options.single_call) return {.order = order_of(node.input()), .takes_strided_output = true};
    return {.order = order_of(node.input()), .dense_inputs = kFirstInput, .first_overwritable = 0};
  }

  /// The masks of training are drawn in vectors, by a value's place in memory. The way back draws
  /// them again.
  static Kernel in_training(const Dropout& op, bool backward, const LayerKernels& kernels) {
    return {"dropout", [=, &kernels](const Operands& t) {
              const Tensor& from = backward ? t.inputs.back() : t.inputs[0];
              const uint64_t seed = random_bits(t.pass.seed ^ op.seed.value_or(0), t.pass.step);
              if (op.noise_shape.rank() == 0) {
                return kernels.drop(op.rate, seed, from.elements(), from.data<const float>(),
                                    t.outputs[0].data<float>());
              }
              const int64_t draws = op.noise_shape.elements();
              auto* const factors =
                  reinterpret_cast<float*>(t.workspace.reserve(draws * sizeof(float)));
              std::fill_n(factors, draws, 1.0F);
              kernels.drop(op.rate, seed, draws, factors, factors);
              kernels.elementwise(from,
                                  {std::array{PostOp::of(Binary::multiply)},
                                   std::array{Tensor::borrow(factors, op.noise_shape)}},
                                  t.outputs[0]);
            }};
  }

  static Kernel kernel(const Dropout& op, NodeRef /*node*/, const KernelOptions& options) {
    if (!options.single_call) return in_training(op, /*backward=*/false, options.kernels());
    return {"reference", [op](const Operands& t) {
              const uint64_t first = op.seed.value_or(t.pass.seed);
              const uint64_t seed = t.pass.step == 0 ? first : random_bits(first, t.pass.step);
              t.outputs[0].copy_from(
                  drop_and_scale(t.inputs[0], op.rate, op.scale, seed, op.noise_shape));
            }};
  }

  static void differentiate(const Dropout& op, Backprop& g) {
    if (op.training) return g.add_backward({}, g.gradient());
    g.give(0, g.gradient());
  }

  static Kernel backward(const Dropout& op, NodeRef /*node*/, const KernelOptions& options) {
    return in_training(op, /*backward=*/true, options.kernels());
  }
};

template const Operator& definition<layers::Dropout>();

}  // namespace transom::graph
