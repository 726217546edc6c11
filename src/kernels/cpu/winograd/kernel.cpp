// Winograd's minimal filtering. A block's tiles go through the input transform, one matrix product
// for each point, and the output transform, while they are in cache. The planes of a 3-D filter and
// the segments of a long one are summed in those products, so they share the transforms.

#include <fmt/format.h>

#include "geometry/windows.hpp"
#include "kernels/cpu/conv/costs.hpp"
#include "kernels/cpu/conv/staging.hpp"
#include "kernels/cpu/winograd/guard.hpp"
#include "kernels/cpu/winograd/transforms.hpp"
#include "kernels/cpu/winograd/weights.hpp"
#include "runtime/parallel.hpp"

namespace transom::cpu {
namespace winograd {
namespace {

class Winograd final : public FloatKernel {
 public:
  Winograd(const Task& task, const TiledAxis& down, const TiledAxis& across)
      : FloatKernel(task, Panels::even_units_of(task)),
        down_(down),
        across_(across),
        points_(down.points() * across.points()),
        inputs_(correlation().group_inputs()),
        runs_(geometry().depth.kernel * across.segments),
        weights_(task, units(), points_, runs_) {}

  std::string name() const override {
    return fmt::format("winograd F({}x{},{}x{})", down_.outputs, across_.outputs, down_.taps,
                       across_.taps);
  }

  BlockSize granule() const override { return {1, down_.granule(), across_.granule(), 1}; }

  double cycles(const BlockSize& size) const override {
    // For each vector that a transform reads or writes. One of 512 bits is a whole cache line.
    // A strided tile has so many of those that its points do not stay in the first-level cache.
    const bool is_strided = down_.stride * across_.stride > 1;
    // A flat one moves fewer, but most of them come from the outer caches or go there.
    const double move = (lanes() <= 8 ? 1.3
                         : is_strided ? 5
                                      : 2.4) *
                        (is_flat() && !is_strided ? 2 : 1);
    // For each tile's tables and guard.
    constexpr double kTileCyclesPerPoint = 16;
    const int64_t tiles = tile_count(size);
    const int64_t groups = units().most_groups(size.units);
    const auto input_vectors = static_cast<double>(groups * ceil_div(inputs_, lanes()));
    const auto output_vectors =
        static_cast<double>(ceil_div(units().most_channels(size.units), lanes()));
    // A tile of one row takes one pass each way, and any other two.
    const double input_moves = (is_flat() ? 2.5 : 4) * points_;
    const double output_moves =
        points_ + down_.outputs * ((is_flat() ? 0.5 : 2.0) * across_.points() + across_.outputs);
    const double transforms = move * (input_vectors * input_moves * input_tile_count(size) +
                                      output_vectors * output_moves * tiles) +
                              kTileCyclesPerPoint * points_ * groups * tiles;
    const double pixel =
        1.5 * input_vectors + 6 +
        (task().memory_order == Layout::nchw ? cost::kTranspose * groups * inputs_ : 0);
    // Without this, blocks of a volume would be thin columns through all its planes.
    const double rows =
        cost::kRow * (input_images(size) * down_.span(size.rows) + size.images * size.rows);
    return rows +
           cost::overlapped(weights_.transformed.tile_cycles(tiles, runs_, size.units),
                            weights_.transformed.fetch_cycles(size.units)) +
           transforms + pixel * pixel_count(size) + channels_last_result_cycles(size);
  }

  double packing_cycles() const override {
    const Panels& transformed = weights_.transformed;
    // Measured in training steps, where the same warm memory is written again and again.
    constexpr double kRewriteCycles = 1;
    return BlockKernel::packing_cycles() +
           transformed.floats() * (task().surroundings.spare_memory != nullptr
                                       ? kRewriteCycles
                                       : cost::weight_write(transformed.layer_bytes()));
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

  ImageView<float> compute(const Block& block, const Source& input,
                           const ImageView<float>& destination, Arena& arena) const override {
    const Scratch scratch = lay_out(block.size(), arena);
    const ImageView<float> result = channels_last_result(destination, scratch.result);
    const int64_t first_channel = units().channels(block.units).begin;
    list_tiles(block.size(), scratch);
    const Range groups = units().groups(block.units);
    for (int64_t group = groups.begin; group < groups.end; ++group) {
      const Range own = units().in_group(block.units, group);
      const Range channels = units().channels(own);
      const Pass pass{down_,
                      across_,
                      {scratch.tiles, scratch.tiles + tile_count(block.size())},
                      scratch.pixels,
                      down_.span(result.rows),
                      across_.span(result.columns),
                      staged_axis(geometry().depth, result.images),
                      group,
                      own,
                      bias() + channels.begin,
                      scratch.products,
                      crop(result, {0, result.images}, {0, result.rows}, {0, result.columns},
                           {channels.begin - first_channel, channels.end - first_channel})};
      list_pixels(block, group, input, scratch);
      scratch.guard.measure(pass);
      if (is_flat()) {
        transform_flat_inputs(pass, inputs_, scratch.inputs);
        multiply(pass, scratch);
        transform_flat_outputs(pass, scratch.overhang);
      } else {
        transform_inputs(pass, inputs_, lanes(), scratch.buffer, scratch.inputs);
        multiply(pass, scratch);
        transform_outputs(pass, lanes(), scratch.buffer, scratch.overhang);
      }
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
    int64_t* run_offsets;
    Tile* tiles;
    const float** pixels;
    float* buffer;
    float* staged;
    float* result;
    float* overhang;  ///< Takes the outputs beyond the block.
    Guard guard;
  };

  bool is_flat() const { return down_.points() == 1; }
  int64_t tile_count(const BlockSize& size) const {
    return size.images * down_.tiles(size.rows) * across_.tiles(size.columns);
  }
  int64_t input_images(const BlockSize& size) const {
    return staged_axis(geometry().depth, size.images).input;
  }
  int64_t input_tile_count(const BlockSize& size) const {
    return input_images(size) * down_.tiles(size.rows) * across_.input_tiles(size.columns);
  }
  int64_t pixel_count(const BlockSize& size) const {
    return input_images(size) * down_.span(size.rows) * across_.span(size.columns);
  }

  Scratch lay_out(const BlockSize& size, Arena& arena) const {
    const int64_t tiles = tile_count(size);
    const int64_t pixels = pixel_count(size);
    const int64_t outputs = std::min(size.units * units().width(), correlation().group_outputs());
    const int64_t input_pitch = round_up(inputs_, lanes());
    const int64_t output_pitch = round_up(outputs, lanes());
    // An odd number of cache lines spreads the points of a tile over the cache's sets.
    const int64_t point =
        round_up(std::max(input_tile_count(size) * input_pitch, tiles * output_pitch), 32) + 16;
    // A point's products replace the inputs of the point before, which are still in cache.
    float* points = arena.take<float>((points_ + 1) * point);
    return {{points != nullptr ? points + point : nullptr, input_pitch, point},
            {points, output_pitch, point},
            arena.take<int64_t>(tiles),
            arena.take<int64_t>(tiles),
            arena.take<int64_t>(runs_),
            arena.take<Tile>(tiles),
            arena.take<const float*>(pixels),
            arena.take<float>(kBufferFloats),
            arena.take<float>(pixels * pixel_pitch(inputs_)),
            take_result(size, arena),
            arena.take<float>(outputs),
            Guard(task(), weights_, tiles, pixels, across_.span(size.columns), outputs, arena)};
  }

  void list_tiles(const BlockSize& size, const Scratch& scratch) const {
    const int64_t rows = down_.span(size.rows);
    const int64_t columns = across_.span(size.columns);
    const int64_t tiles_down = down_.tiles(size.rows);
    const int64_t tiles_across = across_.tiles(size.columns);
    const int64_t input_tiles_across = across_.input_tiles(size.columns);
    const Axis depth = staged_axis(geometry().depth, size.images);
    const int64_t pitch = scratch.inputs.element_stride;
    for (int64_t run = 0; run < runs_; ++run) {
      scratch.run_offsets[run] =
          pitch * (across_.is_long ? (runs_ - 1 - run) * across_.dilation
                                   : run * depth.dilation * tiles_down * input_tiles_across);
    }
    int64_t index = 0;
    for (int64_t image = 0; image < size.images; ++image) {
      const int64_t first_image = image * depth.stride;
      for (int64_t y = 0; y < tiles_down; ++y) {
        const int64_t row = down_.first_output(y);
        for (int64_t x = 0; x < tiles_across; ++x, ++index) {
          const int64_t column = across_.first_output(x);
          scratch.tiles[index] = {
              image, row, column,
              (first_image * rows + row * down_.stride) * columns + column * across_.stride};
          scratch.input_offsets[index] =
              ((first_image * tiles_down + y) * input_tiles_across + x) * pitch;
          scratch.product_offsets[index] = index * scratch.products.element_stride;
        }
      }
    }
  }

  void list_pixels(const Block& block, int64_t group, const Source& input,
                   const Scratch& scratch) const {
    const Source source = input.channels({group * inputs_, (group + 1) * inputs_});
    const int64_t rows = down_.span(block.rows.size());
    const int64_t columns = across_.span(block.columns.size());
    const Positions down{geometry().height.position(block.rows.begin, 0), 1};
    const Positions across{geometry().width.position(block.columns.begin, 0), 1};
    for_each_staged_piece(geometry().depth, block.images, [&](Positions back, Range images) {
      const int64_t first = images.begin * rows * columns;
      const ImageView<float> staged = channels_last_view(
          scratch.staged + first * pixel_pitch(inputs_), images.size(), rows, columns, inputs_);
      if (source.holds_pixels_of<float>())
        return list_addresses(view_as<const float>(source.bytes), back, down.first, across.first,
                              staged, scratch.pixels + first);
      copy_padded(simd(), source, back, down, across, geometry().pad_mode, staged);
      list_addresses(staged, {0, 1}, 0, 0, staged, scratch.pixels + first);
    });
  }

  /// Lists the addresses of as many pixels of the padded `source` as `size` has.
  void list_addresses(const ImageView<const float>& source, Positions images, int64_t top,
                      int64_t left, const ImageView<float>& size, const float** pixels) const {
    const PadMode mode = geometry().pad_mode;
    const int64_t columns = size.columns;
    const Range inside{std::clamp<int64_t>(-left, 0, columns),
                       std::clamp<int64_t>(source.columns - left, 0, columns)};
    for (int64_t z = 0; z < size.images; ++z) {
      const int64_t image = padded_source(images.first + z * images.step, source.images, mode);
      for (int64_t y = 0; y < size.rows; ++y, pixels += columns) {
        const int64_t row = padded_source(top + y, source.rows, mode);
        if (image == kZeroPadding || row == kZeroPadding) {
          std::fill_n(pixels, columns, zeros_.data());
          continue;
        }
        const float* start = source.at(image, row, 0);
        const int64_t step = source.column_stride;
        for (int64_t x = inside.begin; x < inside.end; ++x) pixels[x] = start + (left + x) * step;
        for (const Range padding : {Range{0, inside.begin}, Range{inside.end, columns}}) {
          for (int64_t x = padding.begin; x < padding.end; ++x) {
            const int64_t column = padded_source(left + x, source.columns, mode);
            pixels[x] = column == kZeroPadding ? zeros_.data() : start + column * step;
          }
        }
      }
    }
  }

  void multiply(const Pass& pass, const Scratch& scratch) const {
    // The point at infinity takes only a tile's last tap, which no segment but the last one has.
    const int64_t last_runs = across_.is_long ? 1 : runs_;
    weights_.transformed.multiply_each({.pixels = std::ssize(pass.tiles),
                                        .input = scratch.inputs.data,
                                        .input_offsets = scratch.input_offsets,
                                        .run_offsets = scratch.run_offsets,
                                        .runs = runs_,
                                        .run_length = inputs_,
                                        .output = scratch.products.data,
                                        .output_offsets = scratch.product_offsets},
                                       pass.units, scratch.inputs.line_stride,
                                       scratch.products.line_stride, last_runs);
  }

  TiledAxis down_;
  TiledAxis across_;
  int points_;
  int64_t inputs_;
  int64_t runs_;
  Weights weights_;
  std::vector<float> zeros_;
};

/// The error of a sum grows with its length, and a noisy tile has less to spare.
bool is_accurate(const TiledAxis& across, int64_t inputs) {
  constexpr int64_t kLongestNoisySum = 1024;
  return relative_noise(across) == 1 || across.segments * inputs <= kLongestNoisySum;
}

}  // namespace
}  // namespace winograd

Offer offer_winograd(const Task& task) {
  const Correlation& correlation = task.correlation;
  if (correlation.group_inputs() < task.simd->tiles.lanes) {
    return Offer::refuse("a group's input channels do not fill a vector");
  }
  if (correlation.plane_taps() == 1) return Offer::refuse("a 1x1 filter leaves nothing to save");

  Offer offer = Offer::refuse("no tile is compiled for this filter size, stride and dilation");
  const bool is_one_row = correlation.taps() == correlation.geometry.width.kernel;
  for (const auto& down : winograd::tilings_for(*task.simd, correlation.geometry.height)) {
    for (const auto& across :
         winograd::tilings_for(*task.simd, correlation.geometry.width, is_one_row)) {
      if (!winograd::is_accurate(across, correlation.group_inputs())) continue;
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
