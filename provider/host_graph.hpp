#pragma once

#include <map>
#include <string>
#include <vector>

#include "api.hpp"
#include "network/onnx/model.hpp"

// A graph of ONNX Runtime's in the terms of our ONNX reader. It borrows from that graph, and so
// lives no longer than the call that brought it.

namespace transom::provider {

struct HostValue {
  /// Without a shape for a scalar too, which ONNX Runtime 1.23 does not tell from an unknown rank.
  onnx::ValueInfo info;
  /// False for what no tensor of ours can be: a sequence, strings, or too many axes.
  bool fits_a_tensor = false;
  bool is_graph_output = false;
  /// Null unless it is an initializer that no feed can replace.
  const OrtValueInfo* constant = nullptr;

  /// A view of a constant's elements, or a copy if they are computed in another type.
  Tensor elements() const;
};

struct HostNode {
  const OrtNode* handle = nullptr;
  onnx::NodeProto proto;
  /// What its own subgraphs read.
  std::vector<std::string> implicit_inputs;
  /// False if another provider has it, or it has an attribute of a kind that we never read.
  bool is_available = true;
};

struct HostGraph {
  explicit HostGraph(const OrtGraph* graph);

  int64_t opset = 0;
  /// In an order in which they can run.
  std::vector<HostNode> nodes;
  std::map<std::string, HostValue> values;
};

/// Empty for an optional value that was left out.
std::string name_of(const OrtValueInfo* value);

/// A view of its elements. Booleans are uint8.
Tensor view_of(const OrtValue* value);

}  // namespace transom::provider
