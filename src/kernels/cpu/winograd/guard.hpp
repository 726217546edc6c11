#pragma once

#include <cstdint>

#include "kernels/cpu/arena.hpp"
#include "kernels/cpu/winograd/pass.hpp"
#include "kernels/cpu/winograd/weights.hpp"

// A Winograd tile mixes all its inputs, so each output carries a rounding error in proportion to
// the largest of them, and one NaN spoils them all. The guard has the outputs that this error would
// drown computed directly: those whose own window has little of the tile's energy (sum of squares),
// and those whose terms cancel in every channel.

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
  Guard(const Task& task, const Weights& weights, int64_t tiles, int64_t pixels, Arena& arena);

  /// Judges the tiles by the `pixels` inputs of the pass.
  void measure(const Pass& pass, int64_t pixels) const;
  /// Replaces the outputs that cannot be trusted.
  void repair(const Pass& pass) const;

 private:
  void repair_drowned(const Pass& pass) const;
  void repair_cancelled(const Pass& pass, int64_t unit) const;
  float largest_product(const Pass& pass, int64_t tile, Range channels) const;

  const Task& task_;
  const Weights& weights_;
  float* energies_;
  Verdict* verdicts_;
  float* windows_;
};

}  // namespace transom::cpu::winograd
