#include "ops/images.hpp"

#include <algorithm>
#include <cstdlib>

#include "geometry/layout.hpp"
#include "runtime/integer_math.hpp"
#include "tensor/memory.hpp"

namespace transom {
namespace {

bool is_images(const Shape& shape) {
  return shape.rank() == 3 || shape.rank() == 4;
}

}  // namespace

Layout memory_order_of(const Tensor& images, Layout layout) {
  if (!is_images(images.shape())) return layout;
  const ImageAxes size = name_axes(images.shape(), layout);
  const ImageAxes stride = name_axes(images.strides(), layout);
  if (size.height == 1 && size.width == 1) return layout;
  // One channel lies the same way in both orders. PyTorch marks channels_last by its stride.
  if (size.channels == 1) return stride.channels == 1 ? Layout::nhwc : layout;
  const int64_t pixel_step = std::abs(size.width > 1 ? stride.width : stride.height);
  if (pixel_step == 0 || stride.channels == 0) return layout;
  return std::abs(stride.channels) < pixel_step ? Layout::nhwc : Layout::nchw;
}

Tensor empty_images(const Shape& shape, Layout layout, Layout memory_order, DType dtype,
                    Device device) {
  if (!is_images(shape)) {
    fail("empty_images: the shape must have 3 or 4 axes, but is {}", to_string(shape));
  }
  std::shared_ptr<void> memory = allocate(shape, dtype, device);
  const ImageAxes size = name_axes(shape, layout);
  const int64_t width = std::max<int64_t>(size.width, 1);
  const int64_t plane = std::max<int64_t>(size.height, 1) * width;
  const int64_t depth = std::max<int64_t>(size.channels, 1);
  const ImageAxes stride = memory_order == Layout::nhwc
                               ? ImageAxes{plane * depth, width * depth, depth, 1}
                               : ImageAxes{plane * depth, width, 1, plane};
  void* data = memory.get();
  return Tensor::wrap(data, dtype, shape, order_axes(stride, layout, shape.rank() == 4), device,
                      std::move(memory));
}

Tensor nhwc_view(const Tensor& images, Layout layout) {
  if (!images.defined()) return {};
  const ImageAxes size = name_axes(images.shape(), layout);
  ImageAxes stride = name_axes(images.strides(), layout);
  if (size.batch == 1) stride.batch = size.height * size.width * size.channels;
  return Tensor::wrap(images.raw_data(), images.dtype(), order_axes(size, Layout::nhwc),
                      order_axes(stride, Layout::nhwc), images.device());
}

Tensor oihw_view(const Tensor& weights, WeightLayout layout) {
  if (layout == WeightLayout::oihw) return weights;
  const Shape from_hwio{3, 2, 0, 1};
  if (layout == WeightLayout::hwio) return weights.permute(from_hwio);
  const Shape& hwcm = weights.shape();
  return weights.reshape({hwcm[0], hwcm[1], 1, hwcm[2] * hwcm[3]}).permute(from_hwio);
}

Workspace& CallWorkspace::get() {
  thread_local Workspace of_thread;
  return on_cpu_ ? of_thread : own_;
}

}  // namespace transom
