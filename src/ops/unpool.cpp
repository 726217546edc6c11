#include <cstring>

#include "geometry/layout.hpp"
#include "ops/checks.hpp"
#include "ops/images.hpp"
#include "runtime/parallel.hpp"
#include "tensor/volume_view.hpp"

namespace transom {
namespace {

/// One thread fills each channel in row-major order, so the later of two equal indices wins.
template <class T>
void scatter(std::string_view op, const Pooling& pooling, const VolumeView<const T>& values,
             const VolumeView<const int64_t>& indices, const VolumeView<T>& output) {
  constexpr double kCyclesPerValue = 4;
  const int64_t channels = values.planes.channels;
  const auto fill = [&](int64_t image, int64_t channel) {
    for_each_point(box_of(values.sizes()), [&](const Point& point) {
      const int64_t index = *indices.at(image, point, channel);
      if (index < 0 || index >= output.points()) {
        fail(
            "{}: indices must be from 0 to {} for an output of {}, but one is {}; output_size sets "
            "another size",
            op, output.points() - 1, to_string(sizes_of(axes_of(pooling.geometry), &Axis::input)),
            index);
      }
      // The output has no gaps, so a column past the end of a row lies in a later row.
      *output.at(image, {0, 0, index}, channel) = *values.at(image, point, channel);
    });
  };
  parallel_ranges(values.volumes * channels, kCyclesPerValue * values.points(),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t i = begin; i < end; ++i) fill(i / channels, i % channels);
                  });
}

}  // namespace

Tensor unpool(const Pooling& pooling, const Tensor& values, const Tensor& indices) {
  const std::string op = fmt::format("max_unpool{}d", pooling.geometry.spatial_axes);
  check_tensor(op, "input", values, pooling.output_shape(), like("input", values));
  check_on_cpu(op, values);
  check_indices(op, indices, values.shape(), values.device());
  if (pooling.indexing != Indexing::plane || pooling.geometry.channel_window != 1 ||
      pooling.geometry.batch_window != 1) {
    fail("{}: only pooling over the spatial axes, with indices within a plane, can be undone", op);
  }
  Tensor output = images_like(pooling, values, pooling.input_shape(), values.dtype());
  std::memset(output.raw_data(), 0, output.elements() * size_of(output.dtype()));
  visit_dtype(values.dtype(), [&]<class T>(std::type_identity<T>) {
    scatter(op, pooling, volume_view<const T>(nhwc_view(values, pooling)),
            volume_view<const int64_t>(nhwc_view(indices, pooling)),
            volume_view<T>(nhwc_view(output, pooling)));
  });
  return output;
}

}  // namespace transom
