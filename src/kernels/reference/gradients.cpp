// Gradients by their definitions. Each sum belongs to one task and has a fixed order, so the bits
// do not depend on the number of threads.

#include <algorithm>
#include <array>
#include <span>

#include "geometry/divisor.hpp"
#include "kernels/gradient_kernel.hpp"
#include "kernels/reference/arithmetic.hpp"
#include "runtime/parallel.hpp"
#include "tensor/memory.hpp"
#include "tensor/volume_view.hpp"

namespace transom::reference {
namespace {

// Input channels whose weights' gradients are summed together, on the stack.
constexpr int64_t kBlockChannels = 32;

// A rough cost of one term of these loops, for the choice of how many threads to wake.
constexpr double kCyclesPerTerm = 3;

/// Plans let only floating types through.
template <class Function>
void visit_floating(DType dtype, const Function& function) {
  visit_dtype(dtype, [&]<class T>(std::type_identity<T> type) {
    if constexpr (!std::is_integral_v<T>) function(type);
  });
}

template <class T>
T narrow(double value) {
  return static_cast<T>(static_cast<Sum<T>>(value));
}

/// One weight of each input channel of a group.
struct Tap {
  int64_t out_channel;
  Point point;
};

/// The gradient of a weight is the sum, over all windows, of the input under it times the window's
/// gradient. That many terms need double.
template <class T>
void sum_tap(const ConvGeometry& geometry, const VolumeView<const T>& gradient,
             const VolumeView<const T>& input, Tap tap, int64_t first_channel,
             std::span<double> totals) {
  const auto axes = all_axes(geometry);
  for (int64_t image = 0; image < gradient.volumes; ++image) {
    for_each_point(box_of(gradient.sizes()), [&](const Point& output) {
      Point from;
      for (int i = 0; i < kMaxSpatialAxes; ++i) {
        from[i] = padded_source(axes[i].position(output[i], tap.point[i]), axes[i].input,
                                geometry.pad_mode);
        if (from[i] == kZeroPadding) return;
      }
      const double factor = *gradient.at(image, output, tap.out_channel);
      const T* value = input.at(image, from, first_channel);
      for (double& total : totals) {
        total += factor * *value;
        value += input.planes.channel_stride;
      }
    });
  }
}

class PlainWeightGradient final : public WeightGradientKernel {
 public:
  explicit PlainWeightGradient(const ConvGeometry& geometry) : geometry_(geometry) {}

  void run(const Tensor& output_gradient, const Tensor& input, const Tensor& weight_gradient,
           Workspace& /*workspace*/) const override {
    const Shape by_filter = input.rank() == 4 ? Shape{0, 2, 3, 1} : Shape{0, 2, 3, 4, 1};
    visit_floating(input.dtype(), [&]<class T>(std::type_identity<T>) {
      write(volume_view<const T>(output_gradient), volume_view<const T>(input),
            volume_view<T>(weight_gradient.permute(by_filter)));
    });
  }

 private:
  /// Each filter of `weights` is a volume.
  template <class T>
  void write(const VolumeView<const T>& gradient, const VolumeView<const T>& input,
             const VolumeView<T>& weights) const {
    const int64_t taps = weights.volumes * weights.points();
    const int64_t inputs = weights.planes.channels;
    const double cycles = kCyclesPerTerm * gradient.volumes * gradient.points() * inputs;
    parallel_ranges(taps, cycles, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const Tap tap{i / weights.points(), point_at(i, weights.sizes())};
        const int64_t group = tap.out_channel / (geometry_.out_channels / geometry_.groups);
        for (int64_t done = 0; done < inputs; done += kBlockChannels) {
          std::array<double, kBlockChannels> totals{};
          const int64_t count = std::min(kBlockChannels, inputs - done);
          sum_tap(geometry_, gradient, input, tap, group * inputs + done,
                  std::span(totals).first(count));
          for (int64_t j = 0; j < count; ++j) {
            *weights.at(tap.out_channel, tap.point, done + j) = narrow<T>(totals[j]);
          }
        }
      }
    });
  }

  ConvGeometry geometry_;
};

/// Fills each channel of `result` with what `scatter(image, channel, sums)` adds to zeros, which
/// lie in row-major order.
template <class Total, class T, class Scatter>
void scatter_planes(const VolumeView<T>& result, Workspace& workspace, const Scatter& scatter) {
  const int64_t channels = result.planes.channels;
  const int64_t planes = result.volumes * channels;
  const int64_t pixels = result.points();
  const auto threads =
      static_cast<int>(std::min<int64_t>(threads_for(kCyclesPerTerm * planes * pixels), planes));
  const int64_t bytes = round_up(pixels * sizeof(Total), kCacheLineBytes);
  std::byte* scratch = workspace.reserve(checked_mul(bytes, threads));
  parallel_for(planes, threads, [&](int64_t plane, int worker) {
    const int64_t image = plane / channels;
    const int64_t channel = plane % channels;
    auto* sums = reinterpret_cast<Total*>(scratch + worker * bytes);
    std::fill_n(sums, pixels, 0);
    scatter(image, channel, sums);
    for_each_point(box_of(result.sizes()), [&](const Point& point) {
      *result.at(image, point, channel) = narrow<T>(*sums++);
    });
  });
}

class PlainPoolGradient final : public PoolGradientKernel {
 public:
  explicit PlainPoolGradient(const Pooling& pooling) : pooling_(pooling) {}

  void run(const Tensor& output_gradient, const Tensor& indices, const Tensor& input_gradient,
           Workspace& workspace) const override {
    const auto winners = volume_view<const int64_t>(indices);
    visit_floating(output_gradient.dtype(), [&]<class T>(std::type_identity<T>) {
      const auto gradient = volume_view<const T>(output_gradient);
      const auto scatter = [&](int64_t image, int64_t channel, auto* sums) {
        for_each_point(box_of(gradient.sizes()), [&](const Point& output) {
          const Sum<T> value = *gradient.at(image, output, channel);
          if (!indices.defined()) {
            share_out(value, output, sums);
          } else if (const int64_t index = *winners.at(image, output, channel); index != -1) {
            sums[pixel_of(index, image, channel)] += value;
          }
        });
      };
      if (has_long_gradient_sums(pooling_.geometry)) {
        scatter_planes<double>(volume_view<T>(input_gradient), workspace, scatter);
      } else {
        scatter_planes<Sum<T>>(volume_view<T>(input_gradient), workspace, scatter);
      }
    });
  }

 private:
  /// The reverse of `element_index`, within one plane.
  int64_t pixel_of(int64_t index, int64_t image, int64_t channel) const {
    const PoolGeometry& geometry = pooling_.geometry;
    const int64_t first = element_index(pooling_, image, 0, 0, channel);
    const int64_t step = element_index(pooling_, 0, 0, 1, 0);
    const int64_t pixel = index < first ? -1 : (index - first) / step;
    if (pixel < 0 || pixel >= geometry.depth.input * geometry.height.input * geometry.width.input ||
        first + pixel * step != index) {
      fail(
          "PoolGradientPlan: the index {} is not in channel {} of image {}; pass the indices that "
          "the same pooling gave",
          index, channel, image);
    }
    return pixel;
  }

  template <class Value, class Total>
  void share_out(Value gradient, const Point& output, Total* sums) const {
    const PoolGeometry& g = pooling_.geometry;
    const Box window = pool_box(g, output);
    if (count_points(window) == 0) return;
    const Value share = gradient * (1 / static_cast<Value>(divisor_of(pooling_, output)));
    for_each_point(window, [&](const Point& point) {
      sums[index_of(point, {g.depth.input, g.height.input, g.width.input})] += share;
    });
  }

  Pooling pooling_;
};

template <class T>
void sum_each_channel(const VolumeView<const T>& images, const VolumeView<T>& sums) {
  const double cycles = kCyclesPerTerm * images.volumes * images.points();
  parallel_ranges(images.planes.channels, cycles, [&](int64_t begin, int64_t end) {
    for (int64_t channel = begin; channel < end; ++channel) {
      double total = 0;
      for (int64_t image = 0; image < images.volumes; ++image) {
        for_each_point(box_of(images.sizes()),
                       [&](const Point& point) { total += *images.at(image, point, channel); });
      }
      *sums.at(0, {}, channel) = narrow<T>(total);
    }
  });
}

/// The sums are in double, since a corner of a wide padding holds thousands of copies of one input.
template <class T>
void fold(const ConvGeometry& geometry, const VolumeView<const T>& padded,
          const VolumeView<T>& images, Workspace& workspace) {
  const auto axes = all_axes(geometry);
  scatter_planes<double>(images, workspace, [&](int64_t image, int64_t channel, double* sums) {
    for_each_point(box_of(padded.sizes()), [&](const Point& place) {
      Point source;
      for (int i = 0; i < kMaxSpatialAxes; ++i)
        source[i] = padded_source(place[i] - axes[i].pad_before, axes[i].input, geometry.pad_mode);
      sums[index_of(source, images.sizes())] += *padded.at(image, place, channel);
    });
  });
}

class BackEnd final : public GradientBackEnd {
 public:
  std::shared_ptr<const WeightGradientKernel> plan_weight_gradient(
      const ConvGeometry& geometry, const GradientPlanOptions& /*options*/) const override {
    return std::make_shared<PlainWeightGradient>(geometry);
  }

  std::shared_ptr<const PoolGradientKernel> plan_pool_gradient(
      const Pooling& pooling, const GradientPlanOptions& /*options*/) const override {
    return std::make_shared<PlainPoolGradient>(pooling);
  }

  void sum_channels(const Tensor& images, const Tensor& sums,
                    Workspace& /*workspace*/) const override {
    visit_floating(images.dtype(), [&]<class T>(std::type_identity<T>) {
      sum_each_channel(volume_view<const T>(images), volume_view<T>(sums));
    });
  }

  void fold_padding(const ConvGeometry& geometry, const Tensor& padded, const Tensor& images,
                    Workspace& workspace) const override {
    visit_floating(images.dtype(), [&]<class T>(std::type_identity<T>) {
      fold(geometry, volume_view<const T>(padded), volume_view<T>(images), workspace);
    });
  }
};

}  // namespace

const GradientBackEnd& gradients() {
  static const BackEnd back_end;
  return back_end;
}

}  // namespace transom::reference
