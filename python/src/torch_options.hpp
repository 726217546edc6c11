#pragma once

#include "arguments.hpp"

// The options of PyTorch's operators from their arguments, for an operator and for its gradients.

namespace transom::python {

inline torch::Conv2dOptions conv2d_options(const Reader& read, nb::handle stride,
                                           nb::handle padding, nb::handle dilation,
                                           nb::handle groups, nb::handle padding_mode,
                                           nb::handle exact) {
  return {read.ints("stride", stride),
          read.torch_padding(padding),
          read.ints("dilation", dilation),
          read.integer("groups", groups),
          read.option("padding_mode", padding_mode),
          read.flag("exact", exact)};
}

inline torch::ConvTranspose2dOptions conv_transpose2d_options(
    const Reader& read, nb::handle stride, nb::handle padding, nb::handle output_padding,
    nb::handle groups, nb::handle dilation, nb::handle output_size, nb::handle exact) {
  return {read.ints("stride", stride),
          read.ints("padding", padding),
          read.ints("output_padding", output_padding),
          read.integer("groups", groups),
          read.ints("dilation", dilation),
          read.ints("output_size", output_size),
          read.flag("exact", exact)};
}

inline torch::MaxPool2dOptions max_pool2d_options(const Reader& read, nb::handle kernel_size,
                                                  nb::handle stride, nb::handle padding,
                                                  nb::handle dilation, nb::handle ceil_mode) {
  return {read.ints("kernel_size", kernel_size), read.ints("stride", stride),
          read.ints("padding", padding), read.ints("dilation", dilation),
          read.flag("ceil_mode", ceil_mode)};
}

inline torch::AvgPool2dOptions avg_pool2d_options(const Reader& read, nb::handle kernel_size,
                                                  nb::handle stride, nb::handle padding,
                                                  nb::handle ceil_mode,
                                                  nb::handle count_include_pad,
                                                  nb::handle divisor_override) {
  return {read.ints("kernel_size", kernel_size),
          read.ints("stride", stride),
          read.ints("padding", padding),
          read.flag("ceil_mode", ceil_mode),
          read.flag("count_include_pad", count_include_pad),
          read.optional_integer("divisor_override", divisor_override)};
}

}  // namespace transom::python
