#pragma once

#include "kernels/cuda/threads/any_pool.hpp"
#include "kernels/cuda/threads/small_pool.hpp"
#include "kernels/cuda/threads/small_pool_gradient.hpp"
#include "kernels/cuda/threads/sums.hpp"

// Which pooling kernel runs, and how much work each of its threads gets.

namespace transom::cuda {

enum class PoolPass : uint8_t { max, max_with_indices, average, max_gradient, average_gradient };

/// The channels of a thread, where they lie together.
template <class T>
constexpr int lanes_of(PoolPass pass) {
  if (!kIsTuned<T>) return 1;
  // An index takes two registers.
  constexpr int kIndexLanes = 4;
  const bool has_indices = pass == PoolPass::max_with_indices || pass == PoolPass::max_gradient;
  return has_indices ? kIndexLanes : kVectorLanes<T>;
}

/// The windows of a thread's strip. A thread without vectors needs many to keep enough bytes in
/// flight and to pay for finding its place, and 7 divides the heights in ImageNet's networks. With
/// vectors, more than a few exhaust the registers.
constexpr int rows_of(int stride, int lanes) {
  if (lanes == 1) return 7;
  return stride == 1 ? 4 : 2;
}

/// The tensors of a pass. In a gradient the input is the one that is written.
struct PoolTensors {
  const Tensor& input;
  const Tensor& output;
  const Tensor& indices;
};

/// Returns false, having done nothing, if the tensors are too large for 32-bit arithmetic.
template <class Grid, class T, PoolPass kPass, class Strip>
bool launch_small(const Pooling& pooling, const PoolTensors& tensors) {
  const auto& [input, output, indices] = tensors;
  constexpr bool kGradient = kPass == PoolPass::max_gradient || kPass == PoolPass::average_gradient;
  Shape work = kGradient ? input.shape() : output.shape();
  if (kGradient) work[1] = ceil_div(work[1] + pooling.geometry.height.pad_before, Strip::kStride);
  const ThreadMap map(work, is_planar(input), Strip::kLanes, Strip::kRows);
  if (map.threads() >= kNarrowLimit || !is_small(input) || !is_small(output) ||
      !is_small(indices)) {
    return false;
  }
  const SmallWindows windows(pooling);
  if constexpr (kGradient) {
    Grid::run(map.threads(), SmallPoolGradient<T, Strip, kPass == PoolPass::max_gradient>{
                                 map, windows, SmallView<const T>(output),
                                 SmallView<const int64_t>(indices), SmallView<T>(input)});
  } else if constexpr (kPass == PoolPass::average) {
    Grid::run(map.threads(), SmallAveragePool<T, Strip>{map, windows, SmallView<const T>(input),
                                                        SmallView<T>(output)});
  } else {
    Grid::run(map.threads(), SmallMaxPool<T, Strip, kPass == PoolPass::max_with_indices>{
                                 map, windows, SmallView<const T>(input), SmallView<T>(output),
                                 SmallView<int64_t>(indices)});
  }
  return true;
}

template <class Grid, class T, PoolPass kPass, int kLanes, class Total>
void launch_any_gradient(const Pooling& pooling, const PoolTensors& tensors) {
  const auto& [input, output, indices] = tensors;
  if constexpr (kPass == PoolPass::max_gradient) {
    const ThreadMap map(input.shape(), is_planar(input), kLanes, kSharedRows);
    Grid::run(map.threads(),
              AnyMaxPoolGradient<T, kLanes, Total>{
                  map, pooling.geometry, IndexSteps(pooling), image_view<const T>(output),
                  image_view<const int64_t>(indices), image_view<T>(input)});
  } else {
    const ThreadMap map(input.shape(), is_planar(input), kLanes);
    Grid::run(map.threads(), AnyAveragePoolGradient<T, kLanes, Total>{
                                 map, pooling, image_view<const T>(output), image_view<T>(input)});
  }
}

template <class Grid, class T, PoolPass kPass, int kLanes>
void launch_any(const Pooling& pooling, const PoolTensors& tensors) {
  const auto& [input, output, indices] = tensors;
  const PoolGeometry& geometry = pooling.geometry;
  if constexpr (kPass == PoolPass::max_gradient || kPass == PoolPass::average_gradient) {
    if (has_long_gradient_sums(geometry)) {
      launch_any_gradient<Grid, T, kPass, kLanes, double>(pooling, tensors);
    } else {
      launch_any_gradient<Grid, T, kPass, kLanes, Wide<T>>(pooling, tensors);
    }
  } else if constexpr (kPass == PoolPass::average) {
    const ThreadMap map(output.shape(), is_planar(input), kLanes);
    Grid::run(map.threads(), AnyAveragePool<T, kLanes>{map, pooling, image_view<const T>(input),
                                                       image_view<T>(output)});
  } else {
    const Axis& height = geometry.height;
    const bool overlap =
        !geometry.adaptive && height.dilation == 1 && height.stride < height.kernel;
    const int rows = overlap ? kSharedRows : 1;
    const ThreadMap map(output.shape(), is_planar(input), kLanes, rows);
    Grid::run(map.threads(),
              AnyMaxPool<T, kLanes, kPass == PoolPass::max_with_indices>{
                  map, rows, geometry, IndexSteps(pooling), image_view<const T>(input),
                  image_view<T>(output), image_view<int64_t>(indices)});
  }
}

template <class Grid, class T, PoolPass kPass, int kLanes>
void launch_with_lanes(const Pooling& pooling, const PoolTensors& tensors) {
  if constexpr (kIsTuned<T>) {
    const bool done = with_small_window(pooling, [&]<int kKernel, int kStride>() {
      using Piece = Strip<kKernel, kStride, kLanes, rows_of(kStride, kLanes)>;
      return launch_small<Grid, T, kPass, Piece>(pooling, tensors);
    });
    if (done) return;
  }
  launch_any<Grid, T, kPass, kLanes>(pooling, tensors);
}

template <class T>
constexpr bool has_kernel(PoolPass pass) {
  return kIsFloating<T> || pass == PoolPass::max || pass == PoolPass::max_with_indices ||
         (pass == PoolPass::average && std::is_same_v<T, int64_t>);
}

template <class Grid, PoolPass kPass>
void launch_pool(const Pooling& pooling, const PoolTensors& tensors) {
  visit_dtype(tensors.input.dtype(), [&]<class T>(std::type_identity<T>) {
    if constexpr (has_kernel<T>(kPass)) {
      with_lanes<lanes_of<T>(kPass)>(
          [&](auto lanes) { launch_with_lanes<Grid, T, kPass, lanes()>(pooling, tensors); },
          tensors.input, tensors.output, tensors.indices);
    } else {
      fail<TypeError>("on a GPU this pooling does not take {}", name_of(tensors.input.dtype()));
    }
  });
}

/// Whether one long window covers each plane, so that a thread to a window would leave the GPU
/// idle.
inline bool is_global_average(const Pooling& pooling, DType dtype) {
  const PoolGeometry& geometry = pooling.geometry;
  const auto covered = [&](const Axis& axis) {
    return axis.output == 1 && pool_window(axis, geometry.adaptive, 0).count == axis.input;
  };
  return pooling.kind == Pooling::Kind::average && is_floating(dtype) && covered(geometry.height) &&
         covered(geometry.width) && geometry.height.input * geometry.width.input > kFanIn;
}

template <class Grid>
void launch_pool_forward(const Pooling& pooling, const PoolTensors& tensors, Workspace& workspace) {
  if (is_global_average(pooling, tensors.input.dtype())) {
    launch_plane_sums<Grid>(tensors.input, tensors.output, divisor_of(pooling, 0, 0), workspace);
  } else if (pooling.kind == Pooling::Kind::average) {
    launch_pool<Grid, PoolPass::average>(pooling, tensors);
  } else if (tensors.indices.defined()) {
    launch_pool<Grid, PoolPass::max_with_indices>(pooling, tensors);
  } else {
    launch_pool<Grid, PoolPass::max>(pooling, tensors);
  }
}

template <class Grid>
void launch_pool_gradient(const Pooling& pooling, const PoolTensors& tensors) {
  if (tensors.indices.defined()) return launch_pool<Grid, PoolPass::max_gradient>(pooling, tensors);
  launch_pool<Grid, PoolPass::average_gradient>(pooling, tensors);
}

}  // namespace transom::cuda
