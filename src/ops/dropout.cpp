#include "ops/dropout.hpp"

#include <algorithm>
#include <cstdlib>
#include <random>

#include "kernels/reference/arithmetic.hpp"
#include "ops/checks.hpp"
#include "runtime/parallel.hpp"
#include "runtime/random.hpp"
#include "tensor/strides.hpp"
#include "transom/one_shot.hpp"

namespace transom {
namespace {

constexpr std::string_view kOp = "dropout";

/// How far each axis of `shape` moves in the stream of draws: 0 where one draw is shared.
Strides draw_strides(const Shape& shape, const Shape& noise_shape) {
  if (noise_shape.rank() == 0) return contiguous_strides(shape);
  Strides strides = shape;
  bool broadcasts = noise_shape.rank() <= shape.rank();
  int64_t step = 1;
  for (int axis = shape.rank() - 1, noise_axis = noise_shape.rank() - 1; broadcasts && axis >= 0;
       --axis, --noise_axis) {
    const int64_t draws = noise_axis < 0 ? 1 : noise_shape[noise_axis];
    broadcasts = draws == 1 || draws == shape[axis];
    strides[axis] = draws == 1 ? 0 : step;
    if (broadcasts) step *= draws;
  }
  if (!broadcasts) {
    fail(
        "{}: noise_shape {} does not broadcast to the input's {}; from the last axis back, each "
        "size must be the input's or 1",
        kOp, to_string(noise_shape), to_string(shape));
  }
  return strides;
}

/// `values` is row-major without gaps, and `draws` has a stride for each of its axes.
template <class T>
void drop_in_place(const Tensor& values, const Strides& draws, double rate, double scale,
                   uint64_t seed) {
  using Number = reference::Sum<T>;
  const Number factor = static_cast<T>(static_cast<Number>(scale));
  T* data = values.data<T>();
  const Shape& shape = values.shape();
  const int last = shape.rank() - 1;
  constexpr double kCyclesPerDraw = 8;
  parallel_ranges(values.elements(), kCyclesPerDraw, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end;) {
      int64_t draw = 0;
      int64_t rest = i;
      for (int axis = last; axis >= 0; rest /= shape[axis--]) {
        draw += rest % shape[axis] * draws[axis];
      }
      const int64_t row_end = std::min(end, i + shape[last] - i % shape[last]);
      for (; i < row_end; ++i, draw += draws[last]) {
        // Indexed, as a branch on a coin toss is mispredicted half the time.
        const Number outcomes[] = {static_cast<Number>(data[i]) * factor, 0};
        data[i] = static_cast<T>(outcomes[random_unit(seed, draw) < rate]);
      }
    }
  });
}

}  // namespace

Tensor drop_and_scale(const Tensor& input, double rate, double scale, uint64_t seed,
                      const Shape& noise_shape) {
  check_defined(kOp, "input", input);
  check_on_cpu(kOp, input);
  check_floating(kOp, input.dtype());
  const Strides draws = draw_strides(input.shape(), noise_shape);
  if (input.rank() == 0) return drop_and_scale(input.reshape({1}), rate, scale, seed).reshape({});

  const Shape order = memory_order(input.shape(), input.strides());
  const Tensor result = input.permute(order).clone();
  visit_dtype(result.dtype(), [&]<class T>(std::type_identity<T>) {
    if constexpr (!std::is_integral_v<T>)
      drop_in_place<T>(result, permuted(draws, order), rate, scale, seed);
  });
  return result.permute(inverse(order));
}

Tensor drop(const Tensor& input, double rate, uint64_t seed, const Shape& noise_shape) {
  if (!(rate >= 0 && rate <= 1)) fail("{}: the rate must be from 0 to 1, but is {}", kOp, rate);
  return drop_and_scale(input, rate, rate < 1 ? 1 / (1 - rate) : 0, seed, noise_shape);
}

uint64_t seed_or_fresh(std::optional<uint64_t> seed) {
  if (seed) return *seed;
  // No generator of our own: forked workers would inherit its state and all drop alike.
  thread_local std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>()(entropy);
}

}  // namespace transom
