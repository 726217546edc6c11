#pragma once

#include <cstdint>
#include <memory>

#include "kernels/cpu/conv/block_kernel.hpp"
#include "kernels/cpu/gradient/sums_guard.hpp"

namespace transom::cpu {

/// An algorithm for a weight gradient: for every tap and pair of channels, the sum over all output
/// pixels of input times gradient. A thread takes a slice of the channels through blocks of pixels.
/// All sizes follow from the shape alone, so the order of every sum is fixed. The filter has one
/// plane.
class WeightSums {
 public:
  struct Sizes {
    /// The most channels in a slice.
    int64_t inputs, outputs;
    BlockSize block;
    BlockSize granule;
  };
  struct Operands : GradientImages {
    /// The thread's own, for Winograd's sums; else null.
    const SumsGuard* guard = nullptr;
    /// What `prepare` has made of the block, if anything.
    const float* prepared_inputs = nullptr;
    const float* prepared_gradients = nullptr;
  };

  virtual ~WeightSums() = default;

  virtual Sizes sizes() const = 0;
  /// For one slice: adding a block, and finishing.
  virtual double block_cycles() const = 0;
  virtual double finish_cycles() const = 0;
  virtual int64_t scratch_bytes() const = 0;

  /// Floats that `prepare` writes for a block of one side's slice, or 0 if it is not needed.
  virtual int64_t prepared_floats() const { return 0; }
  virtual double prepare_cycles() const { return 0; }
  /// Does once what all the slices with these channels would do alike.
  virtual void prepare(const Operands& /*operands*/, const Block& /*block*/, Range /*channels*/,
                       bool /*are_inputs*/, float* /*prepared*/, Arena /*scratch*/) const {}

  /// The sums live in `scratch` from the first block of a slice until `finish`.
  virtual void add(const Operands& operands, const Block& block, const ChannelSlice& slice,
                   bool first, Arena scratch) const = 0;
  /// Returns the sums with the axes output channel, kernel row, kernel column, input channel.
  virtual ImageView<const float> finish(const Operands& operands, const ChannelSlice& slice,
                                        Arena scratch) const = 0;
};

/// Accepts every layer.
std::unique_ptr<WeightSums> direct_weight_sums(const Task& task);
/// For one input and one output channel in a group. Its slices span groups.
std::unique_ptr<WeightSums> depthwise_weight_sums(const Task& task);
/// Each tiling that can run the layer.
std::vector<std::unique_ptr<WeightSums>> winograd_weight_sums(const Task& task);

/// A block of whole granules with about `pixels` pixels, that divides the outputs evenly.
BlockSize block_of_about(int64_t pixels, const ConvGeometry& geometry, const BlockSize& granule);

/// The floats from one pixel to the next where a product steps through pixels: whole vectors, and
/// an odd number of cache lines, so that a block's pixels use all the sets of the cache.
constexpr int64_t stepping_pitch(int64_t channels) {
  return ((channels + 15) / 16 | 1) * 16;
}

}  // namespace transom::cpu
