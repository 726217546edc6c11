#pragma once

#include <cstdint>

#include "kernels/cpu/any_images.hpp"
#include "kernels/cpu/simd/bounds.hpp"
#include "kernels/integer_kernels.hpp"
#include "transom/geometry.hpp"

namespace transom::cpu {

/// A convolution of each channel with its own filter, or of groups that fit a vector, with channels
/// in the lanes. The kernel reads zeros outside `input`, so a tensor needs no padded copy.
struct DepthwiseProduct {
  /// Both with consecutive channels and of one type. Their strides count bytes.
  ImageView<const std::byte> input;
  ImageView<std::byte> output;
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
  /// Sums are float32 whatever it is. Other types than that need `takes_narrow_types`.
  DType dtype = DType::float32;
  /// For codes, as in `IntegerConvProblem`.
  int32_t zero_point = 0;
  const float* factors = nullptr;
  CodeRange range;
};

/// Whether the kernel widens 16-bit floats or codes as it reads them, and narrows its results. That
/// is compiled for the usual layers and the wide instruction sets.
inline bool takes_narrow_types(const Axis& width, int64_t group_channels, int64_t channels,
                               int lanes) {
  return lanes >= 8 && group_channels == 1 && channels >= lanes && width.dilation == 1 &&
         width.stride <= 2;
}

inline bool takes_groups(const Axis& width) {
  return width.kernel == 3 && (width.stride == 1 || (width.stride == 2 && width.dilation == 1));
}

using DepthwiseKernel = void (*)(const DepthwiseProduct&);
DepthwiseKernel depthwise_kernel(int64_t target);

}  // namespace transom::cpu
