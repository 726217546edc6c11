#pragma once

#include <cstdint>
#include <utility>

#include "kernels/cpu/pool/patch.hpp"
#include "kernels/reference/arithmetic.hpp"

// The second pass of pooling a volume, along its depth.

namespace transom::cpu {

/// The input planes that these output planes read: one window, or several without a dilation.
inline Window planes_under(const PoolGeometry& geometry, Range outputs) {
  if (outputs.size() == 1) return pool_window(geometry.depth, geometry.adaptive, outputs.begin);
  const Range planes = inputs_under(geometry.depth, geometry.adaptive, outputs);
  return {planes.begin, planes.size(), 1};
}

/// `count` dense images of the size of `image`.
template <class T, class Element>
ImageView<Element> stack_like(const ImageView<T>& image, int64_t count, bool planar,
                              Element* data) {
  const int64_t pixels = image.rows * image.columns;
  const int64_t column = planar ? 1 : image.channels;
  return {data,
          count,
          image.rows,
          image.columns,
          image.channels,
          pixels * image.channels,
          image.columns * column,
          column,
          planar ? pixels : 1};
}

/// The windows that run through a whole stack, which they see with images and rows exchanged.
template <class T>
Patch<T> across_planes(ImageView<T> stack, ImageView<T> result) {
  for (ImageView<T>* view : {&stack, &result}) {
    std::swap(view->images, view->rows);
    std::swap(view->image_stride, view->row_stride);
  }
  return {stack, result, {{0, 1}, {0, stack.rows, 1}, 1, 1}, untouched({0, stack.columns})};
}

/// Some planes of a volume, each pooled as an image. Averages have not been divided yet.
template <class T>
struct PooledPlanes {
  Window planes;
  ImageView<T> values;
  /// Where each maximum lies in its plane, if that is wanted.
  ImageView<int64_t> pixels;

  PooledPlanes under(const Window& window) const {
    const int64_t first = window.count == 0 ? 0 : (window.first - planes.first) / planes.step;
    const Range own{first, first + window.count};
    return {window, some_images(values, own), some_images(pixels, own)};
  }

  /// For these rows and columns of one output plane.
  void average(const PatchReducer<T>& reducer, const Pooling& pooling, int64_t plane, Range rows,
               Range columns, const ImageView<T>& result) const {
    const PoolGeometry& geometry = pooling.geometry;
    const int64_t counted = counted_taps(pooling, geometry.depth, plane);
    for_each_segment(pooling, geometry.height, rows, [&](const Segment& down) {
      for_each_segment(pooling, geometry.width, columns, [&](const Segment& across) {
        const auto patch = [&](const ImageView<T>& view) {
          return crop(view, {0, view.images}, down.outputs, across.outputs, {0, view.channels});
        };
        reducer.average(across_planes(patch(values), patch(result)),
                        static_cast<float>(divisor_of(pooling, down, across, counted)));
      });
    });
  }

  /// The maximum of the planes' maxima, and its number within the volume.
  void locate_max(const PoolGeometry& geometry, const ImageView<T>& result,
                  const ImageView<int64_t>& places) const {
    const int64_t plane_pixels = geometry.height.input * geometry.width.input;
    const auto pick = [&](int64_t row, int64_t column, int64_t channel) {
      T best = reference::least_value<T>();
      int64_t place = -1;
      for (int64_t i = 0; i < planes.count; ++i) {
        const T value = *values.at(i, row, column, channel);
        const int64_t pixel = *pixels.at(i, row, column, channel);
        const bool wins = pixel >= 0 && (place < 0 || reference::beats(value, best));
        best = wins ? value : best;
        place = wins ? (planes.first + i * planes.step) * plane_pixels + pixel : place;
      }
      *result.at(0, row, column, channel) = best;
      *places.at(0, row, column, channel) = place;
    };
    if (values.channel_stride == 1) {
      for_each_point(box_of({result.rows, result.columns, result.channels}),
                     [&](const Point& at) { pick(at[0], at[1], at[2]); });
    } else {
      for_each_point(box_of({result.channels, result.rows, result.columns}),
                     [&](const Point& at) { pick(at[1], at[2], at[0]); });
    }
  }
};

}  // namespace transom::cpu
