#pragma once

#include <cstdint>
#include <memory>

#include "transom/tensor.hpp"

namespace transom {

constexpr int64_t kCacheLineBytes = 64;

/// Uninitialised memory, aligned to a cache line. Throws an `Error` if there is not enough.
std::shared_ptr<void> allocate(int64_t bytes, Device device = {});
/// The same for a tensor without gaps, which the error then names.
std::shared_ptr<void> allocate(const Shape& shape, DType dtype, Device device);

// The two things that tensors need of a GPU. kernels/cuda defines them.
namespace cuda {

std::shared_ptr<void> allocate(int64_t bytes, Device device);

/// Copies between tensors of one shape and type, with any strides, of which one or both are on a
/// GPU. A copy to the CPU is complete on return.
void copy(const Tensor& source, const Tensor& destination);

}  // namespace cuda
}  // namespace transom
