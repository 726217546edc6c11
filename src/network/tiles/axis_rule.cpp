#include "network/tiles/axis_rule.hpp"

#include <algorithm>

#include "runtime/integer_math.hpp"

namespace transom::tiles {
namespace {

int64_t end_of_windows(const Axis& axis, Range windows) {
  return axis.position(windows.end - 1, axis.kernel - 1) + 1;
}

/// Windows in the padding come with enough others to read the inputs that it may reflect.
Range with_padding_sources(const Axis& axis, Range windows) {
  const int64_t least_end = ceil_div(2 * axis.pad_before, axis.stride) + 1;
  const int64_t most_begin =
      floor_div(axis.input - 1 - axis.pad_after + axis.pad_before, axis.stride);
  // Growing at one end may reach the padding at the other.
  for (int turn = 0; turn < 2; ++turn) {
    if (axis.position(windows.begin, 0) < 0)
      windows.end = std::clamp(least_end, windows.end, axis.output);
    if (end_of_windows(axis, windows) > axis.input)
      windows.begin = std::clamp<int64_t>(most_begin, 0, windows.begin);
  }
  return windows;
}

}  // namespace

AxisRule AxisRule::resampling(TapTable taps) {
  const int64_t outputs = std::ssize(taps.starts) - 1;
  std::vector<Range> sources(outputs);
  Range all{INT64_MAX, 0};
  for (int64_t up = 0, down = outputs - 1; up < outputs; ++up, --down) {
    for (const TapTable::Tap& tap : taps.of(up)) all.end = std::max(all.end, tap.source + 1);
    for (const TapTable::Tap& tap : taps.of(down)) all.begin = std::min(all.begin, tap.source);
    sources[up].end = all.end;
    sources[down].begin = all.begin;
  }
  return {.kind = Kind::resampled, .taps = std::move(taps), .sources = std::move(sources)};
}

Range AxisRule::computed(Range wanted) const {
  if (kind == Kind::window) return with_padding_sources(geometry, wanted);
  if (kind != Kind::regrouped) return wanted;
  return {wanted.begin - wanted.begin % geometry.output, round_up(wanted.end, geometry.output)};
}

Range AxisRule::needed(Range computed) const {
  const Axis& axis = geometry;
  switch (kind) {
    case Kind::same:
      break;
    case Kind::window: {
      // Padding may reflect inputs that lie beyond the last window.
      const bool takes_rest = computed.end == axis.output && axis.pad_before > 0;
      return {std::max<int64_t>(axis.position(computed.begin, 0), 0),
              takes_rest ? axis.input : std::min(end_of_windows(axis, computed), axis.input)};
    }
    case Kind::transposed: {
      const int64_t first = computed.begin + axis.pad_before;
      // Where windows leave gaps, the one before the gap gives the result its place.
      const int64_t begin =
          std::min(ceil_div(first - axis.extent() + 1, axis.stride), first / axis.stride);
      const int64_t end = (computed.end - 1 + axis.pad_before) / axis.stride + 1;
      return {std::clamp<int64_t>(begin, 0, axis.output - 1), std::min(end, axis.output)};
    }
    case Kind::regrouped:
      return {computed.begin / axis.output * axis.input, computed.end / axis.output * axis.input};
    case Kind::resampled:
      return {sources[computed.begin].begin, sources[computed.end - 1].end};
  }
  return computed;
}

Axis AxisRule::geometry_for(Range computed) const {
  const bool is_transposed = kind == Kind::transposed;
  const Range cells = is_transposed ? computed : needed(computed);
  const Range windows = is_transposed ? needed(computed) : computed;
  Axis part = geometry;
  part.input = cells.size();
  part.output = windows.size();
  part.pad_before = cells.begin - geometry.position(windows.begin, 0);
  part.pad_after = std::max<int64_t>(end_of_windows(geometry, windows) - cells.end, 0);
  // What a pooling's last window overhangs is no padding, which an average would count.
  if (!is_transposed) part.pad_after = std::min(part.pad_after, geometry.pad_after);
  return part;
}

}  // namespace transom::tiles
