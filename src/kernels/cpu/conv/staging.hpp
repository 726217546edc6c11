#pragma once

#include <cstdint>
#include <optional>

#include "kernels/cpu/conv/block_kernel.hpp"

// Staging copies the inputs of a block, with their padding, into scratch memory in the layout that
// a kernel wants. That one step serves every type, padding mode, layout and stride, and leaves the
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

template <class T>
ImageView<T> channels_last_view(T* data, int64_t images, int64_t rows, int64_t columns,
                                int64_t channels, int64_t pitch = 0) {
  if (pitch == 0) pitch = pixel_pitch(channels);
  return {data, images, rows, columns, channels, rows * columns * pitch, columns * pitch, pitch, 1};
}

/// Evenly spaced positions along an axis of the input; they may lie in the padding.
struct Positions {
  int64_t first;
  int64_t step;
};

/// The longest stretch from `index` on that reads evenly spaced inputs, or only zeros.
Window next_stretch(Positions positions, int64_t index, int64_t count, int64_t size, PadMode mode);

/// Fills `to` from those images, rows and columns of the padded `source`, which has the same
/// channels. `move(from, to)` copies one box, in the shape of its `to`. Zeros have no data.
template <class T, class Move>
void copy_padded(const Source& source, Positions images, Positions rows, Positions columns,
                 PadMode mode, const ImageView<T>& to, const Move& move) {
  const auto for_each_stretch = [&](Positions positions, int64_t count, int64_t size,
                                    const auto& body) {
    for (int64_t index = 0; index < count;) {
      const Window stretch = next_stretch(positions, index, count, size, mode);
      body(stretch, Range{index, index + stretch.count});
      index += stretch.count;
    }
  };
  const ImageView<const std::byte>& whole = source.bytes;
  const auto fill = [&](const ImageView<const std::byte>& from, Range z, Range y, Range x) {
    move(Source{from, source.dtype}, crop(to, z, y, x, {0, to.channels}));
  };
  for_each_stretch(images, to.images, whole.images, [&](Window back, Range z) {
    if (back.first == kZeroPadding) return fill({}, z, {0, to.rows}, {0, to.columns});
    for_each_stretch(rows, to.rows, whole.rows, [&](Window down, Range y) {
      if (down.first == kZeroPadding) return fill({}, z, y, {0, to.columns});
      for_each_stretch(columns, to.columns, whole.columns, [&](Window across, Range x) {
        if (across.first == kZeroPadding) return fill({}, z, y, x);
        // A step that is never taken may be far too long to count in bytes.
        const auto step = [](const Window& stretch) {
          return stretch.count > 1 ? stretch.step : 1;
        };
        ImageView<const std::byte> from = whole;
        from.data = whole.at(back.first, down.first, across.first);
        from.image_stride *= step(back);
        from.row_stride *= step(down);
        from.column_stride *= step(across);
        fill(from, z, y, x);
      });
    });
  });
}

/// The same for floats of any width.
void copy_padded(const Simd& simd, const Source& source, Positions images, Positions rows,
                 Positions columns, PadMode mode, const ImageView<float>& destination);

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
template <class T>
struct WindowsOf {
  ImageView<const T> view;
  Axis depth;
  Axis height;
  Axis width;

  int64_t tap_offset(int64_t plane, int64_t row, int64_t column) const {
    return plane * depth.dilation * view.image_stride + row * height.dilation * view.row_stride +
           column * width.dilation * view.column_stride;
  }
};
using Windows = WindowsOf<float>;

int64_t staged_pixels(const ConvGeometry& geometry, const BlockSize& size);

/// Copies the inputs to `scratch`, which has room for `staged_pixels` of this pitch.
template <class T, class Move>
WindowsOf<T> copy_windows(const ConvGeometry& geometry, const Block& block, const Source& source,
                          T* scratch, int64_t pitch, const Move& move) {
  const Axis depth = staged_axis(geometry.depth, block.images.size());
  const Axis height = staged_axis(geometry.height, block.rows.size());
  const Axis width = staged_axis(geometry.width, block.columns.size());
  const ImageView<T> staged = channels_last_view(scratch, depth.input, height.input, width.input,
                                                 source.bytes.channels, pitch);
  for_each_staged_piece(geometry.depth, block.images, [&](Positions back, Range z) {
    for_each_staged_piece(geometry.height, block.rows, [&](Positions down, Range y) {
      for_each_staged_piece(geometry.width, block.columns, [&](Positions across, Range x) {
        copy_padded(source, back, down, across, geometry.pad_mode,
                    crop(staged, z, y, x, {0, staged.channels}), move);
      });
    });
  });
  return {staged, depth, height, width};
}

/// The inputs where they lie, unless they need padding.
template <class T>
std::optional<WindowsOf<T>> windows_in_place(const ConvGeometry& geometry, const Block& block,
                                             Range channels, const ImageView<const T>& input) {
  WindowsOf<T> windows{input, geometry.depth, geometry.height, geometry.width};
  bool inside = true;
  const auto inputs_of = [&](Axis& axis, Range outputs, int64_t size) {
    const Range inputs{axis.position(outputs.begin, 0),
                       axis.position(outputs.end - 1, axis.kernel - 1) + 1};
    inside = inside && inputs.begin >= 0 && inputs.end <= size;
    axis.pad_before = 0;
    return inputs;
  };
  const Range images = inputs_of(windows.depth, block.images, input.images);
  const Range rows = inputs_of(windows.height, block.rows, input.rows);
  const Range columns = inputs_of(windows.width, block.columns, input.columns);
  if (!inside) return std::nullopt;
  windows.view = crop(input, images, rows, columns, channels);
  return windows;
}

/// For floats of any width. The second leaves them in place if they need no change.
Windows copy_windows(const Task& task, const Block& block, Range channels, const Source& input,
                     float* scratch);
Windows stage_windows(const Task& task, const Block& block, Range channels, const Source& input,
                      float* scratch);

/// For each pixel of `result`: where its window starts, and where it lies itself.
template <class T, class Result>
void list_pixels(const WindowsOf<T>& windows, const ImageView<Result>& result, int64_t* inputs,
                 int64_t* outputs) {
  const ImageView<const T>& view = windows.view;
  const int64_t input_step = windows.width.stride * view.column_stride;
  const int64_t output_step = result.column_stride;
  for (int64_t image = 0; image < result.images; ++image) {
    for (int64_t row = 0; row < result.rows; ++row) {
      int64_t from = image * windows.depth.stride * view.image_stride +
                     row * windows.height.stride * view.row_stride;
      int64_t to = image * result.image_stride + row * result.row_stride;
      for (int64_t left = result.columns; left > 0; --left, from += input_step, to += output_step) {
        *inputs++ = from;
        *outputs++ = to;
      }
    }
  }
}

/// Where each run of `joined` taps starts within a window. Returns how many there are.
template <class T>
int64_t list_runs(const WindowsOf<T>& windows, int64_t joined, int64_t* offsets) {
  int64_t runs = 0;
  for (int64_t plane = 0; plane < windows.depth.kernel; ++plane) {
    for (int64_t row = 0; row < windows.height.kernel; ++row) {
      for (int64_t tap = 0; tap < windows.width.kernel; tap += joined)
        offsets[runs++] = windows.tap_offset(plane, row, tap);
    }
  }
  return runs;
}

double staging_cycles(const Task& task, const BlockSize& size, int64_t channels);

}  // namespace transom::cpu
