#pragma once

#include "kernels/cpu/conv/correlation.hpp"

// Direct sums of small whole numbers are exact, and people rely on that: they count neighbours and
// compare the count with `==`. Winograd's transforms round, so such work must not reach them.

namespace transom::cpu::winograd {

/// Whether any filter holds only small whole numbers or binary fractions, such as halves and
/// quarters. Filters of zeros alone do not count. A learned filter is known by its first weight or
/// two, so this costs learned layers next to nothing.
bool has_hand_made_filter(const Correlation& correlation);

/// Whether a sample of the values, at fixed places, holds only such numbers. It always does if all
/// the values are such numbers.
bool looks_hand_made(const ImageView<const float>& values);

}  // namespace transom::cpu::winograd
