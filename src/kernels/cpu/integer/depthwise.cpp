// Depthwise sums of codes, on the float kernel. Integer instructions multiply neighbouring terms
// together, which in these layers belong to different sums. Floats are faster, and just as exact
// while a sum stays under 2^24.

#include "kernels/cpu/conv/costs.hpp"
#include "kernels/cpu/integer/integer_kernel.hpp"

namespace transom::cpu {
namespace {

class IntegerDepthwise final : public IntegerKernel {
 public:
  explicit IntegerDepthwise(const Task& task)
      : IntegerKernel(task, {1, task.correlation.geometry.out_channels, kUnitChannels}) {}

  std::string name() const override { return "depthwise int8"; }

  double cycles(const BlockSize& size) const override {
    const int64_t channels = units().most_channels(size.units);
    const auto vectors =
        static_cast<double>(channels < lanes() ? channels : ceil_div(channels, lanes()));
    constexpr double kTermCycles = 0.8;
    constexpr double kStagingCycles = 2;
    // Each pixel is a separate stretch of memory unless the block has all the channels.
    const double stretch = size.units < units().count() ? cost::kRow / 16 : 0;
    return size.pixels() *
               (vectors * (kTermCycles * correlation().terms() + kFinishCycles) + stretch) +
           staged_pixels(geometry(), size) * (vectors * kStagingCycles + stretch) +
           cost::kRow * size.images * size.rows * geometry().height.kernel;
  }

  int64_t scratch_bytes(const BlockSize& size) const override {
    Arena counter;
    lay_out(size, counter);
    return counter.used();
  }

  void pack(const Correlation& source) override {
    const int64_t channels = geometry().out_channels;
    const int64_t inputs = correlation().group_inputs();
    const int64_t columns = geometry().width.kernel;
    weights_ = Tensor::empty({correlation().terms(), channels});
    for (int64_t group = 0; group < geometry().groups; ++group) {
      for (int64_t plane = 0; plane < geometry().depth.kernel; ++plane) {
        const auto filters = source.filters<int16_t>(group, {0, inputs}, plane);
        float* packed = weights_.data<float>() + plane * source.plane_taps() * inputs * channels;
        const Point taps{filters.rows, inputs, columns};
        for_each_point(box_of(taps), [&](const Point& tap) {
          for (int64_t output = 0; output < inputs; ++output) {
            packed[index_of(tap, taps) * channels + group * inputs + output] =
                *filters.at(output, tap[0], tap[2], tap[1]);
          }
        });
      }
    }
    zeros_.resize(channels + lanes());
  }

  void share_weights(const BlockKernel& packed) override {
    weights_ = static_cast<const IntegerDepthwise&>(packed).weights_;
    zeros_.resize(geometry().out_channels + lanes());
  }

  void compute(const Block& block, const ImageView<const uint8_t>& input,
               const ImageView<std::byte>& results, Arena& arena) const override {
    const Range channels = units().channels(block.units);
    const Scratch scratch = lay_out(block.size(), arena);
    const Windows windows = copy_windows(geometry(), block, Source(input).channels(channels),
                                         scratch.staged, channels.size(), stage_codes<float>());
    // A row at a time, whose sums stay in the first-level cache.
    const int64_t pitch = round_up(channels.size(), lanes());
    if (pitch != channels.size()) std::fill_n(scratch.sums, results.columns * pitch, 0.0F);
    DepthwiseProduct product{
        windows.view,
        channels_last_view(scratch.sums, 1, 1, results.columns, channels.size(), pitch),
        windows.depth,
        windows.height,
        windows.width,
        static_cast<int>(correlation().group_inputs()),
        weights_.data<const float>() + channels.begin,
        geometry().out_channels,
        zeros_.data()};
    for_each_point(box_of({results.images, results.rows, 1}), [&](const Point& at) {
      product.depth.pad_before = -windows.depth.position(at[0], 0);
      product.height.pad_before = -windows.height.position(at[1], 0);
      simd().depthwise(product);
      simd().integers.finish_float_sums({scratch.sums, pitch, results.columns, channels.size(),
                                         results.at(at[0], at[1], 0), results.column_stride},
                                        requantisation().from(channels.begin));
    });
  }

 private:
  static constexpr int64_t kUnitChannels = 64;  // A cache line of codes.

  struct Scratch {
    float* staged;
    float* sums;
  };

  Scratch lay_out(const BlockSize& size, Arena& arena) const {
    const int64_t channels = units().most_channels(size.units);
    return {arena.take<float>(staged_pixels(geometry(), size) * channels),
            arena.take<float>(size.columns * round_up(channels, lanes()))};
  }

  Tensor weights_;
  std::vector<float> zeros_;
};

}  // namespace

Offer offer_integer_depthwise(const Task& task) {
  if (const char* refusal = depthwise_refusal(task)) return Offer::refuse(refusal);
  if (task.codes->largest_sum > 1 << 24)
    return Offer::refuse("its sums might not be exact as floats");
  return Offer::of<IntegerDepthwise>(task);
}

}  // namespace transom::cpu
