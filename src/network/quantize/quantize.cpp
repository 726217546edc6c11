#include <algorithm>
#include <cmath>

#include "io/messages.hpp"
#include "network/onnx/editing.hpp"
#include "network/onnx/quantisation.hpp"
#include "network/quantize/steps.hpp"

namespace transom {
namespace {

Network network_of(onnx::Model model, const Network& original) {
  return {
      std::make_shared<const network::Definition>(onnx::import_model(std::move(model), "model")),
      {.exact = original.options().exact, .context = original.options().context}};
}

std::string layer_name(const onnx::NodeProto& node) {
  return strings::printable(node.name.empty() ? node.outputs[0] : node.name);
}

/// A product of two computed matrices, as in attention, has no weights and so is not among them.
std::vector<std::string> layers_in_float(const onnx::Model& model) {
  const auto is_stored = [&](const std::string& name) { return model.initializers.contains(name); };
  std::vector<std::string> names;
  for (const onnx::NodeProto& node : model.nodes) {
    if (is_product(node) && !channel_axis_of_weights(model, node) &&
        (node.op != "MatMul" || std::ranges::any_of(node.inputs, is_stored)))
      names.push_back(layer_name(node));
  }
  return names;
}

std::vector<LayerError> errors_of(const onnx::Model& model, const Network& probes,
                                  const Samples& samples) {
  // Each layer has thousands of values a sample, so a few samples settle the order.
  constexpr int64_t kMostSamples = 16;
  std::vector<std::array<double, 2>> sums(probes.outputs().size());
  for (int64_t index = 0; index < std::min(samples.count, kMostSamples); ++index) {
    const Tensor sample = samples.get(index);
    for (size_t layer = 0; const Tensor& result : probes.run({&sample, 1})) {
      const std::vector<double> squares = result.to_vector<double>();
      sums[layer][0] += squares[0];
      sums[layer++][1] += squares[1];
    }
  }
  std::vector<LayerError> layers;
  for (const onnx::NodeProto& node : model.nodes) {
    if (!channel_axis_of_weights(model, node)) continue;
    const auto [error, signal] = sums[layers.size()];
    if (!std::isfinite(error + signal)) {
      fail("the results of the layer '{}' are too large: scale the samples as in training",
           excerpt(layer_name(node)));
    }
    layers.push_back({layer_name(node), signal > 0 ? std::sqrt(error / signal) : 0});
  }
  std::ranges::sort(layers, std::greater(), &LayerError::error);
  return layers;
}

}  // namespace

QuantizedModel quantize(const Network& network, const Samples& samples) {
  if (samples.count < 1 || samples.get(0).elements() == 0)
    fail("quantisation needs at least one sample");
  if (network.inputs().size() > 1) fail("only a network with one input can be quantised");
  if (const DType dtype = network.inputs()[0].dtype; dtype != onnx::computed_type(dtype))
    fail("the model is in {}: quantise its float32 form", name_of(dtype));
  if (onnx::is_quantised(network.definition().graph)) fail("the model is quantised already");
  const ContextScope scope(network.options().context);
  QuantizedModel result;
  const std::string floats = to_onnx(network, samples.get(0).shape());
  result.float_bytes = std::ssize(floats);
  onnx::Model model = onnx::parse_model(floats, {});
  if (model.opset < onnx::kFirstOpsetWithCodes) {
    fail("the model has opset {}, but quantisation needs {} or later: export it again", model.opset,
         onnx::kFirstOpsetWithCodes);
  }
  // An ONNX model's own remarks, such as a detector's class names, go along.
  if (FileInfo info = network.file_info(); !info.producer.empty())
    model.metadata = std::move(info.metadata);
  if (model.opset < onnx::kFirstOpsetWithChannelScales) {
    result.notes.push_back(
        fmt::format("Opset {} has one scale for all of a layer's weights. Export the model with {} "
                    "or later for a scale for each channel, which is more accurate.",
                    model.opset, onnx::kFirstOpsetWithChannelScales));
  }
  untie_weights(model);
  remove_unread(model);
  fold_weights(model, network_of(model, network), samples.get(0));
  fold_batch_norms(model);
  if (const std::vector<std::string> left = layers_in_float(model); !left.empty()) {
    constexpr size_t kMostNamed = 10;
    result.notes.push_back(fmt::format(
        "These layers stay in float, as their second input is no constant float32 filter or "
        "matrix: {}.",
        excerpt_list(left, kMostNamed)));
  }

  const onnx::ScaleSources values = choose_values(model);
  if (values.empty()) fail("the model has no convolution or dense layer with stored weights");
  const onnx::Scales scales = onnx::calibrate(network_of(model, network), values, samples);
  result.layers = errors_of(model, network_of(with_probes(model, scales), network), samples);
  result.onnx = to_file(with_codes(std::move(model), scales));
  return result;
}

}  // namespace transom
