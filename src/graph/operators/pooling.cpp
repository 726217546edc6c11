#include "graph/operators/pooling.hpp"

#include "graph/operators/rules.hpp"
#include "ops/images.hpp"
#include "runtime/parallel.hpp"
#include "tensor/volume_view.hpp"
#include "transom/gradients.hpp"

namespace transom::graph {
namespace {

std::string describe_pooling(const Pooling& pooling) {
  const PoolGeometry& g = pooling.geometry;
  return fmt::format("{}[{}]", pooling.kind == Pooling::Kind::max ? "MaxPool" : "AveragePool",
                     g.adaptive ? "adaptive" : describe_window(axes_of(g)));
}

Cost pooling_cost(const Pooling& pooling) {
  const PoolGeometry& g = pooling.geometry;
  if (g.adaptive) return {};
  return {.window_steps = static_cast<long double>(pooling.output_shape().elements()) *
                          g.depth.kernel * g.height.kernel * g.width.kernel};
}

Kernel pooling_kernel(const Pooling& pooling, NodeRef node, const KernelOptions& options) {
  const Value& x = node.input();
  const PoolPlan plan(pooling, {.dtype = x.dtype,
                                .device = x.device,
                                .memory_order = window_memory_order(node, pooling.layout,
                                                                    pooling.geometry.spatial_axes),
                                .indices = node.node.outputs.size() > 1,
                                .algorithm = options.plain ? "reference" : ""});
  const char* kind = pooling.kind == Pooling::Kind::max ? "max pool" : "average pool";
  return {options.single_call ? plan.algorithm() : kind, [plan](const Operands& t) {
            plan.run(t.inputs[0], t.outputs[0], t.workspace, t.output(1));
          }};
}

Kernel gradient_kernel(const Pooling& pooling) {
  const PoolGradientPlan plan(pooling, {.memory_order = Layout::nhwc});
  return {"pool gradient", [plan](const Operands& t) {
            plan.run(t.inputs.back(), t.outputs[0], t.workspace, t.inputs[t.inputs.size() - 2]);
          }};
}

/// Turns positions within a channel into ONNX's, which count through the whole input.
void count_through_input(const MaxPoolWithIndices& op, const Tensor& indices) {
  const PoolGeometry& g = op.pooling.geometry;
  const Point input{g.depth.input, g.height.input, g.width.input};
  const auto view = volume_view<int64_t>(nhwc_view(indices, op.pooling));
  const bool by_column = op.numbering == MaxPoolWithIndices::Numbering::column_major;
  const auto reversed = [](const Point& point) { return Point{point[2], point[1], point[0]}; };
  const auto count_pixel = [&](int64_t volume, const Point& point) {
    for (int64_t channel = 0; channel < g.channels; ++channel) {
      int64_t& index = *view.at(volume, point, channel);
      if (index < 0) continue;  // The window holds only padding.
      if (by_column) index = index_of(reversed(point_at(index, input)), reversed(input));
      index += (volume * g.channels + channel) * count_points(box_of(input));
    }
  };
  constexpr double kCyclesPerIndex = 2;
  parallel_ranges(view.volumes * view.points(), kCyclesPerIndex * static_cast<double>(g.channels),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t i = begin; i < end; ++i)
                      count_pixel(i / view.points(), point_at(i, view.sizes()));
                  });
}

/// For the operators that hold a pooling beside other attributes.
struct WrapsPooling {
  static std::string describe(const auto& op, NodeRef /*node*/) {
    return describe_pooling(op.pooling);
  }
  static Cost cost(const auto& op, NodeRef /*node*/) { return pooling_cost(op.pooling); }
  static LayoutNeeds layout(const auto& op, NodeRef node, const KernelOptions& options) {
    return window_layout(node, op.pooling.layout, op.pooling.geometry.spatial_axes, options);
  }
};

}  // namespace

bool is_max_pool_2x2(const Pooling& pooling) {
  const auto halves = [](const Axis& axis) {
    return axis.kernel == 2 && axis.stride == 2 && axis.dilation == 1 && axis.pad_before == 0 &&
           axis.output == axis.input / 2;
  };
  return pooling.kind == Pooling::Kind::max && !pooling.geometry.adaptive &&
         pooling.geometry.spatial_axes == 2 && halves(pooling.geometry.height) &&
         halves(pooling.geometry.width);
}

bool is_small_max_pool(const Pooling& pooling) {
  const auto is_small = [](const Axis& axis) {
    return axis.kernel <= SmallMaxPool::kMaxKernel && axis.dilation == 1 && axis.input > 0 &&
           axis.pad_before >= 0 && axis.pad_before < axis.kernel &&
           axis.position(axis.output - 1, 0) < axis.input;
  };
  const PoolGeometry& g = pooling.geometry;
  return pooling.kind == Pooling::Kind::max && !g.adaptive && g.spatial_axes == 2 &&
         g.channel_window == 1 && g.batch_window == 1 && is_small(g.height) && is_small(g.width);
}

SmallMaxPool small_max_pool(const Pooling& pooling, const Node& node) {
  const PoolGeometry& g = pooling.geometry;
  return {g.batch, g.height, g.width, g.channels, has_only_relu(node)};
}

template <>
struct Rules<Pooling> {
  static std::string describe(const Pooling& op, NodeRef /*node*/) { return describe_pooling(op); }
  static ResultTypes infer(const Pooling& op, NodeRef node) {
    return {like(node.input(), op.output_shape())};
  }
  static Cost cost(const Pooling& op, NodeRef /*node*/) { return pooling_cost(op); }
  static LayoutNeeds layout(const Pooling& op, NodeRef node, const KernelOptions& options) {
    return window_layout(node, op.layout, op.geometry.spatial_axes, options);
  }
  static Kernel kernel(const Pooling& op, NodeRef node, const KernelOptions& options) {
    return pooling_kernel(op, node, options);
  }

  static void differentiate(const Pooling& op, Backprop& g) {
    if (op.kind == Pooling::Kind::max) return g.differentiate_as(MaxPoolWithIndices{op});
    g.add_backward({}, g.gradient());
  }
  static Kernel backward(const Pooling& op, NodeRef /*node*/, const KernelOptions& /*options*/) {
    return gradient_kernel(op);
  }
};

template <>
struct Rules<MaxPoolWithIndices> : WrapsPooling {
  static ResultTypes infer(const MaxPoolWithIndices& op, NodeRef node) {
    const Shape shape = op.pooling.output_shape();
    return {like(node.input(), shape), {shape, DType::int64, node.input().device}};
  }

  static Kernel kernel(const MaxPoolWithIndices& op, NodeRef node, const KernelOptions& options) {
    Kernel pool = pooling_kernel(op.pooling, node, options);
    if (op.numbering == MaxPoolWithIndices::Numbering::own) return pool;
    return {pool.name, [op, run = pool.run](const Operands& t) {
              run(t);
              count_through_input(op, t.outputs[1]);
            }};
  }

  static void differentiate(const MaxPoolWithIndices& op, Backprop& g) {
    if (op.numbering != MaxPoolWithIndices::Numbering::own)
      fail("a MaxPool that gives its Indices has no gradient");
    g.add_backward({.outputs = 0b10}, g.gradient());
  }
  static Kernel backward(const MaxPoolWithIndices& op, NodeRef /*node*/,
                         const KernelOptions& /*options*/) {
    return gradient_kernel(op.pooling);
  }
};

template <>
struct Rules<MaxPoolWithWinners> : WrapsPooling {
  static ResultTypes infer(const MaxPoolWithWinners& op, NodeRef /*node*/) {
    return {{op.pooling.output_shape()}, {op.pooling.output_shape(), DType::uint8}};
  }

  static LayoutNeeds layout(const MaxPoolWithWinners& op, NodeRef node,
                            const KernelOptions& /*options*/) {
    return {channels_last(node.input().shape.rank(), op.pooling.layout, 2), kFirstInput};
  }

  static bool takes_post_ops(const MaxPoolWithWinners& /*op*/, NodeRef node) {
    return has_only_relu(node.node);
  }

  static Kernel kernel(const MaxPoolWithWinners& op, NodeRef node, const KernelOptions& options) {
    return {"max pool", [pool = small_max_pool(op.pooling, node.node),
                         &kernels = options.kernels()](const Operands& t) {
              kernels.max_pool(pool, nullptr, t.inputs[0].data<const float>(),
                               {t.outputs[0].data<float>(), t.outputs[1].data<uint8_t>()});
            }};
  }

  static void differentiate(const MaxPoolWithWinners& /*op*/, Backprop& g) {
    g.add_backward({.outputs = 0b10}, g.gradient_after_post_ops());
  }

  static Kernel backward(const MaxPoolWithWinners& op, NodeRef node, const KernelOptions& options) {
    return {"pool gradient", [pool = small_max_pool(op.pooling, node.node),
                              &kernels = options.kernels()](const Operands& t) {
              kernels.max_pool_gradient(pool, nullptr, t.inputs.back().data<const float>(),
                                        t.inputs[t.inputs.size() - 2].data<const uint8_t>(),
                                        t.outputs[0].data<float>());
            }};
  }
};

/// Its second input is the pooling's indices.
template <>
struct Rules<layers::Unpooling> : WrapsPooling {
  static std::string describe(const layers::Unpooling& /*op*/, NodeRef /*node*/) {
    return "Unpool";
  }
  static ResultTypes infer(const layers::Unpooling& op, NodeRef node) {
    return {like(node.input(), op.pooling.input_shape())};
  }

  static Kernel kernel(const layers::Unpooling& op, NodeRef /*node*/,
                       const KernelOptions& /*options*/) {
    return {"reference", [op](const Operands& t) {
              t.outputs[0].copy_from(unpool(op.pooling, t.inputs[0], t.inputs[1]));
            }};
  }

  static void differentiate(const layers::Unpooling& /*op*/, Backprop& /*g*/) {
    fail("unpooling has no gradient");
  }
};

template const Operator& definition<Pooling>();
template const Operator& definition<MaxPoolWithIndices>();
template const Operator& definition<MaxPoolWithWinners>();
template const Operator& definition<layers::Unpooling>();

}  // namespace transom::graph
