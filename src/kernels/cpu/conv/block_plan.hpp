#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/cpu/conv/partition.hpp"
#include "kernels/packed_weights.hpp"
#include "runtime/parallel.hpp"

namespace transom::cpu {

using BlockKernels = std::vector<std::unique_ptr<BlockKernel>>;

/// A layer of any type, ready to run: an algorithm for each of its correlations, and the blocks
/// into which their outputs are cut.
class BlockPlan {
 public:
  /// `task` serves every correlation. With `pooled`, blocks start on even rows and columns.
  BlockPlan(const std::vector<Correlation>& correlations, const Task& task,
            const ConvPlanOptions& options, bool transposed, bool pooled);

  /// Has `pack` fill in the weights of these kernels or of others like them, unless `packed` has
  /// them already. That may be null. Nothing can run before.
  void pack(PackedWeights* packed, const std::function<void(const BlockKernels&)>& pack);

  const BlockKernels& kernels() const { return kernels_; }
  std::string algorithm() const;
  std::string reason() const;
  /// For each thread.
  int64_t scratch_bytes() const { return scratch_bytes_; }
  /// The outputs in the largest block.
  int64_t most_block_values() const;
  int threads() const {
    return static_cast<int>(std::min<int64_t>(threads_for(cycles_), partition_->blocks()));
  }

  /// Calls `body(kernel, block, arena)` for each block that is not empty. Each thread has `bytes`
  /// of the scratch memory.
  template <class Body>
  void run(int threads, std::byte* scratch, int64_t bytes, const Body& body) const {
    parallel_for(partition_->blocks(), threads, [&](int64_t index, int worker) {
      // The phases of a block read the same inputs and write the same cache lines.
      for (const auto& kernel : kernels_) {
        const Block block = partition_->block(*kernel, index);
        Arena arena(scratch + worker * bytes, bytes);
        if (block.size().pixels() > 0 && block.units.size() > 0) body(*kernel, block, arena);
      }
    });
  }

 private:
  Task task_of(const Correlation& correlation) const;
  std::unique_ptr<BlockKernel> choose(const Correlation& correlation) const;
  void cut_into_blocks();
  int64_t most_scratch_bytes() const;

  Task task_;
  ConvPlanOptions options_;
  bool transposed_;
  bool pooled_;
  BlockKernels kernels_;
  std::optional<Partition> partition_;
  double cycles_ = 0;
  int64_t scratch_bytes_ = 0;
};

/// A block's part of a whole stack of results, which a pooling may have shrunk.
template <class T>
ImageView<T> outputs_of(const BlockKernel& kernel, const Block& block, const ImageView<T>& whole,
                        int64_t shrink = 1) {
  return crop(kernel.correlation().place(whole), block.images,
              {block.rows.begin / shrink, block.rows.end / shrink},
              {block.columns.begin / shrink, block.columns.end / shrink},
              kernel.units().channels(block.units));
}

/// Each phase of a transposed convolution keeps a kernel of about 1 KiB, so a huge stride would
/// make a plan that is far larger than the weights.
bool has_too_many_phases(const ConvProblem& problem);

}  // namespace transom::cpu
