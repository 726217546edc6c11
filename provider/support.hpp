#pragma once

#include <vector>

#include "host_graph.hpp"

namespace transom::provider {

inline bool is_convolution(const onnx::NodeProto& node) {
  return node.op == "Conv" || node.op == "ConvTranspose";
}

/// For each node, whether Transom runs it as ONNX Runtime does, whatever piece it ends up in.
std::vector<bool> supported_nodes(const HostGraph& graph);

}  // namespace transom::provider
