#include "kernels/cpu/winograd/transforms.hpp"

namespace transom::cpu::winograd {
namespace {

// The largest tile fits the buffer with this many channels.
constexpr int64_t kMostChannels = 64;
static_assert(kMostPoints * kMostPoints * kMostChannels <= kBufferFloats);
// A strip of several tiles leaves half of the first-level cache to its inputs and outputs.
constexpr int64_t kStripFloats = 4096;

/// Some channels of some tiles of one row, each of which begins where the one before ends. With a
/// dilation, those are that many tiles apart.
struct Strip {
  int64_t first_tile;
  /// That tile's first output.
  int64_t image, row, column;
  int tiles;
  int64_t first_channel;
  int64_t channels;
  /// The floats of a pixel in the buffer.
  int64_t pitch;
};

/// Calls `body(strip)` on strips that fit the buffer if each tile takes `columns` columns of it.
template <class Body>
void for_each_strip(const Pass& pass, int64_t images, int64_t channels, int lanes, int columns,
                    const Body& body) {
  const int64_t dilation = pass.across.dilation;
  const int64_t tiles_down = pass.down.tiles(pass.result.rows);
  const int64_t row_tiles = pass.across.tiles(pass.result.columns);
  const int64_t pitch = std::min(round_up(channels, lanes), kMostChannels);
  const int64_t room = kStripFloats / (pass.down.points() * pitch) - pass.across.inputs();
  const int64_t most_tiles = 1 + std::max<int64_t>(room, 0) / columns;
  for (int64_t image = 0, start = 0; image < images; ++image) {
    for (int64_t y = 0; y < tiles_down; ++y, start += row_tiles) {
      const int64_t row = pass.down.first_output(y);
      for (int64_t phase = 0; phase < std::min(dilation, row_tiles); ++phase) {
        const int64_t tiles = ceil_div(row_tiles - phase, dilation);
        for (int64_t done = 0; done < tiles; done += most_tiles) {
          for (int64_t next = 0; next < channels; next += pitch) {
            // The last piece overlaps the one before if it would not fill a vector.
            const int64_t first = std::max<int64_t>(std::min(next, channels - lanes), 0);
            body(Strip{start + phase + done * dilation, image, row,
                       phase + done * pass.across.granule(),
                       static_cast<int>(std::min(tiles - done, most_tiles)), first,
                       std::min(pitch, channels - first), pitch});
          }
        }
      }
    }
  }
}

}  // namespace

void transform_inputs(const Pass& pass, int64_t channels, int lanes, float* buffer,
                      const Grid<float>& points) {
  const TiledAxis& down = pass.down;
  const TiledAxis& across = pass.across;
  const int step = across.outputs * across.stride;
  for_each_strip(pass, pass.depth.input, channels, lanes, step, [&](const Strip& strip) {
    const float* const* pixels = pass.pixels + strip.image * pass.image_pixels() +
                                 strip.row * down.stride * pass.pixel_columns +
                                 strip.column * across.stride;
    float* first = points.data + strip.first_tile * points.element_stride + strip.first_channel;
    const int columns = (strip.tiles - 1) * step + across.inputs();
    const int64_t buffer_row = columns * strip.pitch;
    down.transforms->gather_input(
        {pixels, down.dilation * pass.pixel_columns, across.dilation, strip.first_channel},
        {buffer, buffer_row, strip.pitch}, columns, strip.channels);
    for (int row = 0; row < down.points(); ++row) {
      across.transforms->input({buffer + row * buffer_row, strip.pitch, step * strip.pitch},
                               {first + row * across.points() * points.line_stride,
                                points.line_stride, across.dilation * points.element_stride},
                               strip.tiles, strip.channels);
    }
  });
}

void transform_outputs(const Pass& pass, int lanes, float* buffer, float* overhang) {
  const TiledAxis& down = pass.down;
  const TiledAxis& across = pass.across;
  const Grid<float>& products = pass.products;
  const int64_t channels = pass.result.channels;
  for_each_strip(
      pass, pass.result.images, channels, lanes, across.outputs, [&](const Strip& strip) {
        const int64_t columns = int64_t{strip.tiles} * across.outputs;
        const int64_t buffer_row = columns * strip.pitch;
        const float* first =
            products.data + strip.first_tile * products.element_stride + strip.first_channel;
        for (int row = 0; row < down.points(); ++row) {
          across.transforms->output(
              {first + row * across.points() * products.line_stride, products.line_stride,
               across.dilation * products.element_stride},
              {buffer + row * buffer_row, strip.pitch, across.outputs * strip.pitch}, strip.tiles,
              strip.channels);
        }
        const Tile& tile = pass.tiles[strip.first_tile];
        OutputRows rows{};
        for (int y = 0; y < down.outputs; ++y) {
          float* start = pass.output(tile, y, 0);
          rows.starts[y] = (start != nullptr ? start : overhang) + strip.first_channel;
          rows.line_strides[y] = start != nullptr ? across.dilation * pass.result.column_stride : 0;
        }
        const int64_t inside = ceil_div(pass.result.columns - tile.column, across.dilation);
        down.transforms->scatter_output({buffer, buffer_row, strip.pitch}, rows,
                                        static_cast<int>(std::min(columns, inside)), strip.channels,
                                        pass.bias + strip.first_channel);
      });
}

}  // namespace transom::cpu::winograd
