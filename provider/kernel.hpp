#pragma once

#include "api.hpp"
#include "transom/network.hpp"

namespace transom::provider {

/// A piece as one node of ONNX Runtime's, which any number of threads may run at once.
class Kernel : public OrtNodeComputeInfo {
 public:
  /// Copies the weights. Its inputs and outputs are those of `fused`, the node that stands for
  /// `piece`.
  Kernel(const OrtGraph* piece, const OrtNode* fused, const NetworkOptions& options);

 private:
  void run(OrtKernelContext* context) const;

  Network network_;
  /// For each of the network's inputs, its place among the node's.
  std::vector<size_t> input_places_;
};

}  // namespace transom::provider
