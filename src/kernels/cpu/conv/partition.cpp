#include "kernels/cpu/conv/partition.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/cpu/conv/costs.hpp"
#include "runtime/machine.hpp"

namespace transom::cpu {
namespace {

constexpr std::array kAxes{&BlockSize::images, &BlockSize::rows, &BlockSize::columns,
                           &BlockSize::units};

// Threads do not finish together: the last block keeps one waiting for part of its time.
constexpr double kIdleShareOfBlock = 0.05;

/// The next number of pieces worth trying: 2, 3, 4, 6, 8, 12 and so on, which divide evenly among
/// the usual numbers of threads, or fewer if that gives the same largest piece.
int64_t more_pieces(int64_t pieces, int64_t granules) {
  const int64_t largest = ceil_div(granules, pieces);
  int64_t next = 2;
  while (next < granules && ceil_div(granules, next) >= largest) {
    next += next % 3 == 0 ? next / 3 : next / 2;
  }
  return ceil_div(granules, ceil_div(granules, next));
}

}  // namespace

Partition::Partition(const BlockKernel& kernel, int threads, bool pooled)
    : stacks_(kernel.correlation().geometry.batch), pooled_(pooled) {
  const BlockSize whole = kernel.whole();
  const BlockSize granule = granule_of(kernel);
  // Cuts that any block within the scratch limit needs; they also keep sizes far from overflow.
  constexpr int64_t kMostPixels = 1 << 18;
  BlockSize pieces{.rows = ceil_div(whole.rows, kMostPixels >> 6),
                   .columns = ceil_div(whole.columns, kMostPixels >> 6)};
  pieces.images = ceil_div(whole.images,
                           ceil_div(kMostPixels, largest(kernel, pieces).pixels() / whole.images));
  pieces_ = pieces;
  if (threads == 1 && kernel.scratch_bytes(largest(kernel, pieces)) <= own_cache_bytes()) return;

  struct Estimate {
    double work;     // On one thread.
    double elapsed;  // On all; infinite if a block is too large.
    bool is_small;   // Cutting further only adds work.
  };
  const auto estimate = [&](const BlockSize& cut) {
    const BlockSize size = largest(kernel, cut);
    const auto bytes = static_cast<double>(kernel.scratch_bytes(size));
    const double block = kernel.cycles(size) + cost::kBlock +
                         cost::kSpillPerByte * std::max(bytes - own_cache_bytes(), 0.0);
    const double blocks = static_cast<double>(cut.pixels()) * cut.units * stacks_;
    auto full_blocks = static_cast<double>(stacks_);
    for (const auto axis : kAxes) {
      full_blocks *= static_cast<double>(ceil_div(whole.*axis, granule.*axis)) /
                     ceil_div(size.*axis, granule.*axis);
    }
    // With many blocks, threads even out the differences between them.
    const double rounds = std::ceil(blocks / threads);
    const double elapsed = std::max(1.0, rounds * (rounds > 1 ? full_blocks / blocks : 1)) +
                           (threads > 1 ? kIdleShareOfBlock : 0);
    return Estimate{
        block * full_blocks,
        bytes > kMostScratchBytes ? std::numeric_limits<double>::infinity() : block * elapsed,
        bytes <= own_cache_bytes() && blocks >= 8 * threads};
  };

  // Cut again and again along whichever axis adds the least work, and keep the best cut seen.
  Estimate current = estimate(pieces);
  double least_elapsed = current.elapsed;
  while (!current.is_small && (current.work / threads < 1.25 * least_elapsed)) {
    const BlockSize from = pieces;
    current.work = std::numeric_limits<double>::infinity();
    for (const auto axis : kAxes) {
      const int64_t granules = ceil_div(whole.*axis, granule.*axis);
      if (from.*axis >= granules) continue;
      BlockSize cut = from;
      cut.*axis = more_pieces(from.*axis, granules);
      const Estimate candidate = estimate(cut);
      if (candidate.elapsed < least_elapsed)
        std::tie(least_elapsed, pieces_) = std::tie(candidate.elapsed, cut);
      if (candidate.work < current.work) std::tie(current, pieces) = std::tie(candidate, cut);
    }
  }
  if (std::isinf(least_elapsed)) pieces_ = pieces;
}

void Partition::make_room_for(const BlockKernel& kernel) {
  const BlockSize granule = granule_of(kernel);
  for (BlockSize size = largest_block(kernel); kernel.scratch_bytes(size) > kMostScratchBytes;
       size = largest_block(kernel)) {
    const auto granules = [&](auto axis) { return ceil_div(size.*axis, granule.*axis); };
    const auto longest = *std::max_element(
        kAxes.begin(), kAxes.end(), [&](auto a, auto b) { return granules(a) < granules(b); });
    if (granules(longest) <= 1) return;
    pieces_.*longest *= 2;
  }
}

BlockSize Partition::granule_of(const BlockKernel& kernel) const {
  BlockSize granule = kernel.granule();
  if (pooled_) {
    granule.rows = std::lcm(granule.rows, 2);
    granule.columns = std::lcm(granule.columns, 2);
  }
  return granule;
}

BlockSize Partition::largest(const BlockKernel& kernel, const BlockSize& pieces) const {
  const BlockSize granule = granule_of(kernel);
  BlockSize size = kernel.whole();
  for (const auto axis : kAxes)
    size.*axis = piece_of(size.*axis, granule.*axis, pieces.*axis, 0).size();
  return size;
}

Block Partition::block(const BlockKernel& kernel, int64_t index) const {
  const BlockSize whole = kernel.whole();
  const BlockSize granule = granule_of(kernel);
  const auto next = [&](int64_t BlockSize::*axis) {
    const int64_t piece = index % pieces_.*axis;
    index /= pieces_.*axis;
    return piece_of(whole.*axis, granule.*axis, pieces_.*axis, piece);
  };
  // Channels outermost: a thread's consecutive blocks then share their weights.
  Block block;
  block.columns = next(&BlockSize::columns);
  block.rows = next(&BlockSize::rows);
  block.images = next(&BlockSize::images);
  block.stack = index % stacks_;
  index /= stacks_;
  block.units = next(&BlockSize::units);
  return block;
}

}  // namespace transom::cpu
