// Weight gradients by Winograd's algorithm, transposed: a tile's gradients go backwards through the
// output transform, their products with the transformed inputs are summed over all tiles, and the
// sums go backwards through the filter transform, once.

#include "kernels/cpu/conv/costs.hpp"
#include "kernels/cpu/conv/staging.hpp"
#include "kernels/cpu/gradient/weight_sums.hpp"
#include "kernels/cpu/winograd/tiling.hpp"

namespace transom::cpu {
namespace winograd {
namespace {

// Each slice transforms its channels anew, and each block reads and writes all of a slice's sums.
// These sizes keep both overheads near a tenth.
constexpr int64_t kSliceChannels = 64;
constexpr int64_t kBlockTiles = 48;

class WinogradSums final : public WeightSums {
 public:
  WinogradSums(const Task& task, const TiledAxis& down, const TiledAxis& across)
      : task_(task),
        down_(down),
        across_(across),
        points_(down.points() * across.points()),
        sizes_{.inputs = std::min(task.correlation.group_inputs(), kSliceChannels),
               .outputs = std::min(task.correlation.group_outputs(), kSliceChannels),
               .granule = {1, down.granule(), across.granule()}} {
    sizes_.block = block_of_about(kBlockTiles * down.outputs * across.outputs,
                                  task.correlation.geometry, sizes_.granule);
  }

  Sizes sizes() const override { return sizes_; }

  double block_cycles() const override {
    constexpr double kTransformCycles = 6;  // For each vector of each point.
    constexpr double kAccumulateCycles = 6;
    const int lanes = task_.simd->tiles.lanes;
    const auto sums = static_cast<double>(sizes_.inputs * ceil_div(sizes_.outputs, lanes));
    const double tile = sums * cost::multiply_add(lanes) +
                        kTransformCycles * (sizes_.inputs + sizes_.outputs) / lanes;
    return points_ * (tile * tile_count(sizes_.block) + kAccumulateCycles * sums);
  }

  double finish_cycles() const override { return 1.2 * points_ * sizes_.inputs * sizes_.outputs; }

  int64_t scratch_bytes() const override {
    Arena counter;
    lay_out(counter);
    return counter.used();
  }

  void add(const Operands& operands, const Block& block, const ChannelSlice& slice, bool first,
           Arena arena) const override {
    const Scratch scratch = lay_out(arena);
    transform_tiles(operands, block, slice, scratch);
    for (int64_t i = 0; i < slice.inputs.size(); ++i) {
      scratch.input_offsets[i] = i;
      scratch.sum_offsets[i] = i * scratch.sums.element_stride;
    }
    static constexpr int64_t kOneRun = 0;
    const int64_t block_tiles = tile_count(block.size());
    const TileKernels& tiles = task_.simd->tiles;
    const int64_t padded = round_up(slice.outputs.size(), tiles.lanes);
    for (int point = 0; point < points_; ++point) {
      show_operands(*operands.guard, point, block_tiles, slice, scratch);
      for (int64_t channel = 0; channel < padded; channel += tiles.panel_width) {
        tiles.multiply_stepping(
            {.pixels = slice.inputs.size(),
             .input = scratch.inputs.at(point, 0),
             .input_offsets = scratch.input_offsets,
             .run_offsets = &kOneRun,
             .runs = 1,
             .run_length = block_tiles,
             .weights = scratch.gradients.at(point, 0) + channel,
             .channels = static_cast<int>(std::min<int64_t>(tiles.panel_width, padded - channel)),
             .output = scratch.sums.at(point, 0) + channel,
             .output_offsets = scratch.sum_offsets,
             .addend = first ? nullptr : scratch.sums.at(point, 0) + channel,
             .input_step = scratch.inputs.element_stride,
             .weight_step = scratch.gradients.element_stride});
      }
    }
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
  struct Scratch {
    /// By point, then input channel or tile.
    Grid<float> sums;
    Grid<float> inputs;
    Grid<float> gradients;
    float* staged;
    float* buffer;
    float* filters;
    int64_t* input_offsets;
    int64_t* sum_offsets;
  };

  int64_t tile_count(const BlockSize& size) const {
    return size.images * down_.tiles(size.rows) * across_.tiles(size.columns);
  }

  Scratch lay_out(Arena& arena) const {
    const auto by_point = [&](int64_t rows, int64_t pitch) {
      const int64_t point = stepping_pitch(rows * pitch);
      return Grid<float>{arena.take<float>(points_ * point), pitch, point};
    };
    const BlockSize& block = sizes_.block;
    return {by_point(sizes_.inputs, round_up(sizes_.outputs, 16)),
            by_point(tile_count(block), stepping_pitch(sizes_.inputs)),
            by_point(tile_count(block), stepping_pitch(sizes_.outputs)),
            arena.take<float>(block.images * down_.span(block.rows) * across_.span(block.columns) *
                              kSliceChannels),
            arena.take<float>(points_ * kSliceChannels),
            arena.take<float>(sizes_.inputs * down_.taps * across_.taps * kSliceChannels),
            arena.take<int64_t>(sizes_.inputs),
            arena.take<int64_t>(sizes_.inputs)};
  }

  /// Many slices transform the same channels, and only the first shows them to the guard.
  void show_operands(const SumsGuard& guard, int point, int64_t tiles, const ChannelSlice& slice,
                     const Scratch& scratch) const {
    const int row = point / across_.points();
    const int column = point % across_.points();
    if (down_.watched->for_inputs[row] && across_.watched->for_inputs[column] &&
        slice.outputs.begin % task_.correlation.group_outputs() == 0) {
      guard.see_inputs(scratch.inputs.at(point, 0), tiles, scratch.inputs.element_stride,
                       slice.inputs.size());
    }
    if (down_.watched->for_gradients[row] && across_.watched->for_gradients[column] &&
        slice.inputs.begin % task_.correlation.group_inputs() == 0) {
      guard.see_gradients(scratch.gradients.at(point, 0), tiles, scratch.gradients.element_stride,
                          slice.outputs.size());
    }
  }

  void transform_tiles(const Operands& operands, const Block& block, const ChannelSlice& slice,
                       const Scratch& scratch) const {
    const ConvGeometry& geometry = task_.correlation.geometry;
    const BlockSize size = block.size();
    ImageView<float> staged = channels_last_view(scratch.staged, size.images, down_.span(size.rows),
                                                 across_.span(size.columns), slice.inputs.size());
    copy_padded(*task_.simd, some_channels(operands.input[block.stack], slice.inputs),
                {geometry.depth.position(block.images.begin, 0), geometry.depth.stride},
                {geometry.height.position(block.rows.begin, 0), 1},
                {geometry.width.position(block.columns.begin, 0), 1}, geometry.pad_mode, staged);
    to_points(size, staged, /*are_inputs=*/true, scratch.buffer, scratch.inputs);

    ImageView<const float> gradient = crop(operands.gradient[block.stack], block.images, block.rows,
                                           block.columns, slice.outputs);
    // The overhang of the last tiles has no gradient.
    staged = channels_last_view(scratch.staged, size.images, round_up(size.rows, down_.granule()),
                                round_up(size.columns, across_.granule()), slice.outputs.size());
    if (!has_consecutive_channels(gradient) || staged.rows != size.rows ||
        staged.columns != size.columns) {
      copy_padded(*task_.simd, gradient, {0, 1}, {0, 1}, {0, 1}, PadMode::zeros, staged);
      gradient = staged;
    }
    to_points(size, gradient, /*are_inputs=*/false, scratch.buffer, scratch.gradients);
  }

  void to_points(const BlockSize& size, const ImageView<const float>& staged, bool are_inputs,
                 float* buffer, const Grid<float>& points) const {
    const auto transform = are_inputs ? &AxisTransforms::input : &AxisTransforms::output_backwards;
    const int64_t buffer_row = across_.points() * kSliceChannels;
    const int64_t tiles_down = down_.tiles(size.rows);
    const int64_t tiles_across = across_.tiles(size.columns);
    int tile = 0;
    for (int64_t image = 0; image < size.images; ++image) {
      for (int64_t y = 0; y < tiles_down; ++y) {
        const int64_t row = down_.first_output(y) * (are_inputs ? down_.stride : 1);
        for (int64_t x = 0; x < tiles_across; ++x, ++tile) {
          const float* first =
              staged.at(image, row, across_.first_output(x) * (are_inputs ? across_.stride : 1));
          (across_.transforms->*transform)(
              {first, across_.dilation * staged.column_stride, down_.dilation * staged.row_stride},
              {buffer, kSliceChannels, buffer_row}, are_inputs ? down_.inputs() : down_.outputs,
              staged.channels);
          (down_.transforms->*transform)(
              {buffer, buffer_row, kSliceChannels},
              {points.at(0, tile), across_.points() * points.line_stride, points.line_stride},
              across_.points(), staged.channels);
        }
      }
    }
  }

  Task task_;
  TiledAxis down_;
  TiledAxis across_;
  int points_;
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
  for (const auto& down : winograd::tilings_for(*task.simd, layer.geometry.height)) {
    for (const auto& across : winograd::tilings_for(*task.simd, layer.geometry.width)) {
      auto sums = std::make_unique<winograd::WinogradSums>(task, down, across);
      if (sums->scratch_bytes() <= kMostScratchBytes) offers.push_back(std::move(sums));
    }
  }
  return offers;
}

}  // namespace transom::cpu
