#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "transom/plan.hpp"

// The contract between plans and the back ends (reference, cpu, cuda).
//
// Plans check everything and normalise the axes. A back end sees tensors whose axes are N, H, W, C,
// with any strides, of the planned shape, type and device, and never an empty one. A signal is an
// image of one row. Volumes, which only the CPU takes, have the axes N, D, H, W, C.

namespace transom {

struct ConvProblem {
  ConvGeometry geometry;
  bool transposed = false;
  /// Axes O, I, H, W (or O, I, D, H, W) of the forward convolution, with any strides. Unless the
  /// plan is one-shot, a back end copies what it needs of them.
  Tensor weights;
  /// Undefined, or one value for each channel of the result.
  Tensor bias;
  /// Its `memory_order` is set.
  ConvPlanOptions options;
};

class ConvKernel {
 public:
  virtual ~ConvKernel() = default;
  /// `residual` is defined exactly if the fusion adds one.
  virtual void run(const Tensor& input, const Tensor& output, const Tensor& residual,
                   Workspace& workspace) const = 0;
  virtual std::string algorithm() const = 0;
  virtual std::string reason() const = 0;
  virtual int64_t scratch_bytes() const = 0;
};

struct PoolProblem {
  /// Over the spatial axes only: a plan presents pooling across channels or the batch as pooling
  /// of another view of the tensor. `layout` and `batched` no longer matter.
  Pooling pooling;
  /// Its `memory_order` is set.
  PoolPlanOptions options;
};

class PoolKernel {
 public:
  virtual ~PoolKernel() = default;
  /// `indices` is defined exactly if the options ask for them.
  virtual void run(const Tensor& input, const Tensor& output, const Tensor& indices,
                   Workspace& workspace) const = 0;
  virtual std::string algorithm() const = 0;
  virtual int64_t scratch_bytes() const = 0;
};

/// Plain loops for every type: the oracle of the other back ends.
namespace reference {
std::shared_ptr<const ConvKernel> plan_conv(const ConvProblem& problem);
std::shared_ptr<const PoolKernel> plan_pool(const PoolProblem& problem);
}  // namespace reference

/// Vector kernels. These return null for what they leave to the plain loops, such as most types.
namespace cpu {
std::shared_ptr<const ConvKernel> plan_conv(const ConvProblem& problem);
std::shared_ptr<const PoolKernel> plan_pool(const PoolProblem& problem);
}  // namespace cpu

/// These throw for anything that they cannot run.
namespace cuda {
std::shared_ptr<const ConvKernel> plan_conv(const ConvProblem& problem);
std::shared_ptr<const PoolKernel> plan_pool(const PoolProblem& problem);
}  // namespace cuda

}  // namespace transom
