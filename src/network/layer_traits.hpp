#pragma once

#include "transom/layer.hpp"

// What networks, training and explanations all ask about a layer.

namespace transom::network {

/// The index of the height in the layer's images; the width follows it.
int height_axis(const Layer& layer);

/// Whether it takes the maximum of each 2x2 block, and drops an odd last row or column.
bool is_halving(const Layer& layer);

/// The multiply-adds or comparisons that it takes at most; 0 if those follow its tensors' sizes.
double work_of(const Layer& layer);

}  // namespace transom::network
