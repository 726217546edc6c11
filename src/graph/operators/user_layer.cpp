#include "graph/operators/rules.hpp"

namespace transom::graph {

/// A module sees its images as row-major NHWC, whatever the graph's layout.
template <>
struct Rules<UserLayer> {
  static bool turns(const UserLayer& op, int rank) {
    return rank == 4 && op.layout == Layout::nchw;
  }
  static Shape order(const UserLayer& op, int rank) {
    return turns(op, rank) ? Shape{0, 2, 3, 1} : all_axes(rank);
  }
  static Tensor as_seen(const UserLayer& op, const Tensor& tensor) {
    return tensor.permute(order(op, tensor.rank()));
  }

  static std::string describe(const UserLayer& op, NodeRef /*node*/) { return op.module->text(); }

  static ResultTypes infer(const UserLayer& op, NodeRef node) {
    const Shape& input = node.input().shape;
    const Shape output = op.module->output_shape(permuted(input, order(op, input.rank())));
    if (output.rank() == 0) fail("the output of {} needs a batch axis", op.module->text());
    return {{permuted(output, inverse(order(op, output.rank())))}};
  }

  static Cost cost(const UserLayer& /*op*/, NodeRef /*node*/) { return {}; }

  static LayoutNeeds layout(const UserLayer& op, NodeRef node, const KernelOptions& /*options*/) {
    return {.order = order(op, node.output().shape.rank()),
            .dense_inputs = kFirstInput,
            .first_input_order = order(op, node.input().shape.rank())};
  }

  static Kernel kernel(const UserLayer& op, NodeRef /*node*/, const KernelOptions& /*options*/) {
    return {op.module->text(), [op](const Operands& t) {
              op.module->forward(
                  {as_seen(op, t.inputs[0]), as_seen(op, t.outputs[0]), op.variables}, t.pass);
            }};
  }

  static void differentiate(const UserLayer& /*op*/, Backprop& g) {
    g.add_backward({.inputs = kFirstInput, .outputs = 1}, g.gradient());
  }

  /// A module always writes the gradient of its input, and writes those of its variables in place.
  static Kernel backward(const UserLayer& op, NodeRef /*node*/, const KernelOptions& /*options*/) {
    return {"gradient of " + op.module->text(), [op](const Operands& t) {
              const Tensor x = as_seen(op, t.inputs[0]);
              const Tensor dx = t.outputs[0].defined()
                                    ? as_seen(op, t.outputs[0])
                                    : Tensor::borrow(reinterpret_cast<float*>(t.workspace.reserve(
                                                         x.elements() * sizeof(float))),
                                                     x.shape());
              op.module->backward({x, as_seen(op, t.inputs[t.inputs.size() - 2]), op.variables,
                                   as_seen(op, t.inputs.back()), dx});
              for (size_t i = 0; i < op.variables.size(); ++i) {
                const Tensor& wanted = t.outputs[i + 1];
                if (wanted.defined() && wanted.raw_data() != op.variables[i].gradient.raw_data())
                  wanted.copy_from(op.variables[i].gradient);
              }
            }};
  }
};

template const Operator& definition<UserLayer>();

}  // namespace transom::graph
