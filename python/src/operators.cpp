// One function for each operator: read the arguments, then call the dialect. Those that exist for
// signals, images and volumes take the number of spatial axes first.

#include <fmt/format.h>

#include "arguments.hpp"
#include "arrays.hpp"
#include "bindings.hpp"
#include "exchange.hpp"
#include "options.hpp"
#include "transom/error.hpp"
#include "transom/one_shot.hpp"

namespace transom::python {
namespace {

using nb::handle;

constexpr ArrayRules kMaxPooling{.keep_whole_numbers = true};

/// transom/torch.py has already asked `torch_follows` about a call on a tensor, and asking takes a
/// tenth of a small call's time. Other arrays cannot carry a gradient, so theirs is still refused.
ArrayRules torch_rules(handle input, ArrayRules rules = {}) {
  rules.ignore_gradients = is_torch(input);
  return rules;
}

/// The frameworks' calls have no TF32 argument, so such a call goes through a plan of its own.
template <class Resolve, class Options>
nb::object convolve_in_tf32(const Reader& read, const Arrays& arrays, Resolve resolve,
                            const Options& options) {
  return arrays.run([&] {
    const Convolution convolution =
        resolve(read.spatial_axes, arrays[0].shape(), arrays[1].shape(), options);
    const ConvPlan plan(
        convolution, arrays[1], arrays[2],
        {.memory_order = memory_order_of(arrays[0], convolution.layout, read.spatial_axes),
         .exact = options.exact,
         .one_shot = true,
         .allow_tf32 = true});
    return plan(arrays[0]);
  });
}

nb::object torch_conv(handle axes, handle input, handle weight, handle bias, handle stride,
                      handle padding, handle dilation, handle groups, handle padding_mode,
                      handle exact, handle allow_tf32) {
  const Reader read = Reader::of(kConv, axes);
  const auto options = conv_options(read, stride, padding, dilation, groups, padding_mode, exact);
  const Arrays arrays(read.op, {{"input", input}, {"weight", weight}, {"bias", bias, true}},
                      torch_rules(input));
  if (read.flag("allow_tf32", allow_tf32)) {
    return convolve_in_tf32(read, arrays, torch::resolve_conv, options);
  }
  return arrays.run(
      [&] { return torch::conv(read.spatial_axes, arrays[0], arrays[1], arrays[2], options); });
}

nb::object torch_conv_transpose(handle axes, handle input, handle weight, handle bias,
                                handle stride, handle padding, handle output_padding, handle groups,
                                handle dilation, handle output_size, handle exact,
                                handle allow_tf32) {
  const Reader read = Reader::of(kConvTranspose, axes);
  const auto options = conv_transpose_options(read, stride, padding, output_padding, groups,
                                              dilation, output_size, exact);
  const Arrays arrays(read.op, {{"input", input}, {"weight", weight}, {"bias", bias, true}},
                      torch_rules(input));
  if (read.flag("allow_tf32", allow_tf32)) {
    return convolve_in_tf32(read, arrays, torch::resolve_conv_transpose, options);
  }
  return arrays.run([&] {
    return torch::conv_transpose(read.spatial_axes, arrays[0], arrays[1], arrays[2], options);
  });
}

nb::object torch_max_pool(handle axes, handle input, handle kernel_size, handle stride,
                          handle padding, handle dilation, handle ceil_mode,
                          handle return_indices) {
  const Reader read = Reader::of(kMaxPool, axes);
  const auto options = max_pool_options(read, kernel_size, stride, padding, dilation, ceil_mode);
  const Arrays arrays(read.op, {{"input", input}}, torch_rules(input, kMaxPooling));
  if (read.flag("return_indices", return_indices)) {
    return arrays.run(
        [&] { return torch::max_pool_with_indices(read.spatial_axes, arrays[0], options); });
  }
  return arrays.run([&] { return torch::max_pool(read.spatial_axes, arrays[0], options); });
}

nb::object torch_avg_pool(handle axes, handle input, handle kernel_size, handle stride,
                          handle padding, handle ceil_mode, handle count_include_pad,
                          handle divisor_override) {
  const Reader read = Reader::of(kAvgPool, axes);
  const auto options = avg_pool_options(read, kernel_size, stride, padding, ceil_mode,
                                        count_include_pad, divisor_override);
  const Arrays arrays(read.op, {{"input", input}}, torch_rules(input));
  return arrays.run([&] { return torch::avg_pool(read.spatial_axes, arrays[0], options); });
}

nb::object torch_adaptive_max_pool(handle axes, handle input, handle output_size,
                                   handle return_indices) {
  const Reader read = Reader::of(kAdaptiveMaxPool, axes);
  const torch::AdaptivePoolOptions options{read.adaptive_size(output_size)};
  const Arrays arrays(read.op, {{"input", input}}, torch_rules(input));
  if (read.flag("return_indices", return_indices)) {
    return arrays.run([&] {
      return torch::adaptive_max_pool_with_indices(read.spatial_axes, arrays[0], options);
    });
  }
  return arrays.run(
      [&] { return torch::adaptive_max_pool(read.spatial_axes, arrays[0], options); });
}

nb::object torch_adaptive_avg_pool(handle axes, handle input, handle output_size) {
  const Reader read = Reader::of(kAdaptiveAvgPool, axes);
  const torch::AdaptivePoolOptions options{read.adaptive_size(output_size)};
  const Arrays arrays(read.op, {{"input", input}}, torch_rules(input));
  return arrays.run(
      [&] { return torch::adaptive_avg_pool(read.spatial_axes, arrays[0], options); });
}

nb::object torch_max_unpool(handle axes, handle input, handle indices, handle kernel_size,
                            handle stride, handle padding, handle output_size) {
  const Reader read = Reader::of(kMaxUnpool, axes);
  const torch::MaxUnpoolOptions options{read.ints("kernel_size", kernel_size),
                                        read.ints("stride", stride), read.ints("padding", padding),
                                        read.ints("output_size", output_size)};
  const Arrays arrays(read.op, {{"input", input}, {"indices", indices}}, torch_rules(input));
  return arrays.run(
      [&] { return torch::max_unpool(read.spatial_axes, arrays[0], arrays[1], options); });
}

double torch_dropout_rate(handle p, handle training) {
  const Reader read{"dropout"};
  return torch::resolve_dropout({read.number("p", p), read.flag("training", training)});
}

nb::object torch_dropout(handle input, handle p, handle seed) {
  const Reader read{"dropout"};
  const torch::DropoutOptions options{.p = read.number("p", p), .seed = read.seed(seed)};
  const Arrays arrays(read.op, {{"input", input}}, torch_rules(input));
  // With nothing to drop, the dialect would return the borrowed input itself.
  return arrays.run(
      [&] { return options.p == 0 ? arrays[0].clone() : torch::dropout(arrays[0], options); });
}

nb::object torch_contiguous(handle input) {
  const Arrays arrays("contiguous", {{"input", input}}, torch_rules(input));
  return arrays.run([&] {
    Tensor copy = Tensor::empty(arrays[0].shape(), arrays[0].dtype());
    copy.copy_from(arrays[0]);
    return copy;
  });
}

nb::object tf_conv(handle axes, handle input, handle filters, handle strides, handle padding,
                   handle data_format, handle dilations, handle exact, handle allow_tf32) {
  const Reader read = Reader::of(kConv, axes);
  const auto options = tf_conv_options(read, strides, padding, data_format, dilations, exact);
  const Arrays arrays(read.op, {{"input", input}, {"filters", filters}});
  if (read.flag("allow_tf32", allow_tf32)) {
    return convolve_in_tf32(read, arrays, tf::resolve_conv, options);
  }
  return arrays.run([&] { return tf::conv(read.spatial_axes, arrays[0], arrays[1], options); });
}

nb::object tf_depthwise_conv2d(handle input, handle filter, handle strides, handle padding,
                               handle data_format, handle dilations, handle exact,
                               handle allow_tf32) {
  const Reader read{"depthwise_conv2d"};
  const auto options = tf_conv_options(read, strides, padding, data_format, dilations, exact);
  const Arrays arrays(read.op, {{"input", input}, {"filter", filter}});
  if (read.flag("allow_tf32", allow_tf32)) {
    const auto resolve = [](int /*spatial_axes*/, const auto&... arguments) {
      return tf::resolve_depthwise_conv2d(arguments...);
    };
    return convolve_in_tf32(read, arrays, resolve, options);
  }
  return arrays.run([&] { return tf::depthwise_conv2d(arrays[0], arrays[1], options); });
}

nb::object tf_conv_transpose(handle axes, handle input, handle filters, handle output_shape,
                             handle strides, handle padding, handle data_format, handle dilations,
                             handle exact, handle allow_tf32) {
  const Reader read = Reader::of(kTfConvTranspose, axes);
  const auto options = tf_conv_transpose_options(read, output_shape, strides, padding, data_format,
                                                 dilations, exact);
  const Arrays arrays(read.op, {{"input", input}, {"filters", filters}});
  if (read.flag("allow_tf32", allow_tf32)) {
    return convolve_in_tf32(read, arrays, tf::resolve_conv_transpose, options);
  }
  return arrays.run(
      [&] { return tf::conv_transpose(read.spatial_axes, arrays[0], arrays[1], options); });
}

nb::object tf_max_pool(handle input, handle ksize, handle strides, handle padding,
                       handle data_format) {
  const Reader read{"max_pool"};
  const auto options = tf_pool_options(read, ksize, strides, padding, data_format);
  const Arrays arrays(read.op, {{"input", input}}, kMaxPooling);
  return arrays.run([&] { return tf::max_pool(arrays[0], options); });
}

nb::object tf_avg_pool(handle input, handle ksize, handle strides, handle padding,
                       handle data_format) {
  const Reader read{"avg_pool"};
  const auto options = tf_pool_options(read, ksize, strides, padding, data_format);
  const Arrays arrays(read.op, {{"input", input}});
  return arrays.run([&] { return tf::avg_pool(arrays[0], options); });
}

nb::object tf_max_pool_with_argmax(handle input, handle ksize, handle strides, handle padding,
                                   handle data_format, handle output_dtype,
                                   handle include_batch_in_index) {
  const Reader read{"max_pool_with_argmax"};
  const auto window = tf_pool_options(read, ksize, strides, padding, data_format);
  const std::string dtype = read.option("output_dtype", output_dtype);
  if (dtype != "int64" && dtype != "int32") {
    throw TypeError(
        fmt::format("{}: output_dtype must be int64 or int32, but is {}", read.op, dtype));
  }
  const tf::MaxPoolWithArgmaxOptions options{
      window.ksize,
      window.strides,
      window.padding,
      window.data_format,
      dtype == "int64" ? DType::int64 : DType::int32,
      read.flag("include_batch_in_index", include_batch_in_index)};
  const Arrays arrays(read.op, {{"input", input}}, kMaxPooling);
  return arrays.run([&] { return tf::max_pool_with_argmax(arrays[0], options); });
}

nb::object tf_dropout(handle x, handle rate, handle noise_shape, handle seed) {
  const Reader read{"dropout"};
  tf::DropoutOptions options{read.number("rate", rate), read.ints("noise_shape", noise_shape),
                             read.seed(seed)};
  // The empty shape is a single draw.
  if (options.noise_shape.empty() && !noise_shape.is_none()) options.noise_shape = 1;
  const Arrays arrays(read.op, {{"x", x}});
  return arrays.run([&] { return tf::dropout(arrays[0], options); });
}

}  // namespace

void bind_operators(nb::module_& module) {
  define(module, "torch_conv", torch_conv);
  define(module, "torch_conv_transpose", torch_conv_transpose);
  define(module, "torch_max_pool", torch_max_pool);
  define(module, "torch_avg_pool", torch_avg_pool);
  define(module, "torch_adaptive_max_pool", torch_adaptive_max_pool);
  define(module, "torch_adaptive_avg_pool", torch_adaptive_avg_pool);
  define(module, "torch_max_unpool", torch_max_unpool);
  define(module, "torch_dropout_rate", torch_dropout_rate);
  define(module, "torch_dropout", torch_dropout);
  define(module, "torch_contiguous", torch_contiguous);
  define(module, "tf_conv", tf_conv);
  define(module, "tf_depthwise_conv2d", tf_depthwise_conv2d);
  define(module, "tf_conv_transpose", tf_conv_transpose);
  define(module, "tf_max_pool", tf_max_pool);
  define(module, "tf_avg_pool", tf_avg_pool);
  define(module, "tf_max_pool_with_argmax", tf_max_pool_with_argmax);
  define(module, "tf_dropout", tf_dropout);
}

}  // namespace transom::python
