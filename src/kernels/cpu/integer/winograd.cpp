// Winograd's algorithm on whole numbers, for 3x3 filters. The transformed inputs and weights fit 16
// bits and nothing is rounded, so it needs no guard.

#include <fmt/format.h>

#include <array>

#include "kernels/cpu/conv/costs.hpp"
#include "kernels/cpu/integer/integer_kernel.hpp"
#include "kernels/cpu/integer/word_panels.hpp"
#include "runtime/parallel.hpp"

namespace transom::cpu {
namespace {

/// The filter's side of a tile of `integer_tiles.cpp`.
struct Tile {
  int outputs;
  /// For each point along an axis, the factors of the three taps.
  std::array<std::array<int, 3>, 6> filter;
  /// The largest weight whose transform fits 16 bits.
  int most_weight;
  /// Sums come out too large by a power of two, which must leave them within 32 bits.
  int64_t sum_limit;
  IntegerWinogradKernels IntegerTileKernels::*kernels;

  int points() const { return outputs + 2; }
};

constexpr std::array<Tile, 2> kTiles{{
    {2,
     {{{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}}},
     INT16_MAX / (3 * 3),
     1 << 29,
     &IntegerTileKernels::small_tiles},
    {4,
     {{{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4}, {1, 2, 4}, {1, -2, 4}, {0, 0, 6}}},
     INT16_MAX / (12 * 12),
     1 << 25,
     &IntegerTileKernels::large_tiles},
}};

class IntegerWinograd final : public IntegerKernel {
 public:
  IntegerWinograd(const Task& task, const Tile& tile)
      : IntegerKernel(task, WordPanels::units_of(task)),
        tile_(tile),
        points_(tile.points() * tile.points()),
        inputs_(correlation().group_inputs()),
        panels_(task, units(), ceil_div(inputs_, 2), points_) {}

  std::string name() const override {
    return fmt::format("winograd int16 F({0}x{0},3x3)", tile_.outputs);
  }
  BlockSize granule() const override { return {1, tile_.outputs, tile_.outputs, 1}; }

  double cycles(const BlockSize& size) const override {
    // For each vector of each point, with its share of the staging or of the results.
    const double move = lanes() > 8 ? 5.5 : 3.5;
    const int64_t tiles = tile_count(size);
    const auto vectors =
        static_cast<double>(units().most_groups(size.units) * ceil_div(inputs_, 2 * lanes()) +
                            ceil_div(units().most_channels(size.units), lanes()));
    return panels_.cycles(tiles, 1, size.units, simd().integers.fuses_pairs) +
           move * points_ * vectors * tiles + 2 * cost::kRow * size.images * size.rows +
           kFinishCycles * size.pixels() * units().most_channels(size.units) / lanes();
  }

  int64_t scratch_bytes(const BlockSize& size) const override {
    Arena counter;
    lay_out(size, counter);
    return counter.used();
  }

  void pack(const Correlation& source) override {
    panels_.allocate();
    parallel_for(units().count(), threads_for(points_ * packing_cycles()),
                 [&](int64_t unit, int /*worker*/) { pack_unit(source, unit); });
  }

  void share_weights(const BlockKernel& packed) override {
    panels_ = static_cast<const IntegerWinograd&>(packed).panels_;
  }

  void compute(const Block& block, const ImageView<const uint8_t>& input,
               const ImageView<std::byte>& results, Arena& arena) const override {
    const Scratch scratch = lay_out(block.size(), arena);
    const int64_t tiles = tile_count(block.size());
    for (int64_t i = 0; i < tiles; ++i) {
      scratch.input_offsets[i] = i * scratch.input_pitch * int64_t{sizeof(int16_t)};
      scratch.product_offsets[i] = i * scratch.product_pitch * int64_t{sizeof(int32_t)};
    }
    const Range groups = units().groups(block.units);
    const int64_t first_channel = units().channels(block.units).begin;
    for (int64_t group = groups.begin; group < groups.end; ++group) {
      const Range own = units().in_group(block.units, group);
      const Range channels = units().channels(own);
      transform_inputs(block, Source(input).channels({group * inputs_, (group + 1) * inputs_}),
                       scratch);
      multiply(tiles, own, scratch);
      transform_outputs(
          some_channels(results, {channels.begin - first_channel, channels.end - first_channel}),
          requantisation().from(channels.begin), scratch);
    }
  }

 private:
  struct Scratch {
    /// Transformed inputs and their products, by point, tile and channel.
    int32_t* products;
    int64_t point_words;
    int64_t input_pitch;
    int64_t product_pitch;
    int16_t* staged;
    int64_t* input_offsets;
    int64_t* product_offsets;

    /// A point's products replace the inputs of the point before, which are still in cache.
    int16_t* inputs() const { return reinterpret_cast<int16_t*>(products + point_words); }
  };

  int64_t tiles_along(int64_t outputs) const { return ceil_div(outputs, tile_.outputs); }
  int64_t span(int64_t outputs) const { return round_up(outputs, tile_.outputs) + 2; }
  int64_t tile_count(const BlockSize& size) const {
    return size.images * tiles_along(size.rows) * tiles_along(size.columns);
  }
  const IntegerWinogradKernels& kernels() const { return simd().integers.*tile_.kernels; }

  Scratch lay_out(const BlockSize& size, Arena& arena) const {
    const int64_t tiles = tile_count(size);
    const int64_t input_pitch = round_up(inputs_, 2 * lanes());
    const int64_t product_pitch =
        round_up(std::min(size.units * units().width(), correlation().group_outputs()), lanes());
    // An odd number of cache lines spreads the points of a tile over the cache's sets.
    const int64_t point = round_up(tiles * std::max(input_pitch / 2, product_pitch), 32) + 16;
    return {
        arena.take<int32_t>((points_ + 1) * point),
        point,
        input_pitch,
        product_pitch,
        arena.take<int16_t>(
            (tile_.points() * span(size.columns) + 1) * code_pitch<int16_t>(inputs_) + 2 * lanes()),
        arena.take<int64_t>(tiles),
        arena.take<int64_t>(tiles)};
  }

  /// Stages a row of tiles at a time, which stays in the first-level cache.
  void transform_inputs(const Block& block, const Source& input, const Scratch& scratch) const {
    const BlockSize size = block.size();
    const int64_t pitch = code_pitch<int16_t>(inputs_);
    const int64_t columns = span(size.columns);
    const ImageView<int16_t> staged{
        scratch.staged, 1, tile_.points(), columns, inputs_, 0, columns * pitch, pitch, 1};
    const ImageView<std::byte> bytes = view_as<std::byte>(staged);
    const IntegerTileRow row{tiles_along(size.columns), inputs_,          scratch.input_pitch,
                             2 * scratch.point_words,   bytes.row_stride, bytes.column_stride};
    int16_t* points = scratch.inputs();
    const ConvGeometry& g = geometry();
    for (int64_t image = block.images.begin; image < block.images.end; ++image) {
      for (int64_t y = block.rows.begin; y < block.rows.end; y += tile_.outputs) {
        copy_padded(input, {g.depth.position(image, 0), 1}, {g.height.position(y, 0), 1},
                    {g.width.position(block.columns.begin, 0), 1}, g.pad_mode, staged,
                    stage_codes<int16_t>());
        kernels().transform_inputs(row, bytes.data, points);
        points += row.tiles * row.tile_stride;
      }
    }
  }

  void multiply(int64_t tiles, Range own, const Scratch& scratch) const {
    static constexpr int64_t kOneRun = 0;
    for (int point = 0; point < points_; ++point) {
      auto* products = reinterpret_cast<std::byte*>(scratch.products + point * scratch.point_words);
      panels_.multiply(simd().integers.multiply_pairs,
                       {.pixels = tiles,
                        .input = products + scratch.point_words * sizeof(int32_t),
                        .input_offsets = scratch.input_offsets,
                        .run_offsets = &kOneRun,
                        .runs = 1,
                        .run_words = ceil_div(inputs_, 2),
                        .requantisation = {.result = DType::int32},
                        .output = products,
                        .output_offsets = scratch.product_offsets},
                       own, point, /*fetches_ahead=*/true);
    }
  }

  void transform_outputs(const ImageView<std::byte>& results, const Requantisation& requantisation,
                         const Scratch& scratch) const {
    IntegerTileRow row{tiles_along(results.columns),
                       results.channels,
                       scratch.product_pitch,
                       scratch.point_words,
                       results.row_stride,
                       results.column_stride,
                       0,
                       results.columns};
    const int32_t* products = scratch.products;
    for (int64_t image = 0; image < results.images; ++image) {
      for (int64_t y = 0; y < results.rows; y += tile_.outputs) {
        row.rows = std::min<int64_t>(tile_.outputs, results.rows - y);
        kernels().transform_outputs(row, products, requantisation, results.at(image, y, 0));
        products += row.tiles * row.tile_stride;
      }
    }
  }

  /// The points of a tile are counted column by column.
  void pack_unit(const Correlation& source, int64_t unit) const {
    panels_.clear(unit);
    const auto filters =
        source.filters<int16_t>(units().group_of(unit), units().within_group(unit), 0);
    const int64_t row = 2 * panels_.width(unit);
    const auto transformed = [](const std::array<int, 3>& factors, const std::array<int, 3>& taps) {
      return factors[0] * taps[0] + factors[1] * taps[1] + factors[2] * taps[2];
    };
    for (int64_t input = 0; input < inputs_; ++input) {
      for (int64_t output = 0; output < filters.images; ++output) {
        std::array<std::array<int, 3>, 3> taps;
        for (int i = 0; i < 9; ++i) taps[i / 3][i % 3] = *filters.at(output, i / 3, i % 3, input);
        int16_t* point = panels_.terms<int16_t>(unit) + input / 2 * row + 2 * output + input % 2;
        for (int x = 0; x < tile_.points(); ++x) {
          const std::array<int, 3> column{transformed(tile_.filter[x], taps[0]),
                                          transformed(tile_.filter[x], taps[1]),
                                          transformed(tile_.filter[x], taps[2])};
          for (int y = 0; y < tile_.points(); ++y, point += 2 * panels_.matrix_words())
            *point = static_cast<int16_t>(transformed(tile_.filter[y], column));
        }
      }
    }
  }

  const Tile& tile_;
  int points_;
  int64_t inputs_;
  WordPanels panels_;
};

}  // namespace

Offer offer_integer_winograd(const Task& task) {
  const ConvGeometry& g = task.correlation.geometry;
  const auto suits = [](const Axis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (g.depth.kernel != 1 || !suits(g.height) || !suits(g.width))
    return Offer::refuse("the filter is not a dense 3x3 one");
  Offer offer = Offer::refuse("the weights do not prove its sums exact");
  const CodeFacts& codes = *task.codes;
  for (const Tile& tile : kTiles) {
    if (std::max(-codes.least_weight, codes.most_weight) > tile.most_weight ||
        codes.largest_sum >= tile.sum_limit)
      continue;
    auto kernel = std::make_unique<IntegerWinograd>(task, tile);
    if (kernel->scratch_bytes(kernel->granule()) <= kMostScratchBytes)
      offer.kernels.push_back(std::move(kernel));
  }
  return offer;
}

}  // namespace transom::cpu
