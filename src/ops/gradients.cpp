#include "transom/gradients.hpp"

#include "geometry/layout.hpp"
#include "geometry/validate.hpp"
#include "kernels/gradient_kernel.hpp"
#include "ops/checks.hpp"
#include "ops/images.hpp"
#include "runtime/integer_math.hpp"

namespace transom {
namespace {

constexpr std::string_view kInputOp = "ConvInputGradientPlan";
constexpr std::string_view kWeightOp = "ConvWeightGradientPlan";
constexpr std::string_view kPoolOp = "PoolGradientPlan";
constexpr std::string_view kGradient = "output_gradient";

const GradientBackEnd& back_end(Device device) {
  return device.is_cpu() ? cpu::gradients() : cuda::gradients();
}

Expected expected_by(const GradientPlanOptions& options) {
  return {"the plan", options.dtype, options.device};
}

template <class Operation>
GradientPlanOptions checked(std::string_view op, GradientPlanOptions options,
                            const Operation& operation) {
  check_floating(op, options.dtype);
  check_axes(op, operation.geometry.spatial_axes, options.device);
  options.memory_order = options.memory_order.value_or(operation.layout);
  return options;
}

template <class Operation>
GradientPlanOptions options_for(const Tensor& images, const Operation& operation) {
  return {images.dtype(), images.device(), memory_order_for(operation, images)};
}

/// Checks a tensor that is written while `output_gradient` is read.
void check_result(std::string_view op, std::string_view name, const Tensor& result,
                  const Shape& shape, const Tensor& output_gradient) {
  check_tensor(op, name, result, shape, like(kGradient, output_gradient));
  check_writable(op, name, result);
  check_disjoint(op, name, result, kGradient, output_gradient);
}

/// The convolution that carries gradients back. Padding that copies inputs counts as part of its
/// result, and is folded onto them afterwards.
Convolution reversed(Convolution convolution) {
  validate(kInputOp, convolution);
  convolution.transposed = !convolution.transposed;
  ConvGeometry& geometry = convolution.geometry;
  if (std::exchange(geometry.pad_mode, PadMode::zeros) == PadMode::zeros) return convolution;
  for (Axis* axis : {&geometry.depth, &geometry.height, &geometry.width}) {
    axis->input += std::exchange(axis->pad_before, 0) + std::exchange(axis->pad_after, 0);
  }
  return convolution;
}

ConvPlan plan_reversed(const Convolution& convolution, const Tensor& weights,
                       const ConvPlanOptions& options) {
  const Convolution backwards = reversed(convolution);
  check_tensor(kInputOp, "weights", weights, convolution.weight_shape(), like("it", weights));
  check_floating(kInputOp, weights.dtype());
  const Fusion& fusion = options.fusion;
  if (fusion.residual || fusion.clamps() || fusion.max_pool_2x2) {
    fail("{}: a gradient takes no fusion; apply the gradients of the fused steps first", kInputOp);
  }
  return ConvPlan(backwards, weights, {}, options);
}

/// The sum of no terms, for an empty batch.
void write_zeros(const Tensor& tensor) {
  tensor.copy_from(Tensor::zeros(tensor.shape(), tensor.dtype()));
}

Shape bias_shape(const Convolution& convolution) {
  const ConvGeometry& g = convolution.geometry;
  return {convolution.transposed ? g.in_channels : g.out_channels};
}

void write_bias_gradient(const Convolution& convolution, const Tensor& output_gradient,
                         const Tensor& bias_gradient, Workspace& workspace) {
  if (convolution.geometry.batch == 0) return write_zeros(bias_gradient);
  const int seen_axes = std::max(convolution.geometry.spatial_axes, 2);
  const Shape sums = order_axes({.channels = bias_gradient.elements()}, Layout::nhwc, seen_axes);
  back_end(bias_gradient.device())
      .sum_channels(nhwc_view(output_gradient, convolution), bias_gradient.reshape(sums),
                    workspace);
}

}  // namespace

ConvInputGradientPlan::ConvInputGradientPlan(const Convolution& convolution, const Tensor& weights,
                                             const ConvPlanOptions& options)
    : convolution_(convolution),
      options_{.dtype = weights.dtype(),
               .device = weights.device(),
               .memory_order = options.memory_order.value_or(convolution.layout),
               .context = options.context},
      reversed_(plan_reversed(convolution, weights, options)) {}

void ConvInputGradientPlan::run(const Tensor& output_gradient, const Tensor& input_gradient,
                                Workspace& workspace) const {
  const ContextScope scope(options_.context);
  check_tensor(kInputOp, kGradient, output_gradient, convolution_.output_shape(),
               expected_by(options_));
  check_result(kInputOp, "input_gradient", input_gradient, convolution_.input_shape(),
               output_gradient);
  if (convolution_.geometry.pad_mode == PadMode::zeros) {
    return reversed_.run(output_gradient, input_gradient, workspace);
  }
  if (input_gradient.elements() == 0) return;
  const Tensor padded =
      empty_images(reversed_.output_shape(), convolution_.layout, *options_.memory_order,
                   options_.dtype, options_.device, convolution_.geometry.spatial_axes);
  reversed_.run(output_gradient, padded, workspace);
  back_end(options_.device)
      .fold_padding(convolution_.geometry, nhwc_view(padded, convolution_),
                    nhwc_view(input_gradient, convolution_), workspace);
}

Tensor ConvInputGradientPlan::operator()(const Tensor& output_gradient) const {
  const ContextScope scope(options_.context);
  check_defined(kInputOp, kGradient, output_gradient);
  Tensor result = images_like(convolution_, output_gradient, convolution_.input_shape(),
                              output_gradient.dtype());
  run(output_gradient, result, CallWorkspace(options_.device).get());
  return result;
}

ConvWeightGradientPlan::ConvWeightGradientPlan(const Convolution& convolution,
                                               const GradientPlanOptions& options)
    : convolution_(convolution), options_(checked(kWeightOp, options, convolution)) {
  const ContextScope scope(options_.context);
  validate(kWeightOp, convolution);
  if (convolution.geometry.batch == 0) return;
  kernel_ = back_end(options_.device).plan_weight_gradient(convolution.geometry, options_);
}

void ConvWeightGradientPlan::run(const Tensor& output_gradient, const Tensor& input,
                                 const Tensor& weight_gradient, Workspace& workspace,
                                 const Tensor& bias_gradient) const {
  const ContextScope scope(options_.context);
  const Expected plan = expected_by(options_);
  check_tensor(kWeightOp, kGradient, output_gradient, convolution_.output_shape(), plan);
  check_tensor(kWeightOp, "input", input, convolution_.input_shape(), plan);
  check_result(kWeightOp, "weight_gradient", weight_gradient, convolution_.weight_shape(),
               output_gradient);
  check_disjoint(kWeightOp, "weight_gradient", weight_gradient, "input", input);
  if (bias_gradient.defined()) {
    check_result(kWeightOp, "bias_gradient", bias_gradient, bias_shape(convolution_),
                 output_gradient);
    check_disjoint(kWeightOp, "bias_gradient", bias_gradient, "input", input);
    check_disjoint(kWeightOp, "bias_gradient", bias_gradient, "weight_gradient", weight_gradient);
    write_bias_gradient(convolution_, output_gradient, bias_gradient, workspace);
  }
  if (!kernel_) return write_zeros(weight_gradient);

  Tensor windows = nhwc_view(output_gradient, convolution_);
  Tensor images = nhwc_view(input, convolution_);
  // A transposed convolution links the same pairs of elements, with the sides exchanged.
  if (convolution_.transposed) std::swap(windows, images);
  const Tensor oihw = filters_view(weight_gradient, convolution_.weight_layout);
  kernel_->run(windows, images, oihw, workspace);
  if (oihw.raw_data() != weight_gradient.raw_data()) {  // Depthwise weights that allow no view.
    const Shape to_hwio = oihw.rank() == 4 ? Shape{2, 3, 1, 0} : Shape{2, 3, 4, 1, 0};
    weight_gradient.copy_from(oihw.permute(to_hwio).reshape(weight_gradient.shape()));
  }
}

Tensor ConvWeightGradientPlan::operator()(const Tensor& output_gradient,
                                          const Tensor& input) const {
  const ContextScope scope(options_.context);
  Tensor result = Tensor::empty(convolution_.weight_shape(), options_.dtype, options_.device);
  run(output_gradient, input, result, CallWorkspace(options_.device).get());
  return result;
}

PoolGradientPlan::PoolGradientPlan(const Pooling& pooling, const GradientPlanOptions& options)
    : pooling_(pooling), options_(checked(kPoolOp, options, pooling)) {
  const ContextScope scope(options_.context);
  validate(kPoolOp, pooling);
  const PoolGeometry& geometry = pooling.geometry;
  if (geometry.channel_window > 1 || geometry.batch_window > 1) {
    fail("{}: only pooling over the spatial axes has a gradient, as in TensorFlow", kPoolOp);
  }
  if (geometry.batch == 0 || geometry.channels == 0) return;
  kernel_ = back_end(options_.device).plan_pool_gradient(pooling, options_);
}

void PoolGradientPlan::run(const Tensor& output_gradient, const Tensor& input_gradient,
                           Workspace& workspace, const Tensor& indices) const {
  const ContextScope scope(options_.context);
  check_tensor(kPoolOp, kGradient, output_gradient, pooling_.output_shape(), expected_by(options_));
  check_result(kPoolOp, "input_gradient", input_gradient, pooling_.input_shape(), output_gradient);
  if (pooling_.kind == Pooling::Kind::max) {
    check_indices(kPoolOp, indices, output_gradient.shape(), options_.device);
    check_disjoint(kPoolOp, "input_gradient", input_gradient, "indices", indices);
  } else if (indices.defined()) {
    fail("{}: indices were given, but average pooling has none", kPoolOp);
  }
  if (!kernel_) return;
  kernel_->run(nhwc_view(output_gradient, pooling_), nhwc_view(indices, pooling_),
               nhwc_view(input_gradient, pooling_), workspace);
}

Tensor PoolGradientPlan::operator()(const Tensor& output_gradient, const Tensor& indices) const {
  const ContextScope scope(options_.context);
  check_defined(kPoolOp, kGradient, output_gradient);
  Tensor result =
      images_like(pooling_, output_gradient, pooling_.input_shape(), output_gradient.dtype());
  run(output_gradient, result, CallWorkspace(options_.device).get(), indices);
  return result;
}

Tensor conv_input_gradient(const Convolution& convolution, const Tensor& output_gradient,
                           const Tensor& weights) {
  const ConvPlanOptions options{.memory_order = memory_order_for(convolution, output_gradient),
                                .one_shot = true};
  return ConvInputGradientPlan(convolution, weights, options)(output_gradient);
}

Tensor conv_weight_gradient(const Convolution& convolution, const Tensor& output_gradient,
                            const Tensor& input) {
  return ConvWeightGradientPlan(convolution, options_for(input, convolution))(output_gradient,
                                                                              input);
}

Tensor conv_bias_gradient(const Convolution& convolution, const Tensor& output_gradient) {
  constexpr std::string_view kOp = "conv_bias_gradient";
  validate(kOp, convolution);
  check_tensor(kOp, kGradient, output_gradient, convolution.output_shape(),
               like(kGradient, output_gradient));
  check_floating(kOp, output_gradient.dtype());
  const Device device = output_gradient.device();
  check_axes(kOp, convolution.geometry.spatial_axes, device);
  Tensor result = Tensor::empty(bias_shape(convolution), output_gradient.dtype(), device);
  write_bias_gradient(convolution, output_gradient, result, CallWorkspace(device).get());
  return result;
}

Tensor pool_gradient(const Pooling& pooling, const Tensor& output_gradient, const Tensor& indices) {
  return PoolGradientPlan(pooling, options_for(output_gradient, pooling))(output_gradient, indices);
}

}  // namespace transom
