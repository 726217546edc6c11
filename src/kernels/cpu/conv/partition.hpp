#pragma once

#include "kernels/cpu/conv/block_kernel.hpp"

namespace transom::cpu {

/// Into how many pieces each axis of a layer's outputs is cut.
class Partition {
 public:
  /// The cut with the least estimated time on `threads` threads. It balances blocks that fit a
  /// core's cache, the inputs and weights that neighbouring blocks both read, and idle threads.
  /// With `pooled`, blocks start on even rows and columns.
  Partition(const BlockKernel& kernel, int threads, bool pooled);

  /// Cuts further until the blocks of another phase's kernel are within the scratch limit too.
  void make_room_for(const BlockKernel& kernel);

  int64_t blocks() const { return stacks_ * pieces_.pixels() * pieces_.units; }
  /// A partition serves all phases of a transposed convolution, so a block may be empty.
  Block block(const BlockKernel& kernel, int64_t index) const;
  BlockSize largest_block(const BlockKernel& kernel) const { return largest(kernel, pieces_); }

 private:
  BlockSize granule_of(const BlockKernel& kernel) const;
  BlockSize largest(const BlockKernel& kernel, const BlockSize& pieces) const;

  /// Of each stack.
  BlockSize pieces_;
  int64_t stacks_;
  bool pooled_;
};

}  // namespace transom::cpu
