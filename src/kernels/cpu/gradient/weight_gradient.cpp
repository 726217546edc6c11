// Runs a weight gradient: cuts it into tasks by shape alone, and adds their sums in a fixed order.

#include <bit>
#include <limits>
#include <span>
#include <vector>

#include "kernels/cpu/gradient/gradients.hpp"
#include "kernels/cpu/gradient/weight_sums.hpp"
#include "kernels/cpu/winograd/hand_made.hpp"
#include "runtime/denormals.hpp"
#include "runtime/parallel.hpp"

namespace transom::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Where slices of channels are fewer tasks than this, the pixels are shared out too. It cannot
// follow the number of threads, as the order of the sums would.
constexpr int64_t kWantedTasks = 16;

// Operands that are prepared for all tasks should stay in the shared cache.
constexpr int64_t kMostPreparedBytes = 32 << 20;

/// One algorithm's tasks.
class Schedule {
 public:
  Schedule(const Task& task, std::unique_ptr<WeightSums> sums, bool depthwise)
      : task_(task),
        sums_(std::move(sums)),
        sizes_(sums_->sizes()),
        depthwise_(depthwise),
        inputs_(depthwise ? 1 : geometry().groups,
                depthwise ? geometry().groups : task.correlation.group_inputs(), sizes_.inputs),
        outputs_(depthwise ? 1 : geometry().groups,
                 depthwise ? geometry().groups : task.correlation.group_outputs(), sizes_.outputs),
        slices_(depthwise ? outputs_.count() : outputs_.count() * inputs_.per_group()),
        cuts_{ceil_div(geometry().depth.output, sizes_.block.images),
              ceil_div(geometry().height.output, sizes_.block.rows),
              ceil_div(geometry().width.output, sizes_.block.columns)},
        blocks_(geometry().batch * cuts_.pixels()) {
    // A share has to outweigh its own start and finish.
    const double least_share = std::max(100'000.0, 20 * sums_->finish_cycles());
    const double worthwhile = blocks_ * sums_->block_cycles() / least_share;
    shares_ = std::min(blocks_, ceil_div(kWantedTasks, slices_));
    // Powers of two divide evenly among the usual numbers of threads.
    shares_ = static_cast<int64_t>(
        std::bit_floor(static_cast<uint64_t>(std::clamp<double>(worthwhile, 1, shares_))));
  }

  double cycles() const {
    return slices_ * (blocks_ * sums_->block_cycles() + shares_ * sums_->finish_cycles()) +
           preparations() * sums_->prepare_cycles();
  }

  /// By division, since the bytes of a huge layer could overflow.
  bool prepares_too_much() const {
    const int64_t bytes = sums_->prepared_floats() * int64_t{sizeof(float)};
    return bytes > 0 && preparations() > kMostPreparedBytes / bytes;
  }

  /// The axes of `result` are output channel, kernel row, kernel column, input channel.
  void run(const GradientImages& images, const ImageView<float>& result,
           Workspace& workspace) const {
    const int threads = thread_count();
    run_tasks(images, result, threads, {}, workspace.reserve(scratch_bytes(threads)));
  }

  /// The same for Winograd's sums. Returns false if `direct` has to do the work again.
  bool run_guarded(const GradientImages& images, const ImageView<float>& result,
                   const Schedule& direct, Workspace& workspace) const {
    const int threads = thread_count();
    Arena counter;
    static_cast<void>(SumsGuard(task_, counter));
    const int64_t guard_bytes = threads * counter.used();
    std::byte* scratch = workspace.reserve(guard_bytes + scratch_bytes(threads));
    Arena arena(scratch, guard_bytes);
    std::vector<SumsGuard> guards;
    guards.reserve(threads);
    for (int i = 0; i < threads; ++i) guards.emplace_back(task_, arena).clear();
    run_tasks(images, result, threads, guards, scratch + guard_bytes);
    for (int i = 1; i < threads; ++i) guards.front().merge(guards[i]);
    const DenormalMode same_for_every_caller(/*flush=*/false);
    return guards.front().repair(images, result, direct.cycles());
  }

 private:
  const ConvGeometry& geometry() const { return task_.correlation.geometry; }
  int64_t weight_count() const { return geometry().out_channels * task_.correlation.terms(); }

  /// One for each block of each unit of inputs, and then of outputs.
  int64_t preparations() const {
    return sums_->prepared_floats() > 0 ? (inputs_.count() + outputs_.count()) * blocks_ : 0;
  }

  int64_t prepared_bytes() const {
    return preparations() * sums_->prepared_floats() * int64_t{sizeof(float)};
  }

  Block block_at(int64_t index) const {
    const Point at = point_at(index, {cuts_.images, cuts_.rows, cuts_.columns});
    const ConvGeometry& g = geometry();
    return {.images = piece_of(g.depth.output, 1, cuts_.images, at[0]),
            .rows = piece_of(g.height.output, sizes_.granule.rows, cuts_.rows, at[1]),
            .columns = piece_of(g.width.output, sizes_.granule.columns, cuts_.columns, at[2]),
            .stack = index / cuts_.pixels()};
  }

  int thread_count() const {
    return static_cast<int>(std::min<int64_t>(threads_for(cycles()), slices_ * shares_));
  }
  int64_t scratch_bytes(int threads) const {
    return prepared_bytes() + threads * sums_->scratch_bytes() +
           (shares_ > 1 ? shares_ * weight_count() * int64_t{sizeof(float)} : 0);
  }

  /// `guards` is empty, or has one for each thread.
  void run_tasks(const GradientImages& images, const ImageView<float>& result, int threads,
                 std::span<const SumsGuard> guards, std::byte* scratch) const {
    const int64_t bytes = sums_->scratch_bytes();
    const int64_t floats = weight_count();
    auto* const prepared = reinterpret_cast<float*>(scratch);
    scratch += prepared_bytes();
    const auto operands_of = [&](int worker) {
      return WeightSums::Operands{images, guards.empty() ? nullptr : &guards[worker]};
    };
    parallel_for(preparations(), threads, [&](int64_t index, int worker) {
      const DenormalMode mode(task_.flush_denormals);
      const bool are_inputs = index / blocks_ < inputs_.count();
      const int64_t unit = index / blocks_ - (are_inputs ? 0 : inputs_.count());
      sums_->prepare(operands_of(worker), block_at(index % blocks_),
                     (are_inputs ? inputs_ : outputs_).channels({unit, unit + 1}), are_inputs,
                     prepared + index * sums_->prepared_floats(),
                     Arena(scratch + worker * bytes, bytes));
    });
    const auto partial = [&](int64_t share) {
      if (shares_ == 1) return result;
      const int64_t outputs = result.images;
      return ImageView<float>{reinterpret_cast<float*>(scratch + threads * bytes) + share * floats,
                              outputs,
                              result.rows,
                              result.columns,
                              result.channels,
                              1,
                              result.columns * outputs,
                              outputs,
                              result.rows * result.columns * outputs};
    };
    parallel_for(slices_ * shares_, threads, [&](int64_t index, int worker) {
      const DenormalMode mode(task_.flush_denormals);
      run_task(operands_of(worker), prepared, index % slices_, index / slices_,
               partial(index / slices_), Arena(scratch + worker * bytes, bytes));
    });
    if (shares_ == 1) return;

    const PassKernels& passes = task_.simd->passes;
    parallel_ranges(
        result.channels, 0.3 * shares_ * floats / result.channels, [&](int64_t begin, int64_t end) {
          const DenormalMode mode(task_.flush_denormals);
          const auto own = [&](const ImageView<float>& view) {
            return crop(view, {0, view.images}, {0, view.rows}, {0, view.columns}, {begin, end});
          };
          for (int64_t share = 1; share < shares_; ++share) {
            passes.add_and_clamp(own(partial(0)), own(partial(share)), -kInfinity, kInfinity,
                                 own(partial(0)));
          }
          passes.copy(own(partial(0)), own(result));
        });
    for (int64_t group = 0; !guards.empty() && group < geometry().groups; ++group) {
      const auto all_of = [&](int64_t size) { return Range{group * size, (group + 1) * size}; };
      const ChannelSlice slice{all_of(result.channels), all_of(task_.correlation.group_outputs())};
      guards.front().see_sums(slice, crop(partial(0), slice.outputs, {0, result.rows},
                                          {0, result.columns}, {0, result.channels}));
    }
  }

  void run_task(WeightSums::Operands operands, const float* prepared, int64_t slice_index,
                int64_t share, const ImageView<float>& result, const Arena& scratch) const {
    const int64_t output_unit = depthwise_ ? slice_index : slice_index / inputs_.per_group();
    const int64_t input_unit = depthwise_ ? slice_index
                                          : outputs_.group_of(output_unit) * inputs_.per_group() +
                                                slice_index % inputs_.per_group();
    const ChannelSlice slice{inputs_.channels({input_unit, input_unit + 1}),
                             outputs_.channels({output_unit, output_unit + 1})};
    const Range blocks = piece_of(blocks_, 1, shares_, share);
    for (int64_t i = blocks.begin; i < blocks.end; ++i) {
      const int64_t floats = sums_->prepared_floats();
      operands.prepared_inputs = prepared + (input_unit * blocks_ + i) * floats;
      operands.prepared_gradients =
          prepared + ((inputs_.count() + output_unit) * blocks_ + i) * floats;
      sums_->add(operands, block_at(i), slice, i == blocks.begin, scratch);
    }
    const ImageView<const float> sums = sums_->finish(operands, slice, scratch);
    task_.simd->passes.copy(sums,
                            crop(result, slice.outputs, {0, result.rows}, {0, result.columns},
                                 depthwise_ ? Range{0, 1} : inputs_.within_group(input_unit)));
    if (operands.guard != nullptr && shares_ == 1) operands.guard->see_sums(slice, sums);
  }

  Task task_;
  std::unique_ptr<WeightSums> sums_;
  WeightSums::Sizes sizes_;
  bool depthwise_;
  ChannelUnits inputs_;
  ChannelUnits outputs_;
  int64_t slices_;
  BlockSize cuts_;  ///< The number of blocks along each axis of a stack.
  int64_t blocks_;
  int64_t shares_ = 1;
};

/// The gradient of one plane of the filters.
class PlaneGradient {
 public:
  PlaneGradient(const Task& task, bool exact) : direct_(direct_schedule(task)) {
    if (exact) return;
    for (auto& sums : winograd_weight_sums(task)) {
      auto schedule = std::make_unique<Schedule>(task, std::move(sums), false);
      if (!schedule->prepares_too_much() &&
          schedule->cycles() < (winograd_ ? *winograd_ : direct_).cycles())
        winograd_ = std::move(schedule);
    }
  }

  void run(const GradientImages& images, const ImageView<float>& result,
           Workspace& workspace) const {
    if (winograd_ && !are_whole(images) &&
        winograd_->run_guarded(images, result, direct_, workspace))
      return;
    direct_.run(images, result, workspace);
  }

 private:
  /// The gradient is the filter of this correlation, and may be hand-made like any other.
  static bool are_whole(const GradientImages& images) {
    return winograd::looks_hand_made(images.input[0]) &&
           winograd::looks_hand_made(images.gradient[0]);
  }

  static Schedule direct_schedule(const Task& task) {
    const Correlation& layer = task.correlation;
    const bool depthwise =
        layer.group_inputs() == 1 && layer.group_outputs() == 1 && layer.geometry.groups > 1;
    return {task, depthwise ? depthwise_weight_sums(task) : direct_weight_sums(task), depthwise};
  }

  Schedule direct_;
  std::unique_ptr<Schedule> winograd_;
};

class TunedWeightGradient final : public WeightGradientKernel {
 public:
  TunedWeightGradient(ConvGeometry geometry, bool exact) {
    const Axis depth = geometry.depth;
    for (int64_t tap = 0; tap < depth.kernel; ++tap) {
      const Range own = outputs_reached(depth, tap, geometry.pad_mode);
      geometry.depth = {.input = depth.input,
                        .stride = depth.stride,
                        .pad_before = -depth.position(own.begin, tap),
                        .output = own.size()};
      planes_.push_back({own, {{{geometry}, &Simd::chosen(), Layout::nhwc, !exact, 1}, exact}});
    }
  }

  void run(const Tensor& output_gradient, const Tensor& input, const Tensor& weight_gradient,
           Workspace& workspace) const override {
    const bool has_planes = weight_gradient.rank() == 5;
    const auto result = stacks_of<float>(
        weight_gradient.permute(has_planes ? Shape{2, 0, 3, 4, 1} : Shape{0, 2, 3, 1}));
    for (int64_t tap = 0; const Plane& plane : planes_) {
      GradientImages images{stacks_of<const float>(input), stacks_of<const float>(output_gradient)};
      images.gradient.planes = some_images(images.gradient.planes, plane.outputs);
      plane.gradient.run(images, result[tap++], workspace);
    }
  }

 private:
  struct Plane {
    Range outputs;
    PlaneGradient gradient;
  };

  /// Leaves out the outputs for which a tap reads zeros, but not all of them.
  static Range outputs_reached(const Axis& axis, int64_t tap, PadMode mode) {
    if (mode != PadMode::zeros) return {0, axis.output};
    const auto first_at = [&](int64_t input) {
      return ceil_div(input - axis.position(0, tap), axis.stride);
    };
    const int64_t first = std::clamp<int64_t>(first_at(0), 0, axis.output - 1);
    return {first, std::clamp(first_at(axis.input), first + 1, axis.output)};
  }

  std::vector<Plane> planes_;
};

}  // namespace

BlockSize block_of_about(int64_t pixels, const ConvGeometry& geometry, const BlockSize& granule) {
  const auto fit = [](int64_t size, int64_t step, int64_t room) {
    const int64_t pieces = ceil_div(ceil_div(size, step), std::max<int64_t>(room / step, 1));
    return piece_of(size, step, pieces, 0).size();
  };
  BlockSize block;
  block.columns = fit(geometry.width.output, granule.columns, pixels / granule.rows);
  const int64_t row = round_up(block.columns, granule.columns);
  block.rows = fit(geometry.height.output, granule.rows, pixels / row);
  block.images = fit(geometry.depth.output, 1, pixels / (row * round_up(block.rows, granule.rows)));
  return block;
}

std::shared_ptr<const WeightGradientKernel> plan_weight_gradient(const ConvGeometry& geometry,
                                                                 bool exact) {
  ConvGeometry stacks = stacked(geometry);
  for (Axis* axis : {&stacks.height, &stacks.width}) {
    if (axis->kernel == 1) axis->dilation = 1;
  }
  return std::make_shared<TunedWeightGradient>(stacks, exact);
}

}  // namespace transom::cpu
