#pragma once

#include <span>
#include <vector>

#include "kernels/cpu/conv/band_stage.hpp"
#include "kernels/cpu/conv/surroundings.hpp"
#include "kernels/kernel.hpp"
#include "kernels/packed_weights.hpp"
#include "kernels/post_op.hpp"

// What a network asks of a convolution on the CPU, beyond the contract that all back ends keep.

namespace transom::cpu {

struct ConvExtras {
  /// They take the place of the options' `fusion`.
  std::vector<PostOp> post_ops;
  /// Undefined, or a factor for each channel of the result, which is folded into the weights.
  Tensor scale;
  /// Null, or where the packed forms of these weights and this scale are looked for and kept.
  PackedWeights* packed = nullptr;
  Surroundings surroundings;
};

/// It can be a stage of a chain unless it is transposed, pools, is dilated, or takes volumes.
class ConvWithPostOps : public ConvKernel, public BandStage {
 public:
  /// Takes views from `stacks_of`. The post-ops' operands have the shape of the result before any
  /// pooling, and may have strides of 0. One may be the output itself.
  virtual void run_with(const VolumeView<const float>& input, const VolumeView<float>& output,
                        std::span<const VolumeView<const float>> post_operands,
                        Workspace& workspace) const = 0;
};

/// A float32 layer is never left to the plain loops, unless it is transposed and its stride has
/// more phases than this.
constexpr int64_t kPhasesAlwaysTaken = int64_t{64} * 64;

std::shared_ptr<const ConvWithPostOps> plan_conv(const ConvProblem& problem,
                                                 const ConvExtras& extras);

}  // namespace transom::cpu
