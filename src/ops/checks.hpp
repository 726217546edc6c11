#pragma once

#include <string_view>

#include "transom/operation.hpp"
#include "transom/tensor.hpp"

// Checks on the tensors of a call. `op` starts each message, and `name` is the argument's.

namespace transom {

/// What a tensor must have in common with another, which messages call `owner`.
struct Expected {
  std::string_view owner;
  DType dtype;
  Device device;
};

inline Expected like(std::string_view owner, const Tensor& tensor) {
  return {owner, tensor.dtype(), tensor.device()};
}

void check_defined(std::string_view op, std::string_view name, const Tensor& tensor);
void check_tensor(std::string_view op, std::string_view name, const Tensor& tensor,
                  const Shape& shape, const Expected& expected);
void check_indices(std::string_view op, const Tensor& indices, const Shape& shape, Device device);
/// `bias` may be undefined.
void check_bias(std::string_view op, const Convolution& convolution, const Tensor& bias,
                const Expected& expected);

/// Not read-only, and no two elements share their memory.
void check_writable(std::string_view op, std::string_view name, const Tensor& tensor);
/// False only if the two certainly share no element.
bool may_overlap(const Tensor& tensor, const Tensor& other);
void check_disjoint(std::string_view op, std::string_view name, const Tensor& tensor,
                    std::string_view other_name, const Tensor& other);

/// For operators without a GPU kernel.
void check_on_cpu(std::string_view op, const Tensor& input);

/// The GPU's kernels take signals and images.
void check_axes(std::string_view op, int spatial_axes, Device device);

// Each operator takes the types that either framework takes.
void check_floating(std::string_view op, DType dtype);
void check_dtype(std::string_view op, const Convolution& convolution, DType dtype);
void check_dtype(std::string_view op, const Pooling& pooling, DType dtype);

}  // namespace transom
