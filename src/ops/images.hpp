#pragma once

#include "transom/call_workspace.hpp"
#include "transom/one_shot.hpp"

namespace transom {

/// A view with the axes N, H, W, C, or N, D, H, W, C, that back ends expect. It does not own the
/// memory. An undefined tensor stays so.
Tensor nhwc_view(const Tensor& images, Layout layout, int spatial_axes);

/// A view of the weights with the axes O, I and the spatial ones; a copy if their strides allow no
/// view.
Tensor oihw_view(const Tensor& weights, WeightLayout layout);
/// The same as back ends expect it, with a height of 1 for a signal's filters.
Tensor filters_view(const Tensor& weights, WeightLayout layout);

// The same for the tensors of a `Convolution` or a `Pooling`.

template <class Operation>
Tensor nhwc_view(const Tensor& images, const Operation& operation) {
  return nhwc_view(images, operation.layout, operation.geometry.spatial_axes);
}

template <class Operation>
Layout memory_order_for(const Operation& operation, const Tensor& images) {
  return memory_order_of(images, operation.layout, operation.geometry.spatial_axes);
}

/// An uninitialised tensor on the device and in the memory order of `other`.
template <class Operation>
Tensor images_like(const Operation& operation, const Tensor& other, const Shape& shape,
                   DType dtype) {
  return empty_images(shape, operation.layout, memory_order_for(operation, other), dtype,
                      other.device(), operation.geometry.spatial_axes);
}

}  // namespace transom
