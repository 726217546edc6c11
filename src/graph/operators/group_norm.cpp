#include <cmath>

#include "graph/operators/rules.hpp"

namespace transom::graph {

/// Its second result has three tables with a value for each sample and channel: the group's mean,
/// one over its deviation, and that times the channel's weight.
template <>
struct Rules<layers::GroupNorm> {
  using GroupNorm = layers::GroupNorm;
  enum Input : uint8_t { kX, kWeight, kBias };

  static std::string describe(const GroupNorm& op, NodeRef /*node*/) {
    return fmt::format("GroupNorm[axis {}, {} groups]", op.axis, op.groups);
  }

  static ResultTypes infer(const GroupNorm& op, NodeRef node) {
    const Shape& shape = node.input().shape;
    const int64_t channels = shape[op.axis];
    if (op.groups < 1 || channels % op.groups != 0)
      fail("the {} channels do not divide into {} groups", channels, op.groups);
    for (const size_t i : {kWeight, kBias}) {
      if (!node.has(i) || node.input(i).shape == Shape{channels}) continue;
      fail("input {} must have a value for each of the {} channels, but is {}", i + 1, channels,
           to_string(node.input(i).shape));
    }
    return {{shape}, {{shape.elements() > 0 ? 3 * shape[0] * channels : 0}}};
  }

  static Cost cost(const GroupNorm& /*op*/, NodeRef node) {
    return {node.elements(kWeight), node.elements(kBias)};
  }

  /// Planes stay planes; anything else has its channels innermost.
  static LayoutNeeds layout(const GroupNorm& op, NodeRef node, const KernelOptions& /*options*/) {
    const Value& x = node.input();
    const bool in_planes =
        op.axis == 1 && same_strides(x.shape, x.strides, contiguous_strides(x.shape));
    return {.order = in_planes ? all_axes(x.shape.rank())
                               : order_with_innermost(x.shape.rank(), op.axis),
            .dense_inputs = 0b111,
            .takes_strided_output = true,
            .first_overwritable = 0};
  }

  static bool takes_post_ops(const GroupNorm& /*op*/, NodeRef node) {
    return fits_one_pass(node.node, 3);
  }

  /// The shape in which a table broadcasts to the input.
  static Shape table_shape(const GroupNorm& op, const Shape& input) {
    Shape shape = along_axis(input[op.axis], op.axis, input.rank());
    shape[0] = input[0];
    return shape;
  }

  /// Turns the means and variances of channels into those tables.
  static void join_channels(const GroupNorm& op, int64_t samples, int64_t channels,
                            const Tensor& weight, float* tables) {
    const int64_t size = channels / op.groups;
    const float* weights = weight.defined() ? weight.data<const float>() : nullptr;
    for (int64_t first = 0; first < samples * channels; first += size) {
      float* const means = tables + first;
      float* const variances = means + samples * channels;
      double mean = 0;
      double variance = 0;
      for (int64_t c = 0; c < size; ++c) mean += means[c];
      mean /= size;
      for (int64_t c = 0; c < size; ++c)
        variance += variances[c] + (means[c] - mean) * (means[c] - mean);
      const double inverse_deviation = 1 / std::sqrt(variance / size + op.epsilon);
      for (int64_t c = 0; c < size; ++c) {
        means[c] = mean;
        variances[c] = inverse_deviation;
        variances[samples * channels + c] =
            inverse_deviation * (weights != nullptr ? weights[first % channels + c] : 1);
      }
    }
  }

  /// Two passes: one for the moments, and one that normalises and applies the post-ops.
  static Kernel kernel(const GroupNorm& op, NodeRef node, const KernelOptions& options) {
    const Shape& shape = node.input().shape;
    const int64_t samples = shape[0];
    const int64_t channels = shape[op.axis];
    const int64_t pixels = shape.elements() / (samples * channels);
    const Shape lines = node.node.order[shape.rank() - 1] == op.axis
                            ? Shape{samples, pixels, channels}
                            : Shape{samples * channels, pixels, 1};
    return {
        "group norm", [=, &kernels = options.kernels()](const Operands& t) {
          auto* const tables = t.outputs[1].data<float>();
          kernels.moments(Tensor::borrow(t.inputs[kX].data<const float>(), lines), tables,
                          tables + samples * channels, t.workspace);
          join_channels(op, samples, channels, t.input(kWeight), tables);
          const Tensor bias = t.input(kBias);
          const std::array steps{PostOp::of(Binary::subtract), PostOp::of(Binary::multiply),
                                 PostOp::of(Binary::add)};
          const std::array operands{
              Tensor::borrow(tables, table_shape(op, shape)),
              Tensor::borrow(tables + 2 * samples * channels, table_shape(op, shape)),
              bias.defined() ? bias.reshape(along_axis(channels, op.axis, shape.rank())) : bias};
          const size_t count = bias.defined() ? 3 : 2;
          run_with_post_ops(kernels, t.inputs[kX],
                            {{steps.data(), count}, {operands.data(), count}}, t.post_ops,
                            t.outputs[0]);
        }};
  }

  static void differentiate(const GroupNorm& op, Backprop& g) {
    Builder& b = g.builder;
    const Shape shape = g.input().shape;
    const Shape per_channel = table_shape(op, shape);
    const int64_t cells = per_channel.elements();
    const auto times = [&](const Symbol& x, const Symbol& y) {
      return b.combine(Binary::multiply, x, y);
    };
    const auto minus = [&](const Symbol& x, const Symbol& y) {
      return b.combine(Binary::subtract, x, y);
    };
    const auto table = [&](int64_t index) {
      return b.reshape(b.slice(g.output(1), 0, index * cells, cells), per_channel);
    };
    Shape pixel_axes;
    for (int axis = 1; axis < shape.rank(); ++axis) {
      if (axis != op.axis) pixel_axes.push_back(axis);
    }
    const Symbol dy = g.gradient();
    const Symbol standard = times(minus(g.input(), table(0)), table(1));
    const Symbol sums = b.reduce(Reduction::sum, dy, pixel_axes);
    const Symbol products = b.reduce(Reduction::sum, times(dy, standard), pixel_axes);
    if (g.wants(kWeight)) g.give(kWeight, b.reshape(products, {shape[0], shape[op.axis]}));
    if (g.wants(kBias)) g.give(kBias, b.reshape(sums, {shape[0], shape[op.axis]}));
    if (!g.wants(kX)) return;

    // The gradient loses its straight-line fit to the group's standardised inputs.
    const auto group_mean = [&](const Symbol& channel_sums) {
      const Shape grouped{shape[0], op.groups, shape[op.axis] / op.groups};
      const Symbol total =
          b.reduce(Reduction::sum, b.reshape(times(channel_sums, table(2)), grouped), {2});
      const int64_t count = shape.elements() / (shape[0] * op.groups);
      return b.reshape(
          b.broadcast(b.combine(Binary::divide, total, scalar(static_cast<double>(count))),
                      grouped),
          per_channel);
    };
    g.give(kX, minus(minus(times(dy, table(2)), group_mean(sums)),
                     times(standard, group_mean(products))));
  }
};

template const Operator& definition<layers::GroupNorm>();

}  // namespace transom::graph
