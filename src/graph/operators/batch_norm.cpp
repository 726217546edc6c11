#include "graph/operators/batch_norm.hpp"

#include <cmath>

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
    return {order_with_innermost(node.input().shape.rank(), op.axis), kFirstInput};
  }

  static bool takes_post_ops(const BatchNorm& /*op*/, NodeRef node) {
    return has_only_relu(node.node);
  }

  static ColumnAffine map_of(const BatchNorm& op, const Tensor& x, const Table& table, bool relu) {
    const int64_t channels = x.shape()[op.axis];
    return {x.elements() / channels, channels, table.mean, table.scale, table.shift, relu};
  }

  /// Moves the stored statistics towards those of a batch.
  static void remember(const BatchNorm& op, const ColumnAffine& map, const float* variance,
                       const Operands& t) {
    const double share = op.momentum.value_or(1.0 / (t.pass.step + 1));
    const double correction = op.unbiased ? map.rows / (map.rows - 1.0) : 1;
    auto* const means = t.inputs[kRunningMean].data<float>();
    auto* const variances = t.inputs[kRunningVariance].data<float>();
    for (int64_t c = 0; c < map.channels; ++c) {
      means[c] += share * (map.mean[c] - means[c]);
      variances[c] += share * (variance[c] * correction - variances[c]);
    }
  }

  static Kernel kernel(const BatchNorm& op, NodeRef node, const KernelOptions& options) {
    const std::string place =
        op.training && node.graph.origins ? (*node.graph.origins)[node.node.origin].place : "";
    const bool remembers = node.has(kRunningMean) &&
                           node.input(kRunningMean).role == Role::statistic &&
                           node.input(kRunningVariance).role == Role::statistic;
    return {
        "batch norm", [=, &kernels = options.kernels()](const Operands& t) {
          const Tensor& x = t.inputs[kX];
          const Table table(t.outputs[1]);
          const ColumnAffine map = map_of(op, x, table, !t.post_ops.steps.empty());
          float* const variance = table.inverse_deviation;
          if (op.training) {
            if (map.rows == 1 && op.unbiased) {
              fail(
                  "{}: batch norm needs more than one value a channel to train: use larger batches",
                  place);
            }
            kernels.moments(Tensor::borrow(x.data<const float>(), {1, map.rows, map.channels}),
                            table.mean, variance, t.workspace);
            if (remembers) remember(op, map, variance, t);
          }
          const std::array in{x, t.input(kWeight), t.input(kBias), t.input(kRunningMean),
                              t.input(kRunningVariance)};
          for (int64_t c = 0; c < map.channels; ++c) {
            if (!op.training) {
              table.mean[c] = at_or(in[kRunningMean], c, 0);
              variance[c] = at_or(in[kRunningVariance], c, 1);
            }
            table.inverse_deviation[c] = 1 / std::sqrt(variance[c] + op.epsilon);
            table.scale[c] = at_or(in[kWeight], c, 1) * table.inverse_deviation[c];
            table.shift[c] = at_or(in[kBias], c, 0);
          }
          kernels.normalise(map, x.data<const float>(), t.outputs[0].data<float>());
        }};
  }

  static void differentiate(const BatchNorm& op, Backprop& g) {
    if (!op.training || g.wants(kRunningMean) || g.wants(kRunningVariance)) {
      fail("a batch norm has a gradient only while it uses the statistics of its batch");
    }
    g.add_backward({.inputs = kFirstInput, .outputs = 0b10}, g.gradient_after_post_ops());
  }

  static Kernel backward(const BatchNorm& op, NodeRef node, const KernelOptions& options) {
    return {"batch norm gradient",
            [op, relu = has_only_relu(node.node), &kernels = options.kernels()](const Operands& t) {
              const Tensor& x = t.inputs[kX];
              const Table table(t.inputs[t.inputs.size() - 2]);
              const ColumnAffine map = map_of(op, x, table, relu);
              kernels.normalisation_gradient(
                  map, table.inverse_deviation, x.data<const float>(),
                  t.inputs.back().data<const float>(), floats_or_null(t.output(kX)),
                  floats_or_null(t.output(kWeight)), floats_or_null(t.output(kBias)), t.workspace);
            }};
  }
};

template const Operator& definition<layers::BatchNorm>();

}  // namespace transom::graph
