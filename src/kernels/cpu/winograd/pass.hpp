#pragma once

#include <cstdint>
#include <span>

#include "kernels/cpu/range.hpp"
#include "kernels/cpu/winograd/tiling.hpp"

namespace transom::cpu::winograd {

struct Tile {
  int64_t image, row, column;  ///< Its first output in the block.
  int64_t first_pixel;         ///< Its first input in the table of pixels.
};

/// One group's share of a block, cut into tiles.
struct Pass {
  const TiledAxis& down;
  const TiledAxis& across;
  std::span<const Tile> tiles;
  /// The address of each input pixel of the block, image by image and row by row.
  const float* const* pixels;
  int64_t pixel_rows;
  int64_t pixel_columns;
  /// How windows step through those images. Its taps are summed between the transforms.
  Axis depth;
  int64_t group;
  Range units;
  const float* bias;
  /// What the output transform reads, by point, tile and channel.
  Grid<float> products;
  ImageView<float> result;

  /// Output `y`, `x` of a tile; null beyond the block.
  float* output(const Tile& tile, int y, int x) const {
    const int64_t row = tile.row + y * down.dilation;
    const int64_t column = tile.column + x * across.dilation;
    return row < result.rows && column < result.columns ? result.at(tile.image, row, column)
                                                        : nullptr;
  }

  /// Where the window of that output starts in the table of pixels.
  int64_t first_pixel(const Tile& tile, int y, int x) const {
    return tile.first_pixel + y * down.dilation * down.stride * pixel_columns +
           x * across.dilation * across.stride;
  }

  int64_t image_pixels() const { return pixel_rows * pixel_columns; }

  /// Calls `body(pixel)` for each tap of the window that starts there, until it returns false.
  template <class Body>
  bool for_each_tap(int64_t first_pixel, const Body& body) const {
    for (int64_t plane = 0; plane < depth.kernel; ++plane) {
      for (int row = 0; row < down.filter_taps; ++row) {
        const float* const* line = pixels + first_pixel + plane * depth.dilation * image_pixels() +
                                   row * down.dilation * pixel_columns;
        for (int tap = 0; tap < across.filter_taps; ++tap) {
          if (!body(line[tap * across.dilation])) return false;
        }
      }
    }
    return true;
  }

  /// Calls `body(index, y, x)` for each output of a tile, row by row.
  template <class Body>
  void for_each_output(const Body& body) const {
    for (int y = 0, index = 0; y < down.outputs; ++y) {
      for (int x = 0; x < across.outputs; ++x) body(index++, y, x);
    }
  }
};

}  // namespace transom::cpu::winograd
