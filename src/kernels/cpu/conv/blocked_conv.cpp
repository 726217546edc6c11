// Runs any of the algorithms: cuts the outputs into blocks, hands those to threads, and applies the
// fused steps to each while it is in cache.

#include <fmt/format.h>

#include <limits>
#include <optional>

#include "kernels/cpu/conv/choice.hpp"
#include "kernels/cpu/conv/partition.hpp"
#include "kernels/cpu/conv/staging.hpp"
#include "runtime/denormals.hpp"
#include "runtime/parallel.hpp"

namespace transom::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Takes a block from where its kernel left it to `destination`, through the fused steps. It may
/// overwrite `result`.
void finish(const PassKernels& passes, const Fusion& fusion, const ImageView<float>& result,
            const ImageView<const float>& residual, const ImageView<float>& destination) {
  if (fusion.max_pool_2x2) {
    if (fusion.residual) passes.add_and_clamp(result, residual, -kInfinity, kInfinity, result);
    // Clamping commutes with the maximum, and there is a quarter as much to clamp after it.
    passes.pool_and_clamp(result, fusion.min, fusion.max, destination);
  } else if (fusion.residual || (fusion.clamps() && has_consecutive_channels(result) ==
                                                        has_consecutive_channels(destination))) {
    passes.add_and_clamp(result, residual, fusion.min, fusion.max, destination);
  } else {
    if (fusion.clamps()) passes.add_and_clamp(result, {}, fusion.min, fusion.max, result);
    if (result.data != destination.data) passes.copy(result, destination);
  }
}

/// Each phase of a transposed convolution keeps a kernel of about 1 KiB, so a huge stride would
/// make a plan that is far larger than the weights. Strides up to 64 x 64 always pass.
bool has_too_many_phases(const ConvProblem& problem) {
  const auto phases = [](const Axis& axis) { return std::min(axis.stride, axis.input); };
  return problem.transposed && phases(problem.geometry.height) * phases(problem.geometry.width) >
                                   std::max<int64_t>(64 * 64, problem.weights.elements() / 256);
}

class BlockedConv final : public ConvKernel {
 public:
  explicit BlockedConv(const ConvProblem& problem)
      : simd_(Simd::chosen()),
        options_(problem.options),
        transposed_(problem.transposed),
        // The squares of a pooling would span the phases of a transposed convolution.
        pools_afterwards_(problem.transposed && options_.fusion.max_pool_2x2),
        block_fusion_(pools_afterwards_ ? Fusion{} : options_.fusion) {
    const std::vector<Correlation> correlations = correlations_of(problem);
    phases_ = std::count_if(correlations.begin(), correlations.end(),
                            [](const Correlation& phase) { return phase.taps() > 0; });
    const ConvGeometry& forward = problem.geometry;
    const int64_t channels = transposed_ ? forward.in_channels : forward.out_channels;
    bias_.resize(channels + simd_.tiles.lanes);
    if (problem.bias.defined()) {
      const auto* bias = problem.bias.data<const float>();
      for (int64_t i = 0; i < channels; ++i) bias_[i] = bias[i * problem.bias.strides()[0]];
    }
    if (pools_afterwards_) {
      unpooled_ = {forward.batch, forward.height.input, forward.width.input, channels};
    }

    for (const Correlation& correlation : correlations) {
      kernels_.push_back(choose(correlation));
      kernels_.back()->pack(bias_.data());
    }
    // Each phase costs about as much as the first, for its taps.
    const BlockKernel& first = *kernels_.front();
    const BlockSize row{1, first.granule().rows, first.whole().columns, first.whole().units};
    cycles_ = first.cycles(row) * first.whole().images * ceil_div(first.whole().rows, row.rows) *
              static_cast<double>(kernels_.size());
    partition_.emplace(first, threads_for(cycles_), block_fusion_.max_pool_2x2);
    scratch_bytes_ = most_scratch_bytes();
    if (scratch_bytes_ > kMostScratchBytes) {
      for (const auto& kernel : kernels_) partition_->make_room_for(*kernel);
      scratch_bytes_ = most_scratch_bytes();
    }
  }

  void run(const Tensor& input, const Tensor& output, const Tensor& residual,
           Workspace& workspace) const override {
    const int threads =
        static_cast<int>(std::min<int64_t>(threads_for(cycles_), partition_->blocks()));
    const int64_t unpooled_bytes =
        pools_afterwards_ ? checked_mul(unpooled_.elements(), sizeof(float)) : 0;
    std::byte* scratch = workspace.reserve(checked_add(threads * scratch_bytes_, unpooled_bytes));
    Operands operands{
        image_view<const float>(input), image_view<float>(output),
        residual.defined() ? image_view<const float>(residual) : ImageView<const float>{}};
    if (!pools_afterwards_) return run_blocks(operands, threads, scratch);

    const ImageView<float> unpooled = image_view<float>(
        Tensor::borrow(reinterpret_cast<float*>(scratch + threads * scratch_bytes_), unpooled_));
    run_blocks({operands.input, unpooled}, threads, scratch);
    parallel_for(unpooled.images, threads, [&](int64_t image, int /*worker*/) {
      const auto one = [&](const auto& view) {
        return crop(view, {image, image + 1}, {0, view.rows}, {0, view.columns},
                    {0, view.channels});
      };
      finish(simd_.passes, options_.fusion, one(unpooled), one(operands.residual),
             one(operands.output));
    });
  }

  std::string algorithm() const override {
    const std::string name = kernels_.front()->name();
    return kernels_.size() == 1 ? name : fmt::format("{} in {} phases", name, kernels_.size());
  }

  std::string reason() const override {
    const Correlation& first = kernels_.front()->correlation();
    if (first.taps() == 0) return "No tap reaches any output.";
    std::string why = explain_choice(task_of(first), options_);
    if (kernels_.size() == 1) return why;
    return "Each phase of the stride is a small dense convolution, so no inserted zero is "
           "multiplied. For the largest: " +
           why;
  }

  int64_t scratch_bytes() const override { return scratch_bytes_; }

 private:
  struct Operands {
    ImageView<const float> input;
    ImageView<float> output;
    ImageView<const float> residual;
  };

  Task task_of(const Correlation& correlation) const {
    return {correlation, &simd_, *options_.memory_order, !options_.exact, phases_};
  }

  int64_t most_scratch_bytes() const {
    int64_t bytes = 0;
    for (const auto& kernel : kernels_) {
      bytes = std::max(bytes, kernel->scratch_bytes(partition_->largest_block(*kernel)));
    }
    return bytes;
  }

  std::unique_ptr<BlockKernel> choose(const Correlation& correlation) const {
    const Task task = task_of(correlation);
    if (correlation.taps() == 0) return make_bias_only(task);
    if (auto kernel = choose_kernel(task, options_)) return kernel;
    if (kernels_.empty()) {
      fail("the algorithm '{}' cannot run this layer. {}", options_.algorithm,
           explain_choice(task, options_));
    }
    // An algorithm that was insisted on need only take the largest phase.
    ConvPlanOptions unforced = options_;
    unforced.algorithm.clear();
    return choose_kernel(task, unforced);
  }

  void run_blocks(const Operands& operands, int threads, std::byte* scratch) const {
    parallel_for(partition_->blocks(), threads, [&](int64_t index, int worker) {
      const DenormalMode mode(/*flush=*/!options_.exact);
      // The phases of a block read the same inputs and write the same cache lines.
      for (const auto& kernel : kernels_) {
        Arena arena(scratch + worker * scratch_bytes_, scratch_bytes_);
        run_block(*kernel, partition_->block(*kernel, index), operands, arena);
      }
    });
  }

  void run_block(const BlockKernel& kernel, const Block& block, const Operands& operands,
                 Arena& arena) const {
    if (block.size().pixels() == 0 || block.units.size() == 0) return;
    const Range channels = kernel.units().channels(block.units);
    const auto own = [&](const auto& whole, int64_t shrink) {
      return crop(kernel.correlation().place(whole), block.images,
                  {block.rows.begin / shrink, block.rows.end / shrink},
                  {block.columns.begin / shrink, block.columns.end / shrink}, channels);
    };
    if ((block_fusion_.residual || block_fusion_.clamps()) && !block_fusion_.max_pool_2x2 &&
        kernel.compute_fused(block, operands.input, own(operands.residual, 1),
                             {block_fusion_.min, block_fusion_.max}, own(operands.output, 1),
                             arena)) {
      return;
    }
    ImageView<float> offered = operands.output;
    // A residual may be the output itself, which must then not be overwritten before it is read.
    if (block_fusion_.max_pool_2x2 || operands.residual.data == offered.data)
      offered.data = nullptr;
    const ImageView<float> result = kernel.compute(block, operands.input, own(offered, 1), arena);
    finish(simd_.passes, block_fusion_, result, own(operands.residual, 1),
           own(operands.output, block_fusion_.max_pool_2x2 ? 2 : 1));
  }

  const Simd& simd_;
  ConvPlanOptions options_;
  bool transposed_;
  bool pools_afterwards_;
  /// What `finish` does to each block.
  Fusion block_fusion_;

  Shape unpooled_;
  std::vector<float> bias_;
  std::vector<std::unique_ptr<BlockKernel>> kernels_;
  std::optional<Partition> partition_;
  int64_t phases_ = 1;
  double cycles_ = 0;
  int64_t scratch_bytes_ = 0;
};

}  // namespace

std::shared_ptr<const ConvKernel> plan_conv(const ConvProblem& problem) {
  if (problem.weights.dtype() != DType::float32 || has_too_many_phases(problem)) return nullptr;
  return std::make_shared<BlockedConv>(problem);
}

}  // namespace transom::cpu
