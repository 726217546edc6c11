#pragma once

#include <cstdint>
#include <optional>

#include "transom/inputs.hpp"

// From a frame in memory to a model's input. It needs no picture or archive library.

namespace transom {

enum class ChannelOrder : uint8_t { rgb, bgr };

/// How a picture gets the model's size.
enum class Fit : uint8_t {
  /// All of it fills the input, and its proportions change.
  stretch,
  /// Its middle fills the input, as with torchvision's Resize and CenterCrop.
  crop,
  /// All of it lies in the middle of the input, between borders, as with Ultralytics' LetterBox.
  letterbox,
};

struct PixelOptions {
  /// Of the pixels that are given.
  ChannelOrder order = ChannelOrder::rgb;
  /// What the model takes. Its mean and deviation are in this order too.
  ChannelOrder model_order = ChannelOrder::rgb;
  /// By default `crop` if `crop_share`, `pictures.imagenet` or the card gives one, else `stretch`.
  std::optional<Fit> fit;
  /// How much of the shorter side a crop keeps: by default ImageNet's or the card's, else all.
  std::optional<double> crop_share;
  /// The grey of a letterbox's borders, before normalisation.
  uint8_t border = 114;
  /// Whether shrinking averages all pixels, as Pillow does, or blends the nearest four, as OpenCV's
  /// INTER_LINEAR does. By default only a letterbox is made in OpenCV's way.
  std::optional<bool> antialias;
  /// The size and normalisation, in place of the model's. If neither gives a size, the picture
  /// keeps its own.
  PictureOptions pictures;
};

/// Where a picture lies in an input: its point x is at `x * scale_x + offset_x`, and likewise y.
/// Points are counted from the top left corner, as those of boxes are.
struct Placement {
  double scale_x = 1;
  double scale_y = 1;
  double offset_x = 0;
  double offset_y = 0;

  /// From a point of the input back to the picture.
  double picture_x(double x) const { return (x - offset_x) / scale_x; }
  double picture_y(double y) const { return (y - offset_y) / scale_y; }
};

struct PreparedPixels {
  /// A batch of one.
  Tensor input;
  Placement placement;
};

/// Resizes, crops or letterboxes, and normalises. `pixels` is uint8 with any strides, and has the
/// axes height, width and 1, 3 or 4 channels. A fourth channel is ignored.
PreparedPixels prepare_pixels(const Tensor& pixels, const InputRules& rules,
                              const PixelOptions& options = {});

}  // namespace transom
