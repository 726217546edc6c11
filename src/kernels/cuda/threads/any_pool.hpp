#pragma once

#include <limits>

#include "geometry/divisor.hpp"
#include "kernels/cuda/threads/maximum.hpp"
#include "kernels/cuda/threads/thread_map.hpp"

// Pooling and its gradient for any windows, type and size.

namespace transom::cuda {

/// The most rows that a thread of the max pooling kernels owns. Four read a window of 13 at stride
/// 1 in under a third of the loads, and their running maxima still fit in registers.
constexpr int kSharedRows = 4;

/// Indices from `begin` up to but without `end`.
struct Range {
  int64_t begin, end;
};

/// The windows that start at or before input `last` and end at or after input `first`.
TRANSOM_THREAD Range windows_across(const Axis& axis, bool adaptive, int64_t first, int64_t last) {
  if (adaptive) {
    const int64_t end = ceil_div((last + 1) * axis.output, axis.input);
    return {first * axis.output / axis.input, std::min(end, int64_t{axis.output})};
  }
  const int64_t lead = first + axis.pad_before - axis.extent();
  return {lead < 0 ? 0 : lead / axis.stride + 1,
          std::min((last + axis.pad_before) / axis.stride + 1, int64_t{axis.output})};
}

template <class T, int kLanes, bool kIndices>
struct AnyMaxPool {
  using Best = Maximum<Wide<T>, int64_t>;

  ThreadMap map;
  /// The windows, one below the other, that a thread owns: 1 if they are dilated.
  int owned_rows;
  PoolGeometry geometry;
  IndexSteps index;
  ImageView<const T> input;
  ImageView<T> output;
  ImageView<int64_t> indices;

  TRANSOM_THREAD static Best lowest(int64_t pixel) {
    using Limits = std::numeric_limits<Wide<T>>;
    return {Limits::has_infinity ? static_cast<Wide<T>>(-Limits::infinity()) : Limits::min(),
            pixel};
  }

  TRANSOM_THREAD void operator()(int64_t thread) const {
    const Place<int64_t> place = map(thread);
    const Window columns = pool_window(geometry.width, geometry.adaptive, place.column);
    Range spans[kSharedRows];
    Best best[kSharedRows][kLanes];
    int64_t end = 0;
    TRANSOM_UNROLL
    for (int i = 0; i < kSharedRows; ++i) {
      const Window rows = owns(place, i)
                              ? pool_window(geometry.height, geometry.adaptive, place.row + i)
                              : Window{};
      spans[i] = {rows.first, rows.first + rows.count * rows.step};
      end = std::max(end, int64_t{spans[i].end});
      const bool empty = rows.count == 0 || columns.count == 0;
      TRANSOM_UNROLL
      for (Best& lane : best[i]) lane = lowest(empty ? -1 : pixel_at(rows.first, columns.first));
    }
    const int64_t step = geometry.adaptive ? 1 : geometry.height.dilation;
    for (int64_t row = spans[0].begin; row < end; row += step) {
      Best of_row[kLanes];
      scan_row(place, row, columns, of_row);
      TRANSOM_UNROLL
      for (int i = 0; i < kSharedRows; ++i) {
        if (row < spans[i].begin || row >= spans[i].end) continue;
        TRANSOM_UNROLL
        for (int lane = 0; lane < kLanes; ++lane) best[i][lane].offer(of_row[lane]);
      }
    }
    TRANSOM_UNROLL
    for (int i = 0; i < kSharedRows; ++i) {
      if (owns(place, i)) store(place, place.row + i, best[i]);
    }
  }

  TRANSOM_THREAD bool owns(const Place<int64_t>& place, int i) const {
    return i < owned_rows && place.row + i < output.rows;
  }
  TRANSOM_THREAD int64_t pixel_at(int64_t row, int64_t column) const {
    return row * input.columns + column;
  }

  TRANSOM_THREAD void scan_row(const Place<int64_t>& place, int64_t row, const Window& columns,
                               Best (&best)[kLanes]) const {
    int64_t pixel = pixel_at(row, columns.first);
    TRANSOM_UNROLL
    for (Best& lane : best) lane = lowest(pixel);
    const T* address = input.at(place.image, row, columns.first, place.channel);
    const int64_t stride = columns.step * input.column_stride;
    for (int64_t tap = 0; tap < columns.count; ++tap, pixel += columns.step, address += stride) {
      const auto values = Lanes<T, kLanes>::load(address);
      TRANSOM_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) best[lane].offer({values[lane], pixel});
    }
  }

  TRANSOM_THREAD void store(const Place<int64_t>& place, int64_t row,
                            const Best (&best)[kLanes]) const {
    Wide<T> values[kLanes];
    int64_t positions[kLanes];
    TRANSOM_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      values[lane] = best[lane].value;
      positions[lane] =
          best[lane].pixel < 0 ? -1 : index(place.image, best[lane].pixel, place.channel + lane);
    }
    Lanes<T, kLanes>::from(values).store(output.at(place.image, row, place.column, place.channel));
    if constexpr (kIndices) {
      Lanes<int64_t, kLanes>::from(positions).store(
          indices.at(place.image, row, place.column, place.channel));
    }
  }
};

template <class T, int kLanes>
struct AnyAveragePool {
  /// Unsigned, so that integer sums wrap.
  using Sum = std::conditional_t<kIsFloating<T>, Wide<T>, uint64_t>;
  using LongSum = std::conditional_t<kIsFloating<T>, double, uint64_t>;

  ThreadMap map;
  Pooling pooling;
  ImageView<const T> input;
  ImageView<T> output;

  TRANSOM_THREAD void operator()(int64_t thread) const {
    const Place<int64_t> place = map(thread);
    const PoolGeometry& geometry = pooling.geometry;
    const Window rows = pool_window(geometry.height, geometry.adaptive, place.row);
    const Window columns = pool_window(geometry.width, geometry.adaptive, place.column);
    if (rows.count * columns.count > kLongestRunningSum)
      return average<LongSum>(place, rows, columns);
    average<Sum>(place, rows, columns);
  }

  template <class Total>
  TRANSOM_THREAD void average(const Place<int64_t>& place, const Window& rows,
                              const Window& columns) const {
    const int64_t stride = columns.step * input.column_stride;
    Total sums[kLanes] = {};
    for (int64_t i = 0; i < rows.count; ++i) {
      const T* address =
          input.at(place.image, rows.first + i * rows.step, columns.first, place.channel);
      for (int64_t tap = 0; tap < columns.count; ++tap, address += stride) {
        const auto values = Lanes<T, kLanes>::load(address);
        TRANSOM_UNROLL
        for (int lane = 0; lane < kLanes; ++lane) sums[lane] += values[lane];
      }
    }
    const int64_t divisor = divisor_of(pooling, place.row, place.column);
    Sum averages[kLanes];
    TRANSOM_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) averages[lane] = divide(sums[lane], divisor);
    Lanes<T, kLanes>::from(averages).store(
        output.at(place.image, place.row, place.column, place.channel));
  }

  template <class Total>
  TRANSOM_THREAD static Sum divide(Total sum, int64_t divisor) {
    if (divisor == 0) return 0;
    if constexpr (kIsFloating<T>) {
      return static_cast<Sum>(sum / static_cast<Sum>(divisor));
    } else {
      return divisor == -1 ? -sum : static_cast<int64_t>(sum) / divisor;  // -1 could overflow.
    }
  }
};

/// A thread owns `kSharedRows` inputs of one column and looks for their indices in the windows
/// across them, in row-major order.
template <class T, int kLanes, class Total>
struct AnyMaxPoolGradient {
  ThreadMap map;
  PoolGeometry geometry;
  IndexSteps index;
  ImageView<const T> output_gradient;
  ImageView<const int64_t> indices;
  ImageView<T> input_gradient;

  TRANSOM_THREAD void operator()(int64_t thread) const {
    const Place<int64_t> place = map(thread);
    const Range rows =
        windows_across(geometry.height, geometry.adaptive, place.row, place.row + kSharedRows - 1);
    const Range columns =
        windows_across(geometry.width, geometry.adaptive, place.column, place.column);
    const int64_t row_step = input_gradient.columns * index.pixel;
    const int64_t first =
        index(place.image, place.row * input_gradient.columns + place.column, place.channel);
    Total sums[kSharedRows][kLanes] = {};
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const T* gradient = output_gradient.at(place.image, row, columns.begin, place.channel);
      const int64_t* winner = indices.at(place.image, row, columns.begin, place.channel);
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        const auto winners = Lanes<int64_t, kLanes>::load(winner);
        const auto gradients = Lanes<T, kLanes>::load(gradient);
        TRANSOM_UNROLL
        for (int n = 0; n < kSharedRows * kLanes; ++n) {
          const int i = n / kLanes;
          const int lane = n % kLanes;
          if (winners[lane] == first + i * row_step + lane * index.channel) {
            sums[i][lane] += gradients[lane];
          }
        }
        gradient += output_gradient.column_stride;
        winner += indices.column_stride;
      }
    }
    TRANSOM_UNROLL
    for (int i = 0; i < kSharedRows; ++i) {
      if (place.row + i >= input_gradient.rows) break;
      Lanes<T, kLanes>::from(sums[i]).store(
          input_gradient.at(place.image, place.row + i, place.column, place.channel));
    }
  }
};

template <class T, int kLanes, class Total>
struct AnyAveragePoolGradient {
  ThreadMap map;
  Pooling pooling;
  ImageView<const T> output_gradient;
  ImageView<T> input_gradient;

  TRANSOM_THREAD void operator()(int64_t thread) const {
    const Place<int64_t> place = map(thread);
    const PoolGeometry& geometry = pooling.geometry;
    const Range rows = windows_across(geometry.height, geometry.adaptive, place.row, place.row);
    const Range columns =
        windows_across(geometry.width, geometry.adaptive, place.column, place.column);
    Total sums[kLanes] = {};
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      if (skips(geometry.height, row, place.row)) continue;
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        if (skips(geometry.width, column, place.column)) continue;
        const auto gradients =
            Lanes<T, kLanes>::load(output_gradient.at(place.image, row, column, place.channel));
        const Wide<T> share = 1 / static_cast<Wide<T>>(divisor_of(pooling, row, column));
        TRANSOM_UNROLL
        for (int lane = 0; lane < kLanes; ++lane) sums[lane] += gradients[lane] * share;
      }
    }
    Lanes<T, kLanes>::from(sums).store(
        input_gradient.at(place.image, place.row, place.column, place.channel));
  }

  /// Whether `position` lies between two taps of a dilated window.
  TRANSOM_THREAD bool skips(const Axis& axis, int64_t window, int64_t position) const {
    return !pooling.geometry.adaptive && axis.dilation > 1 &&
           (position - axis.position(window, 0)) % axis.dilation != 0;
  }
};

}  // namespace transom::cuda
