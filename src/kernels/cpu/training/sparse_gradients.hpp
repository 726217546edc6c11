#pragma once

#include <cstdint>

#include "transom/geometry.hpp"
#include "transom/workspace.hpp"

// Behind a ReLU, a max pooling or dropout, most of a gradient is zero. These kernels list the rest,
// and so do a fraction of the multiplications. Which kernel runs depends on the data, never on the
// number of threads.

namespace transom::cpu {

/// Row-major. Images are NHWC, and weights output channel x row x column x input channel.
struct GradientOperands {
  const float* input;
  const float* weights;
  const float* output_gradient;
  /// The first two are not written if they are null.
  float* input_gradient;
  float* bias_gradient;
  /// That of a convolution may be written over its weights.
  float* weight_gradient;
};

struct DenseSizes {
  int64_t samples;
  int64_t inputs;
  int64_t outputs;
};

bool has_sparse_kernel(const ConvGeometry& geometry);
/// Whether the sparse kernel takes the layer, and would be the faster for this gradient.
bool is_sparse_enough(const DenseSizes& sizes, const float* output_gradient);
bool is_sparse_enough(const ConvGeometry& geometry, const float* output_gradient);

void sparse_gradients(const DenseSizes& sizes, const GradientOperands& operands,
                      Workspace& workspace);
void sparse_gradients(const ConvGeometry& geometry, const GradientOperands& operands,
                      Workspace& workspace);

}  // namespace transom::cpu
