#pragma once

#include <memory>

#include "runtime/fail.hpp"
#include "tensor/strides.hpp"
#include "transom/tensor.hpp"

namespace transom {

/// The shape that both broadcast to, as in NumPy.
inline Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape shape;
  for (int from_end = std::max(a.rank(), b.rank()); from_end > 0; --from_end) {
    const int64_t first = from_end > a.rank() ? 1 : a[a.rank() - from_end];
    const int64_t second = from_end > b.rank() ? 1 : b[b.rank() - from_end];
    if (first != second && first != 1 && second != 1) {
      fail("the shapes {} and {} do not broadcast", to_string(a), to_string(b));
    }
    shape.push_back(first == 1 ? second : first);
  }
  return shape;
}

/// A view in a shape that the tensor broadcasts to. It does not own the memory.
inline Tensor broadcast(const Tensor& tensor, const Shape& shape) {
  return Tensor::wrap(tensor.raw_data(), tensor.dtype(), shape,
                      broadcast_strides(tensor.shape(), tensor.strides(), shape), tensor.device());
}

/// The shape in which `size` values lie along one of `rank` axes, ready to broadcast.
inline Shape along_axis(int64_t size, int axis, int rank) {
  Shape shape;
  for (int i = 0; i < rank; ++i) shape.push_back(i == axis ? size : 1);
  return shape;
}

}  // namespace transom
