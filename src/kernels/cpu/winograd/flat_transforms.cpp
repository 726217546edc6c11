// The transforms of tiles of one row. They have one axis, so they need no buffer.

#include "kernels/cpu/winograd/transforms.hpp"

namespace transom::cpu::winograd {
namespace {

/// Evenly spaced tiles of a row, each with the same number of outputs inside the block.
struct Run {
  int64_t first_tile;
  int64_t tiles;
  int64_t tile_step;
  int64_t column_step;
  int64_t outputs;
};

/// Covers the tiles of `columns` outputs with few runs: along each phase of a small dilation, or
/// across the phases of a large one.
template <class Body>
void for_each_run(const TiledAxis& across, int64_t columns, const Body& body) {
  const int64_t dilation = across.dilation;
  const int64_t granules = columns / across.granule();
  if (dilation <= granules) {
    for (int64_t phase = 0; phase < dilation; ++phase)
      body(Run{phase, granules, dilation, across.granule(), across.outputs});
  } else {
    for (int64_t i = 0; i < granules; ++i) body(Run{i * dilation, dilation, 1, 1, across.outputs});
  }
  const int64_t rest = columns % across.granule();
  const int64_t longer = rest % dilation;
  if (longer > 0) body(Run{granules * dilation, longer, 1, 1, rest / dilation + 1});
  if (rest >= dilation)
    body(Run{granules * dilation + longer, dilation - longer, 1, 1, rest / dilation});
}

}  // namespace

void transform_flat_inputs(const Pass& pass, int64_t channels, const Grid<float>& points) {
  const TiledAxis& across = pass.across;
  const int64_t row_tiles = across.input_tiles(pass.result.columns);
  const int64_t columns = across.first_output(row_tiles);
  for (int64_t row = 0; row < pass.depth.input * pass.pixel_rows; ++row) {
    for_each_run(across, columns, [&](const Run& run) {
      const int64_t column = across.first_output(run.first_tile) * across.stride;
      across.transforms->gather_input(
          {pass.pixels + row * pass.pixel_columns + column, across.dilation,
           run.column_step * across.stride, 0},
          {points.data + (row * row_tiles + run.first_tile) * points.element_stride,
           points.line_stride, run.tile_step * points.element_stride},
          static_cast<int>(run.tiles), channels);
    });
  }
}

void transform_flat_outputs(const Pass& pass, float* overhang) {
  const TiledAxis& across = pass.across;
  const Grid<float>& products = pass.products;
  const ImageView<float>& result = pass.result;
  const int64_t row_tiles = across.tiles(result.columns);
  for (int64_t row = 0; row < result.images * result.rows; ++row) {
    for_each_run(across, result.columns, [&](const Run& run) {
      float* first =
          result.at(row / result.rows, row % result.rows, across.first_output(run.first_tile));
      OutputRows outputs{};
      for (int x = 0; x < across.outputs; ++x) {
        const bool inside = x < run.outputs;
        outputs.starts[x] = inside ? first + x * across.dilation * result.column_stride : overhang;
        outputs.line_strides[x] = inside ? run.column_step * result.column_stride : 0;
      }
      across.transforms->scatter_output(
          {products.data + (row * row_tiles + run.first_tile) * products.element_stride,
           products.line_stride, run.tile_step * products.element_stride},
          outputs, static_cast<int>(run.tiles), result.channels, pass.bias);
    });
  }
}

}  // namespace transom::cpu::winograd
