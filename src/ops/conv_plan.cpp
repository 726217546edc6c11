#include "geometry/layout.hpp"
#include "geometry/validate.hpp"
#include "kernels/kernel.hpp"
#include "ops/checks.hpp"
#include "ops/images.hpp"
#include "runtime/fail.hpp"
#include "runtime/memory_limit.hpp"
#include "tensor/strides.hpp"

namespace transom {
namespace {

constexpr std::string_view kOp = "ConvPlan";

/// The convolution's output shape after the fusion, which is checked here.
Shape fused_shape(const Convolution& convolution, const Fusion& fusion, DType dtype) {
  if (!(fusion.min <= fusion.max)) {
    fail("{}: fusion.min ({}) must not exceed fusion.max ({})", kOp, fusion.min, fusion.max);
  }
  if (fusion.clamps() && !is_floating(dtype)) {
    fail<TypeError>("{}: a fused clamp needs a floating-point type, but the weights are {}", kOp,
                    name_of(dtype));
  }
  const Shape shape = convolution.output_shape();
  if (!fusion.max_pool_2x2) return shape;
  if (convolution.geometry.spatial_axes != 2)
    fail("{}: fusion.max_pool_2x2 is for images, not for signals or volumes", kOp);
  ImageAxes size = name_axes(shape, convolution.layout, 2);
  if (size.height < 2 || size.width < 2) {
    fail("{}: fusion.max_pool_2x2 needs a result of at least 2x2, but it is {}x{}", kOp,
         size.height, size.width);
  }
  size.height /= 2;
  size.width /= 2;
  return order_axes(size, convolution.layout, 2, convolution.batched);
}

std::shared_ptr<const ConvKernel> choose_kernel(const ConvProblem& problem) {
  if (!problem.weights.device().is_cpu()) return cuda::plan_conv(problem);
  const std::string& algorithm = problem.options.algorithm;
  if (algorithm == "reference") return reference::plan_conv(problem);
  if (auto kernel = cpu::plan_conv(problem)) return kernel;
  if (!algorithm.empty()) {
    fail("{}: there is no algorithm '{}' for this {} layer; leave it empty, or use 'reference'",
         kOp, algorithm, name_of(problem.weights.dtype()));
  }
  return reference::plan_conv(problem);
}

void check_inputs(const Convolution& convolution, const Fusion& fusion, const Expected& plan,
                  const Tensor& input, const Tensor& residual) {
  check_tensor(kOp, "input", input, convolution.input_shape(), plan);
  if (fusion.residual) {
    check_tensor(kOp, "residual", residual, convolution.output_shape(), plan);
  } else if (residual.defined()) {
    fail("{}: a residual was given, but the plan was made without fusion.residual", kOp);
  }
}

bool same_view(const Tensor& a, const Tensor& b) {
  return a.raw_data() == b.raw_data() && a.shape() == b.shape() &&
         same_strides(a.shape(), a.strides(), b.strides());
}

void run_kernel(const ConvKernel* kernel, const Convolution& layer, const Tensor& input,
                const Tensor& output, const Tensor& residual, Workspace& workspace) {
  if (kernel == nullptr) return;
  kernel->run(nhwc_view(input, layer), nhwc_view(output, layer), nhwc_view(residual, layer),
              workspace);
}

}  // namespace

ConvPlan::ConvPlan(const Convolution& convolution, const Tensor& weights, const Tensor& bias,
                   const ConvPlanOptions& options)
    : convolution_(convolution),
      fusion_(options.fusion),
      dtype_(weights.dtype()),
      device_(weights.device()),
      context_(options.context) {
  const ContextScope scope(context_);
  validate(kOp, convolution);
  check_axes(kOp, convolution.geometry.spatial_axes, device_);
  const Expected expected = like("the weight tensor", weights);
  check_tensor(kOp, "weights", weights, convolution.weight_shape(), expected);
  check_bias(kOp, convolution, bias, expected);
  check_dtype(kOp, convolution, dtype_);
  output_shape_ = fused_shape(convolution, fusion_, dtype_);
  if (convolution.geometry.batch == 0) return;

  // A broadcast view may stand for any number of weights.
  if (device_.is_cpu())
    check_memory("a copy of the weights", 1.0 * weights.elements() * size_of(dtype_));
  ConvProblem problem{convolution.geometry, convolution.transposed,
                      filters_view(weights, convolution.weight_layout), bias, options};
  problem.options.memory_order = options.memory_order.value_or(convolution.layout);
  kernel_ = choose_kernel(problem);
}

void ConvPlan::run(const Tensor& input, const Tensor& output, Workspace& workspace,
                   const Tensor& residual) const {
  const ContextScope scope(context_);
  const Expected plan{"the plan", dtype_, device_};
  check_inputs(convolution_, fusion_, plan, input, residual);
  check_tensor(kOp, "output", output, output_shape_, plan);
  check_writable(kOp, "output", output);
  check_disjoint(kOp, "output", output, "input", input);
  if (fusion_.residual && !same_view(output, residual)) {
    check_disjoint(kOp, "output", output, "residual", residual);
  }
  run_kernel(kernel_.get(), convolution_, input, output, residual, workspace);
}

Tensor ConvPlan::operator()(const Tensor& input, const Tensor& residual) const {
  const ContextScope scope(context_);
  check_inputs(convolution_, fusion_, {"the plan", dtype_, device_}, input, residual);
  Tensor output = images_like(convolution_, input, output_shape_, dtype_);
  run_kernel(kernel_.get(), convolution_, input, output, residual, CallWorkspace(device_).get());
  return output;
}

std::string ConvPlan::algorithm() const {
  return kernel_ ? kernel_->algorithm() : "none";
}

std::string ConvPlan::reason() const {
  return kernel_ ? kernel_->reason() : "The batch is empty.";
}

int64_t ConvPlan::scratch_bytes() const {
  return kernel_ ? kernel_->scratch_bytes() : 0;
}

Tensor convolve(const Convolution& convolution, const Tensor& input, const Tensor& weights,
                const Tensor& bias, bool exact) {
  const ConvPlan plan(
      convolution, weights, bias,
      {.memory_order = memory_order_for(convolution, input), .exact = exact, .one_shot = true});
  return plan(input);
}

}  // namespace transom
