#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "transom/network.hpp"

namespace transom {

/// Typical inputs of a network, from which its ranges of values are learnt. Each is a batch of
/// one, or of the size that the model declares.
struct Samples {
  int64_t count = 0;
  /// The tensor need only last until the next call.
  std::function<Tensor(int64_t index)> get;
};

struct LayerError {
  std::string name;
  /// Of the layer's result when it alone is quantised: the root of the squared error, as a share of
  /// that of the squared result.
  double error = 0;
};

struct QuantizedModel {
  /// The bytes of an ONNX file in the QDQ form.
  std::string onnx;
  /// The size of the same file in float32.
  int64_t float_bytes = 0;
  /// The layers with weights, the worst first.
  std::vector<LayerError> layers;
  std::vector<std::string> notes;
};

/// A network with one input, in 8 bits as docs/int8.md describes.
QuantizedModel quantize(const Network& network, const Samples& samples);

}  // namespace transom
