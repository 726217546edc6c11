#pragma once

#include <array>
#include <vector>

#include "kernels/layer_kernels.hpp"
#include "transom/geometry.hpp"

namespace transom::tiles {

/// The cells from `begin` up to but without `end`.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  friend bool operator==(Range, Range) = default;
};

/// The rows, then the columns.
using Region = std::array<Range, 2>;

/// How one node's result depends on its input along the rows, or along the columns.
struct AxisRule {
  enum class Kind : uint8_t {
    same,        ///< Each cell on its own.
    window,      ///< `geometry`. A padding or a slice is a window of one cell.
    transposed,  ///< `geometry`, from its output to its input.
    regrouped,   ///< Runs of `geometry.input` cells become runs of `geometry.output`.
    resampled,   ///< `taps`.
  };

  static AxisRule resampling(TapTable taps);

  /// The least that the node can compute of its result, so as to hold `wanted`.
  Range computed(Range wanted) const;
  /// What that takes of the input.
  Range needed(Range computed) const;
  /// The geometry that makes `computed` of just those inputs. It pads at the real borders alone.
  Axis geometry_for(Range computed) const;

  Kind kind = Kind::same;
  Axis geometry;
  TapTable taps;
  /// For each output of `taps`: the first source from it on, and the end of those up to it.
  std::vector<Range> sources;
};

}  // namespace transom::tiles
