#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <span>

#include "tensor/image_view.hpp"

namespace transom {

/// The loops that visit the elements of `kViews` views of one shape in step, innermost first. They
/// follow the first view's order in memory. Loops that continue each other in every view are
/// merged, so that the innermost is as long as can be, and those left over have one step.
template <size_t kViews, size_t kDepth = 4>
struct LoopNest {
  using Offsets = std::array<int64_t, kViews>;
  struct Loop {
    int64_t size = 1;
    Offsets strides{};
  };

  std::array<Loop, kDepth> loops;

  template <class First, class... Others>
  explicit LoopNest(const ImageView<First>& first, const ImageView<Others>&... others) {
    arrange({{{first.channels, {first.channel_stride, others.channel_stride...}},
              {first.columns, {first.column_stride, others.column_stride...}},
              {first.rows, {first.row_stride, others.row_stride...}},
              {first.images, {first.image_stride, others.image_stride...}}}});
  }

  /// There may be fewer sets of strides than views.
  LoopNest(const Shape& shape, std::span<const Strides> strides) {
    std::array<Loop, kDepth> axes;
    for (int i = 0, axis = shape.rank() - 1; axis >= 0; ++i, --axis) {
      axes[i].size = shape[axis];
      for (size_t view = 0; view < strides.size(); ++view) {
        axes[i].strides[view] = strides[view][axis];
      }
    }
    arrange(axes);
  }

  bool innermost_is_dense() const {
    return std::all_of(loops[0].strides.begin(), loops[0].strides.end(),
                       [](int64_t stride) { return stride == 1; });
  }

  /// The steps of the loops from `first` outwards, taken together.
  int64_t steps_from(size_t first) const {
    int64_t steps = 1;
    for (size_t i = first; i < kDepth; ++i) steps *= loops[i].size;
    return steps;
  }

  /// Each view's offset at one of those steps.
  Offsets offsets_from(size_t first, int64_t step) const {
    Offsets result{};
    for (size_t i = first; i < kDepth && step > 0; step /= loops[i++].size) {
      for (size_t view = 0; view < kViews; ++view) {
        result[view] += step % loops[i].size * loops[i].strides[view];
      }
    }
    return result;
  }

  /// Each view's offset at step (`outer`, `middle`) of loops 3 and 2, without a division.
  Offsets offsets(int64_t outer, int64_t middle) const {
    Offsets result;
    for (size_t view = 0; view < kViews; ++view) {
      result[view] = outer * loops[3].strides[view] + middle * loops[2].strides[view];
    }
    return result;
  }

 private:
  void arrange(const std::array<Loop, kDepth>& axes) {
    std::array<Loop, kDepth> sorted;
    size_t count = 0;
    for (const Loop& axis : axes) {
      if (axis.size == 1) continue;
      size_t place = count++;
      for (; place > 0 && std::abs(sorted[place - 1].strides[0]) > std::abs(axis.strides[0]);
           --place) {
        sorted[place] = sorted[place - 1];
      }
      sorted[place] = axis;
    }
    for (size_t i = 0, depth = 0; i < count; ++i) {
      if (depth > 0 && continues(loops[depth - 1], sorted[i])) {
        loops[depth - 1].size *= sorted[i].size;
      } else {
        loops[depth++] = sorted[i];
      }
    }
  }

  static bool continues(const Loop& inner, const Loop& outer) {
    for (size_t view = 0; view < kViews; ++view) {
      if (outer.strides[view] != inner.strides[view] * inner.size) return false;
    }
    return true;
  }
};

}  // namespace transom
