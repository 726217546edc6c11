// Max and average pooling by their definitions.

#include "geometry/divisor.hpp"
#include "geometry/windows.hpp"
#include "kernels/kernel.hpp"
#include "kernels/reference/arithmetic.hpp"
#include "runtime/parallel.hpp"
#include "tensor/image_view.hpp"

namespace transom::reference {
namespace {

/// One row of outputs, in the channels [first_channel, end_channel).
struct Strip {
  int64_t image;
  int64_t row;
  int64_t first_channel;
  int64_t end_channel;
};

template <class T>
void find_maxima(const Pooling& pooling, const Tensor& input, const Tensor& output,
                 const Tensor& indices, Strip strip) {
  const PoolGeometry& geometry = pooling.geometry;
  const auto from = image_view<const T>(input);
  const auto to = image_view<T>(output);
  const auto places = indices.defined() ? image_view<int64_t>(indices) : ImageView<int64_t>{};
  const Window rows = pool_window(geometry.height, geometry.adaptive, strip.row);
  for (int64_t column = 0; column < to.columns; ++column) {
    const Window columns = pool_window(geometry.width, geometry.adaptive, column);
    for (int64_t channel = strip.first_channel; channel < strip.end_channel; ++channel) {
      T best = least_value<T>();
      int64_t index = -1;
      for (int64_t i = 0, y = rows.first; i < rows.count; ++i, y += rows.step) {
        for (int64_t j = 0, x = columns.first; j < columns.count; ++j, x += columns.step) {
          const T value = *from.at(strip.image, y, x, channel);
          if (index >= 0 && !beats(value, best)) continue;
          best = value;
          index = element_index(pooling, strip.image, y, x, channel);
        }
      }
      *to.at(strip.image, strip.row, column, channel) = best;
      if (indices.defined()) *places.at(strip.image, strip.row, column, channel) = index;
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
    return static_cast<T>(static_cast<Sum<T>>(sum / static_cast<Total>(divisor)));
  }
}

template <class T>
void find_averages(const Pooling& pooling, const Tensor& input, const Tensor& output,
                   const Tensor& /*indices*/, Strip strip) {
  const PoolGeometry& geometry = pooling.geometry;
  const auto from = image_view<const T>(input);
  const auto to = image_view<T>(output);
  const Window rows = pool_window(geometry.height, geometry.adaptive, strip.row);
  for (int64_t column = 0; column < to.columns; ++column) {
    const Window columns = pool_window(geometry.width, geometry.adaptive, column);
    const int64_t divisor = divisor_of(pooling, strip.row, column);
    for (int64_t channel = strip.first_channel; channel < strip.end_channel; ++channel) {
      const auto average = [&](auto sum) {
        for (int64_t i = 0, y = rows.first; i < rows.count; ++i, y += rows.step) {
          for (int64_t j = 0, x = columns.first; j < columns.count; ++j, x += columns.step) {
            sum += static_cast<Sum<T>>(*from.at(strip.image, y, x, channel));
          }
        }
        return divide<T>(sum, divisor);
      };
      using LongSum = std::conditional_t<std::is_integral_v<T>, Sum<T>, double>;
      *to.at(strip.image, strip.row, column, channel) =
          rows.count * columns.count > kLongestRunningSum ? average(LongSum{}) : average(Sum<T>{});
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
    const int64_t planes = planar_ ? g.channels : 1;
    const int64_t depth = g.channels / planes;
    constexpr double kCyclesPerTap = 3;
    const double cycles =
        kCyclesPerTap * middle_taps(g.height) * middle_taps(g.width) * g.width.output * depth;
    parallel_ranges(g.batch * planes * g.height.output, cycles, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t plane = i / g.height.output;
        const int64_t channel = plane % planes;
        pool_strip_(pooling_, input, output, indices,
                    {plane / planes, i % g.height.output, channel, channel + depth});
      }
    });
  }

  std::string algorithm() const override { return "reference"; }
  int64_t scratch_bytes() const override { return 0; }

 private:
  double middle_taps(const Axis& axis) const {
    const Window middle = pool_window(axis, pooling_.geometry.adaptive, axis.output / 2);
    return static_cast<double>(middle.count);
  }

  Pooling pooling_;
  bool planar_;
  decltype(&find_maxima<float>) pool_strip_;
};

}  // namespace

std::shared_ptr<const PoolKernel> plan_pool(const PoolProblem& problem) {
  return std::make_shared<PlainPool>(problem);
}

}  // namespace transom::reference
