#pragma once

#include "arguments.hpp"

// The operators' names and options, for an operator and for its gradients.

namespace transom::python {

constexpr Reader::Names kConv{"conv1d", "conv2d", "conv3d"};
constexpr Reader::Names kConvTranspose{"conv_transpose1d", "conv_transpose2d", "conv_transpose3d"};
constexpr Reader::Names kMaxPool{"max_pool1d", "max_pool2d", "max_pool3d"};
constexpr Reader::Names kAvgPool{"avg_pool1d", "avg_pool2d", "avg_pool3d"};
constexpr Reader::Names kAdaptiveMaxPool{"adaptive_max_pool1d", "adaptive_max_pool2d",
                                         "adaptive_max_pool3d"};
constexpr Reader::Names kAdaptiveAvgPool{"adaptive_avg_pool1d", "adaptive_avg_pool2d",
                                         "adaptive_avg_pool3d"};
constexpr Reader::Names kMaxUnpool{"max_unpool1d", "max_unpool2d", "max_unpool3d"};
constexpr Reader::Names kTfConvTranspose{"conv1d_transpose", "conv2d_transpose",
                                         "conv3d_transpose"};

inline torch::ConvOptions conv_options(const Reader& read, nb::handle stride, nb::handle padding,
                                       nb::handle dilation, nb::handle groups,
                                       nb::handle padding_mode, nb::handle exact) {
  return {read.ints("stride", stride),
          read.torch_padding(padding),
          read.ints("dilation", dilation),
          read.integer("groups", groups),
          read.option("padding_mode", padding_mode),
          read.flag("exact", exact)};
}

inline torch::ConvTransposeOptions conv_transpose_options(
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

inline torch::MaxPoolOptions max_pool_options(const Reader& read, nb::handle kernel_size,
                                              nb::handle stride, nb::handle padding,
                                              nb::handle dilation, nb::handle ceil_mode) {
  return {read.ints("kernel_size", kernel_size), read.ints("stride", stride),
          read.ints("padding", padding), read.ints("dilation", dilation),
          read.flag("ceil_mode", ceil_mode)};
}

inline torch::AvgPoolOptions avg_pool_options(const Reader& read, nb::handle kernel_size,
                                              nb::handle stride, nb::handle padding,
                                              nb::handle ceil_mode, nb::handle count_include_pad,
                                              nb::handle divisor_override) {
  return {read.ints("kernel_size", kernel_size),
          read.ints("stride", stride),
          read.ints("padding", padding),
          read.flag("ceil_mode", ceil_mode),
          read.flag("count_include_pad", count_include_pad),
          read.optional_integer("divisor_override", divisor_override)};
}

inline tf::ConvOptions tf_conv_options(const Reader& read, nb::handle strides, nb::handle padding,
                                       nb::handle data_format, nb::handle dilations,
                                       nb::handle exact) {
  return {read.tf_ints("strides", strides), read.tf_padding(padding),
          read.tf_data_format(data_format), read.tf_ints("dilations", dilations),
          read.flag("exact", exact)};
}

inline tf::ConvTransposeOptions tf_conv_transpose_options(const Reader& read,
                                                          nb::handle output_shape,
                                                          nb::handle strides, nb::handle padding,
                                                          nb::handle data_format,
                                                          nb::handle dilations, nb::handle exact) {
  const Ints shape = read.ints("output_shape", output_shape);
  const tf::ConvOptions rest =
      tf_conv_options(read, strides, padding, data_format, dilations, exact);
  return {shape, rest.strides, rest.padding, rest.data_format, rest.dilations, rest.exact};
}

inline tf::PoolOptions tf_pool_options(const Reader& read, nb::handle ksize, nb::handle strides,
                                       nb::handle padding, nb::handle data_format) {
  return {read.tf_ints("ksize", ksize), read.tf_ints("strides", strides), read.tf_padding(padding),
          read.tf_data_format(data_format)};
}

}  // namespace transom::python
