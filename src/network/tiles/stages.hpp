#pragma once

#include "network/tiles/local_graph.hpp"

// A deep U-Net sees a thousand pixels, and tiles with such margins would do most of their work
// several times. But its deep values are small. So some are held for the whole image, each computed
// in tiles of its own, and a tile's margins reach back only as far as those.

namespace transom::tiles {

// With the weights of a large U-Net, these two stay under 1 GiB. Tiles of this size give an
// upscaler of 64 channels margins of a twentieth of its work.
constexpr double kTileBytes = 192 << 20;
constexpr double kHeldBytes = 384 << 20;

/// The tiles that compute one value.
struct Stage {
  ValueId target = graph::kNoValue;
  /// Along the rows and the columns.
  std::array<int64_t, 2> counts{1, 1};
  /// Of all tiles together.
  double work = 0;
  /// The values of earlier stages that it reads.
  std::vector<ValueId> sources;

  Region tile(const LocalGraph& whole, int64_t row, int64_t column) const;
};

/// In the order in which they run; the last makes the output. `side` is in the input's pixels, or 0
/// for tiles that are as large as memory allows.
std::vector<Stage> plan_stages(const LocalGraph& whole, int64_t side);

}  // namespace transom::tiles
