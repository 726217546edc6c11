#pragma once

#include <memory>

#include "transom/gradients.hpp"

// The contract between gradient plans and the back ends, on the terms of kernel.hpp. Types are
// floating, and the options' `memory_order` is set. An input gradient has no kernel of its own: it
// is a convolution run the other way.

namespace transom {

class WeightGradientKernel {
 public:
  virtual ~WeightGradientKernel() = default;
  /// Always for the forward convolution. The axes of `weight_gradient` are as in `ConvProblem`.
  virtual void run(const Tensor& output_gradient, const Tensor& input,
                   const Tensor& weight_gradient, Workspace& workspace) const = 0;
};

class PoolGradientKernel {
 public:
  virtual ~PoolGradientKernel() = default;
  /// `indices` is defined exactly for max pooling.
  virtual void run(const Tensor& output_gradient, const Tensor& indices,
                   const Tensor& input_gradient, Workspace& workspace) const = 0;
};

class GradientBackEnd {
 public:
  virtual ~GradientBackEnd() = default;

  virtual std::shared_ptr<const WeightGradientKernel> plan_weight_gradient(
      const ConvGeometry& geometry, const GradientPlanOptions& options) const = 0;
  virtual std::shared_ptr<const PoolGradientKernel> plan_pool_gradient(
      const Pooling& pooling, const GradientPlanOptions& options) const = 0;

  /// Sums each channel of `images` into `sums`, whose other axes have the size 1.
  virtual void sum_channels(const Tensor& images, const Tensor& sums,
                            Workspace& workspace) const = 0;
  /// The gradient of the geometry's padding: each element of `images` becomes the sum of the
  /// elements of `padded` that are copies of it.
  virtual void fold_padding(const ConvGeometry& geometry, const Tensor& padded,
                            const Tensor& images, Workspace& workspace) const = 0;
};

namespace reference {
const GradientBackEnd& gradients();
}
namespace cpu {
const GradientBackEnd& gradients();
}
namespace cuda {
const GradientBackEnd& gradients();
}

}  // namespace transom
