#pragma once

#include "network/tiles/stages.hpp"
#include "transom/tiles.hpp"

// The ways to run tiles. Both see an image of a size that the layers take.

namespace transom::tiles {

inline Box box_of(const Region& region) {
  return {region[0].begin, region[1].begin, {region[0].size(), region[1].size()}};
}

struct ExactTiles {
  LocalGraph whole;
  std::vector<Stage> stages;

  void run(const NetworkOptions& options, const TiledPlan::Stream& stream) const;
};

/// Overlapping tiles of one size along the rows, or along the columns.
struct TileRow {
  /// `inputs` of a tile give `outputs`; one of the two is a multiple of the other.
  TileRow(int64_t image, int64_t inputs, int64_t outputs, bool is_local);

  int64_t inputs;
  int64_t outputs;
  /// Where each tile begins in the input.
  std::vector<int64_t> starts;

  int64_t in_result(int64_t position) const { return position * outputs / inputs; }
  /// For each tile, the share that its outputs have in the result. With `picks`, it is 0 or 1.
  std::vector<std::vector<float>> weights(bool picks) const;
};

struct BlendedTiles {
  TileRow down;
  TileRow across;

  void run(const Network& network, const TiledPlan::Stream& stream) const;
};

}  // namespace transom::tiles
