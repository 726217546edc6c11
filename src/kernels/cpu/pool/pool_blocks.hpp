#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/kernel.hpp"
#include "runtime/integer_math.hpp"

namespace transom::cpu {

/// How a pooling is cut into blocks that fit the cache, and whether it takes one pass or two.
class PoolBlocks {
 protected:
  // Consecutive channels are best left whole, but a block's scratch memory follows its size.
  static constexpr int64_t kMostBlockBytes = 2 << 20;
  // The planes of a window that are pooled in one go. The usual windows have no more.
  static constexpr int64_t kPlanesAtOnce = 4;

  enum AxisName : size_t { kImages, kChannels, kRows, kColumns };
  using Sizes = std::array<int64_t, 4>;

  /// The most taps in a window, and the most inputs from one window to the next.
  struct Reach {
    int64_t taps;
    int64_t spacing;
    int64_t extent;
    int64_t input;

    Reach(const Axis& axis, bool adaptive)
        : taps(adaptive ? ceil_div(axis.input, axis.output) + 1 : axis.kernel),
          spacing(adaptive ? taps - 1 : axis.stride),
          extent(adaptive ? taps : axis.extent()),
          input(axis.input) {
      taps = std::min(taps, input);
    }

    /// The larger of `outputs` and the inputs that they span.
    int64_t span(int64_t outputs) const {
      return std::max(outputs, std::min(input, (outputs - 1) * spacing + extent));
    }
  };

  PoolBlocks(const PoolProblem& problem, int64_t element_bytes, int lanes);

  const PoolGeometry& geometry() const { return pooling_.geometry; }
  bool averages() const { return pooling_.kind == Pooling::Kind::average; }

  int64_t planes_at_once() const { return std::min(planes_, kPlanesAtOnce); }
  /// Whether the windows of a volume are summed whole, and not plane by plane. That gains
  /// nothing for maxima.
  bool takes_one_pass() const;
  bool pads_columns() const;
  int64_t granule(size_t axis) const;
  void halve(size_t axis);

  Pooling pooling_;
  int64_t element_bytes_;
  bool locates_;
  bool planar_;
  bool is_volume_;
  /// The output planes of a block of a volume, and the most input planes that they read. `kImages`
  /// counts such slabs.
  int64_t slab_;
  int64_t planes_;
  Reach down_;
  Reach across_;
  Sizes whole_;
  bool separable_;
  Sizes pieces_{1, 1, 1, 1};
  Sizes block_{};
  double cycles_ = 0;

 private:
  double direct_taps() const;
  double separable_taps() const;
  bool is_worth_separating() const;
  double footprint(const Sizes& size) const;
  void choose_blocks();
};

}  // namespace transom::cpu
