#pragma once

#include <cstdint>

#include "kernels/cpu/simd/bounds.hpp"
#include "tensor/image_view.hpp"
#include "transom/geometry.hpp"

namespace transom::cpu {

/// A convolution of each channel with its own filter, or of groups that fit a vector, with channels
/// in the lanes. The kernel reads zeros outside `input`, so a tensor needs no padded copy.
struct DepthwiseProduct {
  /// Both with consecutive channels.
  ImageView<const float> input;
  ImageView<float> output;
  /// Only the kernel, stride, dilation and padding before are read. The depth runs along the
  /// images.
  Axis depth;
  Axis height;
  Axis width;
  /// The inputs and the outputs of a group. If there are several, they divide the vector's lanes,
  /// and `takes_groups` holds.
  int group_channels;
  /// [plane][row][input][column][channel], with `tap_stride` floats from one tap to the next.
  const float* weights;
  int64_t tap_stride;
  const float* bias;
  /// May be null.
  const Bounds* bounds;
};

inline bool takes_groups(const Axis& width) {
  return width.kernel == 3 && (width.stride == 1 || (width.stride == 2 && width.dilation == 1));
}

using DepthwiseKernel = void (*)(const DepthwiseProduct&);
DepthwiseKernel depthwise_kernel(int64_t target);

}  // namespace transom::cpu
