#include "kernels/cpu/conv/correlation.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "geometry/windows.hpp"
#include "runtime/integer_math.hpp"

namespace transom::cpu {
namespace {

/// The outputs along one axis that use the same taps, such as one phase of a transposed
/// convolution.
struct Phase {
  Axis axis;
  Placement placement;
  /// Which of the original taps it uses. A transposed convolution has them in reverse order.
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

/// Cuts an axis into stretches of outputs that have the same taps inside the input, each with those
/// alone.
std::vector<Phase> stretches_of(const Axis& axis) {
  std::vector<Phase> stretches;
  for (int64_t output = 0; output < axis.output; ++output) {
    const Window inside = taps_within(axis, output, 0, axis.input);
    const int64_t first_tap = first_tap_of(axis, output, inside);
    if (stretches.empty() || stretches.back().axis.kernel != inside.count ||
        stretches.back().first_tap != first_tap) {
      stretches.push_back({{.input = axis.input,
                            .kernel = inside.count,
                            .stride = axis.stride,
                            .dilation = inside.count > 1 ? axis.dilation : 1,
                            .pad_before = -inside.first,
                            .output = 0},
                           {output, 1},
                           first_tap,
                           1});
    }
    ++stretches.back().axis.output;
  }
  return stretches;
}

/// A wide dilation on a small map, as in DeepLab, puts most taps into the padding.
bool is_mostly_padding(const ConvGeometry& geometry) {
  // Each stretch has packed weights of its own, and an axis has up to twice as many as taps.
  constexpr int64_t kMaxKernel = 3;
  // The outputs are walked one by one.
  constexpr int64_t kMaxOutputs = 1024;
  // Winograd saves less than this, since a tile's outputs lie a dilation apart and few fit the map.
  constexpr double kMaxShare = 0.6;
  if (geometry.pad_mode != PadMode::zeros || geometry.spatial_axes == 3 ||
      std::max(geometry.height.dilation, geometry.width.dilation) == 1)
    return false;
  double share = 1;
  for (const Axis* axis : {&geometry.height, &geometry.width}) {
    if (axis->kernel > kMaxKernel || axis->output > kMaxOutputs) return false;
    int64_t taps = 0;
    for (int64_t output = 0; output < axis->output; ++output)
      taps += taps_within(*axis, output, 0, axis->input).count;
    share *= static_cast<double>(taps) / static_cast<double>(axis->kernel * axis->output);
  }
  return share <= kMaxShare;
}

/// One for each choice of a phase along every axis. `layer` gives the batch and the channels.
std::vector<Correlation> cross(const Correlation& layer, const std::vector<Phase>& plane_phases,
                               const std::vector<Phase>& row_phases,
                               const std::vector<Phase>& column_phases, int64_t columns) {
  // A row that no tap reaches needs no cutting into phases.
  const std::vector<Phase> whole_row{
      {.axis = {.input = column_phases[0].axis.input, .kernel = 0, .output = columns}}};

  std::vector<Correlation> parts;
  for (const Phase& plane : plane_phases) {
    for (const Phase& row : row_phases) {
      const bool is_reached = plane.axis.kernel > 0 && row.axis.kernel > 0;
      for (const Phase& column : is_reached ? column_phases : whole_row) {
        Correlation& part = parts.emplace_back(layer);
        const auto take = [&](const Phase& phase, Axis& axis, Placement& placement, int64_t& step) {
          axis = phase.axis;
          placement = phase.placement;
          part.weights.first += phase.first_tap * step;
          step *= phase.tap_step;
        };
        take(plane, part.geometry.depth, part.planes, part.weights.plane_stride);
        take(row, part.geometry.height, part.rows, part.weights.row_stride);
        take(column, part.geometry.width, part.columns, part.weights.column_stride);
      }
    }
  }
  std::iter_swap(parts.begin(),
                 std::max_element(parts.begin(), parts.end(), [](const auto& a, const auto& b) {
                   return a.taps() < b.taps();
                 }));
  return parts;
}

}  // namespace

ConvGeometry stacked(ConvGeometry geometry) {
  if (geometry.spatial_axes < 3)
    geometry.depth.input = geometry.depth.output = std::exchange(geometry.batch, 1);
  return geometry;
}

Correlation whole_filters(const ConvProblem& problem) {
  const Strides& strides = problem.weights.strides();
  const int rows = strides.rank() - 2;
  Correlation whole{
      stacked(problem.geometry),
      {problem.weights.raw_data(), 0,
       problem.geometry.out_channels / problem.geometry.groups * strides[0], strides[0], strides[1],
       rows > 2 ? strides[2] : 0, strides[rows], strides[rows + 1]}};
  if (problem.transposed) {
    std::swap(whole.geometry.in_channels, whole.geometry.out_channels);
    std::swap(whole.weights.out_stride, whole.weights.in_stride);
  }
  return whole;
}

std::vector<Correlation> correlations_of(const ConvProblem& problem, bool pooled) {
  const Correlation whole = whole_filters(problem);
  ConvGeometry geometry = whole.geometry;
  if (problem.transposed) {
    return cross(whole, phases_of(geometry.depth), phases_of(geometry.height),
                 phases_of(geometry.width), geometry.width.input);
  }
  if (!pooled && problem.options.algorithm.empty() && is_mostly_padding(geometry)) {
    return cross(whole, {{geometry.depth}}, stretches_of(geometry.height),
                 stretches_of(geometry.width), geometry.width.output);
  }

  for (Axis* axis : {&geometry.depth, &geometry.height, &geometry.width}) {
    if (axis->kernel == 1) axis->dilation = 1;
    if (pooled && axis != &geometry.depth) axis->output -= axis->output % 2;
  }
  return {{geometry, whole.weights}};
}

}  // namespace transom::cpu
