#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "transom/operation.hpp"

// ONNX's window operators on one to three axes. Messages name the attribute and leave the node to
// the caller.

namespace transom::onnx {

/// An empty list is an attribute that was left out.
struct WindowAttributes {
  std::string auto_pad = "NOTSET";
  std::vector<int64_t> kernel_shape;
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  /// All the beginnings, then all the ends.
  std::vector<int64_t> pads;
  std::vector<int64_t> output_padding;
  std::vector<int64_t> output_shape;
  int64_t group = 1;
  bool ceil_mode = false;
  bool count_include_pad = false;
};

Convolution resolve_conv(const Shape& input, const Shape& weights, const WindowAttributes& window);
Convolution resolve_conv_transpose(const Shape& input, const Shape& weights,
                                   const WindowAttributes& window);
Pooling resolve_pool(Pooling::Kind kind, const Shape& input, const WindowAttributes& window);

}  // namespace transom::onnx
