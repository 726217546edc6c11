#include "geometry/validate.hpp"

#include <algorithm>
#include <limits>

#include "geometry/layout.hpp"
#include "runtime/fail.hpp"
#include "transom/size_rules.hpp"

namespace transom {
namespace {

void check_sizes(std::string_view op, const Axis& axis) {
  check_range(op, "an axis's input size", axis.input, 1, kMaxAxisSize);
  check_range(op, "an axis's output size", axis.output, 1, kMaxAxisSize);
}

void check_window(std::string_view op, std::string_view name, const Axis& axis, bool may_overhang) {
  check_sizes(op, axis);
  check_range(op, "the kernel", axis.kernel, 1, kMaxWindowArgument);
  check_range(op, "the stride", axis.stride, 1, kMaxWindowArgument);
  check_range(op, "the dilation", axis.dilation, 1, kMaxWindowArgument);
  check_range(op, "pad_before", axis.pad_before, 0, kMaxWindowArgument);
  check_range(op, "pad_after", axis.pad_after, 0, kMaxWindowArgument);
  const int64_t padded = axis.input + axis.pad_before + axis.pad_after;
  const int64_t room = padded + (may_overhang ? axis.stride - 1 : 0) - axis.extent();
  int64_t last_start = 0;
  if (__builtin_mul_overflow(axis.output - 1, axis.stride, &last_start) || last_start > room) {
    fail("{}: the output's {} is {}, but the padded input of {} holds only {} windows", op, name,
         axis.output, padded, room < 0 ? 0 : room / axis.stride + 1);
  }
}

template <class Geometry>
void check_axis_count(std::string_view op, const Geometry& g) {
  check_range(op, "spatial_axes", g.spatial_axes, 1, kMaxSpatialAxes);
  const bool has_spare_height = g.spatial_axes < 2 && g.height != Axis{};
  if (has_spare_height || (g.spatial_axes < 3 && g.depth != Axis{})) {
    fail("{}: the geometry has a {}, but spatial_axes is {}", op,
         has_spare_height ? "height" : "depth", g.spatial_axes);
  }
}

void check_windows(std::string_view op, const Axes& axes, bool may_overhang) {
  for (int i = 0; i < axes.size(); ++i)
    check_window(op, axis_name(i, axes.size()), axes[i], may_overhang);
}

void check_batch(std::string_view op, int64_t batch, bool batched) {
  check_range(op, "the batch size", batch, 0, kMaxAxisSize);
  if (!batched && batch != 1) {
    fail("{}: tensors without a batch axis hold one image, but the batch size is {}", op, batch);
  }
}

bool is_pointwise(const Axis& axis) {
  return axis == Axis{.input = axis.input, .dilation = axis.dilation, .output = axis.input};
}

void check_runs(std::string_view op, const Pooling& pooling) {
  const PoolGeometry& g = pooling.geometry;
  check_range(op, "channel_window", g.channel_window, 1, kMaxWindowArgument);
  check_range(op, "batch_window", g.batch_window, 1, kMaxWindowArgument);
  if (g.channel_window == 1 && g.batch_window == 1) return;
  if (pooling.kind != Pooling::Kind::max || g.adaptive || !is_pointwise(g.height) ||
      !is_pointwise(g.width) || (g.channel_window > 1 && g.batch_window > 1)) {
    fail("{}: pooling across channels or the batch takes maxima, along that one axis only", op);
  }
  if (g.spatial_axes == 3) fail("{}: volumes cannot be pooled across channels or the batch", op);
  if (g.channels % g.channel_window != 0 || g.batch % g.batch_window != 0) {
    fail("{}: channel_window {} and batch_window {} must divide the {} channels and {} images", op,
         g.channel_window, g.batch_window, g.channels, g.batch);
  }
}

}  // namespace

void refuse_range(std::string_view op, std::string_view what, int64_t value, int64_t least,
                  int64_t most) {
  if (value < least) fail("{}: {} must be at least {}, but is {}", op, what, least, value);
  fail("{}: {} must be at most {}, but is {}", op, what, most, value);
}

void check_elements(std::string_view op, std::string_view name, const Shape& shape) {
  double elements = 1;
  for (const int64_t size : shape) elements *= static_cast<double>(std::max<int64_t>(size, 1));
  if (elements >= 0x1p60) {
    fail("{}: the {} would be {}, which is past the limit of 2^60 elements and fits in no memory",
         op, name, to_string(shape));
  }
}

void validate(std::string_view op, const Convolution& convolution) {
  const ConvGeometry& g = convolution.geometry;
  check_axis_count(op, g);
  check_batch(op, g.batch, convolution.batched);
  check_range(op, "in_channels", g.in_channels, 1, kMaxAxisSize);
  check_range(op, "out_channels", g.out_channels, 1, kMaxAxisSize);
  check_range(op, "groups", g.groups, 1, kMaxAxisSize);
  if (g.in_channels % g.groups != 0 || g.out_channels % g.groups != 0) {
    fail("{}: groups is {}, but must divide in_channels ({}) and out_channels ({})", op, g.groups,
         g.in_channels, g.out_channels);
  }
  if (convolution.weight_layout == WeightLayout::hwcm && g.groups != g.in_channels) {
    fail("{}: depthwise weights need one group for each of the {} channels, but groups is {}", op,
         g.in_channels, g.groups);
  }
  if (convolution.transposed && g.pad_mode != PadMode::zeros) {
    fail("{}: a transposed convolution takes only zero padding", op);
  }
  check_windows(op, axes_of(g), /*may_overhang=*/false);
  check_elements(op, "input", convolution.input_shape());
  check_elements(op, "weights", convolution.weight_shape());
  check_elements(op, "output", convolution.output_shape());
}

void validate(std::string_view op, const Pooling& pooling) {
  const PoolGeometry& g = pooling.geometry;
  check_axis_count(op, g);
  check_batch(op, g.batch, pooling.batched);
  check_range(op, "the number of channels", g.channels, 0, kMaxAxisSize);
  if (g.adaptive) {
    for (const Axis& axis : axes_of(g)) {
      check_sizes(op, axis);
      if (axis.input + 1 > std::numeric_limits<int64_t>::max() / (axis.output + 1)) {
        fail("{}: adaptive pooling from {} to {} is past the limit of 2^63 for their product", op,
             axis.input, axis.output);
      }
    }
  } else {
    check_windows(op, axes_of(g), /*may_overhang=*/true);
  }
  if (pooling.divisor == Divisor::fixed && pooling.fixed_divisor == 0) {
    fail("{}: fixed_divisor must not be 0", op);
  }
  check_runs(op, pooling);
  check_elements(op, "input", pooling.input_shape());
  check_elements(op, "output", pooling.output_shape());
}

}  // namespace transom
