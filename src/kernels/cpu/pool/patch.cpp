#include "kernels/cpu/pool/patch.hpp"

#include <utility>

#include "kernels/reference/arithmetic.hpp"

namespace transom::cpu {
namespace {

// The places of `Reduction::repeats`. The channel loop is idle where channels are consecutive.
constexpr size_t kColumns = 0;
constexpr size_t kRows = 1;
constexpr size_t kChannels = 2;
constexpr size_t kImages = 3;

template <class T>
Reduction<T> reduction_of(const Patch<T>& patch) {
  const ImageView<const T>& in = patch.input;
  const ImageView<T>& out = patch.output;
  const int64_t length = in.channel_stride == 1 && out.channel_stride == 1 ? out.channels : 1;
  return {.input = in.at(0, patch.down.window.first, patch.across.window.first),
          .output = out.data,
          .length = length,
          .repeats = {{{out.columns, patch.across.spacing * in.column_stride, out.column_stride},
                       {out.rows, patch.down.spacing * in.row_stride, out.row_stride},
                       {out.channels / length, in.channel_stride, out.channel_stride},
                       {out.images, in.image_stride, out.image_stride}}},
          .rows = patch.down.window.count,
          .row_step = patch.down.window.step * in.row_stride,
          .columns = patch.across.window.count,
          .column_step = patch.across.window.step * in.column_stride,
          .planes = patch.planes,
          .plane_step = in.image_stride};
}

template <class T>
bool is_empty(const Patch<T>& patch) {
  return patch.down.window.count == 0 || patch.across.window.count == 0;
}

template <class T>
void fill(const ImageView<T>& view, T value) {
  for (int64_t image = 0; image < view.images; ++image) {
    for (int64_t row = 0; row < view.rows; ++row) {
      for (int64_t column = 0; column < view.columns; ++column) {
        for (int64_t c = 0; c < view.channels; ++c) *view.at(image, row, column, c) = value;
      }
    }
  }
}

}  // namespace

template <class T>
bool PatchReducer<T>::runs_along_rows(const Reduction<T>& reduction, const Patch<T>& patch) const {
  const Repeat& columns = reduction.repeats[kColumns];
  if (reduction.length >= kernels_.lanes || patch.input.column_stride != reduction.length ||
      columns.input_step <= 0) {
    return false;
  }
  const auto instructions = [&](int64_t length) {
    constexpr int64_t kNarrowestVector = 16 / sizeof(T);
    return length < kNarrowestVector ? length : ceil_div(length, kernels_.lanes);
  };
  return instructions((columns.count - 1) * columns.input_step + reduction.length) <
         columns.count * instructions(reduction.length);
}

template <class T>
Reduction<T> PatchReducer<T>::divert(Reduction<T>& reduction, const Patch<T>& patch) const {
  Reduction<T> copy = reduction;
  Repeat& columns = reduction.repeats[kColumns];
  if (runs_along_rows(reduction, patch)) {
    reduction.length += (columns.count - 1) * columns.input_step;
    columns = {.count = 1, .output_step = columns.input_step};
  } else {
    columns.output_step = reduction.length;
  }
  int64_t step = columns.count * reduction.length;
  for (const size_t loop : {kRows, kChannels, kImages}) {
    reduction.repeats[loop].output_step = step;
    step *= reduction.repeats[loop].count;
  }
  for (size_t loop = 0; loop < copy.repeats.size(); ++loop) {
    copy.repeats[loop].input_step = reduction.repeats[loop].output_step;
  }
  copy.input = reduction.output = scratch_;
  return copy;
}

template <class T>
void PatchReducer<T>::run(Kernel kernel, const Patch<T>& patch, float divisor) const {
  Reduction<T> reduction = reduction_of(patch);
  reduction.divisor = divisor;
  if (reduction.columns == 1) {
    // The inner loop over the taps should be the long one.
    std::swap(reduction.columns, reduction.rows);
    std::swap(reduction.column_step, reduction.row_step);
  }
  const auto join = [&](Repeat& loop) {
    if (loop.input_step != reduction.length || loop.output_step != reduction.length) return false;
    reduction.length *= std::exchange(loop.count, 1);
    return true;
  };
  if (join(reduction.repeats[kColumns])) {
    join(reduction.repeats[kRows]);
  } else if (runs_along_rows(reduction, patch)) {
    const Reduction<T> copy = divert(reduction, patch);
    kernel(reduction);
    kernels_.compact(copy);
    return;
  }
  kernel(reduction);
}

template <class T>
void PatchReducer<T>::max(const Patch<T>& patch) const {
  if (!is_empty(patch)) return run(kernels_.max, patch, 1);
  fill(patch.output, reference::least_value<T>());
}

template <class T>
void PatchReducer<T>::average(const Patch<T>& patch, float divisor) const {
  if (divisor == 0) divisor = 1;  // The average of no values is 0.
  if (!is_empty(patch)) return run(kernels_.average, patch, divisor);
  fill(patch.output, static_cast<T>(0 / divisor));
}

template <class T>
void PatchReducer<T>::locate_max(const Patch<T>& patch, int32_t* places,
                                 const ImageView<int64_t>& pixels) const {
  if (is_empty(patch)) {
    fill<int64_t>(pixels, -1);
    return max(patch);
  }
  const int64_t width = patch.input.columns;
  Reduction<T> reduction = reduction_of(patch);
  reduction.places = places;
  // A step is only taken, and only sure to fit, where there is a second tap.
  if (reduction.rows > 1)
    reduction.row_weight = static_cast<int32_t>(patch.down.window.step * width);
  if (reduction.columns > 1)
    reduction.column_weight = static_cast<int32_t>(patch.across.window.step);
  const Reduction<T> copy = divert(reduction, patch);
  kernels_.locate_max(reduction);
  kernels_.compact(copy);

  const auto& loops = copy.repeats;
  for (int64_t image = 0; image < pixels.images; ++image) {
    for (int64_t plane = 0; plane < loops[kChannels].count; ++plane) {
      for (int64_t row = 0; row < pixels.rows; ++row) {
        const int32_t* from = places + image * loops[kImages].input_step +
                              plane * loops[kChannels].input_step + row * loops[kRows].input_step;
        int64_t* to = pixels.at(image, row, 0, plane);
        int64_t corner = (patch.down.window.first + row * patch.down.spacing) * width +
                         patch.across.window.first;
        for (int64_t left = pixels.columns; left > 0; --left) {
          for (int64_t c = 0; c < copy.length; ++c)
            to[c * pixels.channel_stride] = corner + from[c];
          from += loops[kColumns].input_step;
          to += pixels.column_stride;
          corner += patch.across.spacing;
        }
      }
    }
  }
}

template class PatchReducer<float>;
template class PatchReducer<uint8_t>;
template class PatchReducer<int8_t>;
template class PatchReducer<Float16>;
template class PatchReducer<BFloat16>;

}  // namespace transom::cpu
