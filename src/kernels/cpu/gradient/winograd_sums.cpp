// Weight gradients by Winograd's algorithm, transposed: a tile's gradients go backwards through the
// output transform, their products with the transformed inputs are summed over all tiles, and the
// sums go backwards through the filter transform, once.

#include "geometry/windows.hpp"
#include "kernels/cpu/conv/costs.hpp"
#include "kernels/cpu/conv/staging.hpp"
#include "kernels/cpu/gradient/weight_sums.hpp"
#include "kernels/cpu/winograd/tiling.hpp"

namespace transom::cpu {
namespace winograd {
namespace {

// A slice's sums take half of the second-level cache.
constexpr int64_t kSliceChannels = 64;
// Each block reads and writes all of those sums, and its own points have to fit beside them.
constexpr int64_t kBlockTiles = 32;
// Prepared points are streamed, so their blocks only have to be many enough for the threads.
constexpr int64_t kPreparedBlockTiles = 256;
// One point's inputs and gradients of this many tiles fit the first-level cache.
constexpr int64_t kTilesAtOnce = 64;
// The tiles of a strip share the first transform of their columns, in half of that cache.
constexpr int64_t kStripFloats = 4096;

/// In a narrow layer each slice transforms its own channels, a block at a time. In a wide one many
/// slices would transform the same, so all points are prepared first.
class WinogradSums final : public WeightSums {
 public:
  WinogradSums(const Task& task, const TiledAxis& down, const TiledAxis& across, bool is_prepared)
      : task_(task),
        down_(down),
        across_(across),
        points_(down.points() * across.points()),
        is_prepared_(is_prepared),
        sizes_{.inputs = std::min(task.correlation.group_inputs(), kSliceChannels),
               .outputs = std::min(task.correlation.group_outputs(), kSliceChannels),
               .granule = {1, down.granule(), across.granule()}} {
    const int64_t tiles = is_prepared ? kPreparedBlockTiles : kBlockTiles;
    sizes_.block =
        block_of_about(tiles * down.outputs * across.outputs, geometry(), sizes_.granule);
  }

  Sizes sizes() const override { return sizes_; }

  double block_cycles() const override {
    constexpr double kTransformCycles = 6;  // For each vector of each point.
    constexpr double kStreamCycles = 1;
    constexpr double kAccumulateCycles = 6;
    const int lanes = task_.simd->tiles.lanes;
    const auto sums = static_cast<double>(sizes_.inputs * ceil_div(sizes_.outputs, lanes));
    const double tile =
        sums * cost::multiply_add(lanes) + (is_prepared_ ? kStreamCycles : kTransformCycles) *
                                               (sizes_.inputs + sizes_.outputs) / lanes;
    return points_ * (tile * tile_count(sizes_.block) + kAccumulateCycles * sums);
  }

  double finish_cycles() const override { return 1.2 * points_ * sizes_.inputs * sizes_.outputs; }

  int64_t prepared_floats() const override {
    return is_prepared_ ? points_ * prepared_grid<float>(nullptr, sizes_.block).line_stride : 0;
  }

  double prepare_cycles() const override {
    constexpr double kCyclesPerFloat = 0.3;  // Its points go to the shared cache.
    return kCyclesPerFloat * prepared_floats();
  }

  int64_t scratch_bytes() const override {
    Arena counter;
    lay_out(counter);
    return counter.used();
  }

  void prepare(const Operands& operands, const Block& block, Range channels, bool are_inputs,
               float* prepared, Arena arena) const override {
    to_points(operands, block, channels, are_inputs, /*shows=*/true, lay_out(arena),
              prepared_grid(prepared, block.size()));
  }

  void add(const Operands& operands, const Block& block, const ChannelSlice& slice, bool first,
           Arena arena) const override {
    const Scratch scratch = lay_out(arena);
    if (is_prepared_) {
      return multiply(prepared_grid(operands.prepared_inputs, block.size()),
                      prepared_grid(operands.prepared_gradients, block.size()),
                      tile_count(block.size()), slice, first, scratch);
    }
    // Many slices transform the same channels, and only the first shows them to the guard.
    const Correlation& layer = task_.correlation;
    to_points(operands, block, slice.inputs, /*are_inputs=*/true,
              slice.outputs.begin % layer.group_outputs() == 0, scratch, scratch.inputs);
    to_points(operands, block, slice.outputs, /*are_inputs=*/false,
              slice.inputs.begin % layer.group_inputs() == 0, scratch, scratch.gradients);
    const auto read = [](const Grid<float>& grid) {
      return Grid<const float>{grid.data, grid.element_stride, grid.line_stride};
    };
    multiply(read(scratch.inputs), read(scratch.gradients), tile_count(block.size()), slice, first,
             scratch);
  }

  ImageView<const float> finish(const Operands& operands, const ChannelSlice& slice,
                                Arena arena) const override {
    const Scratch scratch = lay_out(arena);
    const int64_t outputs = slice.outputs.size();
    const int64_t point_stride = scratch.sums.line_stride;
    const int64_t buffer_row = across_.points() * kSliceChannels;
    const int64_t filter_row = across_.taps * kSliceChannels;
    const WatchedProducts watched(*down_.watched, *across_.watched, across_.points());
    for (int i = 0; i < slice.inputs.size(); ++i) {
      operands.guard->see_points(
          slice.inputs.begin + i, slice.outputs.begin,
          {scratch.sums.at(0, i), point_stride, watched.points, watched.count, outputs},
          watched.tap_factors);
      down_.transforms->filter_backwards(
          {scratch.sums.at(0, i), across_.points() * point_stride, point_stride},
          {scratch.buffer, buffer_row, kSliceChannels}, across_.points(), outputs);
      across_.transforms->filter_backwards(
          {scratch.buffer, kSliceChannels, buffer_row},
          {scratch.filters + i * down_.taps * filter_row, kSliceChannels, filter_row}, down_.taps,
          outputs);
    }
    return {scratch.filters,        outputs, down_.taps, across_.taps,
            slice.inputs.size(),    1,       filter_row, kSliceChannels,
            down_.taps * filter_row};
  }

 private:
  /// The tiles of one image that begin in one row of outputs.
  struct TileRow {
    int64_t image, row;
    Range columns;
  };

  struct Scratch {
    /// By point, then input channel or tile.
    Grid<float> sums;
    Grid<float> inputs;
    Grid<float> gradients;
    /// For one row of tiles.
    float* staged;
    const float** pixels;
    float* buffer;
    float* filters;
    int64_t* input_offsets;
    int64_t* sum_offsets;
  };

  const ConvGeometry& geometry() const { return task_.correlation.geometry; }
  int64_t tile_count(const BlockSize& size) const {
    return size.images * down_.tiles(size.rows) * across_.tiles(size.columns);
  }

  /// An odd number of cache lines spreads the points of a tile over the cache's sets.
  template <class T>
  Grid<T> prepared_grid(T* data, const BlockSize& size) const {
    return {data, kSliceChannels, stepping_pitch(tile_count(size) * kSliceChannels)};
  }

  Scratch lay_out(Arena& arena) const {
    const auto by_point = [&](int64_t rows, int64_t pitch) {
      const int64_t point = stepping_pitch(rows * pitch);
      return Grid<float>{arena.take<float>(points_ * point), pitch, point};
    };
    const int64_t tiles = is_prepared_ ? 0 : tile_count(sizes_.block);
    const int64_t pixels = down_.inputs() * across_.span(sizes_.block.columns);
    return {by_point(sizes_.inputs, round_up(sizes_.outputs, 16)),
            by_point(tiles, round_up(sizes_.inputs, 16)),
            by_point(tiles, round_up(sizes_.outputs, 16)),
            arena.take<float>(pixels * kSliceChannels),
            arena.take<const float*>(pixels),
            arena.take<float>(std::max(kStripFloats, points_ * kSliceChannels)),
            arena.take<float>(sizes_.inputs * down_.taps * across_.taps * kSliceChannels),
            arena.take<int64_t>(sizes_.inputs),
            arena.take<int64_t>(sizes_.inputs)};
  }

  void multiply(const Grid<const float>& inputs, const Grid<const float>& gradients, int64_t count,
                const ChannelSlice& slice, bool first, const Scratch& scratch) const {
    for (int64_t i = 0; i < slice.inputs.size(); ++i) {
      scratch.input_offsets[i] = i;
      scratch.sum_offsets[i] = i * scratch.sums.element_stride;
    }
    static constexpr int64_t kOneRun = 0;
    const TileKernels& tiles = task_.simd->tiles;
    const int64_t padded = round_up(slice.outputs.size(), tiles.lanes);
    const int64_t at_once = ceil_div(count, ceil_div(count, kTilesAtOnce));
    for (int point = 0; point < points_; ++point) {
      for (int tile = 0; tile < count; tile += at_once) {
        for (int64_t channel = 0; channel < padded; channel += tiles.panel_width) {
          float* const sums = scratch.sums.at(point, 0) + channel;
          PixelProduct product{
              .pixels = slice.inputs.size(),
              .input = inputs.at(point, tile),
              .input_offsets = scratch.input_offsets,
              .run_offsets = &kOneRun,
              .runs = 1,
              .run_length = std::min(at_once, count - tile),
              .weights = gradients.at(point, tile) + channel,
              .channels = static_cast<int>(std::min<int64_t>(tiles.panel_width, padded - channel)),
              .output = sums,
              .output_offsets = scratch.sum_offsets,
              .addend = first && tile == 0 ? nullptr : sums,
              .input_step = inputs.element_stride,
              .weight_step = gradients.element_stride};
          if (is_prepared_ && point + 1 < points_) {
            // Each product fetches its share of the next point.
            const int64_t share = channel * product.run_length;
            product.next_inputs = inputs.at(point + 1, tile) + share;
            product.next_weights = gradients.at(point + 1, tile) + share;
          }
          tiles.multiply_stepping(product);
        }
      }
    }
  }

  /// Transforms some channels of a block's inputs or gradients. If it `shows` them, the guard sees
  /// them while they are in cache.
  void to_points(const Operands& operands, const Block& block, Range channels, bool are_inputs,
                 bool shows, const Scratch& scratch, const Grid<float>& points) const {
    constexpr int kTilesShownAtOnce = 16;
    const BlockSize size = block.size();
    const int64_t count = tile_count(size);
    const int64_t tiles_down = down_.tiles(size.rows);
    const int64_t tiles_across = across_.tiles(size.columns);
    for (int64_t tile = 0, shown = 0, line = 0; tile < count; ++line) {
      const TileRow row{block.images.begin + line / tiles_down,
                        block.rows.begin + down_.first_output(line % tiles_down), block.columns};
      const Grid<float> own{points.data + tile * points.element_stride, points.element_stride,
                            points.line_stride};
      if (are_inputs) {
        transform_inputs(some_channels(operands.input[block.stack], channels), row, scratch, own);
      } else {
        transform_gradients(some_channels(operands.gradient[block.stack], channels), row, scratch,
                            own);
      }
      tile += tiles_across;
      if (shows && (tile - shown >= kTilesShownAtOnce || tile == count))
        show(*operands.guard, are_inputs, points, {std::exchange(shown, tile), tile},
             channels.size());
    }
  }

  void show(const SumsGuard& guard, bool are_inputs, const Grid<float>& points, Range tiles,
            int64_t channels) const {
    const auto watched = are_inputs ? &WatchedPoints::for_inputs : &WatchedPoints::for_gradients;
    const auto see = are_inputs ? &SumsGuard::see_inputs : &SumsGuard::see_gradients;
    for (int row = 0, point = 0; row < down_.points(); ++row) {
      for (int column = 0; column < across_.points(); ++column, ++point) {
        if ((down_.watched->*watched)[row] && (across_.watched->*watched)[column]) {
          (guard.*see)(points.at(point, static_cast<int>(tiles.begin)), tiles.size(),
                       points.element_stride, channels);
        }
      }
    }
  }

  /// Calls `body(first tile, tiles, floats of a pixel)` on strips whose columns fit the buffer, if
  /// a tile has `columns` of them and begins `step` after the last. Dilated tiles are interleaved,
  /// so they come one by one.
  template <class Body>
  void for_each_strip(const TileRow& row, int64_t channels, int columns, int step,
                      const Body& body) const {
    const int64_t pitch = round_up(channels, 16);
    const int64_t room = std::max<int64_t>(kStripFloats / (down_.points() * pitch) - columns, 0);
    const int64_t most = across_.dilation > 1 ? 1 : 1 + room / step;
    const int64_t tiles = across_.tiles(row.columns.size());
    for (int64_t tile = 0; tile < tiles; tile += most)
      body(tile, static_cast<int>(std::min(most, tiles - tile)), pitch);
  }

  /// The second half of a strip's transform, from the buffer, which has a row for each point down.
  void transform_across(AxisTransforms::Transform<> transform, const Grid<const float>& buffer,
                        int64_t buffer_row, int64_t first_tile, int tiles, int64_t channels,
                        const Grid<float>& points) const {
    for (int row = 0; row < down_.points(); ++row) {
      transform({buffer.data + row * buffer_row, buffer.element_stride, buffer.line_stride},
                {points.at(row * across_.points(), static_cast<int>(first_tile)),
                 points.line_stride, points.element_stride},
                tiles, channels);
    }
  }

  /// The addresses of the inputs of a row of tiles, in which padding is merely another address.
  void list_pixels(const ImageView<const float>& input, const TileRow& row,
                   const Scratch& scratch) const {
    static constexpr float kZeros[kSliceChannels] = {};
    const ConvGeometry& g = geometry();
    const int64_t columns = across_.span(row.columns.size());
    const Positions back{g.depth.position(row.image, 0), 1};
    const Positions down{g.height.position(row.row, 0), down_.dilation};
    const int64_t left = g.width.position(row.columns.begin, 0);
    const float** pixel = scratch.pixels;
    if (!has_consecutive_channels(input)) {
      copy_padded(*task_.simd, input, back, down, {left, 1}, g.pad_mode,
                  channels_last_view(scratch.staged, 1, down_.inputs(), columns, input.channels));
      for (int64_t i = 0; i < down_.inputs() * columns; ++i)
        pixel[i] = scratch.staged + i * input.channels;
      return;
    }
    const int64_t image = padded_source(back.first, input.images, g.pad_mode);
    for (int y = 0; y < down_.inputs(); ++y) {
      const int64_t line = padded_source(down.first + y * down.step, input.rows, g.pad_mode);
      if (image == kZeroPadding || line == kZeroPadding) {
        pixel = std::fill_n(pixel, columns, kZeros);
        continue;
      }
      const float* start = input.at(image, line, 0);
      for (int64_t x = left; x < left + columns; ++x) {
        const int64_t column =
            x >= 0 && x < input.columns ? x : padded_source(x, input.columns, g.pad_mode);
        *pixel++ = column == kZeroPadding ? kZeros : start + column * input.column_stride;
      }
    }
  }

  void transform_inputs(const ImageView<const float>& input, const TileRow& row,
                        const Scratch& scratch, const Grid<float>& points) const {
    list_pixels(input, row, scratch);
    const int64_t listed = across_.span(row.columns.size());
    const int step = across_.outputs * across_.stride;
    for_each_strip(
        row, input.channels, across_.inputs(), step, [&](int64_t first, int tiles, int64_t pitch) {
          const int columns = (tiles - 1) * step + across_.inputs();
          down_.transforms->gather_input(
              {scratch.pixels + across_.first_output(first) * across_.stride, listed,
               across_.dilation, 0},
              {scratch.buffer, columns * pitch, pitch}, columns, input.channels);
          transform_across(across_.transforms->input, {scratch.buffer, pitch, step * pitch},
                           columns * pitch, first, tiles, input.channels, points);
        });
  }

  void transform_gradients(const ImageView<const float>& gradient, const TileRow& row,
                           const Scratch& scratch, const Grid<float>& points) const {
    const int step = across_.outputs;
    const bool has_rows = row.row + (down_.outputs - 1) * down_.dilation < gradient.rows;
    for_each_strip(
        row, gradient.channels, step, step, [&](int64_t first, int tiles, int64_t pitch) {
          const int columns = tiles * step;
          const int64_t left = row.columns.begin + across_.first_output(first);
          Grid<const float> source{gradient.at(row.image, row.row, left),
                                   down_.dilation * gradient.row_stride,
                                   across_.dilation * gradient.column_stride};
          // The overhang of the last tiles has no gradient.
          if (!has_consecutive_channels(gradient) || !has_rows ||
              left + (columns - 1) * across_.dilation >= gradient.columns) {
            const ImageView<float> staged =
                channels_last_view(scratch.staged, 1, down_.outputs, columns, gradient.channels);
            copy_padded(*task_.simd, gradient, {row.image, 1}, {row.row, down_.dilation},
                        {left, across_.dilation}, PadMode::zeros, staged);
            source = {staged.data, staged.row_stride, staged.column_stride};
          }
          down_.transforms->output_backwards(source, {scratch.buffer, columns * pitch, pitch},
                                             columns, gradient.channels);
          transform_across(across_.transforms->output_backwards,
                           {scratch.buffer, pitch, step * pitch}, columns * pitch, first, tiles,
                           gradient.channels, points);
        });
  }

  Task task_;
  TiledAxis down_;
  TiledAxis across_;
  int points_;
  bool is_prepared_;
  Sizes sizes_;
};

}  // namespace
}  // namespace winograd

std::vector<std::unique_ptr<WeightSums>> winograd_weight_sums(const Task& task) {
  const Correlation& layer = task.correlation;
  std::vector<std::unique_ptr<WeightSums>> offers;
  if (layer.taps() == 1 ||
      std::min(layer.group_inputs(), layer.group_outputs()) < task.simd->tiles.lanes)
    return offers;
  const bool is_wide = layer.group_inputs() * layer.group_outputs() >
                       winograd::kSliceChannels * winograd::kSliceChannels;
  for (const auto& down : winograd::tilings_for(*task.simd, layer.geometry.height)) {
    for (const auto& across : winograd::tilings_for(*task.simd, layer.geometry.width)) {
      for (const bool is_prepared : {false, true}) {
        // A strided tile has so many points that storing them costs all that it saves.
        if (is_prepared && (!is_wide || down.stride * across.stride > 1)) continue;
        auto sums = std::make_unique<winograd::WinogradSums>(task, down, across, is_prepared);
        if (sums->scratch_bytes() <= kMostScratchBytes) offers.push_back(std::move(sums));
      }
    }
  }
  return offers;
}

}  // namespace transom::cpu
