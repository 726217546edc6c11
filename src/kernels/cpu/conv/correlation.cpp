#include "kernels/cpu/conv/correlation.hpp"

#include <algorithm>
#include <numeric>

#include "runtime/integer_math.hpp"

namespace transom::cpu {
namespace {

/// One phase of a transposed convolution along one axis.
struct Phase {
  Axis axis;
  Placement placement;
  /// Which of the original taps it uses, in reverse order.
  int64_t first_tap = 0;
  int64_t tap_step = 0;
};

/// Input `i` and tap `j` add into `i * stride - pad_before + j * dilation`. So the outputs with one
/// remainder modulo the stride share their taps, which read evenly spaced inputs.
std::vector<Phase> phases_of(const Axis& forward) {
  const int64_t common = std::gcd(forward.stride, forward.dilation);
  const int64_t period = forward.stride / common;
  std::vector<Phase> phases(std::min(forward.stride, forward.input));
  for (int64_t remainder = 0; Phase & phase : phases) {
    phase.axis = {.input = forward.output,
                  .kernel = 0,
                  .output = ceil_div(forward.input - remainder, forward.stride)};
    phase.placement = {remainder++, forward.stride};
  }
  for (int64_t tap = 0; tap < std::min(period, forward.kernel); ++tap) {
    const int64_t position = forward.position(0, tap);
    const int64_t remainder = position - floor_div(position, forward.stride) * forward.stride;
    if (remainder >= forward.input) continue;
    Phase& phase = phases[remainder];
    phase.axis.kernel = ceil_div(forward.kernel - tap, period);
    phase.axis.dilation = phase.axis.kernel > 1 ? forward.dilation / common : 1;
    phase.first_tap = tap + (phase.axis.kernel - 1) * period;
    phase.tap_step = -period;
    phase.axis.pad_before = (forward.position(0, phase.first_tap) - remainder) / forward.stride;
  }
  return phases;
}

std::vector<Correlation> transposed_correlations(const ConvGeometry& forward,
                                                 const FilterView& weights) {
  const std::vector<Phase> column_phases = phases_of(forward.width);
  // A row that no tap reaches needs no cutting into phases.
  const std::vector<Phase> whole_row{
      {.axis = {.input = forward.width.output, .kernel = 0, .output = forward.width.input}}};

  std::vector<Correlation> parts;
  for (const Phase& row : phases_of(forward.height)) {
    for (const Phase& column : row.axis.kernel > 0 ? column_phases : whole_row) {
      FilterView taps = weights;
      taps.data += row.first_tap * weights.row_stride + column.first_tap * weights.column_stride;
      taps.row_stride *= row.tap_step;
      taps.column_stride *= column.tap_step;
      parts.push_back({{forward.batch, forward.out_channels, forward.in_channels, forward.groups,
                        row.axis, column.axis},
                       taps,
                       row.placement,
                       column.placement});
    }
  }
  std::iter_swap(parts.begin(),
                 std::max_element(parts.begin(), parts.end(), [](const auto& a, const auto& b) {
                   return a.taps() < b.taps();
                 }));
  return parts;
}

}  // namespace

ImageView<const float> Correlation::filters(int64_t group, Range outputs) const {
  return {weights.data + group * weights.group_stride + outputs.begin * weights.out_stride,
          outputs.size(),
          geometry.height.kernel,
          geometry.width.kernel,
          group_inputs(),
          weights.out_stride,
          weights.row_stride,
          weights.column_stride,
          weights.in_stride};
}

Correlation whole_filters(const ConvProblem& problem) {
  const Strides& strides = problem.weights.strides();
  Correlation whole{problem.geometry,
                    {problem.weights.data<const float>(),
                     problem.geometry.out_channels / problem.geometry.groups * strides[0],
                     strides[0], strides[1], strides[2], strides[3]}};
  if (problem.transposed) {
    std::swap(whole.geometry.in_channels, whole.geometry.out_channels);
    std::swap(whole.weights.out_stride, whole.weights.in_stride);
  }
  return whole;
}

std::vector<Correlation> correlations_of(const ConvProblem& problem, bool pooled) {
  ConvGeometry geometry = problem.geometry;
  const FilterView weights = whole_filters(problem).weights;
  if (problem.transposed) return transposed_correlations(geometry, weights);

  for (Axis* axis : {&geometry.height, &geometry.width}) {
    if (axis->kernel == 1) axis->dilation = 1;
    if (pooled) axis->output -= axis->output % 2;
  }
  return {{geometry, weights}};
}

}  // namespace transom::cpu
