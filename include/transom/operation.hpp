#pragma once

#include <cstdint>

#include "transom/geometry.hpp"
#include "transom/shape.hpp"

// What a dialect makes of a call: a geometry, and how the caller's tensors are arranged.

namespace transom {

/// An order of the axes of a batch of images: channels last or channels first. Signals and volumes
/// have their one or three spatial axes in the place of H and W.
enum class Layout : uint8_t { nhwc, nchw };

/// The axes of a weight tensor, named for the forward convolution: Output channels, Input channels
/// of one group, Height, Width; for TensorFlow's depthwise filters, Channels and Multiplier.
/// Here too, H and W stand for all the spatial axes.
enum class WeightLayout : uint8_t { oihw, hwio, hwcm };

struct Convolution {
  /// Always that of the forward convolution. A transposed one runs it backwards, from the
  /// geometry's output (and `out_channels`) to its input (and `in_channels`).
  ConvGeometry geometry;
  bool transposed = false;
  Layout layout = Layout::nchw;
  WeightLayout weight_layout = WeightLayout::oihw;
  /// False if the tensors come without a batch axis.
  bool batched = true;

  /// The shapes of the caller's tensors.
  Shape input_shape() const;
  Shape weight_shape() const;
  Shape output_shape() const;
};

/// What an average is divided by.
enum class Divisor : uint8_t {
  input_taps,   ///< The taps inside the input.
  padded_taps,  ///< The taps inside the input and its padding; a `ceil_mode` overhang is left out.
  fixed,        ///< `Pooling::fixed_divisor`.
};

/// How the position of a maximum is numbered. In a volume, h counts the rows of all planes.
enum class Indexing : uint8_t {
  plane,  ///< h * W + w, as in PyTorch.
  image,  ///< (h * W + w) * C + c, as in TensorFlow.
  batch,  ///< ((n * H + h) * W + w) * C + c: TensorFlow's `include_batch_in_index`.
};

struct Pooling {
  enum class Kind : uint8_t { max, average };

  PoolGeometry geometry;
  Kind kind = Kind::max;
  Divisor divisor = Divisor::input_taps;
  int64_t fixed_divisor = 1;
  Indexing indexing = Indexing::plane;
  Layout layout = Layout::nchw;
  /// False if the tensors come without a batch axis.
  bool batched = true;

  /// The shapes of the caller's tensors.
  Shape input_shape() const;
  Shape output_shape() const;
};

}  // namespace transom
