#pragma once

#include <cstdint>

#include "kernels/cpu/arena.hpp"
#include "kernels/cpu/winograd/pass.hpp"
#include "kernels/cpu/winograd/weights.hpp"

// A Winograd tile mixes all its inputs, so each output carries a rounding error in proportion to
// the largest of them, and one NaN spoils them all. The guard has the outputs that this error would
// drown computed directly: those whose own window has little of the tile's energy (sum of squares),
// and those whose terms cancel in every channel. A filter that ignores the channels with the most
// energy could be drowned unseen, so the outputs of selective filters are also judged one by one.

namespace transom::cpu::winograd {

/// What the inputs of a tile say about its outputs, which have one bit each, row by row.
struct Verdict {
  uint16_t bias_only;  ///< The window is all zeros.
  uint16_t drowned;
  /// The root of the tile's energy.
  float magnitude;
  /// Some pixels are so much larger than others that it matters whether their terms line up.
  bool uneven;
};

/// The guard of one block, with its scratch memory.
class Guard {
 public:
  /// For up to `channels` output channels.
  Guard(const Task& task, const Weights& weights, int64_t tiles, int64_t pixels,
        int64_t pixel_columns, int64_t channels, Arena& arena);

  /// Judges the tiles by their inputs.
  void measure(const Pass& pass) const;
  /// Replaces the outputs that cannot be trusted.
  void repair(const Pass& pass) const;

 private:
  void sum_planes(const Pass& pass) const;
  void repair_drowned(const Pass& pass) const;
  void repair_cancelled(const Pass& pass, int64_t unit) const;
  void repair_selective(const Pass& pass) const;
  void judge_selective(const Pass& pass, const WatchedProducts& watched, int64_t tile) const;
  bool terms_reach(const Pass& pass, int64_t first_pixel, int64_t unit, int64_t lane,
                   float least) const;
  float largest_product(const Pass& pass, int64_t tile, Range channels) const;

  const Task& task_;
  const Weights& weights_;
  float* energies_;
  float* columns_;  ///< Their sums and minima, for one row of tiles.
  Verdict* verdicts_;
  float* windows_;
  Faint* faint_;  ///< Of one tile.
  /// By unit and tile: a bit for each output in which a selective filter is drowned.
  uint16_t* drowned_;
};

}  // namespace transom::cpu::winograd
