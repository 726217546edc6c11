#pragma once

#include "geometry/windows.hpp"
#include "kernels/cuda/threads/frame.hpp"
#include "kernels/cuda/threads/thread_map.hpp"

// Writing padding out, and its gradient.

namespace transom::cuda {

template <class T, int kLanes>
struct Pad {
  ThreadMap map;
  int64_t top, left;
  PadMode mode;
  ImageView<const T> images;
  ImageView<T> padded;

  TRANSOM_THREAD void operator()(int64_t thread) const {
    const Place<int64_t> place = map(thread);
    const int64_t row = padded_source(place.row - top, images.rows, mode);
    const int64_t column = padded_source(place.column - left, images.columns, mode);
    Lanes<T, kLanes>::load_or_zero(images.at(place.image, row, column, place.channel),
                                   row != kZeroPadding && column != kZeroPadding)
        .store(padded.at(place.image, place.row, place.column, place.channel));
  }
};

template <class Grid>
void launch_pad(const Frame& frame, const Tensor& images, const Tensor& padded) {
  visit_floating(images.dtype(), [&]<class T>(std::type_identity<T>) {
    with_lanes<kVectorLanes<T>>(
        [&](auto lanes) {
          const ThreadMap map(padded.shape(), is_planar(padded), lanes);
          Grid::run(map.threads(),
                    Pad<T, lanes()>{map, frame.top, frame.left, frame.pad_mode,
                                    image_view<const T>(images), image_view<T>(padded)});
        },
        images, padded);
  });
}

template <class T>
struct FoldPadding {
  ThreadMap map;
  ConvGeometry geometry;
  ImageView<const T> padded;
  ImageView<T> images;

  TRANSOM_THREAD void operator()(int64_t thread) const {
    const Place<int64_t> place = map(thread);
    double sum = 0;
    for_each_copy(geometry.height, place.row, [&](int64_t row) {
      for_each_copy(geometry.width, place.column, [&](int64_t column) {
        sum += load_one(padded.at(place.image, row, column, place.channel));
      });
    });
    store_one(images.at(place.image, place.row, place.column, place.channel),
              static_cast<Wide<T>>(sum));
  }

  /// Visits in order the places along a padded axis that hold input `position`.
  template <class Visit>
  TRANSOM_THREAD void for_each_copy(const Axis& axis, int64_t position, const Visit& visit) const {
    for (int64_t i = -axis.pad_before; i <= axis.pad_after; ++i) {
      const int64_t place = i < 0 ? i : i == 0 ? position : axis.input - 1 + i;
      if (padded_source(place, axis.input, geometry.pad_mode) == position) {
        visit(place + axis.pad_before);
      }
    }
  }
};

template <class Grid>
void launch_fold(const ConvGeometry& geometry, const Tensor& padded, const Tensor& images) {
  visit_floating(images.dtype(), [&]<class T>(std::type_identity<T>) {
    const ThreadMap map(images.shape(), is_planar(images));
    Grid::run(map.threads(),
              FoldPadding<T>{map, geometry, image_view<const T>(padded), image_view<T>(images)});
  });
}

}  // namespace transom::cuda
