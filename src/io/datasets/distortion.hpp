#pragma once

#include <cstdint>
#include <span>

#include "tensor/image_view.hpp"
#include "transom/augmentation.hpp"

namespace transom {

/// Throws if an amount is outside its range.
void check_augmentation(const Augmentation& augmentation);

/// What an `Augmentation` does to one image.
struct Distortion {
  bool flip = false;
  /// The picture moves down and to the right.
  int64_t shift_rows = 0;
  int64_t shift_columns = 0;
  /// Clockwise.
  double degrees = 0;
  double magnification = 1;
  float brightness = 1;
  float contrast = 1;
  float saturation = 1;
  float hue = 0;

  static Distortion draw(const Augmentation& augmentation, uint64_t seed);

  /// Writes values from 0 to 1. The two images have one size, and `scratch` as many elements.
  /// T is uint8_t or uint16_t.
  template <class T>
  void apply(ImageView<const T> from, ImageView<float> to, std::span<float> scratch) const;
  /// Moves a mask as `apply` moves its image. Pixels that are ignored or come from outside get -1.
  void move_mask(ImageView<const uint16_t> from, ImageView<int64_t> to) const;
};

}  // namespace transom
