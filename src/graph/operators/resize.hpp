#pragma once

#include "kernels/layer_kernels.hpp"

namespace transom::graph {

/// What each output of a resized axis of `inputs` elements is made of.
TapTable taps_of(const layers::Resize& resize, const layers::Resize::ResizedAxis& axis,
                 int64_t inputs);
/// About how many taps that table has.
double count_taps(const layers::Resize& resize, const layers::Resize::ResizedAxis& axis,
                  int64_t inputs);

}  // namespace transom::graph
