#pragma once

#include <string>
#include <vector>

#include "transom/tensor.hpp"

// Feature maps and pictures, in the form in which a page carries them. Tensors here are float32,
// with the channels and then one to three spatial axes.

namespace transom::explaining {

/// How much of some maps a page has room for. One cell stands for the mean of a block.
struct MapPlan {
  int64_t channels = 0;
  int64_t row_step = 1;
  int64_t column_step = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  /// Those of a volume that are shown, each as it is.
  std::vector<int64_t> planes{0};

  int64_t cells() const { return std::ssize(planes) * rows * columns; }
};

/// Within about `bytes`, where each channel costs `extra_bytes` beside its cells.
MapPlan plan_maps(const Shape& shape, int64_t bytes, int64_t extra_bytes = 0);

/// By their variance, so that the maps with most to see come first.
std::vector<int64_t> rank_channels(const Tensor& maps);
/// The first `count` of them, or if that is all of them, in their own order.
std::vector<int64_t> first_channels(std::vector<int64_t> ranking, int64_t count);

/// What `readMaps` of maps.js takes. Empty for no channels.
std::string maps_json(const Tensor& maps, const MapPlan& plan,
                      const std::vector<int64_t>& channels);
/// The first of that ranking that fit.
std::string maps_json(const Tensor& maps, int64_t bytes);
/// Every value, of a few small tiles.
std::string tiles_json(const Tensor& tiles);

/// A `figure` of one channel or three. Values are stretched unless they lie from 0 to 1.
std::string picture_html(const Tensor& picture, std::string_view id, std::string_view caption);

/// A picture with a colour for each channel, shown where that channel is the largest.
Tensor largest_channels(const Tensor& maps);

}  // namespace transom::explaining
