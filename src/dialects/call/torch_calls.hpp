#pragma once

#include "dialects/call/signature.hpp"

// What both tables of PyTorch's calls use.

namespace transom::call {

/// PyTorch draws weights and bias alike from U(-1/sqrt(fan_in), 1/sqrt(fan_in)), and takes every
/// axis of the weights but the first for fan_in, even in a transposed convolution.
Layer with_torch_ranges(Layer layer);

/// Checks a layer's input width, unless that was left out, or is the 0 of a lazy layer.
void check_width(const Bound& call, std::string_view name, int64_t actual, const Shape& input);

}  // namespace transom::call
