#include "train/new_head.hpp"

#include <cmath>

#include "dialects/call/constants.hpp"
#include "dialects/call/signature.hpp"
#include "io/messages.hpp"
#include "network/onnx/editing.hpp"
#include "network/weights.hpp"
#include "train/layers.hpp"

namespace transom::training {
namespace {

[[noreturn]] void refuse_head(const graph::Origin& layer, std::string_view reason) {
  fail("{}: the data needs other outputs, but this last layer cannot be replaced, as {}",
       layer.place, reason);
}

network::Definition with_new_call(network::Definition network, size_t head, int64_t outputs) {
  const call::Bound& bound = network.call(head)->bound();
  for (const char* argument : {"out_features", "units", "out_channels", "filters"}) {
    if (!bound.signature->is_layer() || bound.slot(argument) == nullptr) continue;
    const Call call(
        std::make_shared<const call::Bound>(bound.with(argument, call::integer_value(outputs))));
    network.graph.nodes[head].op = graph::Written{call};
    std::vector<graph::Origin> origins = *network.graph.origins;
    origins[head].text = to_string(call.bound().syntax);
    network.text.clear();
    for (const graph::Origin& origin : origins) network.text += origin.text + "\n";
    network.graph.origins = std::make_shared<const std::vector<graph::Origin>>(std::move(origins));
    return network;
  }
  refuse_head(network.origin(head), "it has no argument for their number");
}

/// Gives whatever the node has for each output of the head the new number of them.
void follow_head(onnx::Model& model, onnx::NodeProto& node, size_t first_input, int64_t before,
                 int64_t outputs) {
  for (size_t i = first_input; i < node.inputs.size(); ++i) {
    const auto found = model.initializers.find(node.inputs[i]);
    if (found == model.initializers.end()) continue;
    const Tensor old = found->second;
    if (old.dtype() == DType::int64 && call::is_among(node.op, "Reshape Concat") && before > 1) {
      std::vector<int64_t> sizes = old.to_vector<int64_t>();
      std::replace(sizes.begin(), sizes.end(), before, outputs);
      onnx::set_input(model, node, i, Tensor::from(old.shape(), sizes));
    } else if (node.op == "Resize") {
      if (old.dtype() != DType::int64 || old.elements() != 4) continue;
      std::vector<int64_t> sizes = old.to_vector<int64_t>();
      sizes[1] = outputs;
      onnx::set_input(model, node, i, Tensor::from(old.shape(), sizes));
    } else if (old.dtype() == DType::float32 && old.rank() > 0 && old.elements() == before) {
      Shape shape = old.shape();
      shape[static_cast<int>(std::max_element(shape.begin(), shape.end()) - shape.begin())] =
          outputs;
      const bool is_factor = call::is_among(node.op, "Mul Div") ||
                             (node.op.ends_with("Normalization") && (i == 1 || i == 4));
      onnx::set_input(model, node, i, Tensor::full(shape, is_factor ? 1 : 0));
    }
  }
}

network::Definition with_new_node(const network::Definition& network, size_t head,
                                  const Shape& weights, bool gives_image, int64_t outputs,
                                  uint64_t seed) {
  onnx::Model model = onnx::model_of(network);
  onnx::NodeProto& layer = model.nodes[head];
  // In a model that gives no image, a larger window belongs to a body that gives features.
  const bool is_convolution = layer.op == "Conv" && layer.integer("group", 1) == 1 &&
                              (gives_image || weights.elements() == weights[0] * weights[1]);
  if (!is_convolution && !(call::is_among(layer.op, "Gemm MatMul") && weights.rank() == 2)) {
    refuse_head(
        network.origin(head),
        gives_image
            ? "it is no plain convolution"
            : "it is no dense layer or 1x1 convolution. Export the model with its classifier");
  }
  onnx::untie_weights(model);
  const int axis = is_convolution || layer.integer("transB", 0) != 0 ? 0 : 1;
  // PyTorch's initialiser. The bias starts from 0.
  const double bound =
      1 / std::sqrt(static_cast<double>(weights.elements()) / static_cast<double>(weights[axis]));
  Parameter drawn{.shape = weights, .low = -bound, .high = bound};
  drawn.shape[axis] = outputs;
  onnx::set_input(model, layer, 1, network::initial_values(drawn, "head", seed));
  for (size_t i = head; i < model.nodes.size(); ++i)
    follow_head(model, model.nodes[i], i == head ? 2 : 0, weights[axis], outputs);
  onnx::remove_unread(model);
  for (onnx::ValueInfo& output : model.outputs) output.shape.reset();
  // A place is the file's name and then the node's.
  const std::string& place = network.origin(head).place;
  return onnx::import_model(std::move(model), place.substr(0, place.rfind(", node '")));
}

}  // namespace

network::Definition with_new_head(const network::Definition& network, const graph::Graph& lowered,
                                  int64_t outputs, uint64_t seed) {
  const graph::Node* head = head_node(lowered);
  if (head == nullptr)
    fail("the data needs other outputs, but the network has no layer with weights to replace");
  if (!network.holds_weights()) return with_new_call(network, head->origin, outputs);
  const Shape& output = lowered.values[lowered.outputs[0]].shape;
  const bool gives_image = output.rank() == 4 && output[2] > 1;
  return with_new_node(network, head->origin, lowered.values[head->inputs[1]].shape, gives_image,
                       outputs, seed);
}

}  // namespace transom::training
