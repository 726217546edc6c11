// The vector kernels of quantised networks.

#include "geometry/divisor.hpp"
#include "kernels/cpu/conv/block_plan.hpp"
#include "kernels/cpu/conv/costs.hpp"
#include "kernels/cpu/integer/integer_kernel.hpp"
#include "kernels/cpu/integer/weight_survey.hpp"

namespace transom::cpu {
namespace {

ConvProblem shape_of(const IntegerConvProblem& problem) {
  return {problem.geometry,
          problem.transposed,
          problem.weights,
          {},
          {.memory_order = Layout::nhwc, .algorithm = problem.algorithm}};
}

Task task_of(const IntegerConvProblem& problem) {
  const auto survey = WeightSurvey::of(problem);
  CodeFacts codes{problem.input_zero_point, survey->least, survey->most, 0};
  for (size_t channel = 0; channel < survey->positive.size(); ++channel)
    codes.largest_sum =
        std::max(codes.largest_sum, survey->largest_sum(channel, codes.input_zero_point));
  return {.simd = &Simd::chosen(),
          .memory_order = Layout::nhwc,
          .surroundings = {.weight_bytes = problem.weight_bytes},
          .codes = codes};
}

class BlockedIntegerConv final : public IntegerConv {
 public:
  BlockedIntegerConv(const IntegerConvProblem& problem, const ConvProblem& shape)
      : simd_(Simd::chosen()),
        bias_(problem.bias),
        factors_(problem.factors),
        steps_(problem.steps),
        plan_(correlations_of(shape, /*pooled=*/false), task_of(problem), shape.options,
              problem.transposed, /*pooled=*/false) {
    plan_.pack(problem.packed, [](const BlockKernels& kernels) {
      for (const auto& kernel : kernels) kernel->pack(kernel->correlation());
    });
    const int64_t channels = plan_.kernels().front()->correlation().geometry.out_channels;
    bias_.resize(channels + simd_.tiles.lanes);
    factors_.resize(bias_.size());
    for (const auto& kernel : plan_.kernels()) {
      static_cast<IntegerKernel&>(*kernel).set_requantisation(
          {bias_.data(), factors_.data(), problem.result, problem.range});
    }
  }

  void run(const Tensor& input, const Tensor& output, std::span<const Tensor> operands,
           Workspace& workspace) const override {
    const auto inputs = stacks_of<const uint8_t>(input);
    const auto outputs = in_bytes(stacks_of<std::byte>(output), output.dtype());
    const int threads = plan_.threads();
    const int64_t bytes = round_up(plan_.scratch_bytes(), kCacheLineBytes);
    plan_.run(threads, workspace.reserve(threads * bytes), bytes,
              [&](const BlockKernel& kernel, const Block& block, Arena& arena) {
                const ImageView<std::byte> results =
                    outputs_of(kernel, block, outputs[block.stack]);
                static_cast<const IntegerKernel&>(kernel).compute(block, inputs[block.stack],
                                                                  results, arena);
                apply_steps(kernel, block, operands, view_as<uint8_t>(results));
              });
  }

  std::string algorithm() const override { return plan_.algorithm(); }

 private:
  /// In place, while the block is in cache.
  void apply_steps(const BlockKernel& kernel, const Block& block, std::span<const Tensor> operands,
                   const ImageView<uint8_t>& codes) const {
    for (size_t next = 0; const CodeStep& step : steps_) {
      ImageView<const uint8_t> operand = codes;
      if (step.has_operand())
        operand =
            outputs_of(kernel, block, stacks_of<const uint8_t>(operands[next++])[block.stack]);
      for_each_runs<uint8_t, uint8_t>(
          codes, codes, operand, [&](const Runs& runs) { simd_.conversions.apply(runs, step); });
    }
  }

  const Simd& simd_;
  std::vector<int32_t> bias_;
  std::vector<float> factors_;
  std::vector<CodeStep> steps_;
  BlockPlan plan_;
};

/// The average of one window in some channels.
class CodeAverage {
 public:
  /// The sums of so many channels fit on the stack.
  static constexpr int64_t kChannels = 256;

  CodeAverage(const Simd& simd, const Pooling& pooling, int32_t zero_point, float factor,
              CodeRange range)
      : simd_(simd), pooling_(pooling), zero_point_(zero_point), factor_(factor), range_(range) {}

  void write(const ImageView<const uint8_t>& planes, const Point& at, uint8_t* result) const {
    const Box window = pool_box(pooling_.geometry, at);
    const int64_t taps = count_points(window);
    const int64_t padded = round_up(planes.channels, simd_.tiles.lanes);
    int32_t sums[kChannels];
    int32_t bias[kChannels];
    float factors[kChannels];
    std::fill_n(sums, padded, 0);
    std::fill_n(bias, padded, static_cast<int32_t>(-zero_point_ * taps));
    std::fill_n(factors, padded,
                taps == 0 ? 0 : factor_ / static_cast<float>(divisor_of(pooling_, at)));
    const int64_t step = window[2].step * planes.column_stride;
    for_each_point({window[0], window[1], {window[2].first, 1}}, [&](const Point& row) {
      const uint8_t* codes = planes.at(row[0], row[1], row[2]);
      simd_.conversions.accumulate(
          {sums, codes, codes, {planes.channels, {1, 1, 1}}, {window[2].count, {0, step, step}}});
    });
    simd_.integers.finish_sums(
        {sums, 0, 1, planes.channels, reinterpret_cast<std::byte*>(result), 0},
        {bias, factors, DType::uint8, range_});
  }

 private:
  const Simd& simd_;
  const Pooling& pooling_;
  int32_t zero_point_;
  float factor_;
  CodeRange range_;
};

class VectorIntegerKernels final : public IntegerKernels {
 public:
  std::shared_ptr<const IntegerConv> plan_conv(const IntegerConvProblem& problem) const override {
    if (!sums_fit(problem)) fail("the sums of this quantised layer could pass 32 bits");
    const ConvProblem shape = shape_of(problem);
    if (has_too_many_phases(shape)) return reference::integer_kernels().plan_conv(problem);
    return std::make_shared<BlockedIntegerConv>(problem, shape);
  }

  void quantise(const Tensor& from, Quantisation q, const Tensor& to) const override {
    const Simd& simd = Simd::chosen();
    for_each_runs(simd, to, from, from,
                  [&](const Runs& runs) { simd.conversions.quantise(runs, q); });
  }

  void dequantise(const Tensor& from, Quantisation q, const Tensor& to) const override {
    const Simd& simd = Simd::chosen();
    for_each_runs(simd, to, from, from,
                  [&](const Runs& runs) { simd.conversions.dequantise(runs, q); });
  }

  void apply(const CodeStep& step, const Tensor& from, const Tensor& operand,
             const Tensor& to) const override {
    const Simd& simd = Simd::chosen();
    for_each_runs(simd, to, from, step.has_operand() ? operand : from,
                  [&](const Runs& runs) { simd.conversions.apply(runs, step); });
  }

  void average(const Pooling& pooling, const Tensor& from, int32_t zero_point, float factor,
               CodeRange range, const Tensor& to) const override {
    const CodeAverage average(Simd::chosen(), pooling, zero_point, factor, range);
    const auto input = volume_view<const uint8_t>(from);
    const auto output = volume_view<uint8_t>(to);
    const int64_t channels = output.planes.channels;
    const int64_t slices = ceil_div(channels, CodeAverage::kChannels);
    const int64_t count = output.volumes * output.points() * slices;
    constexpr double kCyclesPerCode = 0.3;
    const double cycles = cost::kBlock + kCyclesPerCode * from.elements() / count;
    parallel_ranges(count, cycles, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t first = i % slices * CodeAverage::kChannels;
        const int64_t image = i / slices / output.points();
        const Point at = point_at(i / slices, output.sizes());
        average.write(some_channels(input[image],
                                    {first, std::min(first + CodeAverage::kChannels, channels)}),
                      at, output.at(image, at, first));
      }
    });
  }
};

}  // namespace

const IntegerKernels& integer_kernels() {
  static const VectorIntegerKernels kernels;
  return kernels;
}

}  // namespace transom::cpu
