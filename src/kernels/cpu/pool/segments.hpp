#pragma once

#include <cstdint>
#include <span>

#include "geometry/windows.hpp"
#include "kernels/cpu/range.hpp"

namespace transom::cpu {

/// Consecutive outputs along one axis whose windows are alike: the same number of taps, the same
/// divisor, evenly spaced. A usual axis is one long segment between a few short ones at the
/// borders, so the kernels need to know nothing of padding, `ceil_mode` or adaptive windows.
struct Segment {
  Range outputs;    ///< Counted from the block's first.
  Window window;    ///< Of the first output.
  int64_t spacing;  ///< From one window to the next.
  int64_t counted;  ///< This axis's share of an average's divisor.
};

/// Cuts `outputs`, which are not empty, into segments, and calls `body` with each.
template <class Body>
void for_each_segment(const Pooling& pooling, const Axis& axis, Range outputs, const Body& body) {
  Segment open{};
  for (int64_t i = 0; i < outputs.size(); ++i) {
    const Window window = pool_window(axis, pooling.geometry.adaptive, outputs.begin + i);
    const int64_t counted =
        pooling.kind == Pooling::Kind::average ? counted_taps(pooling, axis, outputs.begin + i) : 1;
    if (i > 0) {
      const int64_t distance = window.first - open.window.first;
      const bool alike = window.count == open.window.count && counted == open.counted;
      if (alike && open.outputs.size() == 1) open.spacing = distance;
      if (alike && distance == open.spacing * open.outputs.size()) {
        ++open.outputs.end;
        continue;
      }
      body(open);
    }
    open = {{i, i + 1}, window, 1, counted};
    if (!pooling.geometry.adaptive && window.count == axis.kernel) {
      // The first whole window: those up to the far border are like it.
      const int64_t more = (axis.input - axis.extent() - window.first) / axis.stride;
      i = std::min(i + more, outputs.size() - 1);
      open.outputs.end = i + 1;
      open.spacing = axis.stride;
    }
  }
  body(open);
}

/// The same as a list. `storage` has room for one segment an output.
inline std::span<Segment> segments_of(const Pooling& pooling, const Axis& axis, Range outputs,
                                      Segment* storage) {
  size_t count = 0;
  for_each_segment(pooling, axis, outputs,
                   [&](const Segment& segment) { storage[count++] = segment; });
  return {storage, count};
}

inline int64_t divisor_of(const Pooling& pooling, const Segment& down, const Segment& across,
                          int64_t counted_planes = 1) {
  return pooling.divisor == Divisor::fixed ? pooling.fixed_divisor
                                           : counted_planes * down.counted * across.counted;
}

/// The axis of a separable pass that is left as it is.
inline Segment untouched(Range inputs) {
  return {{0, inputs.size()}, {inputs.begin, 1, 1}, 1, 1};
}

inline void shift(std::span<Segment> segments, int64_t inputs) {
  for (Segment& segment : segments) {
    if (segment.window.count > 0) segment.window.first += inputs;
  }
}

/// The inputs from the first tap of these outputs to the last.
inline Range inputs_under(const Axis& axis, bool adaptive, Range outputs) {
  if (adaptive) {
    const Window last = pool_window(axis, adaptive, outputs.end - 1);
    return {pool_window(axis, adaptive, outputs.begin).first, last.first + last.count};
  }
  const auto inside = [&](int64_t input) { return std::clamp<int64_t>(input, 0, axis.input); };
  return {inside(axis.position(outputs.begin, 0)),
          inside(axis.position(outputs.end - 1, axis.kernel - 1) + 1)};
}

/// The inputs that the windows of some segments cover, if they are not dilated.
inline Range inputs_of(std::span<const Segment> segments) {
  Range inputs{INT64_MAX, 0};
  for (const Segment& segment : segments) {
    if (segment.window.count == 0) continue;
    const int64_t last = segment.window.first + (segment.outputs.size() - 1) * segment.spacing;
    inputs.begin = std::min(inputs.begin, segment.window.first);
    inputs.end = std::max(inputs.end, last + segment.window.count);
  }
  return inputs.end == 0 ? Range{} : inputs;
}

}  // namespace transom::cpu
