#include "kernels/cpu/instruction_set.hpp"
#include "kernels/cpu/layers/kernels.hpp"
#include "kernels/cpu/simd/targets.hpp"
#include "runtime/parallel.hpp"
#include "tensor/image_view.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/layers/resample.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {

/// The weighted sum of the runs that begin at `from + tap.source * stride`.
HWY_INLINE void blend(std::span<const TapTable::Tap> taps, float fill, const float* from,
                      int64_t stride, float* to, int64_t count) {
  if (taps.empty()) {
    std::fill_n(to, count, fill);
    return;
  }
  // Not fused, as some targets fuse whole vectors and not single lanes.
  for_each_vector(count, [&](auto d, int64_t i) TRANSOM_VECTOR_LAMBDA {
    const auto term = [&](size_t tap) TRANSOM_VECTOR_LAMBDA {
      return hn::Mul(hn::Set(d, taps[tap].weight),
                     hn::LoadU(d, from + taps[tap].source * stride + i));
    };
    auto sum = term(0);
    for (size_t tap = 1; tap < taps.size(); ++tap) sum = hn::Add(sum, term(tap));
    hn::StoreU(sum, d, to + i);
  });
}

/// One row of the output: the input's rows are blended into `line`, and then its columns.
void resample_row(const ImageView<const float>& from, const TapTable& rows, const TapTable& columns,
                  float fill, const ImageView<float>& to, int64_t index, float* line) {
  const int64_t row = index % to.rows;
  const float* source = from.at(index / to.rows, 0, 0);
  float* result = to.at(index / to.rows, row, 0);
  const TapTable::Tap same{row};
  const std::span<const TapTable::Tap> taps =
      rows.starts.empty() ? std::span(&same, 1) : rows.of(row);
  if (columns.starts.empty() || taps.empty()) {
    for (int64_t column = 0; column < to.columns; ++column) {
      blend(taps, fill, taps.empty() ? source : source + column * from.column_stride,
            from.row_stride, result + column * to.column_stride, to.channels);
    }
    return;
  }
  if (taps.size() == 1 && taps[0].weight == 1) {
    source += taps[0].source * from.row_stride;
  } else {
    blend(taps, fill, source, from.row_stride, line, from.columns * from.channels);
    source = line;
  }
  for (int64_t column = 0; column < to.columns; ++column) {
    blend(columns.of(column), fill, source, from.channels, result + column * to.column_stride,
          to.channels);
  }
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace transom::cpu {

void VectorKernels::resample(const Tensor& from, const TapTable& rows, const TapTable& columns,
                             float fill, const Tensor& to, Workspace& workspace) const {
  const auto kernel = TRANSOM_FOR_TARGET(chosen_target(), resample_row);
  const auto source = image_view<const float>(from);
  const auto result = image_view<float>(to);
  const bool needs_line = !rows.starts.empty() && !columns.starts.empty();
  const int64_t line = needs_line ? round_up(source.columns * source.channels, 16) : 0;
  const int64_t all_rows = result.images * result.rows;
  const double row_cycles =
      0.5 * static_cast<double>(line) + (0.5 * result.channels + 6) * result.columns;
  const int threads = threads_for(row_cycles * all_rows);
  auto* const lines = reinterpret_cast<float*>(workspace.reserve(threads * line * sizeof(float)));
  // A task of a few microseconds hides the cost of taking it.
  constexpr double kCyclesPerTask = 8000;
  const auto rows_per_task = static_cast<int64_t>(kCyclesPerTask / row_cycles) + 1;
  parallel_for(ceil_div(all_rows, rows_per_task), threads, [&](int64_t task, int worker) {
    for (int64_t row = task * rows_per_task; row < std::min(all_rows, (task + 1) * rows_per_task);
         ++row) {
      kernel(source, rows, columns, fill, result, row, lines + worker * line);
    }
  });
}

}  // namespace transom::cpu
#endif
