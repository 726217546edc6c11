// One filter for each channel, or groups that fit a vector, with channels in the lanes. The work is
// bound by memory, so zero padding is left to the kernel and the input is read where it lies.

#include "kernels/cpu/conv/depthwise.hpp"

#include "kernels/cpu/conv/costs.hpp"

namespace transom::cpu {
namespace {

class Depthwise final : public FloatKernel {
 public:
  explicit Depthwise(const Task& task)
      : FloatKernel(task, {1, task.correlation.geometry.out_channels, kUnitChannels}) {}

  std::string name() const override { return "depthwise"; }

  double cycles(const BlockSize& size) const override {
    const int64_t channels = units().most_channels(size.units);
    const auto vectors =
        static_cast<double>(channels < lanes() ? channels : ceil_div(channels, lanes()));
    // Each pixel is a separate stretch of memory unless the block has all the channels.
    const double stretch = size.units < units().count() ? cost::kRow / 8 : 0;
    // In groups that are part of a vector, each vector of inputs is also shuffled.
    const int64_t group = correlation().group_inputs();
    const double term = group == 1 || group == lanes() ? 0.7 : 1;
    const double pixel =
        vectors * (std::max(term, cost::multiply_add(lanes())) * correlation().terms() + 2) +
        stretch + 3;
    // Each row of the filter is a stream of its own, and both ends of a row take the slower tile.
    const double row = pixel * (size.columns + 4) +
                       cost::kRow * geometry().depth.kernel * geometry().height.kernel;
    return row * size.images * size.rows +
           (reads_in_place(task().memory_order == Layout::nhwc)
                ? 0
                : staging_cycles(task(), size, channels)) +
           channels_last_result_cycles(size);
  }

  int64_t scratch_bytes(const BlockSize& size) const override {
    Arena counter;
    take_staged(size, counter);
    take_result(size, counter);
    return counter.used();
  }

  void share_weights(const BlockKernel& packed) override {
    weights_ = static_cast<const Depthwise&>(packed).weights_;
  }

  void pack(const Correlation& source) override {
    const int64_t channels = geometry().out_channels;
    const int64_t inputs = correlation().group_inputs();
    const Axis& width = geometry().width;
    weights_ = Tensor::empty({correlation().terms(), channels});
    // One output of every group at a time.
    for (int64_t plane = 0; plane < geometry().depth.kernel; ++plane) {
      float* packed = weights_.data<float>() + plane * source.plane_taps() * inputs * channels;
      for (int64_t output = 0; output < inputs; ++output) {
        ImageView<const float> filters =
            source.filters(0, {output, output + geometry().groups}, plane);
        filters.image_stride = source.weights.group_stride;
        simd().passes.copy(
            filters, {packed + output, geometry().groups, filters.rows, filters.columns, inputs,
                      inputs, inputs * width.kernel * channels, channels, width.kernel * channels});
      }
    }
  }

  ImageView<float> compute(const Block& block, const Source& input,
                           const ImageView<float>& destination, Arena& scratch) const override {
    return run(block, input, nullptr, destination, scratch);
  }

  bool compute_fused(const Block& block, const Source& input,
                     const ImageView<const float>& residual, const Bounds& bounds,
                     const ImageView<float>& destination, Arena& scratch) const override {
    if (residual.data != nullptr || !has_consecutive_channels(destination)) return false;
    run(block, input, &bounds, destination, scratch);
    return true;
  }

  bool compute_narrow(const Block& block, const Source& input,
                      const ImageView<std::byte>& destination) const override {
    const int64_t bytes = size_of(input.dtype);
    if (!reads_in_place(input.bytes.channel_stride == bytes) ||
        destination.channel_stride != bytes ||
        !takes_narrow_types(geometry().width, correlation().group_inputs(), destination.channels,
                            lanes()))
      return false;
    simd().depthwise(product_of(block, input, destination));
    return true;
  }

 private:
  static constexpr int64_t kUnitChannels = 32;  // Two cache lines, which are fetched as a pair.

  ImageView<float> run(const Block& block, const Source& input, const Bounds* bounds,
                       const ImageView<float>& destination, Arena& scratch) const {
    const Range channels = units().channels(block.units);
    float* staged = take_staged(block.size(), scratch);
    const ImageView<float> result =
        channels_last_result(destination, take_result(block.size(), scratch));
    DepthwiseProduct product = product_of(block, input, view_as<std::byte>(result));
    product.bounds = bounds;
    if (!reads_in_place(input.holds_pixels_of<float>()))
      read_windows(stage_windows(task(), block, channels, input, staged), product);
    simd().depthwise(product);
    return result;
  }

  DepthwiseProduct product_of(const Block& block, const Source& input,
                              const ImageView<std::byte>& output) const {
    return depthwise_product(*this, block, input, output, weights_.data<const float>(), bias());
  }

  bool reads_in_place(bool consecutive_channels) const {
    return consecutive_channels && geometry().pad_mode == PadMode::zeros;
  }

  float* take_staged(const BlockSize& size, Arena& scratch) const {
    return scratch.take<float>(staged_pixels(geometry(), size) *
                               pixel_pitch(units().most_channels(size.units)));
  }

  Tensor weights_;
};

}  // namespace

DepthwiseProduct depthwise_product(const BlockKernel& kernel, const Block& block,
                                   const Source& input, const ImageView<std::byte>& output,
                                   const float* weights, const float* bias) {
  const ConvGeometry& g = kernel.correlation().geometry;
  const Range channels = kernel.units().channels(block.units);
  const auto from_block = [](Axis axis, Range outputs) {
    axis.pad_before = -axis.position(outputs.begin, 0);
    return axis;
  };
  return {.input = input.channels(channels).bytes,
          .output = output,
          .depth = from_block(g.depth, block.images),
          .height = from_block(g.height, block.rows),
          .width = from_block(g.width, block.columns),
          .group_channels = static_cast<int>(kernel.correlation().group_inputs()),
          .weights = weights + channels.begin,
          .tap_stride = g.out_channels,
          .bias = bias + channels.begin,
          .dtype = input.dtype};
}

void read_windows(const Windows& windows, DepthwiseProduct& product) {
  product.input = view_as<const std::byte>(windows.view);
  product.depth = windows.depth;
  product.height = windows.height;
  product.width = windows.width;
  product.dtype = DType::float32;
}

const char* depthwise_refusal(const Task& task) {
  const Correlation& layer = task.correlation;
  const int64_t inputs = layer.group_inputs();
  if (layer.group_outputs() != inputs || task.simd->tiles.lanes % inputs != 0)
    return "a group's inputs and outputs are not the same part of a vector";
  if (inputs > 1 && !takes_groups(layer.geometry.width))
    return "no kernel for groups is compiled for this width and stride";
  return layer.terms() > kLongestLaneSum ? "its sums would be too long" : nullptr;
}

Offer offer_depthwise(const Task& task) {
  const char* refusal = depthwise_refusal(task);
  return refusal != nullptr ? Offer::refuse(refusal) : Offer::of<Depthwise>(task);
}

}  // namespace transom::cpu
