#pragma once

#include <cstdint>

#include "kernels/cpu/arena.hpp"
#include "kernels/cpu/conv/block_kernel.hpp"

// A Winograd tile multiplies each of its inputs by each of its gradients, also the pairs that no
// tap links. Those products cancel in the end, but their rounding errors stay. So a no-data value
// that meets only zero gradients still spoils the sums. The guard compares what was summed with
// what is left, and has the sums that do not stand out computed directly.
//
// An outlier in every channel of a pixel can spare as little as one *line* of the weight gradient:
// one tap of one channel, with all the channels of the other side. Lines are therefore what it
// judges.

namespace transom::cpu {

/// Stacks of images, as `stacks_of` gives them.
struct GradientImages {
  VolumeView<const float> input;
  VolumeView<const float> gradient;
};

/// Some of a group's input and output channels, counted over all groups.
struct ChannelSlice {
  Range inputs;
  Range outputs;
};

/// The largest magnitudes that one thread has met. Maxima do not depend on the order of the tasks.
class SumsGuard {
 public:
  using Peak = winograd::Peak;

  SumsGuard(const Task& task, Arena& arena);
  void clear() const;
  void merge(const SumsGuard& other) const;

  /// One point's transformed inputs or gradients, before they are multiplied.
  void see_inputs(const float* values, int64_t tiles, int64_t tile_stride, int64_t channels) const;
  void see_gradients(const float* values, int64_t tiles, int64_t tile_stride,
                     int64_t channels) const;
  /// One input channel's sums at some points, and the factor with which each enters the taps.
  void see_points(int64_t input, int64_t first_output, const winograd::PointRuns& sums,
                  const float* factors) const;
  /// Finished sums, with the axes of `result` below and consecutive output channels.
  void see_sums(const ChannelSlice& slice, const ImageView<const float>& sums) const;

  /// Replaces the lines that cannot be trusted. Returns false if the whole `result` has to be
  /// summed directly instead, which takes `direct_cycles`. Its axes are output channel, kernel row,
  /// kernel column, input channel.
  bool repair(const GradientImages& images, const ImageView<float>& result,
              double direct_cycles) const;

 private:
  /// The input or the output channels.
  struct Side {
    int64_t channels;
    Peak* operand;  ///< One for all channels.
    Peak* points;
    Peak* sums;  ///< By tap, then channel.
  };

  bool terms_may_have_cancelled() const;

  const Task& task_;
  int64_t count_;
  Peak* peaks_;
  Side inputs_{};
  Side outputs_{};
};

}  // namespace transom::cpu
