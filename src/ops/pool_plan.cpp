#include "geometry/layout.hpp"
#include "geometry/validate.hpp"
#include "kernels/kernel.hpp"
#include "ops/checks.hpp"
#include "ops/images.hpp"
#include "runtime/fail.hpp"

namespace transom {
namespace {

constexpr std::string_view kOp = "PoolPlan";

bool is_spatial(const PoolGeometry& geometry) {
  return geometry.channel_window == 1 && geometry.batch_window == 1;
}

/// Pooling across channels or the batch is spatial pooling of the same memory with its axes
/// swapped. These are the axes of an N, H, W, C view that play N, H, W and C then, chosen to keep
/// the innermost axes innermost for the pooling's own layout.
Shape swapped_axes(const Pooling& pooling) {
  const bool across_channels = pooling.geometry.channel_window > 1;
  if (pooling.layout == Layout::nhwc)
    return across_channels ? Shape{0, 2, 3, 1} : Shape{1, 0, 2, 3};
  return across_channels ? Shape{0, 3, 1, 2} : Shape{3, 0, 1, 2};
}

/// Restates `problem` for tensors permuted by `swapped_axes`.
void make_spatial(PoolProblem& problem) {
  const PoolGeometry g = problem.pooling.geometry;
  const Shape axes = swapped_axes(problem.pooling);
  const Shape sizes{g.batch, g.height.input, g.width.input, g.channels};
  const Shape windows{g.batch_window, 1, 1, g.channel_window};
  const auto size = [&](int role) { return sizes[static_cast<int>(axes[role])]; };
  const auto runs = [&](int role) {
    const int64_t window = windows[static_cast<int>(axes[role])];
    return Axis{
        .input = size(role), .kernel = window, .stride = window, .output = size(role) / window};
  };
  problem.pooling.geometry = {
      .batch = size(0), .channels = size(3), .height = runs(1), .width = runs(2)};
  const bool runs_are_innermost = problem.pooling.layout == Layout::nhwc && g.channel_window > 1;
  problem.options.memory_order = runs_are_innermost ? Layout::nchw : Layout::nhwc;
}

std::shared_ptr<const PoolKernel> choose_kernel(const PoolProblem& problem) {
  if (!problem.options.device.is_cpu()) return cuda::plan_pool(problem);
  const std::string& algorithm = problem.options.algorithm;
  if (algorithm == "reference") return reference::plan_pool(problem);
  if (auto kernel = cpu::plan_pool(problem)) return kernel;
  if (!algorithm.empty()) {
    fail("{}: there is no algorithm '{}' for this {} layer; leave it empty, or use 'reference'",
         kOp, algorithm, name_of(problem.options.dtype));
  }
  return reference::plan_pool(problem);
}

void run_kernel(const PoolKernel* kernel, const Pooling& pooling, const Tensor& input,
                const Tensor& output, const Tensor& indices, Workspace& workspace) {
  if (kernel == nullptr) return;
  const Tensor from = nhwc_view(input, pooling);
  const Tensor to = nhwc_view(output, pooling);
  if (is_spatial(pooling.geometry)) {
    kernel->run(from, to, nhwc_view(indices, pooling), workspace);
  } else {
    const Shape axes = swapped_axes(pooling);
    kernel->run(from.permute(axes), to.permute(axes), {}, workspace);
  }
}

[[noreturn]] void refuse_indices() {
  fail("{}: indices were asked for, but the plan was made without .indices = true", kOp);
}

PoolPlan plan_for(const Pooling& pooling, const Tensor& input, bool indices) {
  return PoolPlan(pooling, {.dtype = input.dtype(),
                            .device = input.device(),
                            .memory_order = memory_order_for(pooling, input),
                            .indices = indices});
}

}  // namespace

PoolPlan::PoolPlan(const Pooling& pooling, const PoolPlanOptions& options)
    : pooling_(pooling),
      output_shape_(pooling.output_shape()),
      dtype_(options.dtype),
      device_(options.device),
      indices_(options.indices),
      context_(options.context) {
  const ContextScope scope(context_);
  validate(kOp, pooling);
  check_axes(kOp, pooling.geometry.spatial_axes, device_);
  check_dtype(kOp, pooling, dtype_);
  if (indices_ && (pooling.kind != Pooling::Kind::max || !is_spatial(pooling.geometry))) {
    fail("{}: only max pooling over the spatial axes has indices", kOp);
  }
  if (pooling.geometry.batch == 0 || pooling.geometry.channels == 0) return;

  PoolProblem problem{pooling, options};
  problem.options.memory_order = options.memory_order.value_or(pooling.layout);
  if (!is_spatial(pooling.geometry)) make_spatial(problem);
  kernel_ = choose_kernel(problem);
}

void PoolPlan::run(const Tensor& input, const Tensor& output, Workspace& workspace,
                   const Tensor& indices) const {
  const ContextScope scope(context_);
  const Expected plan{"the plan", dtype_, device_};
  check_tensor(kOp, "input", input, pooling_.input_shape(), plan);
  check_tensor(kOp, "output", output, output_shape_, plan);
  check_writable(kOp, "output", output);
  check_disjoint(kOp, "output", output, "input", input);
  if (indices_) {
    check_indices(kOp, indices, output_shape_, device_);
    check_writable(kOp, "indices", indices);
    check_disjoint(kOp, "indices", indices, "input", input);
    check_disjoint(kOp, "indices", indices, "output", output);
  } else if (indices.defined()) {
    refuse_indices();
  }
  run_kernel(kernel_.get(), pooling_, input, output, indices, workspace);
}

Tensor PoolPlan::operator()(const Tensor& input) const {
  if (indices_) return with_indices(input).values;
  const ContextScope scope(context_);
  check_tensor(kOp, "input", input, pooling_.input_shape(), {"the plan", dtype_, device_});
  Tensor output = images_like(pooling_, input, output_shape_, dtype_);
  run_kernel(kernel_.get(), pooling_, input, output, {}, CallWorkspace(device_).get());
  return output;
}

ValuesAndIndices PoolPlan::with_indices(const Tensor& input) const {
  const ContextScope scope(context_);
  if (!indices_) refuse_indices();
  check_tensor(kOp, "input", input, pooling_.input_shape(), {"the plan", dtype_, device_});
  ValuesAndIndices result{images_like(pooling_, input, output_shape_, dtype_),
                          images_like(pooling_, input, output_shape_, DType::int64)};
  run_kernel(kernel_.get(), pooling_, input, result.values, result.indices,
             CallWorkspace(device_).get());
  return result;
}

std::string PoolPlan::algorithm() const {
  return kernel_ ? kernel_->algorithm() : "none";
}

int64_t PoolPlan::scratch_bytes() const {
  return kernel_ ? kernel_->scratch_bytes() : 0;
}

Tensor pool(const Pooling& pooling, const Tensor& input) {
  return plan_for(pooling, input, /*indices=*/false)(input);
}

ValuesAndIndices pool_with_indices(const Pooling& pooling, const Tensor& input) {
  return plan_for(pooling, input, /*indices=*/true).with_indices(input);
}

}  // namespace transom
