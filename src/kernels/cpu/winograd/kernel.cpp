// Winograd's minimal filtering. A block's tiles go through the input transform, one matrix product
// for each point, and the output transform, while they are in cache.

#include <fmt/format.h>

#include "geometry/windows.hpp"
#include "kernels/cpu/conv/costs.hpp"
#include "kernels/cpu/conv/staging.hpp"
#include "kernels/cpu/winograd/guard.hpp"
#include "kernels/cpu/winograd/weights.hpp"
#include "runtime/parallel.hpp"

namespace transom::cpu {
namespace winograd {
namespace {

class Winograd final : public BlockKernel {
 public:
  Winograd(const Task& task, const TiledAxis& down, const TiledAxis& across)
      : BlockKernel(task, Panels::units_of(task)),
        down_(down),
        across_(across),
        points_(down.points() * across.points()),
        inputs_(correlation().group_inputs()),
        weights_(task, points_) {}

  std::string name() const override {
    return fmt::format("winograd F({}x{},{}x{})", down_.outputs, across_.outputs, down_.taps,
                       across_.taps);
  }

  BlockSize granule() const override { return {1, down_.granule(), across_.granule(), 1}; }

  double cycles(const BlockSize& size) const override {
    // For each vector that a transform reads or writes; for each tile's tables and guard.
    constexpr double kTransformCycles = 1.3;
    constexpr double kTileCyclesPerPoint = 13;
    const int64_t tiles = tile_count(size);
    const int64_t groups = units().most_groups(size.units);
    const auto input_vectors = static_cast<double>(groups * ceil_div(inputs_, lanes()));
    const auto output_vectors =
        static_cast<double>(ceil_div(units().most_channels(size.units), lanes()));
    const double output_moves =
        points_ + down_.outputs * (2.0 * across_.points() + across_.outputs);
    const double tile =
        kTransformCycles * (input_vectors * 4 * points_ + output_vectors * output_moves) +
        kTileCyclesPerPoint * points_ * groups;
    const double pixel =
        1.5 * input_vectors + 6 +
        (task().memory_order == Layout::nchw ? cost::kTranspose * groups * inputs_ : 0);
    return weights_.transformed.cycles(tiles, 1, size.units) + tile * tiles +
           pixel * pixel_count(size) + channels_last_result_cycles(size);
  }

  double packing_cycles() const override {
    const Panels& transformed = weights_.transformed;
    return BlockKernel::packing_cycles() +
           transformed.floats() * cost::weight_write(transformed.layer_bytes());
  }

  int64_t scratch_bytes(const BlockSize& size) const override {
    Arena counter;
    lay_out(size, counter);
    return counter.used();
  }

  void share_weights(const BlockKernel& packed) override {
    zeros_.resize(inputs_);
    weights_ = static_cast<const Winograd&>(packed).weights_;
  }

  void pack(const Correlation& source) override {
    zeros_.resize(inputs_);
    Task packing = task();
    packing.correlation = source;
    weights_.pack(packing, down_, across_, threads_for(packing_cycles()));
  }

  ImageView<float> compute(const Block& block, const ImageView<const float>& input,
                           const ImageView<float>& destination, Arena& arena) const override {
    const Scratch scratch = lay_out(block.size(), arena);
    const ImageView<float> result = channels_last_result(destination, scratch.result);
    const int64_t first_channel = units().channels(block.units).begin;
    list_tiles(block.size(), scratch);
    for (Range own{0, block.units.begin}; own.end < block.units.end;) {
      const int64_t group = units().group_of(own.end);
      own = {own.end, std::min((group + 1) * units().per_group(), block.units.end)};
      const Range channels = units().channels(own);
      const Pass pass{down_,
                      across_,
                      {scratch.tiles, scratch.tiles + tile_count(block.size())},
                      scratch.pixels,
                      across_.span(result.columns),
                      group,
                      own,
                      bias() + channels.begin,
                      scratch.products,
                      crop(result, {0, result.images}, {0, result.rows}, {0, result.columns},
                           {channels.begin - first_channel, channels.end - first_channel})};
      list_pixels(block, group, input, scratch);
      scratch.guard.measure(pass, pixel_count(block.size()));
      transform_inputs(pass, scratch);
      multiply(pass, scratch);
      transform_outputs(pass, scratch);
      scratch.guard.repair(pass);
    }
    return result;
  }

 private:
  struct Scratch {
    /// Transformed inputs and their products, by point, tile and channel.
    Grid<float> inputs;
    Grid<float> products;
    int64_t* input_offsets;
    int64_t* product_offsets;
    Tile* tiles;
    const float** pixels;
    float* buffer;
    float* staged;
    float* result;
    float* overhang;  ///< Takes the outputs beyond the block.
    Guard guard;
  };

  int64_t tile_count(const BlockSize& size) const {
    return size.images * down_.tiles(size.rows) * across_.tiles(size.columns);
  }
  int64_t pixel_count(const BlockSize& size) const {
    return size.images * down_.span(size.rows) * across_.span(size.columns);
  }

  Scratch lay_out(const BlockSize& size, Arena& arena) const {
    const int64_t tiles = tile_count(size);
    const int64_t pixels = pixel_count(size);
    const int64_t outputs = std::min(size.units * units().width(), correlation().group_outputs());
    const auto by_point = [&](int64_t channels) {
      const int64_t pitch = round_up(channels, lanes());
      // An odd number of cache lines spreads the points of a tile over the cache's sets.
      const int64_t point = round_up(tiles * pitch, 32) + 16;
      return Grid<float>{arena.take<float>(points_ * point), pitch, point};
    };
    return {by_point(inputs_),
            by_point(outputs),
            arena.take<int64_t>(tiles),
            arena.take<int64_t>(tiles),
            arena.take<Tile>(tiles),
            arena.take<const float*>(pixels),
            arena.take<float>(points_ * kBufferChannels),
            arena.take<float>(pixels * pixel_pitch(inputs_)),
            take_result(size, arena),
            arena.take<float>(outputs),
            Guard(task(), weights_, tiles, pixels, outputs, arena)};
  }

  void list_tiles(const BlockSize& size, const Scratch& scratch) const {
    const int64_t rows = down_.span(size.rows);
    const int64_t columns = across_.span(size.columns);
    const int64_t tiles_down = down_.tiles(size.rows);
    const int64_t tiles_across = across_.tiles(size.columns);
    int64_t index = 0;
    for (int64_t image = 0; image < size.images; ++image) {
      for (int64_t y = 0; y < tiles_down; ++y) {
        const int64_t row = down_.first_output(y);
        for (int64_t x = 0; x < tiles_across; ++x, ++index) {
          const int64_t column = across_.first_output(x);
          scratch.tiles[index] = {
              image, row, column,
              (image * rows + row * down_.stride) * columns + column * across_.stride};
          scratch.input_offsets[index] = index * scratch.inputs.element_stride;
          scratch.product_offsets[index] = index * scratch.products.element_stride;
        }
      }
    }
  }

  void list_pixels(const Block& block, int64_t group, const ImageView<const float>& input,
                   const Scratch& scratch) const {
    ImageView<const float> source = crop(input, block.images, {0, input.rows}, {0, input.columns},
                                         {group * inputs_, (group + 1) * inputs_});
    const int64_t rows = down_.span(block.rows.size());
    const int64_t columns = across_.span(block.columns.size());
    int64_t top = geometry().height.position(block.rows.begin, 0);
    int64_t left = geometry().width.position(block.columns.begin, 0);
    const PadMode mode = geometry().pad_mode;
    if (!has_consecutive_channels(source)) {
      const ImageView<float> staged =
          channels_last_view(scratch.staged, source.images, rows, columns, inputs_);
      copy_padded(simd().passes, source, {top, 1}, {left, 1}, mode, staged);
      source = staged;
      top = left = 0;
    }
    const float** pixel = scratch.pixels;
    for (int64_t image = 0; image < source.images; ++image) {
      for (int64_t y = 0; y < rows; ++y) {
        const int64_t row = padded_source(top + y, source.rows, mode);
        for (int64_t x = 0; x < columns; ++x) {
          const int64_t column = padded_source(left + x, source.columns, mode);
          *pixel++ = row == kZeroPadding || column == kZeroPadding ? zeros_.data()
                                                                   : source.at(image, row, column);
        }
      }
    }
  }

  /// Calls `body(first, count)` on pieces that fit the buffer, none shorter than it has to be.
  template <class Body>
  void for_each_buffer(int64_t channels, const Body& body) const {
    for (int64_t first = 0; first < channels; first += kBufferChannels) {
      const int64_t start = std::max<int64_t>(std::min(first, channels - lanes()), 0);
      body(start, std::min(kBufferChannels, channels - start));
    }
  }

  void transform_inputs(const Pass& pass, const Scratch& scratch) const {
    const int64_t point_stride = scratch.inputs.line_stride;
    const int64_t pitch = std::min(kBufferChannels, scratch.inputs.element_stride);
    const int64_t buffer_row = across_.points() * pitch;
    for (int64_t tile = 0; tile < std::ssize(pass.tiles); ++tile) {
      const float* const* pixels = scratch.pixels + scratch.tiles[tile].first_pixel;
      float* points = scratch.inputs.data + scratch.input_offsets[tile];
      for_each_buffer(inputs_, [&](int64_t first, int64_t count) {
        across_.transforms->gather_input(
            {pixels, across_.dilation, down_.dilation * pass.pixel_columns, first},
            {scratch.buffer, pitch, buffer_row}, down_.inputs(), count);
        down_.transforms->input({scratch.buffer, buffer_row, pitch},
                                {points + first, across_.points() * point_stride, point_stride},
                                across_.points(), count);
      });
    }
  }

  void multiply(const Pass& pass, const Scratch& scratch) const {
    static constexpr int64_t kOneRun = 0;
    PixelProduct product{.pixels = std::ssize(pass.tiles),
                         .input_offsets = scratch.input_offsets,
                         .run_offsets = &kOneRun,
                         .runs = 1,
                         .run_length = inputs_,
                         .output_offsets = scratch.product_offsets};
    for (int point = 0; point < points_; ++point) {
      product.input = scratch.inputs.at(point, 0);
      product.output = scratch.products.at(point, 0);
      for (int64_t unit = pass.units.begin; unit < pass.units.end; ++unit) {
        weights_.transformed.multiply_padded(product, unit, point);
        product.output += units().width();
      }
    }
  }

  void transform_outputs(const Pass& pass, const Scratch& scratch) const {
    const int64_t point_stride = scratch.products.line_stride;
    const int64_t pitch = std::min(kBufferChannels, scratch.products.element_stride);
    const int64_t buffer_row = across_.points() * pitch;
    for (int64_t tile = 0; tile < std::ssize(pass.tiles); ++tile) {
      float* outputs[kMostOutputs * kMostOutputs];
      pass.for_each_output([&](int index, int y, int x) {
        float* output = pass.output(pass.tiles[tile], y, x);
        outputs[index] = output != nullptr ? output : scratch.overhang;
      });
      const float* points = scratch.products.data + scratch.product_offsets[tile];
      for_each_buffer(pass.result.channels, [&](int64_t first, int64_t count) {
        down_.transforms->output({points + first, across_.points() * point_stride, point_stride},
                                 {scratch.buffer, buffer_row, pitch}, across_.points(), count);
        across_.transforms->scatter_output({scratch.buffer, pitch, buffer_row},
                                           {outputs, 1, across_.outputs, first}, down_.outputs,
                                           count, pass.bias + first);
      });
    }
  }

  TiledAxis down_;
  TiledAxis across_;
  int points_;
  int64_t inputs_;
  Weights weights_;
  std::vector<float> zeros_;
};

}  // namespace
}  // namespace winograd

Offer offer_winograd(const Task& task) {
  const Correlation& correlation = task.correlation;
  if (correlation.group_inputs() < task.simd->tiles.lanes) {
    return Offer::refuse("a group's input channels do not fill a vector");
  }
  if (correlation.taps() == 1) return Offer::refuse("a 1x1 filter leaves nothing to save");

  Offer offer = Offer::refuse("no tile is compiled for this filter size, stride and dilation");
  for (const auto& down : winograd::tilings_for(*task.simd, correlation.geometry.height)) {
    for (const auto& across : winograd::tilings_for(*task.simd, correlation.geometry.width)) {
      auto kernel = std::make_unique<winograd::Winograd>(task, down, across);
      // A fused pooling can double the granule along each axis.
      if (kernel->scratch_bytes(kernel->granule()) > kMostScratchBytes / 2) {
        offer.refusal = "its smallest block would need too much scratch memory";
      } else {
        offer.kernels.push_back(std::move(kernel));
      }
    }
  }
  return offer;
}

}  // namespace transom::cpu
