// The gradient kernels of PyTorch's operators, which transom/_autograd.py ties into autograd.

#include "transom/gradients.hpp"

#include "arrays.hpp"
#include "bindings.hpp"
#include "exchange.hpp"
#include "torch_options.hpp"
#include "transom/call_workspace.hpp"
#include "transom/one_shot.hpp"

namespace transom::python {
namespace {

using nb::handle;

/// What a gradient keeps of the tensor that it belongs to.
struct Form {
  /// Reads no memory, of which the tensors inside torch.func's transforms have none.
  Form(const Reader& read, const char* name, handle tensor)
      : shape(read.ints(name, tensor.attr("shape"))) {
    const Ints strides = read.ints(name, tensor.attr("stride")());
    const int rank = shape.rank();
    if (rank >= 3 && strides[rank - 3] < strides[rank - 1]) memory_order = Layout::nhwc;
  }

  Tensor empty(const Tensor& like) const {
    return empty_images(shape, Layout::nchw, memory_order, like.dtype(), like.device());
  }

  Shape shape;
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
  return {read.op,       resolve(input.shape, weight.shape, options), input, weight,
          options.exact, read.flag("allow_tf32", allow_tf32)};
}

template <class Options, class Resolve>
PoolGradients pool_gradients(const Reader& read, handle images, const Options& options,
                             Resolve resolve) {
  const Form input(read, "input", images);
  return {read.op, resolve(input.shape, options), input};
}

ConvGradients conv2d(handle input, handle weight, handle stride, handle padding, handle dilation,
                     handle groups, handle padding_mode, handle exact, handle allow_tf32) {
  const Reader read{"conv2d"};
  const auto options = conv2d_options(read, stride, padding, dilation, groups, padding_mode, exact);
  return conv_gradients(read, input, weight, options, allow_tf32, torch::resolve_conv2d);
}

ConvGradients conv_transpose2d(handle input, handle weight, handle stride, handle padding,
                               handle output_padding, handle groups, handle dilation,
                               handle output_size, handle exact, handle allow_tf32) {
  const Reader read{"conv_transpose2d"};
  const auto options = conv_transpose2d_options(read, stride, padding, output_padding, groups,
                                                dilation, output_size, exact);
  return conv_gradients(read, input, weight, options, allow_tf32, torch::resolve_conv_transpose2d);
}

PoolGradients max_pool2d(handle input, handle kernel_size, handle stride, handle padding,
                         handle dilation, handle ceil_mode) {
  const Reader read{"max_pool2d"};
  const auto options = max_pool2d_options(read, kernel_size, stride, padding, dilation, ceil_mode);
  return pool_gradients(read, input, options, torch::resolve_max_pool2d);
}

PoolGradients avg_pool2d(handle input, handle kernel_size, handle stride, handle padding,
                         handle ceil_mode, handle count_include_pad, handle divisor_override) {
  const Reader read{"avg_pool2d"};
  const auto options = avg_pool2d_options(read, kernel_size, stride, padding, ceil_mode,
                                          count_include_pad, divisor_override);
  return pool_gradients(read, input, options, torch::resolve_avg_pool2d);
}

PoolGradients adaptive_max_pool2d(handle input, handle output_size) {
  const Reader read{"adaptive_max_pool2d"};
  const torch::AdaptivePool2dOptions options{read.adaptive_size(output_size)};
  return pool_gradients(read, input, options, torch::resolve_adaptive_max_pool2d);
}

PoolGradients adaptive_avg_pool2d(handle input, handle output_size) {
  const Reader read{"adaptive_avg_pool2d"};
  const torch::AdaptivePool2dOptions options{read.adaptive_size(output_size)};
  return pool_gradients(read, input, options, torch::resolve_adaptive_avg_pool2d);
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
  define(module, "torch_conv2d_gradients", conv2d);
  define(module, "torch_conv_transpose2d_gradients", conv_transpose2d);
  define(module, "torch_max_pool2d_gradients", max_pool2d);
  define(module, "torch_avg_pool2d_gradients", avg_pool2d);
  define(module, "torch_adaptive_max_pool2d_gradients", adaptive_max_pool2d);
  define(module, "torch_adaptive_avg_pool2d_gradients", adaptive_avg_pool2d);
  define(module, "torch_follows", follows);
  module.def("torch_has_mode", [] { return torch_follows({}); });
}

}  // namespace transom::python
