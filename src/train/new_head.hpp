#pragma once

#include "network/lower.hpp"

namespace transom::training {

/// The network with another number of outputs from its last convolution or dense layer. `lowered`
/// is its graph for some input. An ONNX model's new layer has weights from the seed; a call's get
/// theirs when they are bound. Throws if the network does not end in such a layer.
network::Definition with_new_head(const network::Definition& network, const graph::Graph& lowered,
                                  int64_t outputs, uint64_t seed);

}  // namespace transom::training
