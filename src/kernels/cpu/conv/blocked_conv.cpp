// Runs any of the algorithms: cuts the outputs into blocks, hands those to threads, and applies the
// post-ops to each while it is in cache.

#include "kernels/cpu/conv/blocked_conv.hpp"

#include <fmt/format.h>

#include <optional>

#include "kernels/cpu/conv/block_post_ops.hpp"
#include "kernels/cpu/conv/choice.hpp"
#include "kernels/cpu/conv/partition.hpp"
#include "kernels/cpu/winograd/hand_made.hpp"
#include "kernels/layer_kernels.hpp"
#include "runtime/denormals.hpp"
#include "runtime/parallel.hpp"
#include "tensor/broadcast.hpp"

namespace transom::cpu {
namespace {

using BlockKernels = std::vector<std::unique_ptr<BlockKernel>>;

/// The weights times a factor for each channel of the result.
Tensor scaled_weights(const ConvProblem& problem, const Tensor& scale) {
  const Shape& shape = problem.weights.shape();
  const int64_t groups = problem.geometry.groups;
  // A transposed convolution's results are the inputs of the forward one, a group at a time.
  const Shape grouped{groups, shape[0] / groups, shape[1], shape.elements() / shape[0] / shape[1]};
  const Tensor factors = scale.reshape(problem.transposed ? Shape{groups, 1, shape[1], 1}
                                                          : Shape{groups, grouped[1], 1, 1});
  const Tensor scaled = Tensor::empty(grouped);
  layer_kernels().elementwise(problem.weights.reshape(grouped),
                              {std::array{PostOp::of(Binary::multiply)}, {&factors, 1}}, scaled);
  return scaled.reshape(shape);
}

bool is_hand_made(const ConvProblem& problem, const Simd& simd, PackedWeights* packed) {
  const Correlation whole = whole_filters(problem);
  // Only Winograd asks, and it takes none of these.
  if (problem.options.exact || whole.taps() == 1 || 2 * whole.group_inputs() < simd.tiles.lanes)
    return false;
  if (packed == nullptr) return winograd::has_hand_made_filter(whole);
  if (!packed->hand_made) packed->hand_made = winograd::has_hand_made_filter(whole);
  return *packed->hand_made;
}

std::vector<PostOp> post_ops_of(const Fusion& fusion) {
  std::vector<PostOp> post_ops;
  if (fusion.residual) post_ops.push_back(PostOp::of(Binary::add));
  if (fusion.clamps())
    post_ops.push_back(PostOp::of(layers::Activation{.alpha = fusion.min, .beta = fusion.max}));
  if (fusion.max_pool_2x2) post_ops.push_back({PostOp::Kind::max_pool_2x2});
  return post_ops;
}

/// Each phase of a transposed convolution keeps a kernel of about 1 KiB, so a huge stride would
/// make a plan that is far larger than the weights.
bool has_too_many_phases(const ConvProblem& problem) {
  double phases = 1;
  for (const Axis& axis : axes_of(problem.geometry)) phases *= std::min(axis.stride, axis.input);
  return problem.transposed &&
         phases > std::max<int64_t>(kPhasesAlwaysTaken, problem.weights.elements() / 256);
}

class BlockedConv final : public ConvWithPostOps {
 public:
  BlockedConv(const ConvProblem& problem, const ConvExtras& extras)
      : simd_(Simd::chosen()),
        options_(problem.options),
        transposed_(problem.transposed),
        hand_made_(is_hand_made(problem, simd_, extras.packed)),
        surroundings_(extras.surroundings),
        post_ops_(simd_.passes, extras.post_ops),
        // The squares of a pooling would span the phases of a transposed convolution.
        pools_afterwards_(problem.transposed && post_ops_.pools()) {
    const std::vector<Correlation> correlations = correlations_of(problem, post_ops_.pools());
    phases_ = std::count_if(correlations.begin(), correlations.end(),
                            [](const Correlation& phase) { return phase.taps() > 0; });
    const ConvGeometry& forward = problem.geometry;
    const int64_t channels = transposed_ ? forward.in_channels : forward.out_channels;
    bias_.resize(channels + simd_.tiles.lanes);
    if (problem.bias.defined()) {
      const auto* bias = problem.bias.data<const float>();
      // With no -0 among them, the sign of a zero result does not depend on skipped zeros.
      for (int64_t i = 0; i < channels; ++i) bias_[i] += bias[i * problem.bias.strides()[0]];
    }
    if (pools_afterwards_) {
      unpooled_ = {forward.batch, forward.height.input, forward.width.input, channels};
    }

    for (const Correlation& correlation : correlations) {
      kernels_.push_back(choose(correlation));
      kernels_.back()->set_bias(bias_.data());
    }
    pack(problem, extras);
    // Each phase costs about as much as the first, for its taps.
    const BlockKernel& first = *kernels_.front();
    const BlockSize whole = first.whole();
    const BlockSize row{1, first.granule().rows, whole.columns, whole.units};
    cycles_ = first.cycles(row) * first.correlation().geometry.batch * whole.images *
              ceil_div(whole.rows, row.rows) * static_cast<double>(kernels_.size());
    partition_.emplace(first, threads_for(cycles_), post_ops_.pools() && !pools_afterwards_);
    scratch_bytes_ = most_scratch_bytes();
    if (scratch_bytes_ > kMostScratchBytes) {
      for (const auto& kernel : kernels_) partition_->make_room_for(*kernel);
      scratch_bytes_ = most_scratch_bytes();
    }
  }

  void run(const Tensor& input, const Tensor& output, const Tensor& residual,
           Workspace& workspace) const override {
    const VolumeView<const float> operand = stacks_of<const float>(residual);
    run_with(stacks_of<const float>(input), stacks_of<float>(output),
             {&operand, residual.defined() ? 1U : 0U}, workspace);
  }

  void run_with(const VolumeView<const float>& input, const VolumeView<float>& output,
                std::span<const VolumeView<const float>> post_operands,
                Workspace& workspace) const override {
    const int threads =
        static_cast<int>(std::min<int64_t>(threads_for(cycles_), partition_->blocks()));
    const int64_t unpooled_bytes =
        pools_afterwards_ ? checked_mul(unpooled_.elements(), sizeof(float)) : 0;
    std::byte* scratch = workspace.reserve(checked_add(threads * scratch_bytes_, unpooled_bytes));
    const Stacks stacks{input, output, post_operands};
    if (!pools_afterwards_) return run_blocks(stacks, threads, scratch);

    const ImageView<float> unpooled = image_view<float>(
        Tensor::borrow(reinterpret_cast<float*>(scratch + threads * scratch_bytes_), unpooled_));
    run_blocks({input, {unpooled}}, threads, scratch);
    const Operands operands = stacks[0];
    parallel_for(unpooled.images, threads, [&](int64_t image, int /*worker*/) {
      const auto one = [&](const auto& view) {
        return crop(view, {image, image + 1}, {0, view.rows}, {0, view.columns},
                    {0, view.channels});
      };
      post_ops_.apply(one(unpooled), operands.post.each(one), one(operands.output));
    });
  }

  std::string algorithm() const override {
    const std::string name = kernels_.front()->name();
    return kernels_.size() == 1 ? name
                                : fmt::format("{} in {} {}", name, kernels_.size(),
                                              transposed_ ? "phases" : "regions");
  }

  std::string reason() const override {
    const Correlation& first = kernels_.front()->correlation();
    if (first.taps() == 0) return "No tap reaches any output.";
    std::string why = explain_choice(task_of(first), options_);
    if (kernels_.size() == 1) return why;
    if (!transposed_)
      return "Taps in the padding are left out, a region at a time. For the one with most taps: " +
             why;
    return "Each phase of the stride is a small dense convolution, so no inserted zero is "
           "multiplied. For the largest: " +
           why;
  }

  int64_t scratch_bytes() const override { return scratch_bytes_; }

  Shape output_shape() const override {
    const ConvGeometry& g = sole_kernel().correlation().geometry;
    return {g.depth.output, g.height.output, g.width.output, g.out_channels};
  }
  int64_t row_granule() const override { return sole_kernel().granule().rows; }
  Range input_rows(Range rows) const override { return sole_kernel().input_rows(rows); }
  double band_cycles(int64_t rows) const override { return sole_kernel().cycles(band_of(rows)); }
  int64_t band_scratch_bytes(int64_t rows) const override {
    const BlockKernel& kernel = sole_kernel();
    BlockSize least = kernel.granule();
    least.units = kernel.whole().units;
    return std::min(kernel.scratch_bytes(band_of(rows)),
                    std::max(kMostScratchBytes, kernel.scratch_bytes(least)));
  }

  void run_band(const Band& band, Arena& scratch) const override {
    const DenormalMode mode(/*flush=*/!options_.exact);
    const BlockSize size = band_of(band.rows.size());
    run_in_parts({{band.image, band.image + 1}, band.rows, {0, size.columns}, {0, size.units}},
                 {band.input, band.output, band.operands}, scratch);
  }

 private:
  const BlockKernel& sole_kernel() const {
    if (kernels_.size() > 1 || transposed_ || post_ops_.pools())
      throw std::logic_error("this convolution cannot run in bands");
    return *kernels_.front();
  }

  BlockSize band_of(int64_t rows) const {
    const BlockSize whole = sole_kernel().whole();
    return {1, rows, whole.columns, whole.units};
  }

  struct Operands {
    ImageView<const float> input;
    ImageView<float> output;
    PostOperands post;
  };

  struct Stacks {
    VolumeView<const float> input;
    VolumeView<float> output;
    std::span<const VolumeView<const float>> post;

    Operands operator[](int64_t stack) const {
      Operands own{input[stack], output[stack]};
      for (const VolumeView<const float>& operand : post) own.post.push_back(operand[stack]);
      return own;
    }
  };

  /// Halves a block of a band until its scratch memory is within the limit, or it is one granule.
  void run_in_parts(const Block& block, const Operands& operands, const Arena& scratch) const {
    const BlockKernel& kernel = sole_kernel();
    const BlockSize granule = kernel.granule();
    const bool has_rows = block.rows.size() > granule.rows;
    if (kernel.scratch_bytes(block.size()) <= kMostScratchBytes ||
        (!has_rows && block.columns.size() <= granule.columns)) {
      Arena own = scratch;
      return run_block(kernel, block, operands, own);
    }
    const auto axis = has_rows ? &Block::rows : &Block::columns;
    const Range whole = block.*axis;
    for (const int64_t half : {0, 1}) {
      const Range own = piece_of(whole.size(), has_rows ? granule.rows : granule.columns, 2, half);
      Block part = block;
      part.*axis = {whole.begin + own.begin, whole.begin + own.end};
      run_in_parts(part, operands, scratch);
    }
  }

  Task task_of(const Correlation& correlation) const {
    return {correlation, &simd_,     *options_.memory_order, !options_.exact,
            phases_,     hand_made_, surroundings_};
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

  /// What a plan leaves for later ones is a second set of kernels, which hold the packed weights.
  void pack(const ConvProblem& problem, const ConvExtras& extras) {
    const auto pack_into = [&](const BlockKernels& kernels) {
      if (!extras.scale.defined()) {
        for (const auto& kernel : kernels) kernel->pack(kernel->correlation());
        return;
      }
      ConvProblem scaled = problem;
      scaled.weights = scaled_weights(problem, extras.scale);
      const std::vector<Correlation> sources = correlations_of(scaled, post_ops_.pools());
      for (size_t i = 0; i < kernels.size(); ++i) kernels[i]->pack(sources[i]);
    };
    if (extras.packed == nullptr) return pack_into(kernels_);
    std::string key = transposed_ ? "transposed " : "";
    for (const auto& kernel : kernels_) {
      const FilterView& taps = kernel->correlation().weights;
      key += fmt::format("{} {} {} {} {}", taps.data - problem.weights.data<const float>(),
                         taps.plane_stride, taps.row_stride, taps.column_stride,
                         kernel->packing_key());
    }
    const auto form = std::static_pointer_cast<const BlockKernels>(extras.packed->get(key, [&] {
      auto holders = std::make_shared<BlockKernels>();
      for (const auto& kernel : kernels_) holders->push_back(choose(kernel->correlation()));
      pack_into(*holders);
      return holders;
    }));
    for (size_t i = 0; i < kernels_.size(); ++i) kernels_[i]->share_weights(*(*form)[i]);
  }

  void run_blocks(const Stacks& stacks, int threads, std::byte* scratch) const {
    parallel_for(partition_->blocks(), threads, [&](int64_t index, int worker) {
      const DenormalMode mode(/*flush=*/!options_.exact);
      // The phases of a block read the same inputs and write the same cache lines.
      for (const auto& kernel : kernels_) {
        Arena arena(scratch + worker * scratch_bytes_, scratch_bytes_);
        const Block block = partition_->block(*kernel, index);
        run_block(*kernel, block, stacks[block.stack], arena);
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
    const ImageView<const float>& input = operands.input;
    if (pools_afterwards_ || post_ops_.empty()) {
      const ImageView<float> destination = own(operands.output, 1);
      const ImageView<float> result = kernel.compute(block, input, destination, arena);
      if (result.data != destination.data) simd_.passes.copy(result, destination);
      return;
    }
    const PostOperands post = operands.post.each([&](const auto& view) { return own(view, 1); });
    post_ops_.compute(kernel, block, input, post, own(operands.output, post_ops_.pools() ? 2 : 1),
                      arena);
  }

  const Simd& simd_;
  ConvPlanOptions options_;
  bool transposed_;
  bool hand_made_;
  Surroundings surroundings_;
  BlockPostOps post_ops_;
  bool pools_afterwards_;

  Shape unpooled_;
  std::vector<float> bias_;
  BlockKernels kernels_;
  std::optional<Partition> partition_;
  int64_t phases_ = 1;
  double cycles_ = 0;
  int64_t scratch_bytes_ = 0;
};

}  // namespace

std::shared_ptr<const ConvWithPostOps> plan_conv(const ConvProblem& problem,
                                                 const ConvExtras& extras) {
  if (problem.weights.dtype() != DType::float32 || has_too_many_phases(problem)) return nullptr;
  return std::make_shared<BlockedConv>(problem, extras);
}

std::shared_ptr<const ConvKernel> plan_conv(const ConvProblem& problem) {
  return plan_conv(problem, {post_ops_of(problem.options.fusion)});
}

}  // namespace transom::cpu
