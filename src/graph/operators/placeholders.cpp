// The two operators that stand for others, and so have no rules of their own.

#include "graph/operators/rules.hpp"

namespace transom::graph {

/// It never reaches a pass that would ask more than its text.
template <>
struct Rules<Written> {
  [[noreturn]] static void refuse() { throw std::logic_error("the graph has not been lowered"); }

  static std::string describe(const Written& /*op*/, NodeRef node) {
    return (*node.graph.origins)[node.node.origin].text;
  }
  static ResultTypes infer(const Written& /*op*/, NodeRef /*node*/) { refuse(); }
  static Cost cost(const Written& /*op*/, NodeRef /*node*/) { refuse(); }
  static LayoutNeeds layout(const Written& /*op*/, NodeRef /*node*/,
                            const KernelOptions& /*options*/) {
    refuse();
  }
  static Kernel kernel(const Written& /*op*/, NodeRef /*node*/, const KernelOptions& /*options*/) {
    refuse();
  }
  static void differentiate(const Written& /*op*/, Backprop& /*backprop*/) { refuse(); }
};

/// The passes and the executor lay it out and make its kernel by the forward node's rules.
template <>
struct Rules<Backward> {
  [[noreturn]] static void refuse() { throw std::logic_error("ask the forward node"); }

  static std::string describe(const Backward& op, NodeRef /*node*/) {
    return fmt::format("Backward[%{}]", op.forward);
  }
  static ResultTypes infer(const Backward& /*op*/, NodeRef /*node*/) { refuse(); }
  static Cost cost(const Backward& /*op*/, NodeRef /*node*/) { refuse(); }
  static LayoutNeeds layout(const Backward& op, NodeRef node, const KernelOptions& /*options*/) {
    return {.first_overwritable = op.in_place && node.node.outputs[0] != kNoValue ? 0 : kNoValue};
  }
  static Kernel kernel(const Backward& /*op*/, NodeRef /*node*/, const KernelOptions& /*options*/) {
    refuse();
  }
  static void differentiate(const Backward& /*op*/, Backprop& /*backprop*/) {
    fail("a gradient has no gradient");
  }
};

template const Operator& definition<Written>();
template const Operator& definition<Backward>();

}  // namespace transom::graph
