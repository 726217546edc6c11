#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "transom/image.hpp"
#include "transom/network.hpp"

// From the image that a network gives to pictures. Every image here is height x width x channels,
// with any strides, as `channels_last` makes it. A *label map* is one channel of uint16.

namespace transom {

/// An uninitialised uint8 picture. Throws past the limit on a picture's size.
Tensor empty_picture(ImageSize size, int64_t channels);

/// Writes 255 * (value * deviation + mean), rounded and clipped, into a uint8 picture of the same
/// shape. Each list has one number, or one a channel. NaN is black. Returns the least and the
/// greatest value.
ValueRange write_pixels(const Tensor& values, const std::vector<float>& mean,
                        const std::vector<float>& deviation, const Tensor& picture);

/// What a network's first output comes from.
struct OutputEnding {
  FinalActivation activation = FinalActivation::none;
  /// It is the place of a maximum, in whatever type.
  bool is_argmax = false;
};
/// Works on shapes alone.
OutputEnding ending_of(const Network& network, const Shape& input);

/// The class with the highest score for each pixel. One channel of floats stands for two classes:
/// class 1 is where it is above 0.5 after a sigmoid, and otherwise above 0. One channel of integers
/// is labels already. To reach `size`, scores are interpolated and labels repeated.
Tensor label_map(const Tensor& scores, FinalActivation ending, std::optional<ImageSize> size = {});

/// How many pixels each class has, up to the last that has any.
std::vector<int64_t> count_labels(const Tensor& labels);

/// As in PASCAL VOC: black for class 0, and another colour for each further one.
Colour class_colour(int64_t label);

/// An RGB picture of a label map, in those colours.
Tensor colour_labels(const Tensor& labels);

/// The picture in RGB, tinted with the colours of a label map of its size. Class 0 stays as it is.
Tensor overlay_labels(const Tensor& picture, const Tensor& labels);

}  // namespace transom
