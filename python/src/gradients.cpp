// The gradient kernels of PyTorch's operators, which transom/_autograd.py ties into autograd, and
// those of TensorFlow's, which tests/parity compares with TensorFlow's own.

#include "transom/gradients.hpp"

#include "arrays.hpp"
#include "bindings.hpp"
#include "exchange.hpp"
#include "options.hpp"
#include "transom/call_workspace.hpp"
#include "transom/one_shot.hpp"

namespace transom::python {
namespace {

using nb::handle;

/// What a gradient keeps of the tensor that it belongs to.
struct Form {
  /// Reads no memory, of which the tensors inside torch.func's transforms have none.
  Form(const Reader& read, const char* name, handle tensor)
      : shape(read.ints(name, tensor.attr("shape"))), spatial_axes(read.spatial_axes) {
    const Ints strides = read.ints(name, tensor.attr("stride")());
    const int last = shape.rank() - 1;
    if (last >= spatial_axes && strides[last - spatial_axes] < strides[last])
      memory_order = Layout::nhwc;
  }

  Tensor empty(const Tensor& like) const {
    return empty_images(shape, Layout::nchw, memory_order, like.dtype(), like.device(),
                        spatial_axes);
  }

  Shape shape;
  int spatial_axes;
  Layout memory_order = Layout::nchw;
};

struct ConvGradients {
  nb::object of_input(handle output_gradient, handle weights) const {
    const Arrays arrays(op, {{"the gradient", output_gradient}, {"weight", weights}});
    return arrays.run([&] {
      const ConvInputGradientPlan plan(convolution, arrays[1],
                                       {.memory_order = input.memory_order,
                                        .exact = exact,
                                        .one_shot = true,
                                        .allow_tf32 = allow_tf32});
      Tensor result = input.empty(arrays[0]);
      plan.run(arrays[0], result, CallWorkspace(result.device()).get());
      return result;
    });
  }

  nb::object of_weight(handle output_gradient, handle images) const {
    const Arrays arrays(op, {{"the gradient", output_gradient}, {"input", images}});
    return arrays.run([&] {
      Tensor result = weight.empty(arrays[0]);
      const ConvWeightGradientPlan plan(
          convolution, {result.dtype(), result.device(), input.memory_order, exact, allow_tf32});
      plan.run(arrays[0], arrays[1], result, CallWorkspace(result.device()).get());
      return result;
    });
  }

  nb::object of_bias(handle output_gradient) const {
    const Arrays arrays(op, {{"the gradient", output_gradient}});
    return arrays.run([&] { return conv_bias_gradient(convolution, arrays[0]); });
  }

  const char* op;
  Convolution convolution;
  Form input;
  Form weight;
  bool exact;
  bool allow_tf32;
};

struct PoolGradients {
  nb::object of_input(handle output_gradient, handle indices) const {
    const Arrays arrays(op, {{"the gradient", output_gradient}, {"indices", indices, true}});
    return arrays.run([&] {
      Tensor result = input.empty(arrays[0]);
      const PoolGradientPlan plan(pooling, {result.dtype(), result.device(), input.memory_order});
      plan.run(arrays[0], result, CallWorkspace(result.device()).get(), arrays[1]);
      return result;
    });
  }

  const char* op;
  Pooling pooling;
  Form input;
};

template <class Options, class Resolve>
ConvGradients conv_gradients(const Reader& read, handle images, handle weights,
                             const Options& options, handle allow_tf32, Resolve resolve) {
  const Form input(read, "input", images);
  const Form weight(read, "weight", weights);
  return {read.op,       resolve(read.spatial_axes, input.shape, weight.shape, options),
          input,         weight,
          options.exact, read.flag("allow_tf32", allow_tf32)};
}

template <class Options, class Resolve>
PoolGradients pool_gradients(const Reader& read, handle images, const Options& options,
                             Resolve resolve) {
  const Form input(read, "input", images);
  return {read.op, resolve(read.spatial_axes, input.shape, options), input};
}

ConvGradients conv(handle axes, handle input, handle weight, handle stride, handle padding,
                   handle dilation, handle groups, handle padding_mode, handle exact,
                   handle allow_tf32) {
  const Reader read = Reader::of(kConv, axes);
  const auto options = conv_options(read, stride, padding, dilation, groups, padding_mode, exact);
  return conv_gradients(read, input, weight, options, allow_tf32, torch::resolve_conv);
}

ConvGradients conv_transpose(handle axes, handle input, handle weight, handle stride,
                             handle padding, handle output_padding, handle groups, handle dilation,
                             handle output_size, handle exact, handle allow_tf32) {
  const Reader read = Reader::of(kConvTranspose, axes);
  const auto options = conv_transpose_options(read, stride, padding, output_padding, groups,
                                              dilation, output_size, exact);
  return conv_gradients(read, input, weight, options, allow_tf32, torch::resolve_conv_transpose);
}

PoolGradients max_pool(handle axes, handle input, handle kernel_size, handle stride, handle padding,
                       handle dilation, handle ceil_mode) {
  const Reader read = Reader::of(kMaxPool, axes);
  const auto options = max_pool_options(read, kernel_size, stride, padding, dilation, ceil_mode);
  return pool_gradients(read, input, options, torch::resolve_max_pool);
}

PoolGradients avg_pool(handle axes, handle input, handle kernel_size, handle stride, handle padding,
                       handle ceil_mode, handle count_include_pad, handle divisor_override) {
  const Reader read = Reader::of(kAvgPool, axes);
  const auto options = avg_pool_options(read, kernel_size, stride, padding, ceil_mode,
                                        count_include_pad, divisor_override);
  return pool_gradients(read, input, options, torch::resolve_avg_pool);
}

PoolGradients adaptive_max_pool(handle axes, handle input, handle output_size) {
  const Reader read = Reader::of(kAdaptiveMaxPool, axes);
  const torch::AdaptivePoolOptions options{read.adaptive_size(output_size)};
  return pool_gradients(read, input, options, torch::resolve_adaptive_max_pool);
}

PoolGradients adaptive_avg_pool(handle axes, handle input, handle output_size) {
  const Reader read = Reader::of(kAdaptiveAvgPool, axes);
  const torch::AdaptivePoolOptions options{read.adaptive_size(output_size)};
  return pool_gradients(read, input, options, torch::resolve_adaptive_avg_pool);
}

/// The gradients of the input and of the filters. An `output_shape` makes it a transposed one.
nb::object tf_conv(handle axes, handle gradient, handle input, handle filters, handle output_shape,
                   handle strides, handle padding, handle data_format, handle dilations) {
  const Reader read = Reader::of(kConv, axes);
  const Arrays arrays(read.op,
                      {{"the gradient", gradient}, {"input", input}, {"filters", filters}});
  const auto o = tf_conv_transpose_options(read, output_shape, strides, padding, data_format,
                                           dilations, Py_False);
  return arrays.run([&] {
    const Shape& x = arrays[1].shape();
    const Shape& w = arrays[2].shape();
    const Convolution convolution =
        o.output_shape.empty()
            ? tf::resolve_conv(read.spatial_axes, x, w,
                               {o.strides, o.padding, o.data_format, o.dilations})
            : tf::resolve_conv_transpose(read.spatial_axes, x, w, o);
    return std::vector{conv_input_gradient(convolution, arrays[0], arrays[2]),
                       conv_weight_gradient(convolution, arrays[0], arrays[1])};
  });
}

nb::object tf_pool(handle takes_maxima, handle gradient, handle input, handle ksize, handle strides,
                   handle padding, handle data_format) {
  const bool maxima = takes_maxima.is(Py_True);
  const Reader read{maxima ? "max_pool" : "avg_pool"};
  const auto options = tf_pool_options(read, ksize, strides, padding, data_format);
  const Arrays arrays(read.op, {{"the gradient", gradient}, {"input", input}});
  return arrays.run([&] {
    if (!maxima) return pool_gradient(tf::resolve_avg_pool(arrays[1].shape(), options), arrays[0]);
    const Pooling pooling = tf::resolve_max_pool(arrays[1].shape(), options);
    return pool_gradient(pooling, arrays[0], pool_with_indices(pooling, arrays[1]).indices);
  });
}

bool follows(handle input, handle weight, handle bias) {
  return is_torch(input) && torch_follows({input, weight, bias});
}

}  // namespace

void bind_gradients(nb::module_& module) {
  nb::class_<ConvGradients>(module, "ConvGradients")
      .def("of_input", &ConvGradients::of_input)
      .def("of_weight", &ConvGradients::of_weight)
      .def("of_bias", &ConvGradients::of_bias);
  nb::class_<PoolGradients>(module, "PoolGradients")
      .def("of_input", &PoolGradients::of_input, nb::arg(), nb::arg().none());
  define(module, "torch_conv_gradients", conv);
  define(module, "torch_conv_transpose_gradients", conv_transpose);
  define(module, "torch_max_pool_gradients", max_pool);
  define(module, "torch_avg_pool_gradients", avg_pool);
  define(module, "torch_adaptive_max_pool_gradients", adaptive_max_pool);
  define(module, "torch_adaptive_avg_pool_gradients", adaptive_avg_pool);
  define(module, "tf_conv_gradients", tf_conv);
  define(module, "tf_pool_gradient", tf_pool);
  define(module, "torch_follows", follows);
  module.def("torch_has_mode", [] { return torch_follows({}); });
}

}  // namespace transom::python
