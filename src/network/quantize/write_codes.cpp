#include <cmath>

#include "io/messages.hpp"
#include "network/onnx/editing.hpp"
#include "network/quantize/steps.hpp"
#include "tensor/strides.hpp"

namespace transom::onnx {
namespace {

// Symmetric, so -128 is left out.
constexpr float kLargestWeight = 127;
// Half of what a sum holds, which leaves the other half for the products.
constexpr float kLargestBias = 1 << 30;

/// Gives a model new nodes in place of its own.
class Writer {
 public:
  Writer(Model& model, const Scales& scales) : model_(model), scales_(scales), names_(model) {
    old_.nodes = std::exchange(model.nodes, {});
    old_.outputs = model.outputs;
    note_rounded(model.inputs[0].name);
  }

  void write_codes() {
    for (const NodeProto& node : old_.nodes) keep(on_codes(node));
  }

  void write_probes() {
    const Readers readers = find_readers(old_);
    for (const NodeProto& node : old_.nodes) keep(node);
    model_.outputs.clear();
    for (const NodeProto& node : old_.nodes) {
      if (!channel_axis_of_weights(model_, node)) continue;
      std::string exact = node.outputs[0];
      std::string twin = add(on_codes(node));
      if (const NodeProto* clip = clip_after(node, readers)) {
        NodeProto copy = *clip;
        copy.inputs[0] = twin;
        twin = add(copy);
        exact = clip->outputs[0];
      }
      if (scales_.contains(exact)) twin = rounded(twin, scales_.at(exact));
      const auto squares = [&](const std::string& name) {
        return add({.op = "ReduceSumSquare", .inputs = {name}});
      };
      const std::string sums =
          add({.op = "Concat",
               .inputs = {squares(add({.op = "Sub", .inputs = {twin, exact}})), squares(exact)},
               .attributes = {{"axis", {AttributeType::integer, {0}}}}});
      model_.outputs.push_back({.name = sums, .element_type = kFloatType});
    }
  }

 private:
  void keep(const NodeProto& node) {
    add_node(model_.nodes, node);
    for (const std::string& name : node.outputs) note_rounded(name);
  }

  /// Under a new name.
  std::string add(NodeProto node) {
    node.name = names_.fresh(fmt::format("{}/{}", node.inputs[0], node.op));
    node.outputs = {node.name};
    add_node(model_.nodes, std::move(node));
    return model_.nodes.back().name;
  }

  std::string constant(const std::string& wish, const Tensor& values) {
    std::string name = names_.fresh(wish);
    model_.initializers[name] = values;
    return name;
  }

  std::string rounded(const std::string& name, Quantisation q) {
    const std::string scale = constant(name + ".scale", Tensor::full({}, q.scale));
    const std::string zero_point =
        constant(name + ".zero_point", Tensor::full({}, q.zero_point, DType::uint8));
    const std::string codes = add({.op = "QuantizeLinear", .inputs = {name, scale, zero_point}});
    return add({.op = "DequantizeLinear", .inputs = {codes, scale, zero_point}});
  }

  void note_rounded(const std::string& name) {
    if (scales_.contains(name)) rounded_[name] = rounded(name, scales_.at(name));
  }

  /// Stores the tensor as codes. The scales repeat along `axis`.
  std::string stored(const std::string& name, int axis, const std::vector<float>& scales,
                     DType dtype) {
    const Tensor codes = model_.initializers.at(name).clone();
    const int64_t run = elements_between(codes.shape(), axis + 1, codes.rank());
    auto* code = codes.data<float>();
    for (int64_t i = 0, count = codes.elements(); i < count; ++i)
      code[i] = std::nearbyint(code[i] / scales[i / run % scales.size()]);
    NodeProto node{.op = "DequantizeLinear"};
    Tensor each = Tensor::full({}, scales[0]);
    if (scales.size() > 1) {
      each = Tensor::empty({codes.shape()[axis]});
      for (int64_t i = 0; i < each.elements(); ++i)
        each.data<float>()[i] = scales[i % scales.size()];
      node.attributes["axis"] = {AttributeType::integer, {axis}};
    }
    node.inputs = {constant(name + ".codes", codes.to(dtype)), constant(name + ".scale", each),
                   constant(name + ".zero_point", Tensor::zeros(each.shape(), dtype))};
    return add(std::move(node));
  }

  /// Empty unless the layer has a stored bias that can be added to its sums.
  std::vector<float> bias_of(const NodeProto& layer, int64_t channels) const {
    if (layer.inputs.size() < 3 || !model_.initializers.contains(layer.inputs[2]) ||
        layer.real("alpha", 1) != 1 || layer.real("beta", 1) != 1)
      return {};
    const Tensor& bias = model_.initializers.at(layer.inputs[2]);
    return bias.rank() == 1 && bias.elements() >= channels ? bias.to_vector()
                                                           : std::vector<float>();
  }

  void quantise_weights(NodeProto& layer, int axis, float input_scale) {
    const Tensor weights = model_.initializers.at(layer.inputs[1]).contiguous();
    const int64_t channels = weights.shape()[axis];
    const int64_t run = elements_between(weights.shape(), axis + 1, weights.rank());
    std::vector<float> scales(model_.opset >= kFirstOpsetWithChannelScales ? channels : 1);
    const auto widen = [&](int64_t channel, float needed) {
      if (!std::isfinite(needed))
        fail("the layer '{}' has an infinite or NaN weight", excerpt(layer.outputs[0]));
      float& scale = scales[channel % scales.size()];
      scale = std::max(scale, needed);
    };
    const auto* weight = weights.data<const float>();
    for (int64_t i = 0, count = weights.elements(); i < count; ++i)
      widen(i / run, std::abs(weight[i]) / kLargestWeight);
    const std::vector<float> bias = bias_of(layer, channels);
    for (int64_t i = 0; i < std::ssize(bias); ++i)
      widen(i, std::abs(bias[i]) / kLargestBias / input_scale);
    for (float& scale : scales) {
      if (!std::isnormal(scale * input_scale)) scale = 1;  // The filter is all zeros.
    }
    layer.inputs[1] = stored(layer.inputs[1], axis, scales, DType::int8);
    for (float& scale : scales) scale *= input_scale;
    if (!bias.empty()) layer.inputs[2] = stored(layer.inputs[2], 0, scales, DType::int32);
  }

  NodeProto on_codes(NodeProto node) {
    if (const std::optional<int> axis = channel_axis_of_weights(model_, node))
      quantise_weights(node, *axis, scales_.at(node.inputs[0]).scale);
    for (std::string& name : node.inputs) {
      if (rounded_.contains(name)) name = rounded_.at(name);
    }
    return node;
  }

  Model& model_;
  const Scales& scales_;
  FreshNames names_;
  Model old_;
  /// For a value that becomes codes, the numbers that those stand for.
  std::map<std::string, std::string> rounded_;
};

}  // namespace

Model with_codes(Model model, const Scales& scales) {
  Writer(model, scales).write_codes();
  remove_unread(model);
  return model;
}

Model with_probes(Model model, const Scales& scales) {
  Writer(model, scales).write_probes();
  remove_unread(model);
  return model;
}

}  // namespace transom::onnx
