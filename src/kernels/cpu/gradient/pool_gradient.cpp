// Pooling gradients. A task owns some channels of one image or volume, so no two threads add to one
// element.

#include <atomic>
#include <vector>

#include "geometry/divisor.hpp"
#include "kernels/cpu/gradient/gradients.hpp"
#include "kernels/cpu/pool/segments.hpp"
#include "kernels/cpu/simd/simd.hpp"
#include "runtime/parallel.hpp"
#include "tensor/volume_view.hpp"

namespace transom::cpu {
namespace {

using Segments = std::vector<Segment>;

/// Few for a usual axis, but up to one an output, so they are listed only once the tensors exist.
Segments all_segments(const Pooling& pooling, const Axis& axis) {
  Segments segments;
  if (pooling.kind != Pooling::Kind::average) return segments;
  for_each_segment(pooling, axis, {0, axis.output},
                   [&](const Segment& segment) { segments.push_back(segment); });
  return segments;
}

class TunedPoolGradient final : public PoolGradientKernel {
 public:
  TunedPoolGradient(const Pooling& pooling, std::shared_ptr<const PoolGradientKernel> plain)
      : pooling_(pooling), plain_(std::move(plain)), passes_(Simd::chosen().passes) {}

  void run(const Tensor& output_gradient, const Tensor& indices, const Tensor& input_gradient,
           Workspace& workspace) const override {
    const auto gradient = volume_view<const float>(output_gradient);
    const auto winners = volume_view<const int64_t>(indices);
    const auto results = volume_view<float>(input_gradient);
    const ImageView<float>& result = results.planes;
    // An index must turn into an address without a division.
    const int64_t row = result.columns * result.column_stride;
    std::atomic<bool> done =
        !indices.defined() || (pooling_.indexing == Indexing::plane && result.row_stride == row &&
                               (result.images == 1 || result.image_stride == result.rows * row));

    const Segments back = all_segments(pooling_, pooling_.geometry.depth);
    const Segments down = all_segments(pooling_, pooling_.geometry.height);
    const Segments across = all_segments(pooling_, pooling_.geometry.width);

    // A task's elements should stay in the second-level cache, in pieces of whole cache lines.
    constexpr int64_t kTaskFloats = 64 << 10;
    const int64_t pixels = results.points();
    const int threads = threads_for(static_cast<double>(input_gradient.elements()));
    // A batch of few images is cut further, until each thread has a task.
    const int64_t even_width = ceil_div(result.channels, ceil_div(threads, results.volumes));
    const int64_t width = round_up(std::min(ceil_div(kTaskFloats, pixels), even_width),
                                   result.channel_stride == 1 ? 32 : 1);
    const int64_t slices = ceil_div(result.channels, width);
    parallel_for(done ? results.volumes * slices : 0, threads, [&](int64_t task, int /*worker*/) {
      const int64_t first = task % slices * width;
      const auto own = [&](const auto& volumes) {
        const auto view = volumes[task / slices];
        return crop(view, {0, view.images}, {0, view.rows}, {0, view.columns},
                    {first, std::min(first + width, result.channels)});
      };
      static constexpr float kZero = 0;
      passes_.copy({.data = &kZero}, own(results));
      if (!indices.defined()) {
        share_out(own(gradient), own(results), back, down, across);
      } else if (!scatter(own(gradient), own(winners), own(results))) {
        done = false;
      }
    });
    // The plain loops also name a bad index.
    if (!done) plain_->run(output_gradient, indices, input_gradient, workspace);
  }

 private:
  /// For the planes of one volume. Returns false at an index outside it.
  static bool scatter(const ImageView<const float>& gradient,
                      const ImageView<const int64_t>& winners, const ImageView<float>& result) {
    const auto pixels = static_cast<uint64_t>(result.images * result.rows * result.columns);
    // Channels are the inner loop if they are consecutive, and else the outer one.
    const int64_t together = gradient.channel_stride == 1 ? gradient.channels : 1;
    for (int64_t first = 0; first < gradient.channels; first += together) {
      for (int64_t line = 0; line < gradient.images * gradient.rows; ++line) {
        const int64_t plane = line / gradient.rows;
        const int64_t row = line % gradient.rows;
        for (int64_t column = 0; column < gradient.columns; ++column) {
          for (int64_t channel = first; channel < first + together; ++channel) {
            const int64_t index = *winners.at(plane, row, column, channel);
            if (static_cast<uint64_t>(index) < pixels) {
              *result.at(0, 0, index, channel) += *gradient.at(plane, row, column, channel);
            } else if (index != -1) {
              return false;
            }
          }
        }
      }
    }
    return true;
  }

  /// Adds each patch of like windows to the inputs under its taps, one tap at a time.
  void share_out(const ImageView<const float>& gradient, const ImageView<float>& result,
                 const Segments& back, const Segments& down, const Segments& across) const {
    for (const Segment& planes : back) {
      for (const Segment& rows : down) {
        for (const Segment& columns : across) {
          const auto patch =
              crop(gradient, planes.outputs, rows.outputs, columns.outputs, {0, gradient.channels});
          const float share =
              1 / static_cast<float>(divisor_of(pooling_, rows, columns, planes.counted));
          ImageView<float> under_tap = crop(result, {0, patch.images}, {0, patch.rows},
                                            {0, patch.columns}, {0, patch.channels});
          under_tap.image_stride *= planes.spacing;
          under_tap.row_stride *= rows.spacing;
          under_tap.column_stride *= columns.spacing;
          for_each_point({planes.window, rows.window, columns.window}, [&](const Point& tap) {
            under_tap.data = result.at(tap[0], tap[1], tap[2]);
            passes_.add_scaled(patch, share, under_tap);
          });
        }
      }
    }
  }

  Pooling pooling_;
  std::shared_ptr<const PoolGradientKernel> plain_;
  const PassKernels& passes_;
};

}  // namespace

std::shared_ptr<const PoolGradientKernel> plan_pool_gradient(
    const Pooling& pooling, std::shared_ptr<const PoolGradientKernel> plain) {
  if (has_long_gradient_sums(pooling.geometry)) return plain;
  return std::make_shared<TunedPoolGradient>(pooling, std::move(plain));
}

}  // namespace transom::cpu
