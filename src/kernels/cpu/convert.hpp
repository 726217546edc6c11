#pragma once

#include <functional>

#include "kernels/cpu/any_images.hpp"
#include "kernels/cpu/simd/simd.hpp"
#include "tensor/loop_nest.hpp"

// Takes whole views through the conversion kernels.

namespace transom::cpu {

/// Calls `kernel(runs)` for steps `begin` to `end` of the loops beyond the two innermost.
template <class To, class From, size_t kDepth, class Kernel>
void for_each_runs(const LoopNest<3, kDepth>& nest, To* to, const From* from, const From* operand,
                   int64_t begin, int64_t end, const Kernel& kernel) {
  for (int64_t step = begin; step < end; ++step) {
    const auto at = nest.offsets_from(2, step);
    kernel(Runs{to + at[0],
                from + at[1],
                operand + at[2],
                {nest.loops[0].size, nest.loops[0].strides},
                {nest.loops[1].size, nest.loops[1].strides}});
  }
}

/// The same for all of three views, in the shape of the first.
template <class To, class From, class Kernel>
void for_each_runs(const ImageView<To>& to, const ImageView<const From>& from,
                   const ImageView<const From>& operand, const Kernel& kernel) {
  const LoopNest<3> nest(to, from, operand);
  for_each_runs(nest, to.data, from.data, operand.data, 0, nest.steps_from(2), kernel);
}

/// The same for tensors of one shape, on all threads. A kernel that reads or writes float32 uses
/// vectors even if that tensor's order in memory is not the other's.
void for_each_runs(const Simd& simd, const Tensor& to, const Tensor& from, const Tensor& operand,
                   const std::function<void(const Runs&)>& kernel);

/// Copies between float32 and any of float32, float16 and bfloat16, in the shape of the
/// destination.
void widen(const Simd& simd, const Source& from, const ImageView<float>& to);
void narrow(const Simd& simd, const ImageView<const float>& from, const Destination& to);

/// A float32 copy of a tensor of 16-bit floats; any other tensor itself.
Tensor widened(const Simd& simd, const Tensor& tensor);

inline bool is_16_bit_float(DType dtype) {
  return dtype == DType::float16 || dtype == DType::bfloat16;
}

}  // namespace transom::cpu
