#include "kernels/cpu/gradient/sums_guard.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <utility>
#include <vector>

#include "geometry/windows.hpp"
#include "kernels/cpu/conv/costs.hpp"
#include "runtime/parallel.hpp"

namespace transom::cpu {
namespace {

using winograd::Peak;

// How much larger than a line's largest sum its points may be. The rounding errors stay under 1e-6
// of the points, so a line that passes is well within the promised 2e-4.
constexpr float kMaxPointRatio = 128;

// The same for the largest input times the largest gradient, and the largest sum of a tap. That
// product is a bound which few layers come near, and it is rounded only a few times.
constexpr float kMaxTermRatio = 128;

float as_float(Peak peak) {
  return std::bit_cast<float>(peak);
}

void raise(Peak& peak, Peak value) {
  peak = std::max(peak, value);
}

/// The sums of one tap of one input channel, or of one output channel.
struct Line {
  bool of_input;
  int64_t channel;
  int64_t tap;
};

/// Direct sums for single lines. Outliers aside, such a line belongs to a channel that is zero
/// nearly everywhere, so its zeros are skipped. All values must be finite.
class LineSums {
 public:
  LineSums(const Task& task, const GradientImages& images, const ImageView<float>& result)
      : task_(task), layer_(task.correlation), images_(images), result_(result) {}

  /// For finding the terms of a line.
  double search_cycles() const {
    constexpr double kPixelCycles = 8;  // Each may be in another cache line.
    return kPixelCycles * images_.gradient.volumes * images_.gradient.points();
  }

  /// Returns about how many cycles the terms took.
  int64_t write(const Line& line) const {
    const ImageView<const float>& own = (line.of_input ? images_.input : images_.gradient).planes;
    const ImageView<const float>& other = (line.of_input ? images_.gradient : images_.input).planes;
    const int64_t own_group = own.channels / layer_.geometry.groups;
    const int64_t length = other.channels / layer_.geometry.groups;
    const int64_t first = line.channel / own_group * length;
    const int64_t row = line.tap / result_.columns;
    const int64_t column = line.tap % result_.columns;

    // Terms are summed in pieces, which keeps the rounding error of a long sum small.
    constexpr int64_t kPiece = 256;
    std::vector<float> piece(length);
    std::vector<double> sums(length);
    int64_t terms = 0;
    for_each_pair(row, column, [&](const float* input, const float* gradient) {
      const float factor = (line.of_input ? input : gradient)[line.channel * own.channel_stride];
      if (factor == 0) return;
      const float* others = (line.of_input ? gradient : input) + first * other.channel_stride;
      task_.simd->passes.add_scaled({others, 1, 1, 1, length, 0, 0, 0, other.channel_stride},
                                    factor, {piece.data(), 1, 1, 1, length, 0, 0, 0, 1});
      if (++terms % kPiece != 0) return;
      for (int64_t i = 0; i < length; ++i) sums[i] += std::exchange(piece[i], 0.0F);
    });
    float* destination = line.of_input ? result_.at(first, row, column, line.channel % own_group)
                                       : result_.at(line.channel, row, column);
    const int64_t step = line.of_input ? result_.image_stride : result_.channel_stride;
    for (int64_t i = 0; i < length; ++i)
      destination[i * step] = static_cast<float>(sums[i] + piece[i]);
    // Strides must not count here, or they would decide on the bits of the result.
    return static_cast<int64_t>(terms * (cost::kCall + cost::kTranspose * length));
  }

 private:
  /// Calls `body(input, gradient)` on the pixels that a tap links.
  template <class Body>
  void for_each_pair(int64_t tap_row, int64_t tap_column, const Body& body) const {
    const ConvGeometry& geometry = layer_.geometry;
    const auto source = [&](const Axis& axis, int64_t output, int64_t tap) {
      return padded_source(axis.position(output, tap), axis.input, geometry.pad_mode);
    };
    for (int64_t stack = 0; stack < geometry.batch; ++stack) {
      for_each_point(box_of(images_.gradient.sizes()), [&](const Point& output) {
        const Point input{source(geometry.depth, output[0], 0),
                          source(geometry.height, output[1], tap_row),
                          source(geometry.width, output[2], tap_column)};
        if (input[0] != kZeroPadding && input[1] != kZeroPadding && input[2] != kZeroPadding)
          body(images_.input.at(stack, input), images_.gradient.at(stack, output));
      });
    }
  }

  const Task& task_;
  const Correlation& layer_;
  const GradientImages& images_;
  const ImageView<float>& result_;
};

}  // namespace

SumsGuard::SumsGuard(const Task& task, Arena& arena)
    : task_(task),
      count_(2 + (1 + task.correlation.taps()) * (task.correlation.geometry.in_channels +
                                                  task.correlation.geometry.out_channels)),
      peaks_(arena.take<Peak>(count_)) {
  if (peaks_ == nullptr) return;
  const auto side_at = [](Peak* first, int64_t channels) {
    return Side{channels, first, first + 1, first + 1 + channels};
  };
  inputs_ = side_at(peaks_, task.correlation.geometry.in_channels);
  outputs_ = side_at(inputs_.sums + task.correlation.taps() * inputs_.channels,
                     task.correlation.geometry.out_channels);
}

void SumsGuard::clear() const {
  std::fill_n(peaks_, count_, 0);
}

void SumsGuard::merge(const SumsGuard& other) const {
  for (int64_t i = 0; i < count_; ++i) raise(peaks_[i], other.peaks_[i]);
}

void SumsGuard::see_inputs(const float* values, int64_t tiles, int64_t tile_stride,
                           int64_t channels) const {
  raise(*inputs_.operand, task_.simd->surveys.matrix_peak(values, tiles, tile_stride, channels));
}

void SumsGuard::see_gradients(const float* values, int64_t tiles, int64_t tile_stride,
                              int64_t channels) const {
  raise(*outputs_.operand, task_.simd->surveys.matrix_peak(values, tiles, tile_stride, channels));
}

void SumsGuard::see_points(int64_t input, int64_t first_output, const winograd::PointRuns& sums,
                           const float* factors) const {
  raise(inputs_.points[input],
        task_.simd->surveys.raise_point_peaks(sums, factors, outputs_.points + first_output));
}

void SumsGuard::see_sums(const ChannelSlice& slice, const ImageView<const float>& sums) const {
  for (int64_t row = 0, tap = 0; row < sums.rows; ++row) {
    for (int64_t column = 0; column < sums.columns; ++column, ++tap) {
      task_.simd->surveys.raise_line_peaks(
          sums.at(0, row, column), sums.channels, sums.channel_stride, sums.images,
          inputs_.sums + tap * inputs_.channels + slice.inputs.begin,
          outputs_.sums + tap * outputs_.channels + slice.outputs.begin);
    }
  }
}

/// Huge terms of opposite signs in two tiles leave no trace in the points, though they have
/// swallowed every small term between them.
bool SumsGuard::terms_may_have_cancelled() const {
  const double term = double{as_float(*inputs_.operand)} * as_float(*outputs_.operand);
  for (int64_t tap = 0; tap < task_.correlation.taps(); ++tap) {
    const Peak* sums = outputs_.sums + tap * outputs_.channels;
    const double largest = as_float(*std::max_element(sums, sums + outputs_.channels));
    if (!(term <= kMaxTermRatio * largest)) return true;
  }
  return false;
}

bool SumsGuard::repair(const GradientImages& images, const ImageView<float>& result,
                       double direct_cycles) const {
  if (!std::isfinite(as_float(*std::max_element(peaks_, peaks_ + count_)))) return false;
  if (terms_may_have_cancelled()) return false;

  const auto drowned_lines = [&](const Side& side) {
    std::vector<Line> lines;
    // The taps of a channel follow each other, as they share their cache lines.
    for (int64_t channel = 0; channel < side.channels; ++channel) {
      for (int64_t tap = 0; tap < task_.correlation.taps(); ++tap) {
        const float largest = as_float(side.sums[tap * side.channels + channel]);
        if (kMaxPointRatio * largest < as_float(side.points[channel])) {
          lines.push_back({&side == &inputs_, channel, tap});
        }
      }
    }
    return lines;
  };
  // Lines of the two sides cross, so the sides take turns.
  const std::vector<Line> sides[] = {drowned_lines(inputs_), drowned_lines(outputs_)};
  const LineSums sums(task_, images, result);
  const double budget = direct_cycles - sums.search_cycles() * (sides[0].size() + sides[1].size());
  // Whether the total passes the budget does not depend on the order of the lines.
  std::atomic<int64_t> spent = 0;
  for (const std::vector<Line>& lines : sides) {
    const int64_t count = std::ssize(lines);
    if (count == 0) continue;
    const int threads =
        static_cast<int>(std::min<int64_t>(threads_for(count * sums.search_cycles()), count));
    parallel_for(count, threads, [&](int64_t index, int /*worker*/) {
      if (spent <= budget) spent += sums.write(lines[index]);
    });
  }
  return spent <= budget;
}

}  // namespace transom::cpu
