#pragma once

#include "kernels/cpu/conv/staging.hpp"

// What the depthwise algorithms for floats and for codes share.

namespace transom::cpu {

/// Null if the micro-kernel takes the layer.
const char* depthwise_refusal(const Task& task);

/// A block's product on its input where that lies. The weights and the bias are the whole layer's.
DepthwiseProduct depthwise_product(const BlockKernel& kernel, const Block& block,
                                   const Source& input, const ImageView<std::byte>& output,
                                   const float* weights, const float* bias);
/// Has it read staged floats instead.
void read_windows(const Windows& windows, DepthwiseProduct& product);

}  // namespace transom::cpu
