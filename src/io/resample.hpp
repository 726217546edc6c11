#pragma once

#include "transom/image.hpp"

namespace transom {

/// A picture is scaled to `scaled`, and the part with this corner and `size` is kept.
struct Cutout {
  ImageSize scaled;
  ImageSize size = scaled;
  int64_t top = 0;
  int64_t left = 0;
};

/// Scales a picture until `size` is `share` of it, and keeps the middle. It rounds as torchvision's
/// Resize and CenterCrop do.
Cutout middle_cutout(ImageSize picture, ImageSize size, double share);

/// Bilinear interpolation of uint8 or uint16 pixels with up to four channels. Only the part that is
/// kept is computed. With `antialias`, shrinking averages over all pixels.
Tensor resample(const Tensor& picture, const Cutout& cutout, bool antialias = true);

}  // namespace transom
