#pragma once

#include <optional>
#include <utility>

#include "tensor/strides.hpp"

namespace transom::porting {

/// A reshaping, as runs of neighbouring axes that hold the same elements before and after it. Each
/// axis has the number of its run, and one of size 1 belongs to none.
struct Runs {
  static constexpr int64_t kNone = -1;
  Shape before;
  Shape after;

  Runs(const Shape& from, const Shape& to) {
    int64_t elements_before = 1;
    int64_t elements_after = 1;
    for (int64_t run = -1; before.rank() < from.rank() || after.rank() < to.rank();) {
      const bool takes_before = after.rank() == to.rank() ||
                                (before.rank() < from.rank() && elements_before <= elements_after);
      Shape& numbers = takes_before ? before : after;
      const int64_t size = (takes_before ? from : to)[numbers.rank()];
      if (size != 1 && elements_before == elements_after) ++run;
      (takes_before ? elements_before : elements_after) *= size;
      numbers.push_back(size == 1 ? kNone : run);
    }
  }

  /// The order on the other side that has the elements as `order` has them on this one, unless
  /// `order` tears a run apart. Axes of size 1 go where `usual` has them.
  static std::optional<Shape> carry(const Shape& order, const Shape& side, const Shape& other,
                                    Shape usual) {
    Shape sequence;
    int previous = -1;
    for (const int64_t axis : order) {
      const int64_t run = side[static_cast<int>(axis)];
      if (run == kNone) continue;
      const bool continues = previous >= 0 && side[previous] == run;
      if (std::exchange(previous, static_cast<int>(axis)) > axis && continues) return std::nullopt;
      for (int i = 0; i < other.rank() && !continues; ++i) {
        if (other[i] != run) continue;
        if (contains(sequence, i)) return std::nullopt;
        sequence.push_back(i);
      }
    }
    for (int i = 0, next = 0; i < usual.rank(); ++i) {
      if (other[static_cast<int>(usual[i])] != kNone) usual[i] = sequence[next++];
    }
    return usual;
  }
};

}  // namespace transom::porting
