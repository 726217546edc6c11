#pragma once

#include <algorithm>
#include <cstdint>

#include "tensor/image_view.hpp"

namespace transom::cpu {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

/// Piece `index` of [0, size) cut into `pieces` nearly equal runs of whole granules.
inline Range piece_of(int64_t size, int64_t granule, int64_t pieces, int64_t index) {
  if (pieces == 1) return {0, size};
  const int64_t granules = (size + granule - 1) / granule;
  const auto start = [&](int64_t piece) {
    return std::min(size,
                    (granules / pieces * piece + std::min(piece, granules % pieces)) * granule);
  };
  return {start(index), start(index + 1)};
}

template <class T>
ImageView<T> crop(ImageView<T> view, Range images, Range rows, Range columns, Range channels) {
  if (view.data != nullptr) {
    view.data = view.at(images.begin, rows.begin, columns.begin, channels.begin);
  }
  view.images = images.size();
  view.rows = rows.size();
  view.columns = columns.size();
  view.channels = channels.size();
  return view;
}

template <class T>
ImageView<T> some_images(const ImageView<T>& view, Range images) {
  return crop(view, images, {0, view.rows}, {0, view.columns}, {0, view.channels});
}

template <class T>
ImageView<T> some_channels(const ImageView<T>& view, Range channels) {
  return crop(view, {0, view.images}, {0, view.rows}, {0, view.columns}, channels);
}

}  // namespace transom::cpu
