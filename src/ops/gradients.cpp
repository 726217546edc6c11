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

GradientPlanOptions checked(std::string_view op, GradientPlanOptions options, Layout layout) {
  check_floating(op, options.dtype);
  options.memory_order = options.memory_order.value_or(layout);
  return options;
}

GradientPlanOptions options_for(const Tensor& images, Layout layout) {
  return {images.dtype(), images.device(), memory_order_of(images, layout)};
}

/// Checks a tensor that is written while `output_gradient` is read.
void check_result(std::string_view op, std::string_view name, const Tensor& result,
                  const Shape& shape, const Tensor& output_gradient) {
  check_tensor(op, name, result, shape, like(kGradient, output_gradient));
  check_writable(op, name, result);
  check_disjoint(op, name, result, kGradient, output_gradient);
}

Tensor images_like(const Tensor& other, const Shape& shape, Layout layout) {
  return empty_images(shape, layout, memory_order_of(other, layout), other.dtype(), other.device());
}

/// The convolution that carries gradients back. Padding that copies inputs counts as part of its
/// result, and is folded onto them afterwards.
Convolution reversed(Convolution convolution) {
  validate(kInputOp, convolution);
  convolution.transposed = !convolution.transposed;
  ConvGeometry& geometry = convolution.geometry;
  if (std::exchange(geometry.pad_mode, PadMode::zeros) == PadMode::zeros) return convolution;
  for (Axis* axis : {&geometry.height, &geometry.width}) {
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
  return {name_axes(convolution.output_shape(), convolution.layout).channels};
}

void write_bias_gradient(const Convolution& convolution, const Tensor& output_gradient,
                         const Tensor& bias_gradient, Workspace& workspace) {
  if (convolution.geometry.batch == 0) return write_zeros(bias_gradient);
  back_end(bias_gradient.device())
      .sum_channels(nhwc_view(output_gradient, convolution.layout),
                    bias_gradient.reshape({1, 1, 1, bias_gradient.elements()}), workspace);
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
  const Layout layout = convolution_.layout;
  const Tensor padded = empty_images(reversed_.output_shape(), layout, *options_.memory_order,
                                     options_.dtype, options_.device);
  reversed_.run(output_gradient, padded, workspace);
  back_end(options_.device)
      .fold_padding(convolution_.geometry, nhwc_view(padded, layout),
                    nhwc_view(input_gradient, layout), workspace);
}

Tensor ConvInputGradientPlan::operator()(const Tensor& output_gradient) const {
  const ContextScope scope(options_.context);
  check_defined(kInputOp, kGradient, output_gradient);
  Tensor result = images_like(output_gradient, convolution_.input_shape(), convolution_.layout);
  run(output_gradient, result, CallWorkspace(options_.device).get());
  return result;
}

ConvWeightGradientPlan::ConvWeightGradientPlan(const Convolution& convolution,
                                               const GradientPlanOptions& options)
    : convolution_(convolution), options_(checked(kWeightOp, options, convolution.layout)) {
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

  Tensor windows = nhwc_view(output_gradient, convolution_.layout);
  Tensor images = nhwc_view(input, convolution_.layout);
  // A transposed convolution links the same pairs of elements, with the sides exchanged.
  if (convolution_.transposed) std::swap(windows, images);
  const Tensor oihw = oihw_view(weight_gradient, convolution_.weight_layout);
  kernel_->run(windows, images, oihw, workspace);
  if (oihw.raw_data() != weight_gradient.raw_data()) {  // Depthwise weights that allow no view.
    weight_gradient.copy_from(oihw.permute({2, 3, 1, 0}).reshape(weight_gradient.shape()));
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
    : pooling_(pooling), options_(checked(kPoolOp, options, pooling.layout)) {
  const ContextScope scope(options_.context);
  validate(kPoolOp, pooling);
  const PoolGeometry& geometry = pooling.geometry;
  if (geometry.channel_window > 1 || geometry.batch_window > 1) {
    fail("{}: only pooling over height and width has a gradient, as in TensorFlow", kPoolOp);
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
  const Layout layout = pooling_.layout;
  kernel_->run(nhwc_view(output_gradient, layout), nhwc_view(indices, layout),
               nhwc_view(input_gradient, layout), workspace);
}

Tensor PoolGradientPlan::operator()(const Tensor& output_gradient, const Tensor& indices) const {
  const ContextScope scope(options_.context);
  check_defined(kPoolOp, kGradient, output_gradient);
  Tensor result = images_like(output_gradient, pooling_.input_shape(), pooling_.layout);
  run(output_gradient, result, CallWorkspace(options_.device).get(), indices);
  return result;
}

Tensor conv_input_gradient(const Convolution& convolution, const Tensor& output_gradient,
                           const Tensor& weights) {
  const ConvPlanOptions options{
      .memory_order = memory_order_of(output_gradient, convolution.layout), .one_shot = true};
  return ConvInputGradientPlan(convolution, weights, options)(output_gradient);
}

Tensor conv_weight_gradient(const Convolution& convolution, const Tensor& output_gradient,
                            const Tensor& input) {
  return ConvWeightGradientPlan(convolution, options_for(input, convolution.layout))(
      output_gradient, input);
}

Tensor conv_bias_gradient(const Convolution& convolution, const Tensor& output_gradient) {
  constexpr std::string_view kOp = "conv_bias_gradient";
  validate(kOp, convolution);
  check_tensor(kOp, kGradient, output_gradient, convolution.output_shape(),
               like(kGradient, output_gradient));
  check_floating(kOp, output_gradient.dtype());
  const Device device = output_gradient.device();
  Tensor result = Tensor::empty(bias_shape(convolution), output_gradient.dtype(), device);
  write_bias_gradient(convolution, output_gradient, result, CallWorkspace(device).get());
  return result;
}

Tensor pool_gradient(const Pooling& pooling, const Tensor& output_gradient, const Tensor& indices) {
  return PoolGradientPlan(pooling, options_for(output_gradient, pooling.layout))(output_gradient,
                                                                                 indices);
}

}  // namespace transom
