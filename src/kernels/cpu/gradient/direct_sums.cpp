// Weight gradients by direct sums. The tile kernel runs with its roles exchanged: its "pixels" are
// taps of input channels, its runs step through a block's pixels, and its "weights" are gradients.

#include "kernels/cpu/conv/costs.hpp"
#include "kernels/cpu/conv/staging.hpp"
#include "kernels/cpu/gradient/weight_sums.hpp"

namespace transom::cpu {
namespace {

// A slice's sums, and a block's staged inputs and gradients: together they fit the second-level
// cache.
constexpr int64_t kSumFloats = 36 << 10;
constexpr int64_t kStagedFloats = 48 << 10;

/// The staging that both kinds of sum share.
class StagedSums : public WeightSums {
 public:
  StagedSums(const Task& task, int64_t inputs, int64_t outputs, int64_t rows)
      : task_(task), rows_(rows), sizes_{inputs, outputs} {
    const int64_t spread = staged_pixels(geometry(), {1, 8, 8}) / 64;  // Inputs for each output.
    // Longer sums would lose accuracy, and shorter ones are mostly overhead.
    const int64_t pixels =
        std::clamp<int64_t>(kStagedFloats / (spread * inputs + outputs), 32, 1024);
    sizes_.block = block_of_about(pixels, geometry(), {});
  }

  Sizes sizes() const final { return sizes_; }
  double finish_cycles() const final { return cost::kTranspose * rows_ * sizes_.outputs; }
  int64_t scratch_bytes() const final {
    Arena counter;
    lay_out(counter);
    return counter.used();
  }

 protected:
  struct Scratch {
    float* sums;
    float* inputs;
    float* gradients;
    int64_t* input_offsets;
    int64_t* sum_offsets;
    int64_t* run_offsets;
  };

  const ConvGeometry& geometry() const { return task_.correlation.geometry; }
  const Simd& simd() const { return *task_.simd; }
  int64_t taps() const { return task_.correlation.taps(); }
  int64_t pitch() const { return stepping_pitch(sizes_.outputs); }

  Scratch lay_out(Arena& arena) const {
    const BlockSize& block = sizes_.block;
    return {arena.take<float>(rows_ * pitch()),
            arena.take<float>(staged_pixels(geometry(), block) * pixel_pitch(sizes_.inputs)),
            arena.take<float>(block.pixels() * pitch()),
            arena.take<int64_t>(rows_),
            arena.take<int64_t>(rows_),
            arena.take<int64_t>(block.images * block.rows)};
  }

  Windows stage_inputs(const Operands& operands, const Block& block, Range channels,
                       const Scratch& scratch) const {
    return copy_windows(task_, block, channels, operands.input[block.stack], scratch.inputs);
  }

  ImageView<float> stage_gradients(const Operands& operands, const Block& block, Range channels,
                                   const Scratch& scratch) const {
    const BlockSize size = block.size();
    const ImageView<float> staged = channels_last_view(scratch.gradients, size.images, size.rows,
                                                       size.columns, channels.size(), pitch());
    simd().passes.copy(
        crop(operands.gradient[block.stack], block.images, block.rows, block.columns, channels),
        staged);
    return staged;
  }

 private:
  Task task_;
  int64_t rows_;  ///< Of the sums, each as long as the slice's outputs.
  Sizes sizes_;
};

class DirectSums final : public StagedSums {
 public:
  DirectSums(const Task& task, int64_t inputs, int64_t outputs)
      : StagedSums(task, inputs, outputs, inputs * task.correlation.taps()) {}

  double block_cycles() const override {
    const Sizes size = sizes();
    const int lanes = simd().tiles.lanes;
    return size.block.pixels() *
           (cost::multiply_add(lanes) * size.inputs * taps() * ceil_div(size.outputs, lanes) +
            cost::kCopy * (size.inputs + size.outputs));
  }

  void add(const Operands& operands, const Block& block, const ChannelSlice& slice, bool first,
           Arena arena) const override {
    const Scratch scratch = lay_out(arena);
    const Windows windows = stage_inputs(operands, block, slice.inputs, scratch);
    const ImageView<float> gradients = stage_gradients(operands, block, slice.outputs, scratch);
    const ImageView<const float>& view = windows.view;
    PixelProduct product{.pixels = list_taps(windows, scratch),
                         .input = view.data,
                         .input_offsets = scratch.input_offsets,
                         .run_offsets = scratch.run_offsets,
                         .run_length = gradients.columns,
                         .output_offsets = scratch.sum_offsets,

                         .input_step = windows.width.stride * view.column_stride,
                         .weight_step = pitch()};
    for (int64_t image = 0; image < gradients.images; ++image) {
      for (int64_t row = 0; row < gradients.rows; ++row) {
        scratch.run_offsets[product.runs++] = image * windows.depth.stride * view.image_stride +
                                              row * windows.height.stride * view.row_stride;
      }
    }
    if (taps() == 1) {
      // Only the pixels that are read were staged, so they are one run.
      product.run_length *= std::exchange(product.runs, 1);
      product.input_step = view.column_stride;
    }

    const TileKernels& tiles = simd().tiles;
    const int64_t padded = round_up(slice.outputs.size(), tiles.lanes);
    for (int64_t channel = 0; channel < padded; channel += tiles.panel_width) {
      product.weights = gradients.data + channel;
      product.channels = static_cast<int>(std::min<int64_t>(tiles.panel_width, padded - channel));
      product.output = scratch.sums + channel;
      product.addend = first ? nullptr : product.output;
      tiles.multiply_stepping(product);
    }
  }

  ImageView<const float> finish(const Operands& /*operands*/, const ChannelSlice& slice,
                                Arena arena) const override {
    const int64_t columns = geometry().width.kernel;
    return {lay_out(arena).sums,      slice.outputs.size(),
            geometry().height.kernel, columns,
            slice.inputs.size(),      1,
            columns * pitch(),        pitch(),
            taps() * pitch()};
  }

 private:
  /// A row of sums for each channel and tap, in PyTorch's order. Returns how many.
  int64_t list_taps(const Windows& windows, const Scratch& scratch) const {
    int64_t count = 0;
    for (int64_t channel = 0; channel < windows.view.channels; ++channel) {
      for (int64_t row = 0; row < windows.height.kernel; ++row) {
        for (int64_t tap = 0; tap < windows.width.kernel; ++tap, ++count) {
          scratch.input_offsets[count] = windows.tap_offset(0, row, tap) + channel;
          scratch.sum_offsets[count] = count * pitch();
        }
      }
    }
    return count;
  }
};

class DepthwiseSums final : public StagedSums {
 public:
  DepthwiseSums(const Task& task, int64_t channels)
      : StagedSums(task, channels, channels, task.correlation.taps()) {}

  double block_cycles() const override {
    return sizes().block.pixels() * sizes().outputs *
           (1.0 * taps() / simd().tiles.lanes + 2 * cost::kCopy);
  }

  void add(const Operands& operands, const Block& block, const ChannelSlice& slice, bool first,
           Arena arena) const override {
    const Scratch scratch = lay_out(arena);
    const Windows windows = stage_inputs(operands, block, slice.inputs, scratch);
    const ImageView<float> gradients = stage_gradients(operands, block, slice.outputs, scratch);
    if (first) std::fill_n(scratch.sums, taps() * pitch(), 0.0F);
    ImageView<const float> under_tap = windows.view;
    under_tap.image_stride *= windows.depth.stride;
    under_tap.row_stride *= windows.height.stride;
    under_tap.column_stride *= windows.width.stride;
    float* sums = scratch.sums;
    for (int64_t row = 0; row < windows.height.kernel; ++row) {
      for (int64_t tap = 0; tap < windows.width.kernel; ++tap, sums += pitch()) {
        under_tap.data = windows.view.data + windows.tap_offset(0, row, tap);
        simd().passes.add_channel_products(under_tap, gradients, sums);
      }
    }
  }

  ImageView<const float> finish(const Operands& /*operands*/, const ChannelSlice& slice,
                                Arena arena) const override {
    const int64_t columns = geometry().width.kernel;
    return {lay_out(arena).sums,
            slice.outputs.size(),
            geometry().height.kernel,
            columns,
            1,
            1,
            columns * pitch(),
            pitch(),
            1};
  }
};

}  // namespace

std::unique_ptr<WeightSums> direct_weight_sums(const Task& task) {
  const Correlation& layer = task.correlation;
  // Staging a channel is paid for by the other side's channels, so the slice is roughly square.
  const int64_t outputs = std::min<int64_t>(layer.group_outputs(), layer.taps() == 1 ? 128 : 64);
  const int64_t most_inputs = std::clamp<int64_t>(kSumFloats / (layer.taps() * outputs), 1, 256);
  const int64_t inputs =
      ceil_div(layer.group_inputs(), ceil_div(layer.group_inputs(), most_inputs));
  return std::make_unique<DirectSums>(task, inputs, outputs);
}

std::unique_ptr<WeightSums> depthwise_weight_sums(const Task& task) {
  // A slice that nearly fits takes the rest too, as a thin one would read a few bytes of each
  // pixel.
  const int64_t groups = task.correlation.geometry.groups;
  return std::make_unique<DepthwiseSums>(task, groups <= 128 ? groups : 64);
}

}  // namespace transom::cpu
