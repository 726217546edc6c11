// Runs a layer of floats: computes its blocks, and applies the post-ops to each while it is in
// cache.

#include "kernels/cpu/conv/blocked_conv.hpp"

#include "kernels/cpu/conv/block_plan.hpp"
#include "kernels/cpu/conv/block_post_ops.hpp"
#include "kernels/cpu/conv/staging.hpp"
#include "kernels/cpu/convert.hpp"
#include "kernels/cpu/winograd/hand_made.hpp"
#include "kernels/layer_kernels.hpp"
#include "runtime/denormals.hpp"

namespace transom::cpu {
namespace {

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

class BlockedConv final : public ConvWithPostOps {
 public:
  BlockedConv(const ConvProblem& problem, const ConvExtras& extras)
      : simd_(Simd::chosen()),
        exact_(problem.options.exact),
        transposed_(problem.transposed),
        post_ops_(simd_.passes, extras.post_ops),
        // The squares of a pooling would span the phases of a transposed convolution.
        pools_afterwards_(problem.transposed && post_ops_.pools()),
        plan_(correlations_of(problem, post_ops_.pools()),
              {.simd = &simd_,
               .memory_order = *problem.options.memory_order,
               .flush_denormals = !exact_,
               .hand_made = is_hand_made(problem, simd_, extras.packed),
               .surroundings = extras.surroundings},
              problem.options, transposed_, post_ops_.pools() && !pools_afterwards_) {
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
    for (const auto& kernel : plan_.kernels())
      static_cast<FloatKernel&>(*kernel).set_bias(bias_.data());
    plan_.pack(extras.packed,
               [&](const BlockKernels& kernels) { pack(kernels, problem, extras.scale); });
  }

  void run(const Tensor& input, const Tensor& output, const Tensor& residual,
           Workspace& workspace) const override {
    if (input.dtype() != DType::float32) return run_16_bits(input, output, residual, workspace);
    const VolumeView<const float> operand = stacks_of<const float>(residual);
    run_with(stacks_of<const float>(input), stacks_of<float>(output),
             {&operand, residual.defined() ? 1U : 0U}, workspace);
  }

  void run_with(const VolumeView<const float>& input, const VolumeView<float>& output,
                std::span<const VolumeView<const float>> post_operands,
                Workspace& workspace) const override {
    const int threads = plan_.threads();
    const int64_t unpooled_bytes =
        pools_afterwards_ ? checked_mul(unpooled_.elements(), sizeof(float)) : 0;
    std::byte* scratch = workspace.reserve(checked_add(threads * scratch_bytes(), unpooled_bytes));
    const Stacks stacks{input, output, post_operands};
    if (!pools_afterwards_) return run_blocks(stacks, threads, scratch);

    const ImageView<float> unpooled = image_view<float>(
        Tensor::borrow(reinterpret_cast<float*>(scratch + threads * scratch_bytes()), unpooled_));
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

  std::string algorithm() const override { return plan_.algorithm(); }
  std::string reason() const override { return plan_.reason(); }
  int64_t scratch_bytes() const override { return plan_.scratch_bytes(); }

  Shape output_shape() const override {
    const ConvGeometry& g = sole_kernel().correlation().geometry;
    return {g.depth.output, g.height.output, g.width.output, g.out_channels};
  }
  int64_t row_granule() const override { return sole_kernel().granule().rows; }
  Range input_rows(Range rows) const override { return sole_kernel().input_rows(rows); }
  double band_cycles(int64_t rows) const override { return sole_kernel().cycles(band_of(rows)); }
  int64_t band_scratch_bytes(int64_t rows) const override {
    const FloatKernel& kernel = sole_kernel();
    BlockSize least = kernel.granule();
    least.units = kernel.whole().units;
    return std::min(kernel.scratch_bytes(band_of(rows)),
                    std::max(kMostScratchBytes, kernel.scratch_bytes(least)));
  }

  void run_band(const Band& band, Arena& scratch) const override {
    const DenormalMode mode(/*flush=*/!exact_);
    const BlockSize size = band_of(band.rows.size());
    run_in_parts({{band.image, band.image + 1}, band.rows, {0, size.columns}, {0, size.units}},
                 {band.input, band.output, band.operands}, scratch);
  }

 private:
  const FloatKernel& sole_kernel() const {
    if (plan_.kernels().size() > 1 || transposed_ || post_ops_.pools())
      throw std::logic_error("this convolution cannot run in bands");
    return static_cast<const FloatKernel&>(*plan_.kernels().front());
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
    const FloatKernel& kernel = sole_kernel();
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

  void pack(const BlockKernels& kernels, const ConvProblem& problem, const Tensor& scale) const {
    if (!scale.defined()) {
      for (const auto& kernel : kernels) kernel->pack(kernel->correlation());
      return;
    }
    ConvProblem scaled = problem;
    scaled.weights = scaled_weights(problem, scale);
    const std::vector<Correlation> sources = correlations_of(scaled, post_ops_.pools());
    for (size_t i = 0; i < kernels.size(); ++i) kernels[i]->pack(sources[i]);
  }

  void run_blocks(const Stacks& stacks, int threads, std::byte* scratch) const {
    plan_.run(threads, scratch, scratch_bytes(),
              [&](const BlockKernel& kernel, const Block& block, Arena& arena) {
                const DenormalMode mode(/*flush=*/!exact_);
                run_block(static_cast<const FloatKernel&>(kernel), block, stacks[block.stack],
                          arena);
              });
  }

  void run_block(const FloatKernel& kernel, const Block& block, const Operands& operands,
                 Arena& arena) const {
    if (pools_afterwards_ || post_ops_.empty()) {
      const ImageView<float> destination = outputs_of(kernel, block, operands.output);
      const ImageView<float> result = kernel.compute(block, operands.input, destination, arena);
      if (result.data != destination.data) simd_.passes.copy(result, destination);
      return;
    }
    const PostOperands post =
        operands.post.each([&](const auto& view) { return outputs_of(kernel, block, view); });
    post_ops_.compute(kernel, block, operands.input, post,
                      outputs_of(kernel, block, operands.output, post_ops_.pools() ? 2 : 1), arena);
  }

  /// Staging widens the inputs. A block's results are finished as floats, and rounded once.
  void run_16_bits(const Tensor& input, const Tensor& output, const Tensor& residual,
                   Workspace& workspace) const {
    const DType dtype = input.dtype();
    const auto inputs = in_bytes(stacks_of<const std::byte>(input), dtype);
    const auto residuals = in_bytes(stacks_of<const std::byte>(residual), dtype);
    const auto outputs = in_bytes(stacks_of<std::byte>(output), dtype);
    Arena counter;
    if (!post_ops_.empty()) counter.take<float>(plan_.most_block_values());
    const int64_t bytes = scratch_bytes() + counter.used();
    const int threads = plan_.threads();
    const auto run_block = [&](const BlockKernel& any, const Block& block, Arena& arena) {
      const DenormalMode mode(/*flush=*/!exact_);
      const auto& kernel = static_cast<const FloatKernel&>(any);
      const Source source{inputs[block.stack], dtype};
      const ImageView<std::byte> to =
          outputs_of(kernel, block, outputs[block.stack], post_ops_.pools() ? 2 : 1);
      if (post_ops_.empty() && kernel.compute_narrow(block, source, to)) return;
      ImageView<float> result{nullptr, to.images, block.rows.size(), block.columns.size(),
                              to.channels};
      if (post_ops_.empty())
        return narrow(simd_, kernel.compute(block, source, result, arena), {to, dtype});
      result = channels_last_view(arena.take<float>(block.size().pixels() * to.channels), to.images,
                                  result.rows, result.columns, to.channels, to.channels);
      PostOperands operands;
      if (residual.defined()) {
        widen(simd_, {outputs_of(kernel, block, residuals[block.stack]), dtype}, result);
        operands.push_back(result);
      }
      result = crop(result, {0, to.images}, {0, to.rows}, {0, to.columns}, {0, to.channels});
      post_ops_.compute(kernel, block, source, operands, result, arena);
      narrow(simd_, result, {to, dtype});
    };
    plan_.run(threads, workspace.reserve(threads * bytes), bytes, run_block);
  }

  const Simd& simd_;
  bool exact_;
  bool transposed_;
  BlockPostOps post_ops_;
  bool pools_afterwards_;
  BlockPlan plan_;
  Shape unpooled_;
  std::vector<float> bias_;
};

}  // namespace

std::shared_ptr<const ConvWithPostOps> plan_conv(const ConvProblem& problem,
                                                 const ConvExtras& extras) {
  const DType dtype = problem.weights.dtype();
  if (has_too_many_phases(problem)) return nullptr;
  if (dtype == DType::float32) return std::make_shared<BlockedConv>(problem, extras);
  if (!is_16_bit_float(dtype) || (problem.transposed && problem.options.fusion.max_pool_2x2))
    return nullptr;
  // Every algorithm packs its weights, so these copies need not outlive the planning.
  ConvProblem wide = problem;
  wide.weights = widened(Simd::chosen(), problem.weights);
  wide.bias = widened(Simd::chosen(), problem.bias);
  return std::make_shared<BlockedConv>(wide, extras);
}

std::shared_ptr<const ConvKernel> plan_conv(const ConvProblem& problem) {
  return plan_conv(problem, {post_ops_of(problem.options.fusion)});
}

}  // namespace transom::cpu
