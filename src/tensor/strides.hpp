#pragma once

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "transom/shape.hpp"

// How tensors lie in memory, worked out without the memory.

namespace transom {

/// 0, 1, ..., `rank` - 1.
inline Shape all_axes(int rank) {
  Shape axes;
  for (int axis = 0; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

/// Entry `i` is `values[axes[i]]`.
inline Shape permuted(const Shape& values, const Shape& axes) {
  Shape result;
  for (const int64_t axis : axes) result.push_back(values[static_cast<int>(axis)]);
  return result;
}

/// The permutation that undoes `axes`.
inline Shape inverse(const Shape& axes) {
  Shape result = axes;
  for (int i = 0; i < axes.rank(); ++i) result[static_cast<int>(axes[i])] = i;
  return result;
}

/// The axes from the widest stride to the narrowest. Of two with the same stride, one of a single
/// element counts as the narrower, which gives back the order that `dense_strides` was given.
inline Shape memory_order(const Shape& shape, const Strides& strides) {
  const auto width = [&](int64_t axis) {
    return std::pair(std::abs(strides[static_cast<int>(axis)]), shape[static_cast<int>(axis)] > 1);
  };
  Shape axes = all_axes(shape.rank());
  for (int i = 1; i < axes.rank(); ++i) {
    for (int j = i; j > 0 && width(axes[j - 1]) < width(axes[j]); --j)
      std::swap(axes[j - 1], axes[j]);
  }
  return axes;
}

/// Of a tensor without gaps whose axes lie in `order`, outermost first.
inline Strides dense_strides(const Shape& shape, const Shape& order) {
  return permuted(contiguous_strides(permuted(shape, order)), inverse(order));
}

/// Whether two sets of strides reach the same elements: those of an axis of 1 do not matter.
inline bool same_strides(const Shape& shape, const Strides& a, const Strides& b) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1 && a[axis] != b[axis]) return false;
  }
  return true;
}

/// Strides that show a tensor in a shape that it broadcasts to, as in NumPy.
inline Strides broadcast_strides(const Shape& from, const Strides& from_strides, const Shape& to) {
  Strides strides;
  for (int axis = from.rank() - to.rank(); axis < from.rank(); ++axis) {
    strides.push_back(axis < 0 || from[axis] == 1 ? 0 : from_strides[axis]);
  }
  return strides;
}

/// The order in memory that has `axis` innermost, and the others in their own order.
inline Shape order_with_innermost(int rank, int axis) {
  Shape order;
  for (int other = 0; other < rank; ++other) {
    if (other != axis) order.push_back(other);
  }
  order.push_back(axis);
  return order;
}

/// The number of elements along the axes from `begin` up to `end`.
inline int64_t elements_between(const Shape& shape, int begin, int end) {
  return Shape(std::span(shape.begin() + begin, shape.begin() + end)).elements();
}

inline bool contains(const Shape& axes, int axis) {
  return std::find(axes.begin(), axes.end(), axis) != axes.end();
}

/// Strides that show the elements of a non-empty tensor in another shape, if there are any.
std::optional<Strides> view_strides(const Shape& from, const Strides& from_strides,
                                    const Shape& shape);

}  // namespace transom
