#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "transom/operation.hpp"
#include "transom/tensor.hpp"

// A picture is a height x width x channels tensor of uint8, or of uint16 from a 16-bit file, with
// one channel (grey) or three (RGB).

namespace transom {

struct ImageSize {
  int64_t height = 0;
  int64_t width = 0;

  friend bool operator==(ImageSize, ImageSize) = default;
};

/// Reads PNG, JPEG, WebP, GIF, TIFF, BMP, PPM or PGM, whatever the file is called, and turns the
/// picture upright. docs/formats.md says what becomes of alpha, palettes and further frames.
Tensor read_image(const std::filesystem::path& path);
Tensor decode_image(std::string_view bytes);

/// The bytes of a PNG file.
std::string encode_png(const Tensor& picture);
void write_png(const std::filesystem::path& path, const Tensor& picture);

using Colour = std::array<uint8_t, 3>;

/// The same in pieces, so that a large file is never held whole. With a palette of up to 256
/// colours, the picture is one channel of uint8 indices into it.
void encode_png(const Tensor& picture, std::span<const Colour> palette,
                const std::function<void(std::string_view)>& write);

/// The bytes of a JPEG file of quality 95, with the colours at full resolution.
std::string encode_jpeg(const Tensor& picture);

/// Bilinear interpolation that averages when it shrinks, as Pillow's does.
Tensor resize_picture(const Tensor& picture, ImageSize size);

/// Grey repeated three times, or RGB reduced to its luma (ITU-R BT.601).
Tensor with_channels(const Tensor& picture, int64_t channels);

/// Pixels of uint8 or uint16, in any shape, as float32 from 0 to 1.
Tensor to_unit_range(const Tensor& pixels);

/// Which values become black and white.
enum class Shading : uint8_t {
  /// 0 and 1, or 0 and 255 for integers, if all values lie between them; else as `shared`.
  natural,
  /// The smallest and the largest finite value of the tensor.
  shared,
  /// Those of each tile, which shows weak feature maps too.
  per_tile,
  /// 0 and 1, or 0 and 255 for integers, whatever lies outside them.
  clipped,
};

struct ValueRange {
  double black = 0;
  double white = 0;

  friend bool operator==(ValueRange, ValueRange) = default;
};

/// What `shading` makes black and white in the whole tensor.
ValueRange shading_range(const Tensor& maps, Shading shading);

struct GridOptions {
  /// Of a tensor with three or four axes.
  Layout layout = Layout::nchw;
  Shading shading = Shading::natural;
  /// Show three channels as one RGB tile, not as three grey ones.
  bool colour = true;
  /// Tiles in a row; 0 chooses.
  int64_t columns = 0;
  /// Pixels between tiles.
  int64_t gap = 1;
  /// Each value becomes a square this many pixels wide.
  int64_t zoom = 1;
};

/// An 8-bit picture of a matrix, an image or a batch, of any type: a tile for each channel of each
/// image, row by row. NaN is black.
Tensor picture_grid(const Tensor& maps, const GridOptions& options = {});

}  // namespace transom
