#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/cpu/simd/simd.hpp"
#include "kernels/cpu/winograd/watched_points.hpp"
#include "runtime/integer_math.hpp"
#include "transom/geometry.hpp"

namespace transom::cpu::winograd {

/// Tiles along one axis, with their compiled transforms. A dilated layer is the same algorithm on
/// tiles whose pixels are `dilation` apart; that many interleaved tiles make up a granule.
///
/// A filter that is longer than a long tile's is cut into segments of `outputs` taps, and a last
/// one of up to `taps`. Each segment then meets the transformed inputs of the next tile, and their
/// products are summed between the transforms.
struct TiledAxis : Tiling {
  const AxisTransforms* transforms;
  const WatchedPoints* watched;
  int64_t dilation;
  int filter_taps;
  int segments;

  /// The inputs that go into the outputs of one tile.
  int reach() const { return (segments - 1) * outputs + inputs(); }
  int64_t granule() const { return outputs * dilation; }
  int64_t tiles(int64_t size) const {
    return size / granule() * dilation + std::min(size % granule(), dilation);
  }
  int64_t input_tiles(int64_t size) const { return tiles(size) + (segments - 1) * dilation; }
  int64_t first_output(int64_t tile) const {
    return dilation == 1 ? tile * outputs : tile / dilation * granule() + tile % dilation;
  }
  /// The inputs that the tiles of `size` outputs read, overhang included.
  int64_t span(int64_t size) const {
    return (round_up(size, granule()) - 1) * stride +
           ((segments - 1) * outputs + taps - 1) * dilation + 1;
  }
};

/// How much more a tile magnifies rounding errors than the largest of two axes does, by the root
/// sum of squares of the factors on the ways from an input to an output. A long tile of eight
/// points magnifies them a little less.
inline float relative_noise(const Tiling& across) {
  return across.is_long && across.points() > 8 ? 1.9F : 1;
}

/// The compiled tilings that can run an axis.
inline std::vector<TiledAxis> tilings_for(const Simd& simd, const Axis& axis,
                                          bool long_ones_too = false) {
  // These keep the sizes of a granule far from overflow.
  constexpr int64_t kMostDilation = 1024;
  constexpr int64_t kMostTaps = 1024;
  std::vector<TiledAxis> found;
  if (axis.kernel > kMostTaps || axis.dilation > (axis.stride == 1 ? kMostDilation : 1))
    return found;
  const int taps = static_cast<int>(axis.kernel);
  for (size_t i = 0; i < kTilings.size(); ++i) {
    const Tiling& tiling = kTilings[i];
    const bool has_segments = tiling.is_long && tiling.taps == tiling.outputs + 1;
    const bool fits = has_segments ? taps >= tiling.outputs : taps == tiling.taps;
    if (!fits || tiling.stride != axis.stride || (tiling.is_long && !long_ones_too)) continue;
    const auto segments = static_cast<int>(has_segments ? ceil_div(taps - 1, tiling.outputs) : 1);
    found.push_back(
        {tiling, &simd.winograd.transforms[i], &kWatchedPoints[i], axis.dilation, taps, segments});
  }
  return found;
}

}  // namespace transom::cpu::winograd
