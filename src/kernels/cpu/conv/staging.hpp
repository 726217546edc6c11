#pragma once

#include <cstdint>

#include "kernels/cpu/conv/block_kernel.hpp"

// Staging copies the inputs of a block, with their padding, into scratch memory in the layout that
// a kernel wants. That one step serves every padding mode, layout and stride, and leaves the
// kernels without borders.

namespace transom::cpu {

template <class T>
bool has_consecutive_channels(const ImageView<T>& view) {
  return view.channel_stride == 1 || view.channels == 1;
}

/// The floats from one pixel to the next in scratch memory. A multiple of 512 bytes would put a
/// window's pixels into a few sets of the first-level cache, so those get another line.
constexpr int64_t pixel_pitch(int64_t channels) {
  return channels < 128 ? channels : round_up(channels, 32) + 16;
}

inline ImageView<float> channels_last_view(float* data, int64_t images, int64_t rows,
                                           int64_t columns, int64_t channels, int64_t pitch = 0) {
  if (pitch == 0) pitch = pixel_pitch(channels);
  return {data, images, rows, columns, channels, rows * columns * pitch, columns * pitch, pitch, 1};
}

/// Evenly spaced positions along an axis of the input; they may lie in the padding.
struct Positions {
  int64_t first;
  int64_t step;
};

/// Fills `destination` from those images, rows and columns of the padded `source`, which has the
/// same channels.
void copy_padded(const PassKernels& passes, const ImageView<const float>& source, Positions images,
                 Positions rows, Positions columns, PadMode mode,
                 const ImageView<float>& destination);

/// The inputs that some consecutive outputs read, as an axis without padding. Windows that are
/// sparse (a huge stride or dilation) are gathered tap by tap, so the size is at most
/// `outputs * kernel`.
Axis staged_axis(const Axis& axis, int64_t outputs);

/// Calls `body(positions, range)` for the pieces of a staged axis: one, or one for each tap.
template <class Body>
void for_each_staged_piece(const Axis& axis, Range outputs, const Body& body) {
  const int64_t count = outputs.size();
  const int64_t size = staged_axis(axis, count).input;
  if (size == (count - 1) * axis.stride + axis.extent())
    return body(Positions{axis.position(outputs.begin, 0), 1}, Range{0, size});
  for (int64_t tap = 0; tap < axis.kernel; ++tap) {
    body(Positions{axis.position(outputs.begin, tap), axis.stride},
         Range{tap * count, (tap + 1) * count});
  }
}

/// The inputs of a block with consecutive channels, and how its windows step through them.
struct Windows {
  ImageView<const float> view;
  Axis depth;
  Axis height;
  Axis width;

  int64_t tap_offset(int64_t plane, int64_t row, int64_t column) const {
    return plane * depth.dilation * view.image_stride + row * height.dilation * view.row_stride +
           column * width.dilation * view.column_stride;
  }
};

int64_t staged_pixels(const ConvGeometry& geometry, const BlockSize& size);

/// Copies the inputs to `scratch`, which has room for `staged_pixels`.
Windows copy_windows(const Task& task, const Block& block, Range channels,
                     const ImageView<const float>& input, float* scratch);
/// The same, but leaves them in place if they need neither padding nor reordering.
Windows stage_windows(const Task& task, const Block& block, Range channels,
                      const ImageView<const float>& input, float* scratch);

double staging_cycles(const Task& task, const BlockSize& size, int64_t channels);

}  // namespace transom::cpu
