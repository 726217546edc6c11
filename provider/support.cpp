// A piece takes and computes two kinds of value. *Data* is floating point, and flows through
// kernels. What is *known* follows from constants and sizes alone, and is worked out when a plan is
// made. Integers that depend on the data stay with ONNX Runtime: as the input of a piece, they
// would call for a new plan in every run.

#include "support.hpp"

#include <algorithm>
#include <set>

#include "dialects/call/signature.hpp"
#include "network/onnx/import.hpp"
#include "network/onnx/operators.hpp"

namespace transom::provider {
namespace {

using Needs = onnx::Operator::Needs;
using call::is_among;

// These take integers and booleans as well as floats.
constexpr std::string_view kSizeArithmetic =
    "Shape Size ConstantOfShape Range Cast Identity Gather Slice Split Concat Squeeze Unsqueeze "
    "Reshape Transpose Expand Tile Add Sub Mul Div Mod Neg Abs Min Max ReduceProd Equal Less "
    "Greater Not And Or Where";

/// The corners of docs/onnx.md, where we follow the specification and ONNX Runtime does not.
bool answers_differ(const onnx::NodeProto& node) {
  if (node.op == "AveragePool" && node.integer("ceil_mode", 0) != 0 &&
      node.integer("count_include_pad", 0) != 0)
    return true;
  if (!node.text("auto_pad", "").starts_with("SAME")) return false;
  return node.op == "ConvTranspose" ||
         std::ranges::any_of(node.integers("dilations"), [](int64_t step) { return step > 1; });
}

/// Some operators, such as Tile, work with an axis more than their input has.
bool has_room_for_an_axis(const HostValue& value) {
  return !value.info.shape || value.info.shape->rank() < Shape::kMaxRank;
}

/// A shape on which to try a window operator, whose attributes hold for any large enough input.
void fill_in_sizes(const onnx::Model& single, std::optional<Shape>& shape) {
  const onnx::NodeProto& node = single.nodes[0];
  const Shape weights =
      is_convolution(node) ? single.initializers.at(node.inputs[1]).shape() : Shape();
  const int64_t window_axes = std::ssize(node.integers("kernel_shape"));
  const int64_t rank = window_axes > 0 ? window_axes + 2 : weights.rank();
  if (!shape && rank > 0) shape = Shape(std::vector<int64_t>(rank, -1));
  if (!shape) return;
  const int64_t channels = weights.rank() < 2  ? 1
                           : node.op == "Conv" ? weights[1] * node.integer("group", 1)
                                               : weights[0];
  // Longer than any filter, of which those that take a signal's spectrum are the longest.
  const int64_t length = shape->rank() == 3 ? 8192 : 256;
  for (int axis = 0; axis < shape->rank(); ++axis) {
    if ((*shape)[axis] < 0) (*shape)[axis] = axis == 0 ? 1 : axis == 1 ? channels : length;
  }
}

class Examiner {
 public:
  explicit Examiner(const HostGraph& graph) : graph_(graph) {}

  /// The nodes must come in the graph's order.
  bool supports(const HostNode& host) {
    const onnx::NodeProto& node = host.proto;
    const onnx::Operator* op = onnx::find_operator(node.op);
    if (op == nullptr || op->needs == Needs::condition) return false;
    // Codes stay with ONNX Runtime, and its integer kernels need their weights as they are.
    if (is_among(node.op, "QuantizeLinear DequantizeLinear DynamicQuantizeLinear")) return false;
    const bool gives_known =
        op->needs == Needs::shape_alone ||
        std::ranges::all_of(node.inputs, [&](const std::string& name) { return is_known(name); });
    if (gives_known) known_.insert(node.outputs.begin(), node.outputs.end());
    if (!host.is_available || !takes_inputs(node, op->needs)) return false;
    if (!(gives_known ? folds(node) : computes(node))) return false;
    try {
      if (answers_differ(node)) return false;
      // This checks the attributes and, if all sizes are given, lowers the node.
      onnx::import_model(alone(node), "");
      return true;
    } catch (const Error&) {
      return false;
    }
  }

 private:
  const HostValue& value(const std::string& name) const { return graph_.values.at(name); }
  bool is_constant(const std::string& name) const { return name.empty() || value(name).constant; }
  bool is_known(const std::string& name) const {
    return is_constant(name) || known_.contains(name);
  }
  bool is_float(const std::string& name) const {
    return name.empty() || value(name).info.element_type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT ||
           value(name).info.element_type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16;
  }
  bool are_floats(const std::vector<std::string>& names) const {
    return std::ranges::all_of(names, [&](const std::string& name) { return is_float(name); });
  }
  bool is_held(const std::string& name) const {
    return name.empty() || (value(name).fits_a_tensor && has_room_for_an_axis(value(name)) &&
                            value(name).info.element_type != ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE);
  }

  bool takes_inputs(const onnx::NodeProto& node, Needs needs) const {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const std::string& name = node.inputs[i];
      const bool must_be_known =
          !is_float(name) || needs == Needs::everything || (needs == Needs::settings && i > 0);
      if (!is_held(name) || (must_be_known && !is_known(name))) return false;
      // Computed weights are mostly quantised ones, for which ONNX Runtime has integer kernels.
      if (needs == Needs::weights && i > 0 && !is_constant(name)) return false;
    }
    return std::ranges::all_of(node.outputs,
                               [&](const std::string& name) { return is_held(name); });
  }

  /// A plan works out only so much, which is no place for a layer.
  bool folds(const onnx::NodeProto& node) const {
    if (is_among(node.op, kSizeArithmetic)) return true;
    return are_floats(node.inputs) && are_floats(node.outputs) && !is_convolution(node) &&
           !is_among(node.op, "MatMul Gemm");
  }

  /// An ArgMax shrinks what leaves the piece, as at the end of a segmentation model.
  bool computes(const onnx::NodeProto& node) const {
    return is_among(node.op, "ArgMax ArgMin") || are_floats(node.outputs);
  }

  /// The node as a model.
  onnx::Model alone(const onnx::NodeProto& node) const {
    onnx::Model model{.opset = graph_.opset, .nodes = {node}};
    for (const std::string& name : std::set(node.inputs.begin(), node.inputs.end())) {
      if (name.empty()) continue;
      if (is_constant(name)) {
        model.initializers[name] = value(name).elements();
      } else {
        model.inputs.emplace_back(value(name).info).is_setting = is_known(name);
      }
    }
    for (const std::string& name : node.outputs) {
      if (!name.empty()) model.outputs.push_back(value(name).info);
    }
    if (model.inputs.size() == 1 && model.inputs[0].name == node.inputs[0] &&
        is_among(node.op, "Conv ConvTranspose MaxPool AveragePool Resize Upsample Pad"))
      fill_in_sizes(model, model.inputs[0].shape);
    return model;
  }

  const HostGraph& graph_;
  std::set<std::string> known_;
};

}  // namespace

std::vector<bool> supported_nodes(const HostGraph& graph) {
  Examiner examiner(graph);
  std::vector<bool> supported;
  supported.reserve(graph.nodes.size());
  for (const HostNode& node : graph.nodes) supported.push_back(examiner.supports(node));
  return supported;
}

}  // namespace transom::provider
