#include "kernels/cpu/conv/staging.hpp"

#include "geometry/windows.hpp"
#include "kernels/cpu/conv/costs.hpp"

namespace transom::cpu {
namespace {

/// The longest stretch from `index` on that reads evenly spaced inputs, or only zeros.
Window next_stretch(Positions positions, int64_t index, int64_t count, int64_t size, PadMode mode) {
  const auto source = [&](int64_t i) {
    return padded_source(positions.first + i * positions.step, size, mode);
  };
  const int64_t position = positions.first + index * positions.step;
  const int64_t left = count - index;
  if (position >= 0 && position < size) {
    return {position, std::min(left, ceil_div(size - position, positions.step)), positions.step};
  }
  if (mode == PadMode::zeros) {
    return {kZeroPadding,
            position < 0 ? std::min(left, ceil_div(-position, positions.step)) : left};
  }
  Window stretch{source(index), 1, source(index + 1) - source(index)};
  while (stretch.count < left &&
         source(index + stretch.count) == stretch.first + stretch.count * stretch.step) {
    ++stretch.count;
  }
  return stretch;
}

/// Calls `body(stretch, range)` for the stretches that make up `count` positions.
template <class Body>
void for_each_stretch(Positions positions, int64_t count, int64_t size, PadMode mode,
                      const Body& body) {
  for (int64_t index = 0; index < count;) {
    const Window stretch = next_stretch(positions, index, count, size, mode);
    body(stretch, Range{index, index + stretch.count});
    index += stretch.count;
  }
}

}  // namespace

void copy_padded(const PassKernels& passes, const ImageView<const float>& source, Positions images,
                 Positions rows, Positions columns, PadMode mode,
                 const ImageView<float>& destination) {
  static constexpr float kZero = 0;
  const ImageView<float>& to = destination;
  const auto fill = [&](const ImageView<const float>& from, Range z, Range y, Range x) {
    passes.copy(from, crop(to, z, y, x, {0, to.channels}));
  };
  for_each_stretch(images, to.images, source.images, mode, [&](Window back, Range z) {
    if (back.first == kZeroPadding) return fill({.data = &kZero}, z, {0, to.rows}, {0, to.columns});
    for_each_stretch(rows, to.rows, source.rows, mode, [&](Window down, Range y) {
      if (down.first == kZeroPadding) return fill({.data = &kZero}, z, y, {0, to.columns});
      for_each_stretch(columns, to.columns, source.columns, mode, [&](Window across, Range x) {
        if (across.first == kZeroPadding) return fill({.data = &kZero}, z, y, x);
        ImageView<const float> from = source;
        from.data = source.at(back.first, down.first, across.first);
        from.image_stride *= back.step;
        from.row_stride *= down.step;
        from.column_stride *= across.step;
        fill(from, z, y, x);
      });
    });
  });
}

Axis staged_axis(const Axis& axis, int64_t outputs) {
  const int64_t span = (outputs - 1) * axis.stride + axis.extent();
  if (span <= outputs * axis.kernel) {
    return {span, axis.kernel, axis.stride, axis.dilation, 0, 0, outputs};
  }
  return {outputs * axis.kernel, axis.kernel, 1, outputs, 0, 0, outputs};
}

int64_t staged_pixels(const ConvGeometry& geometry, const BlockSize& size) {
  return staged_axis(geometry.depth, size.images).input *
         staged_axis(geometry.height, size.rows).input *
         staged_axis(geometry.width, size.columns).input;
}

Windows stage_windows(const Task& task, const Block& block, Range channels,
                      const ImageView<const float>& input, float* scratch) {
  const ConvGeometry& geometry = task.correlation.geometry;
  const auto inputs_of = [](const Axis& axis, Range outputs) {
    return Range{axis.position(outputs.begin, 0),
                 axis.position(outputs.end - 1, axis.kernel - 1) + 1};
  };
  const auto lies_within = [](Range range, int64_t size) {
    return range.begin >= 0 && range.end <= size;
  };
  const Range images = inputs_of(geometry.depth, block.images);
  const Range rows = inputs_of(geometry.height, block.rows);
  const Range columns = inputs_of(geometry.width, block.columns);
  if (has_consecutive_channels(input) && lies_within(images, input.images) &&
      lies_within(rows, input.rows) && lies_within(columns, input.columns)) {
    Windows in_place{crop(input, images, rows, columns, channels), geometry.depth, geometry.height,
                     geometry.width};
    in_place.depth.pad_before = in_place.height.pad_before = in_place.width.pad_before = 0;
    return in_place;
  }
  return copy_windows(task, block, channels, input, scratch);
}

Windows copy_windows(const Task& task, const Block& block, Range channels,
                     const ImageView<const float>& input, float* scratch) {
  const ConvGeometry& geometry = task.correlation.geometry;
  const Axis depth = staged_axis(geometry.depth, block.images.size());
  const Axis height = staged_axis(geometry.height, block.rows.size());
  const Axis width = staged_axis(geometry.width, block.columns.size());
  const ImageView<const float> source = some_channels(input, channels);
  const ImageView<float> staged =
      channels_last_view(scratch, depth.input, height.input, width.input, source.channels);
  for_each_staged_piece(geometry.depth, block.images, [&](Positions back, Range z) {
    for_each_staged_piece(geometry.height, block.rows, [&](Positions down, Range y) {
      for_each_staged_piece(geometry.width, block.columns, [&](Positions across, Range x) {
        copy_padded(task.simd->passes, source, back, down, across, geometry.pad_mode,
                    crop(staged, z, y, x, {0, staged.channels}));
      });
    });
  });
  return {staged, depth, height, width};
}

double staging_cycles(const Task& task, const BlockSize& size, int64_t channels) {
  const Axis& width = task.correlation.geometry.width;
  const double from_planes =
      width.stride > width.extent() ? cost::kScalarMove : cost::reorder(channels);
  const double price = task.memory_order == Layout::nhwc ? cost::kCopy : from_planes;
  return price * staged_pixels(task.correlation.geometry, size) * channels +
         cost::kRow * size.images * size.rows;
}

}  // namespace transom::cpu
