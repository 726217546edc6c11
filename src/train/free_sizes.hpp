#pragma once

#include "network/definition.hpp"

namespace transom::training {

/// Exporters fix the batch at that of their example, and write it into the constants of Reshape and
/// Resize. This is the same ONNX model for any batch. Throws if it then gives other answers.
network::Definition with_free_batch(const Network& network);

/// Makes an ONNX model declare the height and width of this input. False if it does already.
bool declare_size(network::Definition& network, const Shape& input);

}  // namespace transom::training
