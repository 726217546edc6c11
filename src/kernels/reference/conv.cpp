// Convolution and transposed convolution by their definitions.

#include <algorithm>
#include <array>

#include "geometry/windows.hpp"
#include "kernels/kernel.hpp"
#include "kernels/reference/arithmetic.hpp"
#include "runtime/parallel.hpp"
#include "tensor/volume_view.hpp"

namespace transom::reference {
namespace {

// Channels of the result that are summed together, so that each input is fetched and converted once
// for many products. Their sums fit on the stack.
constexpr int64_t kBlockChannels = 32;

struct Pixel {
  int64_t image;
  Point point;
};

/// Consecutive channels of the result, all in one group.
struct Block {
  int64_t group;
  int64_t first;
  int64_t count;
};

/// The input of a transposed convolution that `tap` carries to `position`, or `kZeroPadding`.
int64_t transposed_source(const Axis& axis, int64_t position, int64_t tap) {
  const int64_t offset = position - axis.position(0, tap);
  if (offset < 0 || offset % axis.stride != 0) return kZeroPadding;
  return offset / axis.stride < axis.output ? offset / axis.stride : kZeroPadding;
}

/// A copy of the weights with axes group, tap (three of them), channel read, channel written.
Tensor arrange_weights(const ConvProblem& problem, DType dtype) {
  const ConvGeometry& g = problem.geometry;
  const Tensor view =
      problem.weights
          .reshape({g.groups, g.out_channels / g.groups, g.in_channels / g.groups, g.depth.kernel,
                    g.height.kernel, g.width.kernel})
          .permute(problem.transposed ? Shape{0, 3, 4, 5, 1, 2} : Shape{0, 3, 4, 5, 2, 1});
  Tensor arranged = Tensor::empty(view.shape(), dtype);
  arranged.copy_from(view);
  return arranged;
}

template <class T>
class PlainConv final : public ConvKernel {
  // float32 is summed in double: an oracle must be more accurate than what it judges.
  using Total = std::conditional_t<std::is_same_v<T, float>, double, Sum<T>>;
  using Totals = std::array<Total, kBlockChannels>;
  using Weight = std::conditional_t<std::is_class_v<T>, float, T>;

 public:
  explicit PlainConv(const ConvProblem& problem)
      : geometry_(problem.geometry),
        transposed_(problem.transposed),
        fusion_(problem.options.fusion),
        requested_(!problem.options.algorithm.empty()),
        weights_(arrange_weights(problem, dtype_of<Weight>())),
        bias_(problem.bias.defined() ? problem.bias.clone() : Tensor()),
        group_inputs_(weights_.shape()[4]),
        group_outputs_(weights_.shape()[5]) {}

  void run(const Tensor& input, const Tensor& output, const Tensor& residual,
           Workspace& /*workspace*/) const override {
    const auto from = volume_view<const T>(input);
    const auto to = volume_view<T>(output);
    const auto addend = fusion_.residual ? volume_view<const T>(residual) : VolumeView<const T>{};
    const auto products_per_pixel = static_cast<double>(weights_.elements());
    const int64_t pixels = to.volumes * to.points();
    parallel_ranges(pixels, products_per_pixel, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const Pixel pixel{i / to.points(), point_at(i, to.sizes())};
        for (int64_t group = 0; group < geometry_.groups; ++group) {
          for (int64_t done = 0; done < group_outputs_; done += kBlockChannels) {
            const int64_t count = std::min(kBlockChannels, group_outputs_ - done);
            write_block(from, addend, to, pixel, {group, group * group_outputs_ + done, count});
          }
        }
      }
    });
  }

  std::string algorithm() const override { return "reference"; }
  std::string reason() const override {
    if (requested_) return "The plain loops were asked for.";
    return fmt::format("There is no vector kernel for this {} layer.", name_of(dtype_of<T>()));
  }
  int64_t scratch_bytes() const override { return 0; }

 private:
  /// The input position that `tap` of result `index` reads, or `kZeroPadding`.
  int64_t source(const Axis& axis, int64_t index, int64_t tap) const {
    return transposed_ ? transposed_source(axis, index, tap)
                       : padded_source(axis.position(index, tap), axis.input, geometry_.pad_mode);
  }

  /// Evenly spaced taps that include all which reach result `index`. Without dilation, only those
  /// of one phase of a transposed convolution's stride can.
  Window candidate_taps(const Axis& axis, int64_t index) const {
    if (!transposed_ || axis.dilation > 1) return {0, axis.kernel, 1};
    const int64_t first = (index + axis.pad_before) % axis.stride;
    return {first, ceil_div(axis.kernel - first, axis.stride), axis.stride};
  }

  void sum_window(const VolumeView<const T>& input, Pixel pixel, Block block,
                  Totals& totals) const {
    const Strides& step = weights_.strides();
    const Weight* block_weights = static_cast<const Weight*>(weights_.raw_data()) +
                                  block.group * step[0] + block.first % group_outputs_;
    std::fill_n(totals.begin(), block.count, Total{0});
    const auto axes = all_axes(geometry_);
    Box taps;
    for (int i = 0; i < kMaxSpatialAxes; ++i) taps[i] = candidate_taps(axes[i], pixel.point[i]);
    for_each_point(taps, [&](const Point& tap) {
      Point from;
      const Weight* weights = block_weights;
      for (int i = 0; i < kMaxSpatialAxes; ++i) {
        from[i] = source(axes[i], pixel.point[i], tap[i]);
        if (from[i] == kZeroPadding) return;
        weights += tap[i] * step[1 + i];
      }
      const T* values = input.at(pixel.image, from, block.group * group_inputs_);
      for (int64_t channel = 0; channel < group_inputs_; ++channel) {
        const Total value = widen(values[channel * input.planes.channel_stride]);
        for (int64_t i = 0; i < block.count; ++i) {
          totals[i] += value * widen(weights[channel * group_outputs_ + i]);
        }
      }
    });
  }

  /// Adds the bias and the residual, clamps and rounds.
  T finish(Total total, const VolumeView<const T>& residual, Pixel pixel, int64_t channel) const {
    if (bias_.defined()) total += widen(static_cast<const T*>(bias_.raw_data())[channel]);
    if (fusion_.residual) total += widen(*residual.at(pixel.image, pixel.point, channel));
    if constexpr (!std::is_integral_v<T>)
      total = std::clamp<Total>(total, fusion_.min, fusion_.max);
    return static_cast<T>(total);
  }

  /// An output is the maximum over a square of convolved pixels, which is 1x1 without pooling.
  void write_block(const VolumeView<const T>& input, const VolumeView<const T>& residual,
                   const VolumeView<T>& output, Pixel pixel, Block block) const {
    const int side = fusion_.max_pool_2x2 ? 2 : 1;
    Totals totals;
    for (int cell = 0; cell < side * side; ++cell) {
      const auto [plane, row, column] = pixel.point;
      const Pixel convolved{pixel.image, {plane, row * side + cell / 2, column * side + cell % 2}};
      sum_window(input, convolved, block, totals);
      for (int64_t i = 0; i < block.count; ++i) {
        const T value = finish(totals[i], residual, convolved, block.first + i);
        T& best = *output.at(pixel.image, pixel.point, block.first + i);
        if (cell == 0 || beats(value, best)) best = value;
      }
    }
  }

  template <class Narrow>
  static Total widen(Narrow value) {
    return static_cast<Total>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number.
  }

  ConvGeometry geometry_;
  bool transposed_;
  Fusion fusion_;
  bool requested_;
  Tensor weights_;
  Tensor bias_;
  int64_t group_inputs_;
  int64_t group_outputs_;
};

}  // namespace

std::shared_ptr<const ConvKernel> plan_conv(const ConvProblem& problem) {
  return visit_dtype(problem.weights.dtype(),
                     [&]<class T>(std::type_identity<T>) -> std::shared_ptr<const ConvKernel> {
                       return std::make_shared<PlainConv<T>>(problem);
                     });
}

}  // namespace transom::reference
