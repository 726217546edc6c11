#pragma once

#include <array>
#include <vector>

#include "kernels/cpu/conv/block_kernel.hpp"
#include "kernels/cpu/layers/steps.hpp"

namespace transom::cpu {

/// The operands of a list of post-ops, as images.
class PostOperands {
 public:
  void push_back(const ImageView<const float>& view) { views_[count_++] = view; }
  std::span<const ImageView<const float>> all() const { return {views_.data(), count_}; }

  template <class Function>
  PostOperands each(const Function& function) const {
    PostOperands changed;
    for (const ImageView<const float>& view : all()) changed.push_back(function(view));
    return changed;
  }

 private:
  std::array<ImageView<const float>, kMaxPostOperands> views_;
  size_t count_ = 0;
};

/// Applies a convolution's post-ops to one block: a leading residual and clip in the micro-kernel's
/// registers where the algorithm can, and the others while the block is in cache.
class BlockPostOps {
 public:
  BlockPostOps(const PassKernels& passes, std::span<const PostOp> post_ops);

  bool empty() const { return steps_.empty() && !pools_; }
  bool pools() const { return pools_; }

  /// Computes a block into `destination`. The operands have been cropped to the block.
  void compute(const FloatKernel& kernel, const Block& block, const Source& input,
               const PostOperands& operands, const ImageView<float>& destination,
               Arena& scratch) const;
  /// Takes a result that is there already to `destination`. It may overwrite `result`.
  void apply(const ImageView<float>& result, const PostOperands& operands,
             const ImageView<float>& destination) const;
  /// The steps from `first` on, with their operands, and without any pooling.
  void run_steps(size_t first, const ImageView<const float>& from,
                 std::span<const ImageView<const float>> operands,
                 const ImageView<float>& to) const;

 private:
  const PassKernels& passes_;
  StepKernel step_kernel_{};
  std::vector<PostOp> steps_;
  bool pools_;
  /// The clip among the leading steps or, with a pooling, the one that is left until after it.
  Bounds bounds_;
  bool leads_with_residual_ = false;
  size_t leading_steps_ = 0;
};

}  // namespace transom::cpu
