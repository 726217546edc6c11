// The operators that take and give codes, as ONNX and ONNX Runtime's contrib operators define them.

#include "dialects/call/syntax.hpp"
#include "io/messages.hpp"
#include "network/onnx/editing.hpp"
#include "network/onnx/quantisation.hpp"
#include "network/onnx/wiring.hpp"
#include "runtime/fail.hpp"

namespace transom::onnx {
namespace {

using call::is_among;
using Names = std::vector<std::string>;

constexpr std::string_view kContrib = "com.microsoft.";

Attribute integer(int64_t value) {
  return {AttributeType::integer, {value}};
}

class Expander {
 public:
  explicit Expander(Model& model) : model_(model), names_(model) {
    for (const NodeProto& node : model.nodes)
      computed_.insert(node.outputs.begin(), node.outputs.end());
    computed_.erase("");
  }

  void run() {
    for (NodeProto& node : std::exchange(model_.nodes, {})) {
      node_ = std::move(node);
      if (!naming_file(describe(node_), [&] { return expand(); }))
        add_node(model_.nodes, std::move(node_));
    }
  }

 private:
  bool expand() {
    const bool is_contrib = node_.op.starts_with(kContrib);
    const std::string op = node_.op.substr(is_contrib ? kContrib.size() : 0);
    if (is_among(op, "QuantizeLinear DequantizeLinear")) node_.op = op;
    const bool is_known =
        is_among(op, "QLinearConv QLinearMatMul ConvInteger MatMulInteger") ||
        (is_contrib && is_among(op,
                                "QGemm QLinearAdd QLinearMul QLinearConcat QLinearWhere "
                                "QLinearSigmoid QLinearLeakyRelu QLinearSoftmax QLinearAveragePool "
                                "QLinearGlobalAveragePool QLinearReduceMean"));
    if (!is_known) return false;
    if (node_.outputs.size() != 1) fail("it has {} outputs, but makes 1", node_.outputs.size());
    if (node_.integer("channels_last", 0) == 0) node_.attributes.erase("channels_last");
    if (op.ends_with("Integer")) {
      sums(op == "ConvInteger" ? "Conv" : "MatMul");
    } else if (op == "QGemm") {
      gemm();
    } else {
      linear(op.substr(std::string_view("QLinear").size()));
    }
    model_.nodes.back().outputs = node_.outputs;
    return true;
  }

  std::string optional(size_t index) const {
    return index < node_.inputs.size() ? node_.inputs[index] : "";
  }

  std::string input(size_t index) const {
    if (optional(index).empty()) fail("input {} is missing", index + 1);
    return node_.inputs[index];
  }

  std::string add(const std::string& op, Names inputs, decltype(NodeProto::attributes) with = {}) {
    std::string result = names_.fresh(fmt::format("{}/{}", node_.outputs[0], op));
    add_node(model_.nodes, {.name = result,
                            .op = op,
                            .inputs = std::move(inputs),
                            .outputs = {result},
                            .attributes = std::move(with)});
    return result;
  }

  /// The float operator, which has the node's name and attributes.
  std::string add_own(const std::string& op, Names inputs) {
    std::string result = add(op, std::move(inputs), node_.attributes);
    if (!node_.name.empty()) model_.nodes.back().name = std::exchange(node_.name, "");
    return result;
  }

  std::string number(double value) {
    std::string name = names_.fresh(node_.outputs[0] + "/number");
    model_.initializers[name] = Tensor::full({}, value);
    return name;
  }

  std::string dequantise(Names inputs, int64_t axis) {
    return add("DequantizeLinear", std::move(inputs), {{"axis", integer(axis)}});
  }

  /// The input at `first`, which its scale and its zero point follow.
  std::string numbers(size_t first, int64_t axis = 1) {
    return dequantise({input(first), input(first + 1), optional(first + 2)}, axis);
  }

  /// Of a layer whose sums are in the product of its two scales.
  std::string bias(size_t index) {
    if (optional(index).empty()) return "";
    return dequantise({input(index), add("Mul", {input(1), input(4)})}, -1);
  }

  /// Without a zero point, the result has the type of the first input.
  void quantise(const std::string& result, size_t scale) {
    std::string zero_point = optional(scale + 1);
    if (zero_point.empty()) zero_point = add("CastLike", {number(0), input(0)});
    add("QuantizeLinear", {result, input(scale), zero_point});
  }

  void linear(const std::string& op) {
    if (op == "Conv") return quantise(add_own(op, {numbers(0), numbers(3, 0), bias(8)}), 6);
    if (is_among(op, "MatMul Add Mul"))
      return quantise(add_own(op, {numbers(0, -2), numbers(3, -1)}), 6);
    if (op == "Where") return quantise(add_own(op, {input(0), numbers(1), numbers(4)}), 7);
    if (op == "Concat") {
      Names parts;
      for (size_t i = 2; i < node_.inputs.size(); i += 3) parts.push_back(numbers(i));
      return quantise(add_own(op, parts), 0);
    }
    if (op == "Softmax") {
      node_.attributes.try_emplace("axis", integer(-1));
      // From opset 13 on, the axis no longer takes all that follow with it.
      if ((node_.integer("opset", model_.opset) >= 13) == (model_.opset >= 13))
        node_.attributes.erase("opset");
    }
    quantise(add_own(op, {numbers(0)}), 3);
  }

  void gemm() {
    node_.attributes["beta"] = {.type = AttributeType::real, .reals = {node_.real("alpha", 1)}};
    const std::string result =
        add_own("Gemm", {numbers(0), numbers(3, node_.integer("transB", 0) != 0 ? 0 : 1), bias(6)});
    if (!optional(7).empty()) quantise(result, 7);
  }

  /// `use_integers` knows this pattern, and makes the sums exact.
  void sums(const std::string& op) {
    const std::string one = number(1);
    const std::string weights = dequantise({input(1), one, optional(3)}, op == "Conv" ? 0 : -1);
    const auto of = [&](const std::string& codes, const std::string& zero_point) {
      const std::string result = add_own(op, {dequantise({codes, one, zero_point}, -2), weights});
      return add("Cast", {add("Round", {result})},
                 {{"to", integer(element_type_of(DType::int32))}});
    };
    if (!computed_.contains(optional(2))) {
      of(input(0), optional(2));
      return;
    }
    // The kernels need their zero point before they run, so this one's share is a layer of its own.
    const std::string zero_points = add("Expand", {input(2), add("Shape", {input(0)})});
    add("Sub", {of(input(0), ""), of(zero_points, "")});
  }

  Model& model_;
  FreshNames names_;
  std::set<std::string> computed_;
  NodeProto node_;
};

}  // namespace

void expand_quantised_operators(Model& model) {
  const auto may_take_codes = [](const NodeProto& node) {
    return node.op.starts_with("QLinear") || node.op.starts_with(kContrib) ||
           node.op.ends_with("Integer");
  };
  if (std::ranges::any_of(model.nodes, may_take_codes)) Expander(model).run();
}

}  // namespace transom::onnx
