#pragma once

#include <string>

#include "transom/inputs.hpp"

namespace transom {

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

/// Anything but a data set. An existing file wins over the other readings.
Argument read_argument(const std::string& text, Layout layout);
/// The same, where `|` between typed numbers parts a signal's channels or a volume's planes.
Argument read_sample(const std::string& text, Layout layout, int spatial_axes);

/// The input that anything but pictures stands for.
Tensor as_input(const Argument& argument, const InputRules& rules);

/// For typed numbers that may be meant as a shape, a note on how to write one; else empty.
std::string note_if_like_a_shape(std::string_view text, const Argument& argument);

}  // namespace transom
