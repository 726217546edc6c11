// Runs a pooling: cuts the outputs into blocks that fit the cache, and each block into patches of
// like windows.

#include <array>
#include <limits>

#include "kernels/cpu/arena.hpp"
#include "kernels/cpu/instruction_set.hpp"
#include "kernels/cpu/pool/separable.hpp"
#include "kernels/kernel.hpp"
#include "runtime/parallel.hpp"

namespace transom::cpu {
namespace {

// The inputs of a block. Its borders and second pass then find them in the second-level cache.
constexpr int64_t kBlockBytes = 256 << 10;
// Consecutive channels are best left whole, but a block's scratch memory follows its size.
constexpr int64_t kMostBlockBytes = 2 << 20;
// Channels are not cut finer than this where they are consecutive: four cache lines.
constexpr int64_t kChannelBytes = 256;
// Nor are rows: much shorter ones are mostly loop overhead.
constexpr int64_t kLeastRowElements = 512;
// A block has room for a segment in each of its rows and columns: 1 MiB for this many.
constexpr int64_t kLongestSide = 16 << 10;
// A longer sum is split into rows and columns even if no windows overlap: it is more accurate, and
// reads fewer streams of memory at once.
constexpr int64_t kLongestSum = 36;

enum AxisName : size_t { kImages, kChannels, kRows, kColumns };
using Sizes = std::array<int64_t, 4>;

/// The most taps in a window, and the most inputs from one window to the next.
struct Reach {
  int64_t taps;
  int64_t spacing;
  int64_t extent;
  int64_t input;

  Reach(const Axis& axis, bool adaptive)
      : taps(adaptive ? ceil_div(axis.input, axis.output) + 1 : axis.kernel),
        spacing(adaptive ? taps - 1 : axis.stride),
        extent(adaptive ? taps : axis.extent()),
        input(axis.input) {
    taps = std::min(taps, input);
  }

  /// The larger of `outputs` and the inputs that they span.
  int64_t span(int64_t outputs) const {
    return std::max(outputs, std::min(input, (outputs - 1) * spacing + extent));
  }
};

template <class T>
class BlockedPool final : public PoolKernel {
 public:
  explicit BlockedPool(const PoolProblem& problem)
      : pooling_(problem.pooling),
        kernels_(reduction_kernels<T>(chosen_target())),
        locates_(problem.options.indices),
        planar_(problem.options.memory_order == Layout::nchw),
        down_(geometry().height, geometry().adaptive),
        across_(geometry().width, geometry().adaptive),
        whole_{geometry().batch, geometry().channels, geometry().height.output,
               geometry().width.output},
        separable_(!locates_ && is_worth_separating()) {
    const double outputs =
        static_cast<double>(whole_[kImages]) * whole_[kChannels] * whole_[kRows] * whole_[kColumns];
    const double taps = separable_ ? separable_taps() : direct_taps();
    const bool fills_vectors = !planar_ && whole_[kChannels] >= kernels_.lanes;
    cycles_ =
        outputs * ((taps + 2) * (fills_vectors ? 1.5 : 3) / kernels_.lanes + (locates_ ? 2 : 0));
    choose_blocks();
    scratch_bytes_ = count_scratch();
    // The first pass of a very tall window keeps that many rows of each of the block's columns.
    while (scratch_bytes_ > 2 * kMostBlockBytes && separable_ && !averages() &&
           block_[kColumns] > 1) {
      halve(kColumns);
      scratch_bytes_ = count_scratch();
    }
  }

  void run(const Tensor& input, const Tensor& output, const Tensor& indices,
           Workspace& workspace) const override {
    const int64_t blocks =
        pieces_[kImages] * pieces_[kChannels] * pieces_[kRows] * pieces_[kColumns];
    const int threads = static_cast<int>(std::min<int64_t>(threads_for(cycles_), blocks));
    std::byte* scratch = workspace.reserve(threads * scratch_bytes_);
    const Operands operands{image_view<const T>(input), image_view<T>(output),
                            locates_ ? image_view<int64_t>(indices) : ImageView<int64_t>{}};
    parallel_for(blocks, threads, [&](int64_t index, int worker) {
      std::array<Range, 4> block;
      for (const size_t axis : {kColumns, kRows, kChannels, kImages}) {
        block[axis] = piece_of(whole_[axis], granule(axis), pieces_[axis], index % pieces_[axis]);
        index /= pieces_[axis];
      }
      Arena arena(scratch + worker * scratch_bytes_, scratch_bytes_);
      run_block(block, operands, lay_out(arena));
    });
  }

  std::string algorithm() const override {
    const bool along_rows = planar_ || whole_[kChannels] < kernels_.lanes;
    return std::string(separable_ ? "separable, " : "direct, ") +
           (along_rows ? "vectors along rows" : "vectors of channels");
  }

  int64_t scratch_bytes() const override { return scratch_bytes_; }

 private:
  struct Operands {
    ImageView<const T> input;
    ImageView<T> output;
    ImageView<int64_t> indices;
  };
  struct Scratch {
    Segment* down;
    Segment* across;
    T* rows;
    T* padded;
    T* first_pass;
    int32_t* places;
  };

  const PoolGeometry& geometry() const { return pooling_.geometry; }
  bool averages() const { return pooling_.kind == Pooling::Kind::average; }

  double direct_taps() const { return static_cast<double>(down_.taps) * across_.taps; }
  bool pads_columns() const {
    // The padded copy stays in proportion to the input.
    constexpr int64_t kWidestWindow = 64;
    const Axis& width = geometry().width;
    return separable_ && !averages() && !geometry().adaptive &&
           width.pad_before + width.pad_after > 0 && width.pad_before < width.kernel &&
           width.position(width.output - 1, 0) < width.input && width.stride <= width.kernel &&
           width.kernel <= kWidestWindow;
  }

  double separable_taps() const {
    const Reach& first = averages() ? down_ : across_;
    const Reach& second = averages() ? across_ : down_;
    constexpr double kTapsPerStore = 2;
    const int64_t outputs = whole_[averages() ? kColumns : kRows];
    return (first.taps + kTapsPerStore) * second.span(outputs) / outputs + second.taps;
  }
  bool is_worth_separating() const {
    if (!geometry().adaptive && (geometry().height.dilation > 1 || geometry().width.dilation > 1)) {
      return false;
    }
    if (std::min(down_.taps, across_.taps) == 1) return false;
    constexpr double kLeastGain = 1.5;
    return direct_taps() > kLeastGain * separable_taps() ||
           (averages() && direct_taps() > kLongestSum);
  }

  int64_t granule(size_t axis) const {
    return axis == kChannels && !planar_ ? kChannelBytes / int64_t{sizeof(T)} : 1;
  }

  /// It can exceed both the input and the output, and so 64 bits.
  double footprint(const Sizes& size) const {
    return static_cast<double>(size[kImages]) * size[kChannels] * down_.span(size[kRows]) *
           across_.span(size[kColumns]);
  }

  void halve(size_t axis) {
    pieces_[axis] = std::min(2 * pieces_[axis], ceil_div(whole_[axis], granule(axis)));
    block_[axis] = piece_of(whole_[axis], granule(axis), pieces_[axis], 0).size();
  }

  void choose_blocks() {
    block_ = whole_;
    const int threads = threads_for(cycles_);
    // Several blocks a thread let the others make up for one that is held up.
    const double limit = std::min<double>(double{kBlockBytes} / sizeof(T),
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
        footprint(block_) * sizeof(T) > kMostBlockBytes) {
      shrink(kChannels, 1);
    }
  }

  int64_t count_scratch() const {
    Arena counter;
    lay_out(counter);
    return counter.used();
  }

  Scratch lay_out(Arena& arena) const {
    const int64_t planes = block_[kImages] * block_[kChannels];
    const int64_t rows = separable_ && !averages() ? down_.span(block_[kRows]) : block_[kRows];
    int64_t every_column = (block_[kColumns] - 1) * across_.spacing + 1;
    if (!pads_columns()) {
      // Windows more than a vector apart are never reduced at the columns between them.
      every_column = std::min(
          {every_column, across_.span(block_[kColumns]), block_[kColumns] * kernels_.lanes});
    }
    const int64_t elements = planes * rows * every_column + kernels_.lanes + 16;
    const int64_t first_pass =
        planes * rows * (averages() ? across_.span(block_[kColumns]) : block_[kColumns]);
    return {arena.take<Segment>(block_[kRows]),
            arena.take<Segment>(block_[kColumns]),
            arena.take<T>(elements),
            arena.take<T>(pads_columns() ? planes * rows * (every_column + geometry().width.kernel)
                                         : 0),
            arena.take<T>(separable_ ? first_pass : 0),
            arena.take<int32_t>(locates_ ? elements : 0)};
  }

  void run_block(const std::array<Range, 4>& block, const Operands& all,
                 const Scratch& scratch) const {
    const auto own = [&](const auto& view) {
      return crop(view, block[kImages], block[kRows], block[kColumns], block[kChannels]);
    };
    Windowed<T> work{crop(all.input, block[kImages], {0, all.input.rows}, {0, all.input.columns},
                          block[kChannels]),
                     segments_of(pooling_, geometry().height, block[kRows], scratch.down),
                     segments_of(pooling_, geometry().width, block[kColumns], scratch.across)};
    const PatchReducer<T> reducer(kernels_, scratch.rows);
    if (pads_columns())
      pad_columns(reducer, geometry().width, block[kColumns], work, scratch.padded);
    if (separable_) reduce_first_axis(reducer, averages(), work, scratch.first_pass);

    work.for_each_patch(own(all.output), [&](const Patch<T>& patch) {
      if (averages()) {
        reducer.average(patch, static_cast<float>(divisor_of(pooling_, patch.down, patch.across)));
      } else if (locates_) {
        reducer.locate_max(patch, scratch.places,
                           crop(own(all.indices), {0, patch.output.images}, patch.down.outputs,
                                patch.across.outputs, {0, patch.output.channels}));
      } else {
        reducer.max(patch);
      }
    });
    if (locates_ && pooling_.indexing != Indexing::plane) renumber(block, own(all.indices));
  }

  /// From pixel numbers to TensorFlow's, which count the channels too.
  void renumber(const std::array<Range, 4>& block, const ImageView<int64_t>& indices) const {
    for (int64_t image = 0; image < indices.images; ++image) {
      for (int64_t row = 0; row < indices.rows; ++row) {
        for (int64_t column = 0; column < indices.columns; ++column) {
          for (int64_t channel = 0; channel < indices.channels; ++channel) {
            int64_t& index = *indices.at(image, row, column, channel);
            if (index < 0) continue;
            index = element_index(pooling_, block[kImages].begin + image, 0, index,
                                  block[kChannels].begin + channel);
          }
        }
      }
    }
  }

  Pooling pooling_;
  ReductionKernels<T> kernels_;
  bool locates_;
  bool planar_;
  Reach down_;
  Reach across_;
  Sizes whole_;
  bool separable_;
  Sizes pieces_{1, 1, 1, 1};
  Sizes block_{};
  double cycles_ = 0;
  int64_t scratch_bytes_ = 0;
};

}  // namespace

std::shared_ptr<const PoolKernel> plan_pool(const PoolProblem& problem) {
  if (!problem.options.algorithm.empty() || problem.pooling.geometry.spatial_axes > 2)
    return nullptr;
  const DType dtype = problem.options.dtype;
  const PoolGeometry& geometry = problem.pooling.geometry;
  if (problem.options.indices) {
    // The vector kernel numbers pixels in 32-bit lanes beside its floats.
    const bool fits =
        geometry.height.input <= std::numeric_limits<int32_t>::max() / geometry.width.input;
    return dtype == DType::float32 && fits ? std::make_shared<BlockedPool<float>>(problem)
                                           : nullptr;
  }
  if (dtype == DType::float32) return std::make_shared<BlockedPool<float>>(problem);
  if (problem.pooling.kind != Pooling::Kind::max) return nullptr;
  if (dtype == DType::uint8) return std::make_shared<BlockedPool<uint8_t>>(problem);
  if (dtype == DType::int8) return std::make_shared<BlockedPool<int8_t>>(problem);
  return nullptr;
}

}  // namespace transom::cpu
