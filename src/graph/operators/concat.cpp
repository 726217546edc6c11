#include "graph/operators/integers.hpp"
#include "graph/operators/rules.hpp"
#include "runtime/integer_math.hpp"

namespace transom::graph {

template <>
struct Rules<Concat> : WithoutWeights {
  static std::string describe(const Concat& op, NodeRef /*node*/) {
    return fmt::format("Concat[axis {}]", op.axis);
  }

  static ResultTypes infer(const Concat& op, NodeRef node) {
    const Shape& first = node.input().shape;
    Shape shape = first;
    for (size_t i = 1, parts = node.node.own_inputs(); i < parts; ++i) {
      const Shape& part = node.input(i).shape;
      Shape expected = first;
      expected[op.axis] = part[op.axis];
      if (part != expected)
        fail("{} and {} cannot be joined along axis {}", to_string(first), to_string(part),
             op.axis);
      shape[op.axis] = checked_add(shape[op.axis], part[op.axis]);
    }
    return {like(node.input(), shape)};
  }

  static LayoutNeeds layout(const Concat& /*op*/, NodeRef node, const KernelOptions& /*options*/) {
    return {.order = order_of_largest_input(node, node.output().shape.rank()),
            .takes_strided_output = true};
  }

  /// A part that is copied anyway goes through the post-ops on its way.
  static bool takes_post_ops(const Concat& /*op*/, NodeRef node) {
    return fits_one_pass(node.node, 0);
  }

  static Kernel kernel(const Concat& op, NodeRef /*node*/, const KernelOptions& options) {
    return {
        "concat", [axis = op.axis, &kernels = options.kernels()](const Operands& t) {
          const Tensor& whole = t.outputs[0];
          std::array<Tensor, kMaxPostOperands> operands;
          for (int64_t end = 0; const Tensor& part : t.inputs) {
            const int64_t begin = std::exchange(end, end + part.shape()[axis]);
            const Tensor place = whole.slice(axis, begin, end);
            // The node that made the part may have written it in place.
            if (begin == end || (place.raw_data() == part.raw_data() && t.post_ops.steps.empty()))
              continue;
            for (size_t i = 0; i < t.post_ops.operands.size(); ++i) {
              operands[i] =
                  broadcast(t.post_ops.operands[i], whole.shape()).slice(axis, begin, end);
            }
            if (t.post_ops.steps.empty()) {
              copy_in_words(kernels, part, place);
            } else {
              kernels.elementwise(
                  part, {t.post_ops.steps, std::span(operands).first(t.post_ops.operands.size())},
                  place);
            }
          }
        }};
  }

  static void differentiate(const Concat& op, Backprop& g) {
    const Symbol dy = g.gradient();
    for (int64_t i = 0, start = 0; i < static_cast<int64_t>(g.inputs()); ++i) {
      const int64_t count = g.input(i).shape[op.axis];
      if (g.wants(i)) g.give(i, g.builder.slice(dy, op.axis, start, count));
      start += count;
    }
  }
};

template const Operator& definition<Concat>();

}  // namespace transom::graph
