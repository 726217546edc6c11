#pragma once

#include "graph/operator.hpp"

namespace transom::cpu {
class ConvWithPostOps;
}

namespace transom::graph {

/// The inputs of a convolution. The last is a constant factor for each channel of the result, which
/// is folded into the weights when they are packed.
enum ConvolutionInput : uint8_t { kImages, kFilters, kFilterBias, kFilterScale };

/// Whether it runs on the kernels that take post-ops and a scale.
bool has_vector_kernel(const Convolution& convolution);

bool has_constant_weights(NodeRef node);

/// For a node that has such a kernel, and constant weights.
std::shared_ptr<const cpu::ConvWithPostOps> plan_convolution(const Convolution& op, NodeRef node,
                                                             const KernelOptions& options);

/// Whether it is 1x1, and the rows of all its tensors follow each other as pixels do. They can then
/// count as one row, which threads share more evenly.
bool joins_rows(const Convolution& op, NodeRef node, size_t first_operand);
ConvGeometry with_rows_joined(ConvGeometry geometry);

std::string describe_convolution(const Convolution& op);
Cost convolution_cost(const Convolution& op, double biases);

/// Of its result.
inline int channel_axis(const Convolution& convolution) {
  return (convolution.batched ? 1 : 0) +
         (convolution.layout == Layout::nchw ? 0 : convolution.geometry.spatial_axes);
}

}  // namespace transom::graph
