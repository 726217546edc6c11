#pragma once

#include "kernels/cuda/threads/maximum.hpp"
#include "kernels/cuda/threads/thread_map.hpp"
#include "runtime/integer_math.hpp"
#include "transom/plan.hpp"

// The one pass that follows cuDNN's sums: cropping, the bias, and the steps of a `Fusion`.

namespace transom::cuda {

struct Finishing {
  /// Where the result starts in `sums`. What lies beyond their end is zero.
  int64_t top = 0, left = 0;
  /// Undefined, or without gaps.
  Tensor bias;
  Fusion fusion;
  Tensor residual;
};

template <class Value>
TRANSOM_THREAD Value clamp(Value value, const Fusion& fusion) {
  return value < fusion.min ? fusion.min : value > fusion.max ? fusion.max : value;
}

/// For tensors of one shape and memory order, without gaps: a thread takes one vector, wherever the
/// planes or pixels in it begin. `output` may be `sums` or `residual`.
template <class T>
struct FinishDense {
  static constexpr int kLanes = kVectorLanes<T>;

  int64_t elements, channels;
  /// The elements in a row that belong to one channel.
  int64_t run;
  FastDivisor by_run, by_channels;
  Fusion fusion;
  const T *sums, *bias, *residual;
  T* output;

  TRANSOM_THREAD void operator()(int64_t thread) const {
    const int64_t first = thread * kLanes;
    if (first + kLanes <= elements) return finish<kLanes>(first);
    for (int64_t element = first; element < elements; ++element) finish<1>(element);
  }

  template <int kCount>
  TRANSOM_THREAD void finish(int64_t first) const {
    const auto terms = Lanes<T, kCount>::load(sums + first);
    const auto added = Lanes<T, kCount>::load_if_given(residual, first);
    int64_t runs = first;
    int64_t place_in_run = by_run.take(runs);
    int64_t channel = by_channels.take(runs);
    Wide<T> values[kCount];
    if (run == 1 && channels % kCount == 0) {
      const auto offsets = Lanes<T, kCount>::load_if_given(bias, channel);
      TRANSOM_UNROLL
      for (int lane = 0; lane < kCount; ++lane) values[lane] = offsets[lane];
    } else if (place_in_run + kCount <= run) {
      const Wide<T> offset = Lanes<T, 1>::load_if_given(bias, channel)[0];
      TRANSOM_UNROLL
      for (Wide<T>& value : values) value = offset;
    } else {
      TRANSOM_UNROLL
      for (Wide<T>& value : values) {
        value = Lanes<T, 1>::load_if_given(bias, channel)[0];
        if (++place_in_run < run) continue;
        place_in_run = 0;
        channel = channel + 1 == channels ? 0 : channel + 1;
      }
    }
    TRANSOM_UNROLL
    for (int lane = 0; lane < kCount; ++lane) {
      values[lane] = clamp(terms[lane] + values[lane] + added[lane], fusion);
    }
    Lanes<T, kCount>::from(values).store(output + first);
  }
};

template <class T, int kLanes>
struct FinishAny {
  ThreadMap map;
  int64_t top, left;
  Fusion fusion;
  ImageView<const T> sums;
  const T* bias;
  ImageView<const T> residual;
  ImageView<T> output;

  TRANSOM_THREAD void operator()(int64_t thread) const {
    using Vector = Lanes<T, kLanes>;
    const Place<int64_t> place = map(thread);
    const auto offsets = Vector::load_if_given(bias, place.channel);
    const int side = fusion.max_pool_2x2 ? 2 : 1;
    Wide<T> values[kLanes] = {};
    for (int tap = 0; tap < side * side; ++tap) {
      const int64_t row = place.row * side + tap / 2;
      const int64_t column = place.column * side + tap % 2;
      const auto terms =
          Vector::load_or_zero(sums.at(place.image, top + row, left + column, place.channel),
                               top + row < sums.rows && left + column < sums.columns);
      const auto added = Vector::load_or_zero(residual.at(place.image, row, column, place.channel),
                                              residual.data != nullptr);
      TRANSOM_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) {
        const Wide<T> value = clamp(terms[lane] + offsets[lane] + added[lane], fusion);
        Maximum<Wide<T>, int> best{tap == 0 ? value : values[lane], 0};
        best.offer({value, 0});
        values[lane] = best.value;
      }
    }
    Vector::from(values).store(output.at(place.image, place.row, place.column, place.channel));
  }
};

/// The bias must be aligned to a vector.
template <class Grid>
void launch_finish(const Finishing& steps, const Tensor& sums, const Tensor& output) {
  const bool planar = is_planar(output);
  const bool dense = steps.top == 0 && steps.left == 0 && sums.shape() == output.shape() &&
                     is_dense(sums, planar) && is_dense(output, planar) &&
                     (!steps.residual.defined() || is_dense(steps.residual, planar));
  visit_floating(output.dtype(), [&]<class T>(std::type_identity<T>) {
    const auto* bias = static_cast<const T*>(steps.bias.raw_data());
    const ImageView<const T> from = image_view<const T>(sums);
    const ImageView<const T> residual = image_view<const T>(steps.residual);
    const ImageView<T> to = image_view<T>(output);
    if (dense) {
      const int64_t run = planar ? to.rows * to.columns : 1;
      return Grid::run(ceil_div(output.elements(), kVectorLanes<T>),
                       FinishDense<T>{output.elements(), to.channels, run, FastDivisor(run),
                                      FastDivisor(to.channels), steps.fusion, from.data, bias,
                                      residual.data, to.data});
    }
    with_lanes<kVectorLanes<T>>(
        [&](auto lanes) {
          const ThreadMap map(output.shape(), planar, lanes);
          Grid::run(map.threads(), FinishAny<T, lanes()>{map, steps.top, steps.left, steps.fusion,
                                                         from, bias, residual, to});
        },
        sums, steps.residual, output);
  });
}

}  // namespace transom::cuda
