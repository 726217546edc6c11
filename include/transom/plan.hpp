#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>

#include "transom/context.hpp"
#include "transom/operation.hpp"
#include "transom/tensor.hpp"
#include "transom/workspace.hpp"

// A plan is made once for a layer and an input shape: it chooses the algorithm, packs the weights
// and sizes the scratch memory. It is immutable, so any number of threads may run it at once.

namespace transom {

class ConvKernel;
class PoolKernel;

/// Steps that a convolution applies to its result while that is in cache, after the bias and in
/// this order.
struct Fusion {
  /// Add a tensor of the convolution's shape, which is passed to `run`.
  bool residual = false;
  /// Clamp to this range; NaN stays NaN. ReLU is `.min = 0`.
  float min = -std::numeric_limits<float>::infinity();
  float max = std::numeric_limits<float>::infinity();
  /// Take the maximum of each 2x2 block, dropping an odd last row or column. Only for images. A
  /// transposed convolution keeps its whole unpooled result in the workspace for that.
  bool max_pool_2x2 = false;

  bool clamps() const { return min != Fusion{}.min || max != Fusion{}.max; }
};

struct ConvPlanOptions {
  /// The order in memory of the tensors that the plan will meet; by default the convolution's own
  /// layout. PyTorch's channels_last is `Layout::nhwc`. Other strides work too, more slowly.
  std::optional<Layout> memory_order;
  Fusion fusion;
  /// Direct sums only: no Winograd, and no flushing of denormals.
  bool exact = false;
  /// The plan will run once, so the time to prepare the weights counts in the choice of algorithm.
  /// It may read the caller's weights while it runs, which must stay unchanged until then.
  bool one_shot = false;
  /// Insist on an algorithm: "reference", "direct", "planar", "narrow", "depthwise" or "winograd".
  /// One that cannot run the layer throws and says why.
  std::string algorithm;
  /// On a GPU, let float32 products round their operands to TF32's 10 fraction bits, which is
  /// several times as fast. The CPU ignores it.
  bool allow_tf32 = false;
  /// It is in force while the plan is made and whenever it runs.
  Context context;
};

/// A convolution or transposed convolution, on the device and in the type of its weights.
class ConvPlan {
 public:
  /// Copies what it needs of `weights` and `bias`.
  ConvPlan(const Convolution& convolution, const Tensor& weights, const Tensor& bias = {},
           const ConvPlanOptions& options = {});

  /// Writes into `output`, which must not overlap `input`. `residual` may be `output` itself.
  void run(const Tensor& input, const Tensor& output, Workspace& workspace,
           const Tensor& residual = {}) const;
  /// Returns a new tensor in the input's memory order.
  Tensor operator()(const Tensor& input, const Tensor& residual = {}) const;

  const Convolution& convolution() const { return convolution_; }
  /// The convolution's output shape, halved by a fused pooling.
  const Shape& output_shape() const { return output_shape_; }
  /// Such as "direct" or "winograd F(4x4,3x3)".
  std::string algorithm() const;
  /// Why that algorithm was chosen, in a sentence or two.
  std::string reason() const;
  /// The scratch memory that each thread of a run uses.
  int64_t scratch_bytes() const;

 private:
  Convolution convolution_;
  Fusion fusion_;
  Shape output_shape_;
  DType dtype_;
  Device device_;
  Context context_;
  std::shared_ptr<const ConvKernel> kernel_;
};

struct PoolPlanOptions {
  DType dtype = DType::float32;
  Device device;
  /// As in `ConvPlanOptions`.
  std::optional<Layout> memory_order;
  /// Also find where each maximum lies.
  bool indices = false;
  /// "reference" insists on the plain loops.
  std::string algorithm;
  /// As in `ConvPlanOptions`.
  Context context;
};

/// Maxima, and their int64 positions as `Pooling::indexing` numbers them.
struct ValuesAndIndices {
  Tensor values;
  Tensor indices;
};

class PoolPlan {
 public:
  explicit PoolPlan(const Pooling& pooling, const PoolPlanOptions& options = {});

  /// Writes into `output` and, in a plan made for them, `indices`. Neither may overlap `input`.
  void run(const Tensor& input, const Tensor& output, Workspace& workspace,
           const Tensor& indices = {}) const;
  /// Returns a new tensor in the input's memory order.
  Tensor operator()(const Tensor& input) const;
  /// The same with positions, for a plan made with `.indices = true`.
  ValuesAndIndices with_indices(const Tensor& input) const;

  const Pooling& pooling() const { return pooling_; }
  const Shape& output_shape() const { return output_shape_; }
  std::string algorithm() const;
  int64_t scratch_bytes() const;

 private:
  Pooling pooling_;
  Shape output_shape_;
  DType dtype_;
  Device device_;
  bool indices_;
  Context context_;
  std::shared_ptr<const PoolKernel> kernel_;
};

}  // namespace transom
