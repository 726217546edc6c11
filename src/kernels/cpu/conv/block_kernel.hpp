#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/cpu/any_images.hpp"
#include "kernels/cpu/arena.hpp"
#include "kernels/cpu/conv/correlation.hpp"
#include "kernels/cpu/conv/surroundings.hpp"
#include "kernels/cpu/range.hpp"
#include "kernels/cpu/simd/simd.hpp"

namespace transom::cpu {

/// The output channels, cut into the units that a kernel computes at once. No unit spans groups.
class ChannelUnits {
 public:
  ChannelUnits(int64_t groups, int64_t group_channels, int64_t width)
      : groups_(groups),
        group_channels_(group_channels),
        width_(std::min(width, group_channels)),
        per_group_(ceil_div(group_channels, width)) {}

  int64_t count() const { return groups_ * per_group_; }
  int64_t per_group() const { return per_group_; }
  int64_t width() const { return width_; }
  int64_t group_of(int64_t unit) const { return unit / per_group_; }
  Range within_group(int64_t unit) const {
    const int64_t first = unit % per_group_ * width_;
    return {first, std::min(first + width_, group_channels_)};
  }
  Range channels(Range units) const {
    return {first_channel(units.begin), first_channel(units.end)};
  }
  Range groups(Range units) const { return {group_of(units.begin), group_of(units.end - 1) + 1}; }
  /// Those of `units` that belong to a group.
  Range in_group(Range units, int64_t group) const {
    return {std::max(units.begin, group * per_group_),
            std::min(units.end, (group + 1) * per_group_)};
  }

  /// The most channels and groups that any `units` consecutive units cover.
  int64_t most_channels(int64_t units) const {
    return std::min(units * width_, groups_ * group_channels_);
  }
  int64_t most_groups(int64_t units) const {
    return std::min(groups_, ceil_div(units - 1, per_group_) + 1);
  }

 private:
  int64_t first_channel(int64_t unit) const {
    return group_of(unit) * group_channels_ + within_group(unit).begin;
  }

  int64_t groups_;
  int64_t group_channels_;
  int64_t width_;
  int64_t per_group_;
};

struct BlockSize {
  int64_t images = 1, rows = 1, columns = 1, units = 1;

  int64_t pixels() const { return images * rows * columns; }
};

/// A box of a correlation's outputs in one stack: the work of one thread at one time.
struct Block {
  Range images, rows, columns, units;
  int64_t stack = 0;

  BlockSize size() const { return {images.size(), rows.size(), columns.size(), units.size()}; }
};

/// What is known of a quantised layer.
struct CodeFacts {
  int32_t input_zero_point;
  int32_t least_weight;
  int32_t most_weight;
  /// The largest magnitude that any input can give a sum, without the bias.
  int64_t largest_sum;
};

/// What every algorithm is told.
struct Task {
  Correlation correlation;
  const Simd* simd;
  /// The order in memory that the caller's tensors are expected to have.
  Layout memory_order;
  bool flush_denormals;
  /// How many like it make up the layer, whose weights all compete for the caches.
  int64_t phases;
  /// A filter holds only small whole numbers or binary fractions, whose sums people expect exactly.
  bool hand_made = false;
  Surroundings surroundings;
  /// Set for a quantised layer, whose weights are int16.
  std::optional<CodeFacts> codes;
};

/// An algorithm, set up for one correlation. Making one is cheap, so that all can be compared; only
/// the chosen one packs its weights. No output's bits may depend on the block that it falls into.
class BlockKernel {
 public:
  BlockKernel(const Task& task, ChannelUnits units) : task_(task), units_(units) {}
  virtual ~BlockKernel() = default;

  const Correlation& correlation() const { return task_.correlation; }
  const ChannelUnits& units() const { return units_; }
  /// Of one stack.
  BlockSize whole() const {
    return {geometry().depth.output, geometry().height.output, geometry().width.output,
            units_.count()};
  }

  virtual std::string name() const = 0;
  /// Blocks start at multiples of these numbers of rows and columns.
  virtual BlockSize granule() const { return {}; }
  /// All the rows that it reads for these rows of outputs. They may lie in the padding.
  virtual Range input_rows(Range rows) const;
  virtual double cycles(const BlockSize& size) const = 0;
  virtual double packing_cycles() const;
  /// Enough for any block up to this size, and about what such a block keeps in cache.
  virtual int64_t scratch_bytes(const BlockSize& size) const = 0;

  /// Packs the weights of `source`, which is the kernel's own correlation but for their values.
  virtual void pack(const Correlation& source) = 0;
  /// Shares what a kernel with the same `packing_key` has packed, for an input of another shape.
  virtual void share_weights(const BlockKernel& packed) = 0;
  /// Says all that the packed weights depend on, besides the weights themselves.
  virtual std::string packing_key() const;

 protected:
  const Task& task() const { return task_; }
  const ConvGeometry& geometry() const { return task_.correlation.geometry; }
  const Simd& simd() const { return *task_.simd; }
  int lanes() const { return task_.simd->tiles.lanes; }

 private:
  Task task_;
  ChannelUnits units_;
};

/// An algorithm that computes in float32. Its inputs may have 16 bits, which staging widens.
class FloatKernel : public BlockKernel {
 public:
  using BlockKernel::BlockKernel;

  /// It has a value for each output channel, then zeros for a vector, and outlives the kernel.
  void set_bias(const float* bias) { bias_ = bias; }

  /// Computes a block from its whole stack `input`, and returns where the result lies: in
  /// `destination` if its data is not null and its layout suits the kernel, else in scratch memory.
  virtual ImageView<float> compute(const Block& block, const Source& input,
                                   const ImageView<float>& destination, Arena& scratch) const = 0;

  /// Computes a block into `destination`, with a residual (unless its data is null) and a clamp
  /// applied in registers, which matters where sums are short. Returns false if it cannot.
  virtual bool compute_fused(const Block& /*block*/, const Source& /*input*/,
                             const ImageView<const float>& /*residual*/, const Bounds& /*bounds*/,
                             const ImageView<float>& /*destination*/, Arena& /*scratch*/) const {
    return false;
  }

  /// Computes a block of 16-bit floats without staging them. Returns false if it cannot.
  virtual bool compute_narrow(const Block& /*block*/, const Source& /*input*/,
                              const ImageView<std::byte>& /*destination*/) const {
    return false;
  }

 protected:
  const float* bias() const { return bias_; }

  /// For kernels that write consecutive channels: scratch memory for a result, the choice between
  /// that and the destination, and the price of moving the result on.
  float* take_result(const BlockSize& size, Arena& scratch) const;
  static ImageView<float> channels_last_result(const ImageView<float>& destination, float* scratch);
  double channels_last_result_cycles(const BlockSize& size) const;
  /// For kernels whose packed weights have no padding: reading those of a block once.
  double weight_fetch_cycles(const BlockSize& size) const;

 private:
  const float* bias_ = nullptr;
};

/// The kernels that an algorithm can offer for a task. If there are none, it says why.
struct Offer {
  std::vector<std::unique_ptr<BlockKernel>> kernels;
  const char* refusal = nullptr;

  static Offer refuse(const char* why) { return {{}, why}; }
  template <class Kernel>
  static Offer of(const Task& task) {
    Offer offer;
    offer.kernels.push_back(std::make_unique<Kernel>(task));
    return offer;
  }
};

Offer offer_direct(const Task& task);
Offer offer_narrow(const Task& task);
Offer offer_planar(const Task& task);
Offer offer_depthwise(const Task& task);
Offer offer_winograd(const Task& task);
Offer offer_integer_direct(const Task& task);
Offer offer_integer_depthwise(const Task& task);
Offer offer_integer_winograd(const Task& task);
/// For the outputs of a transposed convolution that no tap reaches.
std::unique_ptr<BlockKernel> make_bias_only(const Task& task);
std::unique_ptr<BlockKernel> make_integer_bias_only(const Task& task);

/// The most terms that a lane adds up in one running sum, for the algorithms that cannot cut it
/// into pieces. On random data that is off by under 1e-5.
constexpr int64_t kLongestLaneSum = 8192;

/// Blocks are cut until they need less scratch memory than this, or are one granule. It is far
/// beyond any core's own cache.
constexpr int64_t kMostScratchBytes = 6 << 20;

}  // namespace transom::cpu
