#include "kernels/cpu/conv/staging.hpp"

#include "geometry/windows.hpp"
#include "kernels/cpu/conv/costs.hpp"
#include "kernels/cpu/convert.hpp"

namespace transom::cpu {
namespace {

auto move_floats(const Simd& simd) {
  return [&simd](const Source& from, const ImageView<float>& to) {
    static constexpr float kZero = 0;
    from.bytes.data != nullptr ? widen(simd, from, to) : simd.passes.copy({.data = &kZero}, to);
  };
}

}  // namespace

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

void copy_padded(const Simd& simd, const Source& source, Positions images, Positions rows,
                 Positions columns, PadMode mode, const ImageView<float>& destination) {
  copy_padded(source, images, rows, columns, mode, destination, move_floats(simd));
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

Windows stage_windows(const Task& task, const Block& block, Range channels, const Source& input,
                      float* scratch) {
  if (input.holds_pixels_of<float>()) {
    if (const auto windows = windows_in_place(task.correlation.geometry, block, channels,
                                              view_as<const float>(input.bytes)))
      return *windows;
  }
  return copy_windows(task, block, channels, input, scratch);
}

Windows copy_windows(const Task& task, const Block& block, Range channels, const Source& input,
                     float* scratch) {
  return copy_windows(task.correlation.geometry, block, input.channels(channels), scratch,
                      pixel_pitch(channels.size()), move_floats(*task.simd));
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
