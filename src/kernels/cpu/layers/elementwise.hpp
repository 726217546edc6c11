#pragma once

#include <array>

#include "kernels/cpu/layers/steps.hpp"
#include "tensor/loop_nest.hpp"

namespace transom::cpu {

/// Takes a tensor through a list of post-ops in tiles that stay in the first-level cache. It runs
/// on the calling thread, so a convolution can apply it to a block.
class ElementwisePass {
 public:
  /// The destination, the source and then the operands, with any strides in one shape.
  class Views {
   public:
    void add(const float* data, const Strides& strides) {
      data_[count_] = data;
      strides_[count_++] = strides;
    }
    void add(const ImageView<const float>& view) {
      add(view.data, {view.image_stride, view.row_stride, view.column_stride, view.channel_stride});
    }

   private:
    friend class ElementwisePass;
    std::array<const float*, kMaxPostOperands + 2> data_{};
    std::array<Strides, kMaxPostOperands + 2> strides_;
    size_t count_ = 0;
  };

  /// There is at least one step. The source or an operand may be the destination.
  ElementwisePass(const StepKernel& kernel, std::span<const PostOp> steps, const Shape& shape,
                  const Views& views);

  int64_t tiles() const { return nest_.steps_from(2) * tiles_down_ * tiles_across_; }
  double cycles_per_tile() const;
  void run(int64_t first_tile, int64_t end_tile) const;

 private:
  using Nest = LoopNest<kMaxPostOperands + 2, Shape::kMaxRank>;
  /// A box of the two innermost loops, and where it begins in each view.
  struct Tile {
    Nest::Offsets offsets;
    int64_t rows;
    int64_t columns;
  };

  void run_tile(const Tile& tile) const;
  void apply_steps(const Tile& tile, bool gathers_all, float* to, int64_t to_stride) const;
  void gather(size_t view, const Tile& tile, float* buffer) const;
  void scatter(const float* buffer, const Tile& tile) const;

  StepKernel kernel_;
  std::span<const PostOp> steps_;
  std::array<const float*, kMaxPostOperands + 2> data_;
  Nest nest_;
  int64_t tile_columns_;
  int64_t tile_rows_;
  int64_t tiles_across_;
  int64_t tiles_down_;
};

}  // namespace transom::cpu
