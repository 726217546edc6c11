#include "kernels/cpu/conv/block_plan.hpp"

#include <fmt/format.h>

#include "kernels/cpu/conv/blocked_conv.hpp"
#include "kernels/cpu/conv/choice.hpp"

namespace transom::cpu {

BlockPlan::BlockPlan(const std::vector<Correlation>& correlations, const Task& task,
                     const ConvPlanOptions& options, bool transposed, bool pooled)
    : task_(task), options_(options), transposed_(transposed), pooled_(pooled) {
  task_.phases = std::count_if(correlations.begin(), correlations.end(),
                               [](const Correlation& phase) { return phase.taps() > 0; });
  for (const Correlation& correlation : correlations) kernels_.push_back(choose(correlation));
}

/// What a plan leaves for later ones is a second set of kernels, which hold the packed weights.
void BlockPlan::pack(PackedWeights* packed, const std::function<void(const BlockKernels&)>& pack) {
  if (packed == nullptr) {
    pack(kernels_);
    return cut_into_blocks();
  }
  std::string key = transposed_ ? "transposed " : "";
  for (const auto& kernel : kernels_) {
    const FilterView& taps = kernel->correlation().weights;
    key += fmt::format("{} {} {} {} {}", taps.first, taps.plane_stride, taps.row_stride,
                       taps.column_stride, kernel->packing_key());
  }
  const auto form = std::static_pointer_cast<const BlockKernels>(packed->get(key, [&] {
    auto holders = std::make_shared<BlockKernels>();
    for (const auto& kernel : kernels_) holders->push_back(choose(kernel->correlation()));
    pack(*holders);
    return holders;
  }));
  for (size_t i = 0; i < kernels_.size(); ++i) kernels_[i]->share_weights(*(*form)[i]);
  cut_into_blocks();
}

std::string BlockPlan::algorithm() const {
  const std::string name = kernels_.front()->name();
  return kernels_.size() == 1 ? name
                              : fmt::format("{} in {} {}", name, kernels_.size(),
                                            transposed_ ? "phases" : "regions");
}

std::string BlockPlan::reason() const {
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

int64_t BlockPlan::most_block_values() const {
  int64_t values = 0;
  for (const auto& kernel : kernels_) {
    const BlockSize size = partition_->largest_block(*kernel);
    values = std::max(values, size.pixels() * kernel->units().most_channels(size.units));
  }
  return values;
}

Task BlockPlan::task_of(const Correlation& correlation) const {
  Task task = task_;
  task.correlation = correlation;
  return task;
}

std::unique_ptr<BlockKernel> BlockPlan::choose(const Correlation& correlation) const {
  const Task task = task_of(correlation);
  if (correlation.taps() == 0)
    return task.codes ? make_integer_bias_only(task) : make_bias_only(task);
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

/// A kernel's scratch memory may depend on its packed weights.
void BlockPlan::cut_into_blocks() {
  // Each phase costs about as much as the first, for its taps.
  const BlockKernel& first = *kernels_.front();
  const BlockSize whole = first.whole();
  const BlockSize row{1, first.granule().rows, whole.columns, whole.units};
  cycles_ = first.cycles(row) * first.correlation().geometry.batch * whole.images *
            ceil_div(whole.rows, row.rows) * static_cast<double>(kernels_.size());
  partition_.emplace(first, threads_for(cycles_), pooled_);
  scratch_bytes_ = most_scratch_bytes();
  if (scratch_bytes_ > kMostScratchBytes) {
    for (const auto& kernel : kernels_) partition_->make_room_for(*kernel);
    scratch_bytes_ = most_scratch_bytes();
  }
}

int64_t BlockPlan::most_scratch_bytes() const {
  int64_t bytes = 0;
  for (const auto& kernel : kernels_)
    bytes = std::max(bytes, kernel->scratch_bytes(partition_->largest_block(*kernel)));
  return bytes;
}

bool has_too_many_phases(const ConvProblem& problem) {
  double phases = 1;
  for (const Axis& axis : axes_of(problem.geometry)) phases *= std::min(axis.stride, axis.input);
  return problem.transposed &&
         phases > std::max<int64_t>(kPhasesAlwaysTaken, problem.weights.elements() / 256);
}

}  // namespace transom::cpu
