#include <bit>
#include <numeric>

#include "network/tiles/methods.hpp"

namespace transom::tiles {
namespace {

// Tiles of a local network differ only near their edges, and an eighth of a tile hides that. Others
// may differ in tone throughout, and need a longer fade. Large tiles need no more than 64 pixels.
constexpr int64_t kOverlapsInLocalTile = 8;
constexpr int64_t kOverlapsInOtherTile = 3;
constexpr int64_t kMostOverlap = 64;

/// At a distance from the edge of a tile. The outer eighth of the overlap, where the tile's own
/// padding shows most, has no weight.
float fade(int64_t distance, int64_t overlap) {
  if (overlap <= 0) return 1;
  const float share = (static_cast<float>(distance) + 0.5F) / static_cast<float>(overlap);
  return std::clamp((8 * share - 1) / 6, 0.0F, 1.0F);
}

/// Both tensors are float32 with their channels last, and the rows of `sums` have no gaps.
void add_weighted(const Tensor& tile, const std::vector<float>& row_weights,
                  const std::vector<float>& column_weights, const Tensor& sums) {
  const int64_t channels = tile.shape()[2];
  const Strides& step = tile.strides();
  for (int64_t row = 0; row < tile.shape()[0]; ++row) {
    const float* from = tile.data<const float>() + row * step[0];
    float* to = sums.data<float>() + row * sums.strides()[0];
    for (const float column_weight : column_weights) {
      const float weight = row_weights[row] * column_weight;
      for (int64_t channel = 0; channel < channels && weight > 0; ++channel)
        to[channel] += weight * from[channel * step[2]];
      from += step[1];
      to += channels;
    }
  }
}

}  // namespace

TileRow::TileRow(int64_t image, int64_t inputs, int64_t outputs, bool is_local)
    : inputs(inputs), outputs(outputs) {
  const int64_t overlap = std::clamp<int64_t>(
      inputs / (is_local ? kOverlapsInLocalTile : kOverlapsInOtherTile), 1, kMostOverlap);
  // Tiles agree best if their poolings cut the image at the same places.
  const int64_t unit =
      std::lcm(std::max<int64_t>(inputs / outputs, 1),
               static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(overlap / 2, 1))));
  const int64_t step = std::max((inputs - overlap) / unit, int64_t{1}) * unit;
  for (int64_t start = 0; start + inputs < image; start += std::min(step, inputs))
    starts.push_back(start);
  starts.push_back(image - inputs);
}

std::vector<std::vector<float>> TileRow::weights(bool picks) const {
  std::vector<std::vector<float>> all(starts.size(), std::vector<float>(outputs));
  std::vector<float> totals(in_result(starts.back()) + outputs);
  // Of the two tiles that meet after this one, the first gives way in the middle of their overlap.
  const auto overlap_after = [&](size_t tile) {
    return tile + 1 < starts.size() ? outputs - in_result(starts[tile + 1] - starts[tile]) : 0;
  };
  for (size_t tile = 0; tile < starts.size(); ++tile) {
    const int64_t before = tile == 0 ? 0 : overlap_after(tile - 1);
    const int64_t after = overlap_after(tile);
    for (int64_t i = 0; i < outputs; ++i) {
      const bool is_nearest = i >= before / 2 && i < outputs - (after + 1) / 2;
      all[tile][i] =
          picks ? static_cast<float>(is_nearest) : fade(i, before) * fade(outputs - 1 - i, after);
      totals[in_result(starts[tile]) + i] += all[tile][i];
    }
  }
  for (size_t tile = 0; tile < starts.size(); ++tile) {
    for (int64_t i = 0; i < outputs; ++i) all[tile][i] /= totals[in_result(starts[tile]) + i];
  }
  return all;
}

void BlendedTiles::run(const Network& network, const TiledPlan::Stream& stream) const {
  const bool picks = !is_floating(network.outputs()[0].dtype);
  const std::vector<std::vector<float>> row_weights = down.weights(picks);
  const std::vector<std::vector<float>> column_weights = across.weights(picks);
  const int64_t width = across.in_result(across.starts.back()) + across.outputs;
  const auto tiles = static_cast<double>(down.starts.size() * across.starts.size());
  double done = 0;
  // The sums of one row of tiles.
  Tensor band;
  for (size_t row = 0; row < down.starts.size(); ++row) {
    for (size_t column = 0; column < across.starts.size(); ++column) {
      const Tensor input =
          stream.read({down.starts[row], across.starts[column], {down.inputs, across.inputs}});
      const Tensor tile =
          channels_last(network.run({&input, 1})[0].to(DType::float32), network.layout());
      if (!band.defined()) band = Tensor::zeros({down.outputs, width, tile.shape()[2]});
      const int64_t left = across.in_result(across.starts[column]);
      add_weighted(tile, row_weights[row], column_weights[column],
                   band.slice(1, left, left + across.outputs));
      stream.on_progress(++done / tiles);
    }
    const int64_t top = down.in_result(down.starts[row]);
    const int64_t finished =
        row + 1 < down.starts.size() ? down.in_result(down.starts[row + 1]) - top : down.outputs;
    const Tensor rows = band.slice(0, 0, finished);
    stream.write({top, 0, {finished, width}}, picks ? rows.to(network.outputs()[0].dtype) : rows);
    float* const sums = band.data<float>();
    float* const end = sums + band.elements();
    std::fill(std::copy(sums + rows.elements(), end, sums), end, 0.0F);
  }
}

}  // namespace transom::tiles
