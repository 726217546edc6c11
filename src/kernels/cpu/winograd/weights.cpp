#include "kernels/cpu/winograd/weights.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "runtime/denormals.hpp"
#include "runtime/parallel.hpp"

namespace transom::cpu::winograd {
namespace {

// Transforms pass through a buffer of this many floats a point, so that both passes find their data
// in the first-level cache.
constexpr int64_t kBufferChannels = 128;

/// Each of the filter's taps and each point is a run of `length` floats, and all are alike.
void transform_panel(const TiledAxis& down, const TiledAxis& across, const float* taps,
                     int64_t length, float* points, int64_t point_stride) {
  alignas(kCacheLineBytes) float buffer[kMostPoints * kMostPoints * kBufferChannels];
  const int64_t buffer_row = across.taps * kBufferChannels;
  for (int64_t first = 0; first < length; first += kBufferChannels) {
    const int64_t count = std::min(kBufferChannels, length - first);
    down.transforms->filter({taps + first, across.taps * length, length},
                            {buffer, buffer_row, kBufferChannels}, across.taps, count);
    across.transforms->filter({buffer, kBufferChannels, buffer_row},
                              {points + first, point_stride, across.points() * point_stride},
                              down.points(), count);
  }
}

/// The same for one segment of a filter of one row, filled up with zeros.
void transform_segment(const TiledAxis& across, int segment, const float* taps, int64_t length,
                       float* points, int64_t point_stride) {
  alignas(kCacheLineBytes) float buffer[kMostPoints][kBufferChannels] = {};
  const int first_tap = segment * across.outputs;
  const int own = segment + 1 < across.segments ? across.outputs : across.filter_taps - first_tap;
  for (int64_t first = 0; first < length; first += kBufferChannels) {
    const int64_t count = std::min(kBufferChannels, length - first);
    for (int tap = 0; tap < own; ++tap)
      std::copy_n(taps + (first_tap + tap) * length + first, count, buffer[tap]);
    across.transforms->filter({buffer[0], kBufferChannels, 0}, {points + first, point_stride, 0}, 1,
                              count);
  }
}

// A channel with tiny weights still counts a little, so that a NaN in it, or a value that would
// overflow in the transform, is noticed.
constexpr float kLeastScale = 0x1p-20F;

/// Turns each input channel's largest weight into the factor by which the
/// channel counts in an energy. Infinite or NaN weights give NaN, which sends every output the
/// direct way.
void scales_from_peaks(const Peak* peaks, int64_t channels, float* scales) {
  const auto largest = std::bit_cast<float>(*std::max_element(peaks, peaks + channels));
  for (int64_t i = 0; i < channels; ++i) {
    scales[i] = largest == 0 ? 1 : std::max(std::bit_cast<float>(peaks[i]) / largest, kLeastScale);
  }
}

}  // namespace

Weights::Weights(const Task& task, const ChannelUnits& units, int64_t points, int64_t runs)
    : transformed(task, units, runs * task.correlation.group_inputs(), points),
      direct(task, units, task.correlation.terms()) {}

void Weights::pack(const Task& task, const TiledAxis& down, const TiledAxis& across, int threads) {
  const Correlation& correlation = task.correlation;
  const ChannelUnits& units = direct.units();
  const int64_t inputs = correlation.group_inputs();
  const int64_t channels = correlation.geometry.in_channels;
  transformed.allocate();
  direct.allocate();
  Panels tap_peaks(task, units, inputs);
  tap_peaks.allocate();
  std::vector<Peak> peaks(threads * channels);
  gains.resize(units.count());
  parallel_for(units.count(), threads, [&](int64_t unit, int worker) {
    const DenormalMode mode(task.flush_denormals);
    direct.pack_filters(correlation, unit);
    const int64_t length = inputs * direct.width(unit);
    for (int run = 0; run < correlation.geometry.depth.kernel * across.segments; ++run) {
      float* points = transformed.panel(unit) + run * length;
      if (across.is_long) {
        transform_segment(across, across.segments - 1 - run, direct.panel(unit), length, points,
                          transformed.matrix_floats());
      } else {
        transform_panel(down, across, direct.panel(unit) + run * correlation.plane_taps() * length,
                        length, points, transformed.matrix_floats());
      }
    }
    const float squares = task.simd->surveys.weigh(
        direct.panel(unit), correlation.taps(), inputs, direct.width(unit), tap_peaks.panel(unit),
        &peaks[worker * channels + units.group_of(unit) * inputs]);
    gains[unit] = std::sqrt(squares / (correlation.taps() * units.within_group(unit).size()));
  });

  for (int64_t i = channels; i < threads * channels; ++i) {
    peaks[i % channels] = std::max(peaks[i % channels], peaks[i]);
  }
  scales.resize(channels);
  for (int64_t group = 0; group < correlation.geometry.groups; ++group) {
    float* own = &scales[group * inputs];
    scales_from_peaks(&peaks[group * inputs], inputs, own);
    const float norm = std::sqrt(std::inner_product(own, own + inputs, own, 0.0F));
    for (int64_t i = 0; i < units.per_group(); ++i) gains[group * units.per_group() + i] /= norm;
  }
  find_selective(task, tap_peaks);
}

void Weights::find_selective(const Task& task, const Panels& tap_peaks) {
  const DenormalMode mode(task.flush_denormals);
  const ChannelUnits& units = direct.units();
  const int64_t inputs = task.correlation.group_inputs();
  // A channel that no filter reads makes none of them selective.
  std::vector<float> factors(scales.size());
  std::transform(scales.begin(), scales.end(), factors.begin(),
                 [](float scale) { return scale > kLeastScale ? 1 / scale : 0; });
  // A unit's padding is overwritten by the next unit, and cut off after the last.
  const int64_t outputs = task.correlation.geometry.out_channels;
  selective.resize(outputs + task.simd->tiles.lanes);
  for (int64_t unit = 0; unit < units.count(); ++unit) {
    task.simd->surveys.find_selective(tap_peaks.panel(unit), inputs, direct.width(unit),
                                      &factors[units.group_of(unit) * inputs],
                                      &selective[units.channels({unit, unit + 1}).begin]);
  }
  selective.resize(outputs);
  if (std::count(selective.begin(), selective.end(), 0.0F) == outputs) selective.clear();
}

}  // namespace transom::cpu::winograd
