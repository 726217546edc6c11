#include <cmath>

#include "network/onnx/editing.hpp"
#include "network/quantize/steps.hpp"
#include "tensor/strides.hpp"

namespace transom::onnx {

void fold_batch_norms(Model& model) {
  const Readers readers = find_readers(model);
  FreshNames names(model);
  const auto is_stored = [&](const std::string& name) { return model.initializers.contains(name); };
  for (NodeProto& layer : model.nodes) {
    const std::optional<int> axis = channel_axis_of_weights(model, layer);
    const bool has_plain_channels =
        layer.op == "Conv" || (layer.op == "ConvTranspose" && layer.integer("group", 1) == 1);
    if (!axis || !has_plain_channels || readers.at(layer.outputs[0]).size() != 1) continue;
    const NodeProto* norm = readers.at(layer.outputs[0])[0];
    const bool has_bias = layer.inputs.size() > 2 && !layer.inputs[2].empty();
    if (norm == nullptr || norm->op != "BatchNormalization" ||
        !std::all_of(norm->inputs.begin() + 1, norm->inputs.end(), is_stored) ||
        (has_bias && !is_stored(layer.inputs[2])))
      continue;

    const auto stored = [&](const std::string& name) {
      return model.initializers.at(name).to_vector<double>();
    };
    std::vector<double> factors = stored(norm->inputs[1]);
    std::vector<double> bias = stored(norm->inputs[2]);
    const std::vector<double> mean = stored(norm->inputs[3]);
    const std::vector<double> variance = stored(norm->inputs[4]);
    const std::vector<double> old =
        has_bias ? stored(layer.inputs[2]) : std::vector<double>(bias.size());
    for (size_t c = 0; c < bias.size(); ++c) {
      factors[c] /= std::sqrt(variance[c] + norm->real("epsilon", 1e-5F));
      bias[c] += (old[c] - mean[c]) * factors[c];
    }
    const Tensor weights = model.initializers.at(layer.inputs[1]).clone();
    const int64_t run = elements_between(weights.shape(), *axis + 1, weights.rank());
    auto* weight = weights.data<float>();
    for (int64_t i = 0, count = weights.elements(); i < count; ++i)
      weight[i] = static_cast<float>(weight[i] * factors[i / run % factors.size()]);

    layer.inputs = {layer.inputs[0], names.fresh(layer.inputs[1] + ".folded"),
                    names.fresh(norm->inputs[2] + ".folded")};
    model.initializers[layer.inputs[1]] = weights;
    model.initializers[layer.inputs[2]] = Tensor::from({std::ssize(bias)}, bias).to(DType::float32);
    layer.outputs[0] = std::exchange(model.nodes[norm - model.nodes.data()].outputs[0], "");
  }
  remove_unread(model);
}

}  // namespace transom::onnx
