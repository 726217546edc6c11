#include "graph/operators/batch_norm.hpp"

#include <cmath>

#include "graph/operators/pooling.hpp"
#include "graph/operators/rules.hpp"

namespace transom::graph {
namespace {

enum Input : uint8_t { kX, kWeight, kBias, kRunningMean, kRunningVariance, kInputs };

/// The second result: a row of each, with a value for each channel.
struct Table {
  static constexpr int64_t kRows = 4;

  explicit Table(const Tensor& rows)
      : mean(rows.data<float>()),
        inverse_deviation(mean + rows.shape()[1]),
        scale(inverse_deviation + rows.shape()[1]),
        shift(scale + rows.shape()[1]) {}

  float* mean;
  float* inverse_deviation;
  float* scale;
  float* shift;
};

float at_or(const Tensor& values, int64_t channel, float fallback) {
  return values.defined()
             ? static_cast<const float*>(values.raw_data())[channel * values.strides()[0]]
             : fallback;
}

ColumnAffine map_of(const layers::BatchNorm& op, const Tensor& x, const Table& table) {
  const int64_t channels = x.shape()[op.axis];
  return {x.elements() / channels, channels, table.mean, table.scale, table.shift};
}

/// Fills in the table, from the batch or from the stored statistics.
class Measurer {
 public:
  Measurer(const layers::BatchNorm& op, NodeRef node, const KernelOptions& options)
      : op_(op),
        kernels_(options.kernels()),
        place_(op.training && node.graph.origins ? (*node.graph.origins)[node.node.origin].place
                                                 : ""),
        remembers_(node.has(kRunningMean) && node.input(kRunningMean).role == Role::statistic &&
                   node.input(kRunningVariance).role == Role::statistic) {}

  ColumnAffine operator()(const Operands& t) const {
    const Tensor& x = t.inputs[kX];
    const Table table(t.outputs[1]);
    const ColumnAffine map = map_of(op_, x, table);
    float* const variance = table.inverse_deviation;
    if (op_.training) {
      if (map.rows == 1 && op_.unbiased) {
        fail("{}: batch norm needs more than one value a channel to train: use larger batches",
             place_);
      }
      kernels_.moments(Tensor::borrow(x.data<const float>(), {1, map.rows, map.channels}),
                       table.mean, variance, t.workspace);
      if (remembers_) remember(map, variance, t);
    }
    const std::array in{x, t.input(kWeight), t.input(kBias), t.input(kRunningMean),
                        t.input(kRunningVariance)};
    for (int64_t c = 0; c < map.channels; ++c) {
      if (!op_.training) {
        table.mean[c] = at_or(in[kRunningMean], c, 0);
        variance[c] = at_or(in[kRunningVariance], c, 1);
      }
      table.inverse_deviation[c] = 1 / std::sqrt(variance[c] + op_.epsilon);
      table.scale[c] = at_or(in[kWeight], c, 1) * table.inverse_deviation[c];
      table.shift[c] = at_or(in[kBias], c, 0);
    }
    return map;
  }

 private:
  /// Moves the stored statistics towards those of a batch.
  void remember(const ColumnAffine& map, const float* variance, const Operands& t) const {
    const double share = op_.momentum.value_or(1.0 / (t.pass.step + 1));
    const double correction = op_.unbiased ? map.rows / (map.rows - 1.0) : 1;
    auto* const means = t.inputs[kRunningMean].data<float>();
    auto* const variances = t.inputs[kRunningVariance].data<float>();
    for (int64_t c = 0; c < map.channels; ++c) {
      means[c] += share * (map.mean[c] - means[c]);
      variances[c] += share * (variance[c] * correction - variances[c]);
    }
  }

  layers::BatchNorm op_;
  const LayerKernels& kernels_;
  std::string place_;
  bool remembers_;
};

/// Writes the gradients of the weight and the bias from the inputs that have a gradient, and
/// returns the intercepts and then the slopes of a `NormGradient`.
std::vector<float> fit_gradient(const layers::BatchNorm& op, const LayerKernels& kernels,
                                const Table& table, const ColumnAffine& map, const Tensor& inputs,
                                const Operands& t) {
  const int64_t channels = map.channels;
  std::vector<double> sums(2 * channels);
  kernels.normalisation_sums(map, inputs.data<const float>(), t.inputs.back().data<const float>(),
                             sums.data(), &sums[channels], t.workspace);
  float* const of_weight = floats_or_null(t.output(kWeight));
  float* const of_bias = floats_or_null(t.output(kBias));
  const double share = static_cast<double>(channels) / t.inputs[kX].elements();
  std::vector<float> line(2 * channels);
  for (int64_t c = 0; c < channels; ++c) {
    const double product = sums[channels + c] * table.inverse_deviation[c];
    if (of_bias != nullptr) of_bias[c] = static_cast<float>(sums[c]);
    if (of_weight != nullptr) of_weight[c] = static_cast<float>(product);
    if (!op.training) continue;
    line[c] = static_cast<float>(sums[c] * share);
    line[channels + c] = static_cast<float>(product * table.inverse_deviation[c] * share);
  }
  return line;
}

void check_statistics(const Backprop& g) {
  if (g.wants(kRunningMean) || g.wants(kRunningVariance))
    fail("a batch norm has no gradient for its stored statistics");
}

}  // namespace

std::optional<Affine> frozen_batch_norm(NodeRef node) {
  const auto* norm = node.node.as<layers::BatchNorm>();
  if (norm == nullptr || norm->training) return std::nullopt;
  std::array<Tensor, kInputs> in;
  for (size_t i = kWeight; i < kInputs; ++i) {
    in[i] = node.constant(i);
    if (node.has(i) && !in[i].defined()) return std::nullopt;
  }
  Affine affine;
  for (int64_t c = 0; c < node.input().shape[norm->axis]; ++c) {
    affine.scale.push_back(at_or(in[kWeight], c, 1) /
                           std::sqrt(at_or(in[kRunningVariance], c, 1) + norm->epsilon));
    affine.shift.push_back(at_or(in[kBias], c, 0) -
                           at_or(in[kRunningMean], c, 0) * affine.scale.back());
  }
  return affine;
}

template <>
struct Rules<layers::BatchNorm> {
  using BatchNorm = layers::BatchNorm;

  static std::string describe(const BatchNorm& op, NodeRef /*node*/) {
    return fmt::format("BatchNorm[axis {}{}]", op.axis, op.training ? ", training" : "");
  }

  static ResultTypes infer(const BatchNorm& op, NodeRef node) {
    const int64_t channels = node.input().shape[op.axis];
    for (size_t i = kWeight; i < kInputs; ++i) {
      if (!node.has(i) || node.input(i).shape == Shape{channels}) continue;
      fail("input {} must have a value for each of the {} channels, but is {}", i + 1, channels,
           to_string(node.input(i).shape));
    }
    return {{node.input().shape}, {{Table::kRows, node.elements(kX) > 0 ? channels : 0}}};
  }

  static Cost cost(const BatchNorm& /*op*/, NodeRef node) {
    return {node.elements(kWeight), node.elements(kBias)};
  }

  static LayoutNeeds layout(const BatchNorm& op, NodeRef node, const KernelOptions& /*options*/) {
    const uint32_t residual = count_operands(node.node.post_ops) << node.node.own_inputs();
    return {.order = order_with_innermost(node.input().shape.rank(), op.axis),
            .dense_inputs = kFirstInput | residual,
            .first_overwritable = 0};
  }

  /// A residual, an activation, or both.
  static bool takes_post_ops(const BatchNorm& /*op*/, NodeRef node) {
    std::span<const PostOp> steps = node.node.post_ops;
    if (steps[0].is(Binary::add) && node.input(node.node.own_inputs()).shape == node.input().shape)
      steps = steps.subspan(1);
    return steps.empty() || (steps.size() == 1 && steps[0].kind == PostOp::Kind::activation &&
                             ColumnAffine::can_follow(steps[0].activation));
  }

  static Kernel kernel(const BatchNorm& op, NodeRef node, const KernelOptions& options) {
    return {"batch norm", [measure = Measurer(op, node, options),
                           &kernels = options.kernels()](const Operands& t) {
              ColumnAffine map = measure(t);
              const auto& [steps, operands] = t.post_ops;
              if (steps.size() > operands.size()) map.activation = steps.back().activation;
              kernels.normalise(map, t.inputs[kX].data<const float>(),
                                operands.empty() ? nullptr : operands[0].data<const float>(),
                                t.outputs[0].data<float>());
            }};
  }

  /// The backward kernel goes through an activation itself, unless a residual needs the result too.
  static bool has_only_activation(const Node& node) {
    return node.post_ops.size() == 1 && !node.post_ops[0].has_operand();
  }

  static void differentiate(const BatchNorm& /*op*/, Backprop& g) {
    check_statistics(g);
    g.add_backward(
        {.inputs = kFirstInput, .outputs = 0b10, .in_place = true},
        has_only_activation(g.forward().node) ? g.gradient_after_post_ops() : g.gradient());
  }

  static Kernel backward(const BatchNorm& op, NodeRef node, const KernelOptions& options) {
    const layers::Activation activation = has_only_activation(node.node)
                                              ? node.node.post_ops[0].activation
                                              : ColumnAffine{}.activation;
    return {"batch norm gradient", [=, &kernels = options.kernels()](const Operands& t) {
              const Tensor& x = t.inputs[kX];
              const Table table(t.inputs[t.inputs.size() - 2]);
              ColumnAffine map = map_of(op, x, table);
              map.activation = activation;
              const std::vector<float> line = fit_gradient(op, kernels, table, map, x, t);
              if (!t.outputs[kX].defined()) return;
              kernels.normalisation_gradient(
                  {map, x.data<const float>(), line.data(), &line[map.channels]},
                  t.inputs.back().data<const float>(), t.outputs[kX].data<float>());
            }};
  }
};

/// Its further results are the norm's table, the winning taps, and the inputs under those. Only
/// winners have a gradient, so the sums of the way back need not read the others.
template <>
struct Rules<PooledBatchNorm> {
  using Norm = Rules<layers::BatchNorm>;

  static std::string describe(const PooledBatchNorm& op, NodeRef node) {
    return fmt::format("{} + MaxPool[{}]", Norm::describe(op.norm, node),
                       describe_window(axes_of(op.pooling.geometry)));
  }

  static ResultTypes infer(const PooledBatchNorm& op, NodeRef node) {
    const Shape shape = op.pooling.output_shape();
    return {{shape}, Norm::infer(op.norm, node)[1], {shape, DType::uint8}, {shape}};
  }

  static Cost cost(const PooledBatchNorm& op, NodeRef node) { return Norm::cost(op.norm, node); }

  static LayoutNeeds layout(const PooledBatchNorm& op, NodeRef node,
                            const KernelOptions& /*options*/) {
    return {order_with_innermost(node.input().shape.rank(), op.norm.axis), kFirstInput};
  }

  static bool takes_post_ops(const PooledBatchNorm& /*op*/, NodeRef node) {
    return has_only_relu(node.node);
  }

  static Kernel kernel(const PooledBatchNorm& op, NodeRef node, const KernelOptions& options) {
    return {"batch norm + max pool", [measure = Measurer(op.norm, node, options),
                                      pool = small_max_pool(op.pooling, node.node),
                                      &kernels = options.kernels()](const Operands& t) {
              const ColumnAffine map = measure(t);
              kernels.max_pool(pool, &map, t.inputs[kX].data<const float>(),
                               {t.outputs[0].data<float>(), t.outputs[2].data<uint8_t>(),
                                t.outputs[3].data<float>()});
            }};
  }

  static void differentiate(const PooledBatchNorm& op, Backprop& g) {
    check_statistics(g);
    // Where the pooling keeps the shape, the result must not replace a gradient that others read.
    const bool shrinks = op.pooling.output_shape() != g.input().shape;
    g.add_backward({.inputs = kFirstInput, .outputs = 0b1110, .in_place = shrinks},
                   g.gradient_after_post_ops());
  }

  static Kernel backward(const PooledBatchNorm& op, NodeRef node, const KernelOptions& options) {
    return {"batch norm + max pool gradient", [op, pool = small_max_pool(op.pooling, node.node),
                                               &kernels = options.kernels()](const Operands& t) {
              const Tensor& x = t.inputs[kX];
              const std::span<const Tensor> saved = t.inputs.last(4);
              const Table table(saved[0]);
              ColumnAffine of_winners = map_of(op.norm, saved[2], table);
              if (pool.relu) of_winners.activation = layers::Activation::relu();
              const std::vector<float> line =
                  fit_gradient(op.norm, kernels, table, of_winners, saved[2], t);
              if (!t.outputs[kX].defined()) return;
              const NormGradient norm{map_of(op.norm, x, table), x.data<const float>(), line.data(),
                                      &line[pool.channels]};
              kernels.max_pool_gradient(pool, &norm, saved[3].data<const float>(),
                                        saved[1].data<const uint8_t>(),
                                        t.outputs[kX].data<float>());
            }};
  }
};

template const Operator& definition<layers::BatchNorm>();
template const Operator& definition<PooledBatchNorm>();

}  // namespace transom::graph
