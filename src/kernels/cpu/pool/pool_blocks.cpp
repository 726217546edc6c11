#include "kernels/cpu/pool/pool_blocks.hpp"

#include <utility>

#include "kernels/cpu/range.hpp"
#include "runtime/parallel.hpp"

namespace transom::cpu {
namespace {

// The inputs of a block. Its borders and second pass then find them in the second-level cache.
constexpr int64_t kBlockBytes = 256 << 10;
// Channels are not cut finer than this where they are consecutive: four cache lines.
constexpr int64_t kChannelBytes = 256;
// Nor are rows: much shorter ones are mostly loop overhead.
constexpr int64_t kLeastRowElements = 512;
// A block has room for a segment in each of its rows and columns: 1 MiB for this many.
constexpr int64_t kLongestSide = 16 << 10;
// A longer sum is split into rows and columns even if no windows overlap: it is more accurate, and
// reads fewer streams of memory at once.
constexpr int64_t kLongestSum = 36;

/// Where windows overlap along the depth, several output planes share the work on their inputs.
int64_t slab_planes(const PoolGeometry& geometry) {
  // With three taps a stride apart, a quarter of that work is then done twice.
  constexpr int64_t kSlabPlanes = 8;
  const Axis& depth = geometry.depth;
  const bool overlap = !geometry.adaptive && depth.dilation == 1 && depth.stride < depth.kernel;
  return overlap ? std::min(kSlabPlanes, depth.output) : 1;
}

}  // namespace

PoolBlocks::PoolBlocks(const PoolProblem& problem, int64_t element_bytes, int lanes)
    : pooling_(problem.pooling),
      element_bytes_(element_bytes),
      locates_(problem.options.indices),
      planar_(problem.options.memory_order == Layout::nchw),
      is_volume_(geometry().spatial_axes == 3),
      slab_(slab_planes(geometry())),
      planes_(slab_ > 1 ? Reach(geometry().depth, geometry().adaptive).span(slab_)
                        : Reach(geometry().depth, geometry().adaptive).taps),
      down_(geometry().height, geometry().adaptive),
      across_(geometry().width, geometry().adaptive),
      whole_{geometry().batch * ceil_div(geometry().depth.output, slab_), geometry().channels,
             geometry().height.output, geometry().width.output},
      separable_(!locates_ && is_worth_separating()) {
  const double outputs =
      static_cast<double>(whole_[kImages]) * whole_[kChannels] * whole_[kRows] * whole_[kColumns];
  const double taps = planes_ * (separable_ ? separable_taps() : direct_taps());
  const bool fills_vectors = !planar_ && whole_[kChannels] >= lanes;
  cycles_ = outputs * ((taps + 2) * (fills_vectors ? 1.5 : 3) / lanes + (locates_ ? 2 : 0));
  choose_blocks();
}

double PoolBlocks::direct_taps() const {
  return static_cast<double>(down_.taps) * across_.taps;
}

bool PoolBlocks::takes_one_pass() const {
  return averages() && !separable_ && slab_ == 1 && planes_ <= kPlanesAtOnce &&
         planes_ * direct_taps() <= kLongestSum;
}

bool PoolBlocks::pads_columns() const {
  // The padded copy stays in proportion to the input.
  constexpr int64_t kWidestWindow = 64;
  const Axis& width = geometry().width;
  return separable_ && !averages() && !geometry().adaptive &&
         width.pad_before + width.pad_after > 0 && width.pad_before < width.kernel &&
         width.position(width.output - 1, 0) < width.input && width.stride <= width.kernel &&
         width.kernel <= kWidestWindow;
}

double PoolBlocks::separable_taps() const {
  const Reach& first = averages() ? down_ : across_;
  const Reach& second = averages() ? across_ : down_;
  constexpr double kTapsPerStore = 2;
  const int64_t outputs = whole_[averages() ? kColumns : kRows];
  return (first.taps + kTapsPerStore) * second.span(outputs) / outputs + second.taps;
}

bool PoolBlocks::is_worth_separating() const {
  if (!geometry().adaptive && (geometry().height.dilation > 1 || geometry().width.dilation > 1)) {
    return false;
  }
  if (std::min(down_.taps, across_.taps) == 1) return false;
  constexpr double kLeastGain = 1.5;
  return direct_taps() > kLeastGain * separable_taps() ||
         (averages() && direct_taps() > kLongestSum);
}

int64_t PoolBlocks::granule(size_t axis) const {
  return axis == kChannels && !planar_ ? kChannelBytes / element_bytes_ : 1;
}

/// It can exceed both the input and the output, and so 64 bits.
double PoolBlocks::footprint(const Sizes& size) const {
  const double inputs = static_cast<double>(planes_at_once()) * down_.span(size[kRows]) *
                        across_.span(size[kColumns]);
  const double of_planes = static_cast<double>(planes_) * size[kRows] * size[kColumns];
  return std::max(inputs, of_planes) * size[kImages] * size[kChannels];
}

void PoolBlocks::halve(size_t axis) {
  pieces_[axis] = std::min(2 * pieces_[axis], ceil_div(whole_[axis], granule(axis)));
  block_[axis] = piece_of(whole_[axis], granule(axis), pieces_[axis], 0).size();
}

void PoolBlocks::choose_blocks() {
  block_ = whole_;
  if (is_volume_) pieces_[kImages] = std::exchange(block_[kImages], 1);
  const int threads = threads_for(cycles_);
  // Several blocks a thread let the others make up for one that is held up.
  const double limit = std::min<double>(double{kBlockBytes} / element_bytes_,
                                        footprint(whole_) / (threads == 1 ? 1 : 4 * threads));
  const auto shrink = [&](size_t axis, int64_t least) {
    const bool has_segments = axis == kRows || axis == kColumns;
    while ((footprint(block_) > limit && block_[axis] > std::max(least, granule(axis))) ||
           (has_segments && block_[axis] > kLongestSide)) {
      halve(axis);
    }
  };
  // Neighbouring blocks both make the first pass over the inputs that their windows share.
  const auto several_windows = [](const Reach& reach) {
    return 8 * ceil_div(reach.taps, reach.spacing);
  };
  const int64_t row_elements = planar_ ? 1 : std::min(whole_[kChannels], granule(kChannels));
  const int64_t least_columns = ceil_div(kLeastRowElements, row_elements);
  shrink(kImages, 1);
  if (planar_ || separable_) shrink(kChannels, 1);
  shrink(kRows, separable_ && !averages() ? several_windows(down_) : 1);
  shrink(kColumns, separable_ && averages() ? std::max(least_columns, several_windows(across_))
                   : separable_             ? least_columns / 4
                                            : 4 * least_columns);
  if (pieces_[kImages] * pieces_[kRows] * pieces_[kColumns] < threads ||
      footprint(block_) * element_bytes_ > kMostBlockBytes) {
    shrink(kChannels, 1);
  }
}

}  // namespace transom::cpu
