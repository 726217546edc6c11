#include "ops/images.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "geometry/layout.hpp"
#include "geometry/validate.hpp"
#include "runtime/integer_math.hpp"
#include "tensor/memory.hpp"

namespace transom {
namespace {

bool is_images(const Shape& shape, int spatial_axes) {
  return spatial_axes >= 1 && spatial_axes <= kMaxSpatialAxes &&
         (shape.rank() == spatial_axes + 1 || shape.rank() == spatial_axes + 2);
}

}  // namespace

Layout memory_order_of(const Tensor& images, Layout layout, int spatial_axes) {
  if (!is_images(images.shape(), spatial_axes)) return layout;
  const ImageAxes size = name_axes(images.shape(), layout, spatial_axes);
  const ImageAxes stride = name_axes(images.strides(), layout, spatial_axes);
  if (size.depth == 1 && size.height == 1 && size.width == 1) return layout;
  // One channel lies the same way in both orders. PyTorch marks channels_last by its stride.
  if (size.channels == 1) return stride.channels == 1 ? Layout::nhwc : layout;
  const int64_t pixel_step = std::abs(size.width > 1    ? stride.width
                                      : size.height > 1 ? stride.height
                                                        : stride.depth);
  if (pixel_step == 0 || stride.channels == 0) return layout;
  return std::abs(stride.channels) < pixel_step ? Layout::nhwc : Layout::nchw;
}

Tensor empty_images(const Shape& shape, Layout layout, Layout memory_order, DType dtype,
                    Device device, int spatial_axes) {
  check_range("empty_images", "spatial_axes", spatial_axes, 1, kMaxSpatialAxes);
  if (!is_images(shape, spatial_axes)) {
    fail("empty_images: the shape must have {} or {} axes, but is {}", spatial_axes + 1,
         spatial_axes + 2, to_string(shape));
  }
  std::shared_ptr<void> memory = allocate(shape, dtype, device);
  const ImageAxes size = name_axes(shape, layout, spatial_axes);
  const int64_t row = std::max<int64_t>(size.width, 1);
  const int64_t plane = std::max<int64_t>(size.height, 1) * row;
  const int64_t volume = std::max<int64_t>(size.depth, 1) * plane;
  const int64_t pixel = std::max<int64_t>(size.channels, 1);
  const ImageAxes stride = memory_order == Layout::nhwc
                               ? ImageAxes{volume * pixel, row * pixel, pixel, 1, plane * pixel}
                               : ImageAxes{volume * pixel, row, 1, volume, plane};
  const bool batched = shape.rank() == spatial_axes + 2;
  void* data = memory.get();
  return Tensor::wrap(data, dtype, shape, order_axes(stride, layout, spatial_axes, batched), device,
                      std::move(memory));
}

Tensor nhwc_view(const Tensor& images, Layout layout, int spatial_axes) {
  if (!images.defined()) return {};
  const ImageAxes size = name_axes(images.shape(), layout, spatial_axes);
  ImageAxes stride = name_axes(images.strides(), layout, spatial_axes);
  if (spatial_axes == 1) stride.height = size.width * stride.width;
  if (size.batch == 1) stride.batch = size.depth * size.height * size.width * size.channels;
  const int seen_axes = std::max(spatial_axes, 2);
  return Tensor::wrap(images.raw_data(), images.dtype(), order_axes(size, Layout::nhwc, seen_axes),
                      order_axes(stride, Layout::nhwc, seen_axes), images.device());
}

Tensor oihw_view(const Tensor& weights, WeightLayout layout) {
  if (layout == WeightLayout::oihw) return weights;
  const int outputs = weights.rank() - 1;
  const int inputs = outputs - 1;
  Shape from_hwio{outputs, inputs};
  for (int axis = 0; axis < inputs; ++axis) from_hwio.push_back(axis);
  if (layout == WeightLayout::hwio) return weights.permute(from_hwio);
  Shape hwio = weights.shape();
  hwio[outputs] *= std::exchange(hwio[inputs], 1);
  return weights.reshape(hwio).permute(from_hwio);
}

Tensor filters_view(const Tensor& weights, WeightLayout layout) {
  Tensor oihw = oihw_view(weights, layout);
  const Shape& size = oihw.shape();
  return oihw.rank() > 3 ? oihw : oihw.reshape({size[0], size[1], 1, size[2]});
}

Workspace& CallWorkspace::get() {
  thread_local Workspace of_thread;
  return on_cpu_ ? of_thread : own_;
}

}  // namespace transom
