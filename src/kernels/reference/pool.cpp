// Max and average pooling by their definitions.

#include "geometry/divisor.hpp"
#include "geometry/windows.hpp"
#include "kernels/kernel.hpp"
#include "kernels/reference/arithmetic.hpp"
#include "runtime/parallel.hpp"
#include "tensor/volume_view.hpp"

namespace transom::reference {
namespace {

/// One row of outputs, in the channels [first_channel, end_channel).
struct Strip {
  int64_t image;
  int64_t plane;
  int64_t row;
  int64_t first_channel;
  int64_t end_channel;
};

template <class T>
void find_maxima(const Pooling& pooling, const Tensor& input, const Tensor& output,
                 const Tensor& indices, Strip strip) {
  const PoolGeometry& geometry = pooling.geometry;
  const auto from = volume_view<const T>(input);
  const auto to = volume_view<T>(output);
  const auto places = indices.defined() ? volume_view<int64_t>(indices) : VolumeView<int64_t>{};
  for (Point at{strip.plane, strip.row, 0}; at[2] < geometry.width.output; ++at[2]) {
    const Box window = pool_box(geometry, at);
    for (int64_t channel = strip.first_channel; channel < strip.end_channel; ++channel) {
      T best = least_value<T>();
      int64_t index = -1;
      for_each_point(window, [&](const Point& point) {
        const T value = *from.at(strip.image, point, channel);
        if (index >= 0 && !beats(value, best)) return;
        best = value;
        index = element_index(pooling, strip.image, 0, index_of(point, from.sizes()), channel);
      });
      *to.at(strip.image, at, channel) = best;
      if (indices.defined()) *places.at(strip.image, at, channel) = index;
    }
  }
}

/// Integers are truncated toward zero. The average of no values is 0.
template <class T, class Total>
T divide(Total sum, int64_t divisor) {
  if (divisor == 0) return static_cast<T>(0.0F);
  if constexpr (std::is_integral_v<T>) {
    // Dividing the most negative number by -1 would trap.
    return static_cast<T>(divisor == -1 ? static_cast<int64_t>(-sum)
                                        : static_cast<int64_t>(sum) / divisor);
  } else {
    // A divisor past 2^24 is rounded alike for a long sum and a short one.
    return static_cast<T>(static_cast<Sum<T>>(sum / static_cast<Sum<T>>(divisor)));
  }
}

template <class T>
void find_averages(const Pooling& pooling, const Tensor& input, const Tensor& output,
                   const Tensor& /*indices*/, Strip strip) {
  const PoolGeometry& geometry = pooling.geometry;
  const auto from = volume_view<const T>(input);
  const auto to = volume_view<T>(output);
  for (Point at{strip.plane, strip.row, 0}; at[2] < geometry.width.output; ++at[2]) {
    const Box window = pool_box(geometry, at);
    const int64_t divisor = divisor_of(pooling, at);
    for (int64_t channel = strip.first_channel; channel < strip.end_channel; ++channel) {
      const auto average = [&](auto sum) {
        for_each_point(window, [&](const Point& point) {
          sum += static_cast<Sum<T>>(*from.at(strip.image, point, channel));
        });
        return divide<T>(sum, divisor);
      };
      using LongSum = std::conditional_t<std::is_integral_v<T>, Sum<T>, double>;
      *to.at(strip.image, at, channel) =
          count_points(window) > kLongestRunningSum ? average(LongSum{}) : average(Sum<T>{});
    }
  }
}

class PlainPool final : public PoolKernel {
 public:
  explicit PlainPool(const PoolProblem& problem)
      : pooling_(problem.pooling),
        planar_(problem.options.memory_order == Layout::nchw),
        pool_strip_(visit_dtype(problem.options.dtype, [&]<class T>(std::type_identity<T>) {
          return pooling_.kind == Pooling::Kind::max ? &find_maxima<T> : &find_averages<T>;
        })) {}

  void run(const Tensor& input, const Tensor& output, const Tensor& indices,
           Workspace& /*workspace*/) const override {
    // Strips follow the memory: one channel each in planes, else all channels.
    const PoolGeometry& g = pooling_.geometry;
    const int64_t slices = planar_ ? g.channels : 1;
    const int64_t channels = g.channels / slices;
    constexpr double kCyclesPerTap = 3;
    const Box middle = pool_box(g, {g.depth.output / 2, g.height.output / 2, g.width.output / 2});
    const double cycles = kCyclesPerTap * count_points(middle) * g.width.output * channels;
    const int64_t rows = g.depth.output * g.height.output;
    parallel_ranges(g.batch * slices * rows, cycles, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t slice = i / rows;
        const int64_t channel = slice % slices;
        pool_strip_(pooling_, input, output, indices,
                    {slice / slices, i % rows / g.height.output, i % g.height.output, channel,
                     channel + channels});
      }
    });
  }

  std::string algorithm() const override { return "reference"; }
  int64_t scratch_bytes() const override { return 0; }

 private:
  Pooling pooling_;
  bool planar_;
  decltype(&find_maxima<float>) pool_strip_;
};

}  // namespace

std::shared_ptr<const PoolKernel> plan_pool(const PoolProblem& problem) {
  return std::make_shared<PlainPool>(problem);
}

}  // namespace transom::reference
