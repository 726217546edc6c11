#include "graph/operators/convolution.hpp"

#include "geometry/validate.hpp"
#include "graph/operators/rules.hpp"
#include "graph/weight_cache.hpp"
#include "kernels/cpu/conv/blocked_conv.hpp"
#include "kernels/cpu/conv/spare_memory.hpp"
#include "kernels/cpu/training/sparse_gradients.hpp"
#include "ops/images.hpp"
#include "transom/gradients.hpp"

namespace transom::graph {
namespace {

/// Whether the gradient comes straight from a max pooling, and the layer suits the sparse kernel.
bool may_have_sparse_gradients(const Convolution& op, const Graph& graph, const Symbol& gradient) {
  const auto maker_of = [&](ValueId id) {
    return std::find_if(graph.nodes.rbegin(), graph.nodes.rend(),
                        [&](const Node& node) { return node.outputs[0] == id; });
  };
  if (op.transposed || op.geometry.spatial_axes != 2 || !cpu::has_sparse_kernel(op.geometry))
    return false;
  const auto maker = maker_of(gradient.id);
  const Backward* backward = maker != graph.nodes.rend() ? maker->as<Backward>() : nullptr;
  return backward != nullptr && maker_of(backward->forward)->as<MaxPoolWithWinners>() != nullptr;
}

/// Behind a ReLU, a max pooling or dropout, most of a gradient is zero. Returns false if too little
/// of this one is.
bool try_sparse_gradients(const Convolution& op, const Operands& t) {
  const Tensor& dy = t.inputs.back();
  if (op.transposed || op.geometry.spatial_axes != 2 || !t.outputs[kFilters].defined() ||
      !cpu::is_sparse_enough(op.geometry, dy.data<const float>())) {
    return false;
  }
  // The kernel wants the weights a filter after the other, and leaves their gradient in their
  // place.
  const auto by_filter = [&](const Tensor& weights) {
    return oihw_view(weights, op.weight_layout).permute({0, 2, 3, 1});
  };
  const Tensor filters = by_filter(t.inputs[kFilters]).clone();
  cpu::sparse_gradients(op.geometry,
                        {t.inputs[kImages].data<const float>(), filters.data<float>(),
                         dy.data<const float>(), floats_or_null(t.outputs[kImages]),
                         floats_or_null(t.output(kFilterBias)), filters.data<float>()},
                        t.workspace);
  by_filter(t.outputs[kFilters]).copy_from(filters);
  return true;
}

ConvPlanOptions plan_options_of(NodeRef node, const KernelOptions& options) {
  const Convolution& op = *node.node.as<Convolution>();
  return {.memory_order = window_memory_order(node, op.layout, op.geometry.spatial_axes),
          .exact = options.exact,
          .one_shot = !has_constant_weights(node),
          .algorithm = options.plain ? "reference" : ""};
}

std::shared_ptr<const cpu::ConvWithPostOps> plan(const Convolution& op, const Tensor& weights,
                                                 const Tensor& bias, const ConvPlanOptions& options,
                                                 const cpu::ConvExtras& extras) {
  return cpu::plan_conv(
      {op.geometry, op.transposed, filters_view(weights, op.weight_layout), bias, options}, extras);
}

}  // namespace

bool has_constant_weights(NodeRef node) {
  return node.constant(kFilters).defined() &&
         (!node.has(kFilterBias) || node.constant(kFilterBias).defined());
}

std::shared_ptr<const cpu::ConvWithPostOps> plan_convolution(const Convolution& op, NodeRef node,
                                                             const KernelOptions& options) {
  const Tensor weights = node.constant(kFilters);
  const Tensor scale = node.constant(kFilterScale);
  return plan(op, weights, node.constant(kFilterBias), plan_options_of(node, options),
              {node.node.post_ops,
               scale,
               options.weights != nullptr ? &options.weights->of(weights, scale) : nullptr,
               {node.input().is_rectified, options.weight_bytes}});
}

bool joins_rows(const Convolution& op, NodeRef node, size_t first_operand) {
  const auto is_pointwise = [](const Axis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad_before == 0 && axis.pad_after == 0 &&
           axis.input == axis.output;
  };
  const Shape shape = op.output_shape();
  const int rows = shape.rank() - (op.layout == Layout::nchw ? 2 : 3);
  const auto follow = [&](const Value& value, const Shape& whole) {
    const Strides strides = broadcast_strides(value.shape, value.strides, whole);
    return value.role != Role::input && value.role != Role::output &&
           strides[rows] == whole[rows + 1] * strides[rows + 1];
  };
  if (op.geometry.spatial_axes == 1 || !is_pointwise(op.geometry.height) ||
      !is_pointwise(op.geometry.width) || node.output().shape != shape ||
      !follow(node.input(), node.input().shape) || !follow(node.output(), shape))
    return false;
  for (size_t i = first_operand; i < node.node.inputs.size(); ++i) {
    if (!follow(node.input(i), shape)) return false;
  }
  return true;
}

ConvGeometry with_rows_joined(ConvGeometry geometry) {
  geometry.width.input = geometry.width.output = geometry.height.output * geometry.width.output;
  geometry.height.input = geometry.height.output = 1;
  return geometry;
}

std::string describe_convolution(const Convolution& op) {
  const ConvGeometry& g = op.geometry;
  return fmt::format("{}[{}{}]", op.transposed ? "ConvTranspose" : "Conv",
                     describe_window(axes_of(g)),
                     g.groups > 1 ? fmt::format(", {} groups", g.groups) : "");
}

Cost convolution_cost(const Convolution& op, double biases) {
  const ConvGeometry& g = op.geometry;
  const long double weights = op.weight_shape().elements();
  return {weights, biases, weights * g.batch * g.depth.output * g.height.output * g.width.output};
}

bool has_vector_kernel(const Convolution& convolution) {
  const ConvGeometry& g = convolution.geometry;
  return !convolution.transposed ||
         1.0 * g.depth.stride * g.height.stride * g.width.stride <= cpu::kPhasesAlwaysTaken;
}

template <>
struct Rules<Convolution> {
  static std::string describe(const Convolution& op, NodeRef /*node*/) {
    return describe_convolution(op);
  }

  static ResultTypes infer(const Convolution& op, NodeRef node) {
    const Shape shape = op.output_shape();
    if (const int64_t channels = shape[channel_axis(op)];
        node.has(kFilterBias) && node.input(kFilterBias).shape != Shape{channels}) {
      fail("the bias must have {} values, but is {}", channels,
           to_string(node.input(kFilterBias).shape));
    }
    return {like(node.input(), shape)};
  }

  static Cost cost(const Convolution& op, NodeRef node) {
    return convolution_cost(op, node.elements(kFilterBias));
  }

  static LayoutNeeds layout(const Convolution& op, NodeRef node, const KernelOptions& options) {
    LayoutNeeds needs = window_layout(node, op.layout, op.geometry.spatial_axes, options);
    needs.reorders = true;
    needs.first_overwritable = node.node.own_inputs();
    return needs;
  }

  static bool takes_post_ops(const Convolution& op, NodeRef node) {
    const std::vector<PostOp>& post_ops = node.node.post_ops;
    const auto pools = [](const PostOp& step) { return step.kind == PostOp::Kind::max_pool_2x2; };
    return has_vector_kernel(op) && std::none_of(post_ops.begin(), post_ops.end() - 1, pools) &&
           (pools(post_ops.back()) || fits_one_pass(node.node, 0));
  }

  /// The public plan takes every type and device, but no post-ops.
  static Kernel public_plan(const Convolution& op, NodeRef node, const ConvPlanOptions& options) {
    if (!has_constant_weights(node)) {
      return {"convolution", [=](const Operands& t) {
                ConvPlan(op, t.inputs[kFilters], t.input(kFilterBias), options)
                    .run(t.inputs[kImages], t.outputs[0], t.workspace);
              }};
    }
    const ConvPlan plan(op, node.constant(kFilters), node.constant(kFilterBias), options);
    return {plan.algorithm(),
            [plan](const Operands& t) { plan.run(t.inputs[kImages], t.outputs[0], t.workspace); }};
  }

  static Kernel kernel(const Convolution& op, NodeRef node, const KernelOptions& options) {
    const ConvPlanOptions plan_options = plan_options_of(node, options);
    if (options.single_call || options.plain || !has_vector_kernel(op))
      return public_plan(op, node, plan_options);

    validate("Conv", op);
    const bool joins = joins_rows(op, node, node.node.own_inputs());
    Convolution planned = op;
    if (joins) planned.geometry = with_rows_joined(op.geometry);
    const auto run = [joins, op, shape = op.output_shape()](const cpu::ConvWithPostOps& conv,
                                                            const Operands& t) {
      const auto images = [&](const Tensor& tensor) {
        VolumeView<float> view = cpu::stacks_of<float>(nhwc_view(tensor, op));
        if (joins) view.planes.columns *= std::exchange(view.planes.rows, 1);
        return view;
      };
      std::array<VolumeView<const float>, kMaxPostOperands> operands;
      size_t count = 0;
      for (const Tensor& operand : t.post_ops.operands)
        operands[count++] = images(broadcast(operand, shape));
      conv.run_with(images(t.inputs[kImages]), images(t.outputs[0]), {operands.data(), count},
                    t.workspace);
    };
    if (has_constant_weights(node)) {
      const auto conv = plan_convolution(planned, node, options);
      return {conv->algorithm(), [=](const Operands& t) { run(*conv, t); }};
    }
    // The weights change from run to run, so each run packs them.
    const std::shared_ptr<cpu::SpareMemory> spare = cpu::SpareMemory::shared();
    return {
        "convolution", [=, post_ops = node.node.post_ops, scale = node.constant(kFilterScale),
                        is_rectified = node.input().is_rectified](const Operands& t) {
          const cpu::ConvExtras extras{post_ops, scale, nullptr, {is_rectified, 0, spare.get()}};
          run(*plan(planned, t.inputs[kFilters], t.input(kFilterBias), plan_options, extras), t);
        }};
  }

  /// The input's gradient is the convolution run the other way. As a node of its own it takes
  /// post-ops, and keeps frozen weights packed.
  static void differentiate(const Convolution& op, Backprop& g) {
    Builder& b = g.builder;
    Symbol dy = g.gradient();
    if (const Symbol scale = g.input(kFilterScale); scale.is_given()) {
      const Shape channels = along_axis(scale.shape.elements(), channel_axis(op), dy.shape.rank());
      dy = b.combine(Binary::multiply, dy, b.reshape(scale, channels));
    }
    const bool is_apart = op.geometry.pad_mode == PadMode::zeros &&
                          !(g.wants(kFilters) && may_have_sparse_gradients(op, b.graph, dy));
    if (!is_apart) return g.add_backward({.inputs = 0b11}, dy);
    // The weights come first, so that the input's memory is free for its gradient.
    if (g.wants(kFilters) || g.wants(kFilterBias))
      g.add_backward({.inputs = g.wants(kFilters) ? 0b11U : 0U, .skipped = kFirstInput}, dy);
    if (!g.wants(kImages)) return;
    Convolution reversed = op;
    reversed.transposed = !op.transposed;
    g.give(kImages, b.add(reversed, {dy, g.input(kFilters)}));
  }

  static Kernel backward(const Convolution& op, NodeRef node, const KernelOptions& options) {
    const bool exact = options.exact || options.plain;
    const ConvWeightGradientPlan of_weights(op, {.memory_order = Layout::nhwc, .exact = exact});
    const ConvPlanOptions once{.memory_order = Layout::nhwc,
                               .exact = exact,
                               .one_shot = true,
                               .algorithm = options.plain ? "reference" : ""};
    const Value& x = node.input();
    const bool lies_channels_last =
        same_strides(x.shape, x.strides, dense_strides(x.shape, node.node.order));
    return {"convolution gradient", [=, &kernels = options.kernels()](const Operands& t) {
              if (!exact && lies_channels_last && try_sparse_gradients(op, t)) return;
              const Tensor& dy = t.inputs.back();
              const Tensor db = t.output(kFilterBias);
              if (t.outputs[kFilters].defined())
                of_weights.run(dy, t.inputs[kImages], t.outputs[kFilters], t.workspace);
              if (db.defined()) {
                kernels.reduce(Reduction::sum, dy,
                               db.reshape(along_axis(db.elements(), channel_axis(op), dy.rank())),
                               t.workspace);
              }
              if (t.outputs[kImages].defined())
                ConvInputGradientPlan(op, t.inputs[kFilters], once)
                    .run(dy, t.outputs[kImages], t.workspace);
            }};
  }
};

template const Operator& definition<Convolution>();

}  // namespace transom::graph
