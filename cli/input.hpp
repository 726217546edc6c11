#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "transom/image.hpp"
#include "transom/operation.hpp"
#include "transom/tensor.hpp"

// The arguments that stand for tensors: a file, a shape such as 1x4x7x2, or typed numbers.

namespace transom::cli {

/// What the call or network makes of its INPUT.
struct InputRules {
  Layout layout = Layout::nchw;
  /// Shapes and typed whole numbers are int64, not float32: for max pooling.
  bool keep_whole_numbers = false;
  /// The channels that the weights ask for, if known. Grey pictures are repeated to make three.
  std::optional<int64_t> channels;
  /// A shape stands for seeded random float32 values, not for a count from 1: for timing.
  bool random = false;
  /// Two axes are one image with one channel. False where they are samples and features.
  bool matrix_is_image = true;
  /// The size that pictures are brought to.
  std::optional<ImageSize> resize;
};

/// The shape that text such as "1x4x7x2" spells, with two axes or more; else nothing.
std::optional<Shape> parse_shape(std::string_view text);

/// The same, unless a file has that name.
std::optional<Shape> shape_argument(const std::string& text);

/// "32" or "48x64", as height and width.
ImageSize parse_image_size(std::string_view text);

/// What an argument holds, before a call makes anything of it.
struct Argument {
  enum class Kind : uint8_t {
    shape,     ///< `tensor` is undefined.
    typed,     ///< int64 or float64, from text.
    array,     ///< With a type of its own.
    pictures,  ///< Pixels with the axes N, H, W, C.
  };

  Kind kind;
  Shape shape;
  Tensor tensor;
};

/// Anything but a data set. An existing file wins over the other readings; "-" is standard input.
Argument read_argument(const std::string& text, Layout layout);

/// The tensor that an argument stands for as INPUT.
Tensor as_input(const Argument& argument, const InputRules& rules);

/// INPUT as one tensor. A data set or folder gives the first image of its test split.
Tensor load_input(const std::string& argument, const InputRules& rules);

/// The shape of `load_input`'s result. For a shape, however large, nothing is allocated.
Shape input_shape(const std::string& argument, const InputRules& rules);

/// W: a shape gives seeded random float32 values, and a matrix is one filter with one channel.
/// Shapes and typed numbers are float32; a .npy file keeps its type.
Tensor load_weights(const std::string& argument, WeightLayout layout, uint64_t seed = 0);

/// B, with one axis. A lone whole number above 1 is a length, for seeded random values.
Tensor load_bias(const std::string& argument, uint64_t seed = 0);

/// I, the int64 positions for unpooling. A matrix is one image with one channel.
Tensor load_indices(const std::string& argument, Layout layout = Layout::nchw);

}  // namespace transom::cli
