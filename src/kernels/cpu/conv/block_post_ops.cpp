#include "kernels/cpu/conv/block_post_ops.hpp"

#include <limits>

#include "kernels/cpu/conv/staging.hpp"
#include "kernels/cpu/instruction_set.hpp"
#include "kernels/cpu/layers/elementwise.hpp"

namespace transom::cpu {

BlockPostOps::BlockPostOps(const PassKernels& passes, std::span<const PostOp> post_ops)
    : passes_(passes),
      steps_(post_ops.begin(), post_ops.end()),
      pools_(!steps_.empty() && steps_.back().kind == PostOp::Kind::max_pool_2x2),
      bounds_{-std::numeric_limits<float>::infinity(), std::numeric_limits<float>::infinity()} {
  if (steps_.empty()) return;
  step_kernel_ = step_kernel(chosen_target());
  const auto take_bounds = [&](const PostOp& clip) {
    bounds_ = {clip.activation.alpha, clip.activation.beta};
  };
  if (pools_) {
    steps_.pop_back();
    // A clip commutes with the maximum, and there is a quarter as much to clip after it.
    if (steps_.empty() || !steps_.back().is_clip()) return;
    take_bounds(steps_.back());
    steps_.pop_back();
    return;
  }
  leads_with_residual_ = steps_[0].is(Binary::add);
  leading_steps_ = leads_with_residual_ ? 1 : 0;
  if (leading_steps_ < steps_.size() && steps_[leading_steps_].is_clip())
    take_bounds(steps_[leading_steps_++]);
}

void BlockPostOps::compute(const FloatKernel& kernel, const Block& block, const Source& input,
                           const PostOperands& operands, const ImageView<float>& destination,
                           Arena& scratch) const {
  // An operand that is the output itself must not be overwritten before it is read.
  const auto any_is_output = [&](std::span<const ImageView<const float>> views) {
    return std::any_of(views.begin(), views.end(),
                       [&](const auto& view) { return view.data == destination.data; });
  };
  const auto later = operands.all().subspan(leads_with_residual_ ? 1 : 0);
  if (leading_steps_ > 0 && !any_is_output(later) &&
      kernel.compute_fused(block, input,
                           leads_with_residual_ ? operands.all()[0] : ImageView<const float>{},
                           bounds_, destination, scratch)) {
    return run_steps(leading_steps_, destination, later, destination);
  }
  ImageView<float> offered = destination;
  if (pools_ || any_is_output(operands.all())) offered.data = nullptr;
  offered.rows = block.rows.size();
  offered.columns = block.columns.size();
  apply(kernel.compute(block, input, offered, scratch), operands, destination);
}

void BlockPostOps::apply(const ImageView<float>& result, const PostOperands& operands,
                         const ImageView<float>& destination) const {
  const bool reorders = has_consecutive_channels(result) != has_consecutive_channels(destination);
  run_steps(0, result, operands.all(), pools_ || reorders ? result : destination);
  if (pools_) return passes_.pool_and_clamp(result, bounds_.min, bounds_.max, destination);
  if (reorders) passes_.copy(result, destination);
}

void BlockPostOps::run_steps(size_t first, const ImageView<const float>& from,
                             std::span<const ImageView<const float>> operands,
                             const ImageView<float>& to) const {
  if (first == steps_.size()) return;
  ElementwisePass::Views views;
  views.add(to);
  views.add(from);
  for (const ImageView<const float>& operand : operands) views.add(operand);
  const ElementwisePass pass(step_kernel_, std::span(steps_).subspan(first),
                             {to.images, to.rows, to.columns, to.channels}, views);
  pass.run(0, pass.tiles());
}

}  // namespace transom::cpu
