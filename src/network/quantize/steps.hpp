#pragma once

#include <map>
#include <string>
#include <vector>

#include "kernels/integer_kernels.hpp"
#include "network/onnx/model.hpp"
#include "transom/quantize.hpp"

// The steps of `quantize`. Each works on an ONNX model whose nodes are in order.

namespace transom::onnx {

constexpr int64_t kFirstOpsetWithCodes = 10;
constexpr int64_t kFirstOpsetWithChannelScales = 13;

/// By the names of values: the nodes that read them, with null for the model's caller.
using Readers = std::map<std::string, std::vector<const NodeProto*>>;
Readers find_readers(const Model& model);

/// A convolution or a matrix product.
bool is_product(const NodeProto& node);

/// The axis of a layer's weights that runs along the channels of its result. Nothing unless it is a
/// convolution or a matrix product whose weights are a float32 initializer.
std::optional<int> channel_axis_of_weights(const Model& model, const NodeProto& node);

/// Stores the weights and biases that the model computes from constants, as weight normalisation
/// does. `network` is the same model, and `sample` any input of it.
void fold_weights(Model& model, const Network& network, const Tensor& sample);

/// Into the convolutions before them.
void fold_batch_norms(Model& model);

/// The ReLU or Clip that alone reads this node's result, and that runtimes make a part of it.
const NodeProto* clip_after(const NodeProto& node, const Readers& readers);

/// The values that become codes, each with the value whose scale it has: itself, unless it only
/// moves that one's elements.
using ScaleSources = std::map<std::string, std::string>;
ScaleSources choose_values(const Model& model);

using Scales = std::map<std::string, Quantisation>;
Scales calibrate(const Network& network, const ScaleSources& values, const Samples& samples);

/// With QuantizeLinear and DequantizeLinear after those values, and the layers' weights in int8.
Model with_codes(Model model, const Scales& scales);

/// The float model beside a quantised twin of each layer. It has an output for each layer, in
/// their order, which holds the squared error and the squared result.
Model with_probes(Model model, const Scales& scales);

}  // namespace transom::onnx
