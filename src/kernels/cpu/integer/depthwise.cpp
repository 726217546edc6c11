// Depthwise sums of codes, on the float kernel. Integer instructions multiply neighbouring terms
// together, which in these layers belong to different sums. Floats are faster, and just as exact
// while a sum stays under 2^24.

#include "kernels/cpu/conv/depthwise.hpp"
#include "kernels/cpu/conv/costs.hpp"
#include "kernels/cpu/integer/integer_kernel.hpp"

namespace transom::cpu {
namespace {

constexpr int64_t kMostExactFloat = 1 << 24;

class IntegerDepthwise final : public IntegerKernel {
 public:
  explicit IntegerDepthwise(const Task& task)
      : IntegerKernel(task, {1, task.correlation.geometry.out_channels, kUnitChannels}) {}

  std::string name() const override { return "depthwise int8"; }

  double cycles(const BlockSize& size) const override {
    const int64_t channels = units().most_channels(size.units);
    const auto vectors =
        static_cast<double>(channels < lanes() ? channels : ceil_div(channels, lanes()));
    constexpr double kTermCycles = 1;
    // Each pixel is a separate stretch of memory unless the block has all the channels.
    const double stretch = size.units < units().count() ? cost::kRow / 16 : 0;
    return size.pixels() *
               (vectors * (kTermCycles * correlation().terms() + kFinishCycles) + stretch) +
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
  }

  void share_weights(const BlockKernel& packed) override {
    weights_ = static_cast<const IntegerDepthwise&>(packed).weights_;
  }

  /// Adding a bias that is a float exactly rounds just as converting the whole sum does.
  void set_requantisation(const Requantisation& requantisation) override {
    IntegerKernel::set_requantisation(requantisation);
    const std::span bias(requantisation.bias, geometry().out_channels);
    finishes_in_registers_ =
        requantisation.result == DType::uint8 && geometry().pad_mode == PadMode::zeros &&
        std::all_of(bias.begin(), bias.end(),
                    [](int64_t value) { return std::abs(value) <= kMostExactFloat; });
    float_bias_.assign(bias.begin(), bias.end());
    zeros_.resize(bias.size());
  }

  void compute(const Block& block, const ImageView<const uint8_t>& input,
               const ImageView<std::byte>& results, Arena& arena) const override {
    const Range channels = units().channels(block.units);
    const Requantisation own = requantisation().from(channels.begin);
    DepthwiseProduct product = depthwise_product(*this, block, input, results,
                                                 weights_.data<const float>(), float_bias_.data());
    if (finishes_in_registers_ &&
        takes_narrow_types(product.width, product.group_channels, channels.size(), lanes())) {
      product.zero_point = zero_point();
      product.factors = own.factors;
      product.range = own.range;
      return simd().depthwise(product);
    }

    const Scratch scratch = lay_out(block.size(), arena);
    const Windows windows = copy_windows(geometry(), block, Source(input).channels(channels),
                                         scratch.staged, channels.size(), stage_codes<float>());
    read_windows(windows, product);
    // A row at a time, whose sums stay in the first-level cache.
    const int64_t pitch = round_up(channels.size(), lanes());
    if (pitch != channels.size()) std::fill_n(scratch.sums, results.columns * pitch, 0.0F);
    product.output = view_as<std::byte>(
        channels_last_view(scratch.sums, 1, 1, results.columns, channels.size(), pitch));
    product.bias = zeros_.data();
    for_each_point(box_of({results.images, results.rows, 1}), [&](const Point& at) {
      product.depth.pad_before = -windows.depth.position(at[0], 0);
      product.height.pad_before = -windows.height.position(at[1], 0);
      simd().depthwise(product);
      simd().integers.finish_float_sums({scratch.sums, pitch, results.columns, channels.size(),
                                         results.at(at[0], at[1], 0), results.column_stride},
                                        own);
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
  bool finishes_in_registers_ = false;
  std::vector<float> float_bias_;
  std::vector<float> zeros_;
};

}  // namespace

Offer offer_integer_depthwise(const Task& task) {
  if (const char* refusal = depthwise_refusal(task)) return Offer::refuse(refusal);
  if (task.codes->largest_sum > kMostExactFloat)
    return Offer::refuse("its sums might not be exact as floats");
  return Offer::of<IntegerDepthwise>(task);
}

}  // namespace transom::cpu
