#include <algorithm>
#include <set>

#include "network/onnx/editing.hpp"
#include "network/quantize/steps.hpp"

namespace transom::onnx {

void fold_weights(Model& model, const Network& network, const Tensor& sample) {
  // Other floats are left out, as they are computed in float32 and would be stored as that.
  std::set<std::string> constants{""};
  for (const auto& [name, values] : model.initializers) {
    if (values.dtype() == DType::float32 || !is_floating(values.dtype())) constants.insert(name);
  }
  const auto is_constant = [&](const std::string& name) { return constants.contains(name); };
  std::vector<std::string> computed;
  for (const NodeProto& node : model.nodes) {
    if (std::ranges::all_of(node.inputs, is_constant)) {
      if (node.op != "CastLike" && (node.op != "Cast" || node.integer("to", 0) == kFloatType))
        constants.insert(node.outputs.begin(), node.outputs.end());
    } else if (is_product(node)) {
      for (const std::string& name : node.inputs) {
        if (!name.empty() && is_constant(name) && !model.initializers.contains(name) &&
            std::ranges::count(computed, name) == 0)
          computed.push_back(name);
      }
    }
  }
  if (computed.empty()) return;

  const std::vector<Tensor> values = network.stopped_at(computed).run({&sample, 1});
  FreshNames names(model);
  for (size_t i = 0; i < computed.size(); ++i) {
    const std::string stored = names.fresh(computed[i] + ".folded");
    model.initializers[stored] = values[i].contiguous();
    for (NodeProto& node : model.nodes) std::ranges::replace(node.inputs, computed[i], stored);
  }
  remove_unread(model);
}

}  // namespace transom::onnx
