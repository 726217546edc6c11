#include "kernels/cpu/conv/block_kernel.hpp"

#include <fmt/format.h>

#include "kernels/cpu/conv/costs.hpp"
#include "kernels/cpu/conv/staging.hpp"

namespace transom::cpu {
namespace {

class BiasOnly final : public FloatKernel {
 public:
  explicit BiasOnly(const Task& task)
      : FloatKernel(task, {1, task.correlation.geometry.out_channels, kUnitChannels}) {}

  std::string name() const override { return "bias only"; }
  double cycles(const BlockSize& size) const override {
    return cost::kCopy * size.pixels() * units().most_channels(size.units);
  }
  int64_t scratch_bytes(const BlockSize& size) const override {
    Arena counter;
    take_result(size, counter);
    return counter.used();
  }
  void pack(const Correlation& /*source*/) override {}
  void share_weights(const BlockKernel& /*packed*/) override {}

  ImageView<float> compute(const Block& block, const Source& /*input*/,
                           const ImageView<float>& destination, Arena& scratch) const override {
    const ImageView<float> result =
        channels_last_result(destination, take_result(block.size(), scratch));
    simd().passes.copy({.data = bias() + units().channels(block.units).begin, .channel_stride = 1},
                       result);
    return result;
  }

 private:
  static constexpr int64_t kUnitChannels = 16;  // A cache line.
};

}  // namespace

std::string BlockKernel::packing_key() const {
  const ConvGeometry& g = geometry();
  return fmt::format("{} {} {} {} {}x{}x{} {}x{};", name(), lanes(), task().flush_denormals,
                     g.groups, g.depth.kernel, g.height.kernel, g.width.kernel, g.height.stride,
                     g.width.stride);
}

Range BlockKernel::input_rows(Range rows) const {
  // A granule reads all its inputs, even where its outputs lie beyond the image.
  const Axis& height = geometry().height;
  return {height.position(rows.begin, 0),
          height.position(round_up(rows.end, granule().rows) - 1, height.kernel - 1) + 1};
}

double BlockKernel::packing_cycles() const {
  return (cost::kTranspose + cost::kCopy) * correlation().terms() * geometry().out_channels;
}

float* FloatKernel::take_result(const BlockSize& size, Arena& scratch) const {
  return scratch.take<float>(size.pixels() * pixel_pitch(units().most_channels(size.units)));
}

ImageView<float> FloatKernel::channels_last_result(const ImageView<float>& destination,
                                                   float* scratch) {
  if (destination.data != nullptr && has_consecutive_channels(destination)) return destination;
  return channels_last_view(scratch, destination.images, destination.rows, destination.columns,
                            destination.channels);
}

double FloatKernel::channels_last_result_cycles(const BlockSize& size) const {
  if (task().memory_order == Layout::nhwc || geometry().out_channels == 1) return 0;
  const int64_t channels = units().most_channels(size.units);
  return (correlation().columns.step > 1 ? cost::kScalarMove : cost::reorder(channels)) *
         size.pixels() * channels;
}

double FloatKernel::weight_fetch_cycles(const BlockSize& size) const {
  const auto depth = static_cast<double>(correlation().terms());
  return depth * units().most_channels(size.units) *
         cost::weight_stream(depth * geometry().out_channels * task().phases * sizeof(float),
                             task().surroundings.weight_bytes);
}

std::unique_ptr<BlockKernel> make_bias_only(const Task& task) {
  return std::make_unique<BiasOnly>(task);
}

}  // namespace transom::cpu
