#pragma once

#include <memory>
#include <optional>

#include "transom/plan.hpp"

// Gradients of a loss with respect to an operator's arguments, given the gradient with respect to
// its output. Each has the shape and layout of the tensor that it belongs to, and a floating type.
// Like the forward plans these are immutable, run on the CPU or a GPU, and repeat bit for bit.
// `run` overwrites its results, which must not overlap its arguments.

namespace transom {

class WeightGradientKernel;
class PoolGradientKernel;

struct GradientPlanOptions {
  DType dtype = DType::float32;
  Device device;
  /// These four are as in `ConvPlanOptions`.
  std::optional<Layout> memory_order;
  bool exact = false;
  bool allow_tf32 = false;
  Context context;
};

/// For the input of a convolution or transposed convolution.
class ConvInputGradientPlan {
 public:
  /// Treats `weights` and `options` as `ConvPlan` does, but takes no fusion.
  ConvInputGradientPlan(const Convolution& convolution, const Tensor& weights,
                        const ConvPlanOptions& options = {});

  void run(const Tensor& output_gradient, const Tensor& input_gradient, Workspace& workspace) const;
  /// Returns a new tensor in the memory order of `output_gradient`.
  Tensor operator()(const Tensor& output_gradient) const;

 private:
  Convolution convolution_;
  GradientPlanOptions options_;
  ConvPlan reversed_;
};

/// For the weights and the bias of a convolution or transposed convolution.
class ConvWeightGradientPlan {
 public:
  explicit ConvWeightGradientPlan(const Convolution& convolution,
                                  const GradientPlanOptions& options = {});

  /// `bias_gradient`, if given, has one value for each output channel.
  void run(const Tensor& output_gradient, const Tensor& input, const Tensor& weight_gradient,
           Workspace& workspace, const Tensor& bias_gradient = {}) const;
  /// Returns the weights' gradient as a new tensor.
  Tensor operator()(const Tensor& output_gradient, const Tensor& input) const;

 private:
  Convolution convolution_;
  GradientPlanOptions options_;
  std::shared_ptr<const WeightGradientKernel> kernel_;
};

/// For the input of max, average or adaptive pooling over the spatial axes.
class PoolGradientPlan {
 public:
  explicit PoolGradientPlan(const Pooling& pooling, const GradientPlanOptions& options = {});

  /// Max pooling needs the `indices` that the same `Pooling` gave in the forward pass.
  void run(const Tensor& output_gradient, const Tensor& input_gradient, Workspace& workspace,
           const Tensor& indices = {}) const;
  /// Returns a new tensor in the memory order of `output_gradient`.
  Tensor operator()(const Tensor& output_gradient, const Tensor& indices = {}) const;

 private:
  Pooling pooling_;
  GradientPlanOptions options_;
  std::shared_ptr<const PoolGradientKernel> kernel_;
};

// Each of these makes a plan for its tensors' type, device and memory order, and runs it once.

Tensor conv_input_gradient(const Convolution& convolution, const Tensor& output_gradient,
                           const Tensor& weights);
Tensor conv_weight_gradient(const Convolution& convolution, const Tensor& output_gradient,
                            const Tensor& input);
Tensor conv_bias_gradient(const Convolution& convolution, const Tensor& output_gradient);
Tensor pool_gradient(const Pooling& pooling, const Tensor& output_gradient,
                     const Tensor& indices = {});

}  // namespace transom
