#pragma once

#include <cstdint>

#include "transom/plan.hpp"

// The operators without a dialect. Each call makes a plan, runs it once, and returns a new tensor
// in the input's memory order.

namespace transom {

/// The order in which a batch of images lies in memory, given the order of its axes. It is `nhwc`
/// for PyTorch's channels_last. A tensor with only one axis besides the spatial ones has no batch.
Layout memory_order_of(const Tensor& images, Layout layout, int spatial_axes = 2);

/// An uninitialised batch of images, or one image, with axes in `layout` and memory in
/// `memory_order`.
Tensor empty_images(const Shape& shape, Layout layout, Layout memory_order,
                    DType dtype = DType::float32, Device device = {}, int spatial_axes = 2);

/// `exact` is that of `ConvPlanOptions`.
Tensor convolve(const Convolution& convolution, const Tensor& input, const Tensor& weights,
                const Tensor& bias = {}, bool exact = false);

Tensor pool(const Pooling& pooling, const Tensor& input);
ValuesAndIndices pool_with_indices(const Pooling& pooling, const Tensor& input);

/// Puts the maxima that `pooling` found back in their places, in zeros of its input shape. Of two
/// with the same index the later wins. The indices count within a plane. CPU only.
Tensor unpool(const Pooling& pooling, const Tensor& values, const Tensor& indices);

/// Sets each element to +0 with probability `rate`, and multiplies the rest by 1 / (1 - rate).
/// Which are dropped depends on the seed and the shape alone. CPU only.
///
/// A `noise_shape` that broadcasts to the input's shares each draw along its axes of size 1.
Tensor drop(const Tensor& input, double rate, uint64_t seed, const Shape& noise_shape = {});

}  // namespace transom
