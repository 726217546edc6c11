#include "graph/passes/integer_layers.hpp"

#include <cmath>

#include "graph/operators/convolution.hpp"
#include "graph/operators/integers.hpp"
#include "kernels/cpu/integer/weight_survey.hpp"
#include "ops/images.hpp"
#include "tensor/strides.hpp"

namespace transom::graph {
namespace {

// ONNX Runtime gives a dead channel, whose weights are next to nothing, a bias that all but fills
// 32 bits. Such a bias is lowered until the products fit beside it, and the factor makes up for
// that. With products up to this size, the result moves by less than 2^-16 of itself.
constexpr double kSlack = 1 << 22;

struct QuantisedWeights {
  /// int16, less their zero points.
  Tensor values;
  /// Of the same rank. They broadcast to the values.
  Tensor scales;
};

/// Lowering spells them as an int16 constant, converted and then multiplied by its scales.
std::optional<QuantisedWeights> quantised_weights(Rewriter& graph, ValueId id) {
  Shape axes = all_axes(graph.value(id).shape.rank());
  while (const Node* transpose = graph.plain_producer<Transpose>(id)) {
    axes = permuted(transpose->as<Transpose>()->axes, axes);
    id = transpose->inputs[0];
  }
  const Node* product = graph.plain_producer<Arithmetic>(id);
  const Node* copy = product ? graph.plain_producer<Copy>(product->inputs[0]) : nullptr;
  if (!copy || graph.value(copy->inputs[0]).dtype != DType::int16) return std::nullopt;
  return QuantisedWeights{graph.value(copy->inputs[0]).data.permute(axes),
                          graph.value(product->inputs[1]).data.permute(axes)};
}

/// `weights` have the axes of the convolution's own.
std::optional<IntegerConvolution> with_integers(const Convolution& convolution,
                                                const QuantisedWeights& weights, const Tensor& bias,
                                                Quantisation input, const KernelOptions& options) {
  const ConvGeometry& g = convolution.geometry;
  const std::vector<float> scales = weights.scales.to_vector();
  if (weights.scales.shape()[convolution.transposed ? 1 : 0] != std::ssize(scales))
    return std::nullopt;
  const std::vector<float> biases = bias.defined() ? bias.to_vector() : std::vector<float>();
  IntegerConvProblem problem{.geometry = g,
                             .transposed = convolution.transposed,
                             .weights = filters_view(weights.values, WeightLayout::oihw),
                             .input_zero_point = input.zero_point,
                             .result = DType::float32};
  const auto survey = cpu::WeightSurvey::of(with_cache(problem, options));
  for (int64_t i = 0; i < (convolution.transposed ? g.in_channels : g.out_channels); ++i) {
    const float factor = input.scale * scales[i % scales.size()];
    const double sum = biases.empty() ? 0 : std::nearbyint(double{biases[i]} / factor);
    const double products = survey->largest_sum(i, input.zero_point);
    const double room = std::numeric_limits<int32_t>::max() - products;
    const bool fits = std::abs(sum) <= room;
    const bool nearly_fits = products <= kSlack && std::abs(sum) <= room + 2 * kSlack;
    if (!std::isnormal(factor) || !(fits || nearly_fits)) return std::nullopt;
    problem.factors.push_back(fits ? factor : static_cast<float>(factor * (std::abs(sum) / room)));
    if (!biases.empty()) problem.bias.push_back(static_cast<int32_t>(std::clamp(sum, -room, room)));
  }
  return IntegerConvolution{convolution, std::make_shared<IntegerConvProblem>(std::move(problem))};
}

CodeStep composed(CodeStep first, const CodeStep& second) {
  for (uint8_t& code : first.table) code = second.table[code];
  return first;
}

/// Returns false, and leaves the range as it was, unless all that the table does is to clamp.
bool take_clamp(CodeRange& range, const CodeStep& step) {
  const int32_t least = step.table.front();
  const int32_t most = step.table.back();
  if (step.has_operand() || least > most) return false;
  for (int32_t code = 0; const uint8_t result : step.table) {
    if (result != std::clamp(code++, least, most)) return false;
  }
  range.min = std::clamp(range.min, least, most);
  range.max = std::clamp(range.max, least, most);
  return true;
}

/// Whether `step` has become a part of `last`.
bool merge(CodeStep& last, const CodeStep& step) {
  if (last.has_operand()) return take_clamp(last.range, step);
  if (!step.has_operand()) last = composed(last, step);
  return !step.has_operand();
}

bool take_step(Node& earlier, const CodeStep& step, ValueId operand) {
  if (auto* average = std::get_if<CodeAverage>(&earlier.op))
    return take_clamp(average->range, step);
  if (auto* map = std::get_if<CodeMap>(&earlier.op)) {
    CodeStep last = *map->step;
    if (!merge(last, step)) return false;
    map->step = std::make_shared<CodeStep>(last);
    return true;
  }
  auto* convolution = std::get_if<IntegerConvolution>(&earlier.op);
  if (!convolution || earlier.inputs.size() > kMaxPostOperands) return false;
  IntegerConvProblem problem = *convolution->problem;
  if (!(problem.steps.empty() ? take_clamp(problem.range, step)
                              : merge(problem.steps.back(), step)))
    problem.steps.push_back(step);
  if (step.has_operand()) earlier.inputs.push_back(operand);
  convolution->problem = std::make_shared<IntegerConvProblem>(std::move(problem));
  return true;
}

bool fuse_step(Rewriter& graph, const Node& node) {
  const auto* map = node.as<CodeMap>();
  if (!map) return false;
  // A table may as well come before a reshaping.
  if (const Node* reshape = graph.plain_producer<layers::Reshape>(node.inputs[0]);
      reshape && !map->step->has_operand() && graph.readers(node.inputs[0]) == 1 &&
      graph.readers(reshape->inputs[0]) == 1) {
    Node* earlier = graph.producer(reshape->inputs[0]);
    return earlier && take_step(*earlier, *map->step, kNoValue) &&
           graph.absorb(*graph.producer(node.inputs[0]), node);
  }
  std::vector<std::pair<Node*, size_t>> candidates;
  for (size_t side = 0; side < node.inputs.size(); ++side) {
    const ValueId id = node.inputs[side];
    if (graph.value(id).shape != graph.value(node.outputs[0]).shape) return false;
    if (Node* earlier = graph.producer(id); earlier && graph.readers(id) == 1)
      candidates.emplace_back(earlier, side);
  }
  // The later of two keeps the other's result alive for the shorter time.
  std::sort(candidates.begin(), candidates.end(), std::greater());
  for (const auto& [earlier, side] : candidates) {
    CodeStep step = *map->step;
    if (side == 1) std::swap(step.zero_point, step.operand_zero_point);
    if (side == 1 && step.kind == CodeStep::Kind::add) std::swap(step.factor, step.operand_factor);
    if (take_step(*earlier, step, node.input(1 - side))) return graph.absorb(*earlier, node);
  }
  return false;
}

}  // namespace

std::optional<Coded> coded(Rewriter& graph, ValueId id) {
  const Node* node = graph.plain_producer<Dequantise>(id);
  if (!node || graph.value(id).shape.elements() == 0) return std::nullopt;
  return Coded{graph.symbol(node->inputs[0]), node->as<Dequantise>()->quantisation};
}

std::optional<Symbol> as_integer_layer(Rewriter& graph, const Node& node,
                                       const KernelOptions& options) {
  const auto* convolution = node.as<Convolution>();
  const auto* dense = node.as<layers::Dense>();
  if (!convolution && !dense) return std::nullopt;
  const NodeRef ref{graph.graph, node};
  const Shape shape = ref.output().shape;
  const std::optional<Coded> x = coded(graph, node.inputs[kImages]);
  std::optional<QuantisedWeights> weights = quantised_weights(graph, node.inputs[kFilters]);
  const Tensor bias = ref.constant(kFilterBias);
  if (!x || !weights || bias.defined() != ref.has(kFilterBias) || shape.elements() == 0)
    return std::nullopt;
  if (convolution) {
    const auto op = with_integers(*convolution, *weights, bias, x->quantisation, options);
    return op ? std::optional(graph.add(*op, {x->codes})) : std::nullopt;
  }

  // The rows of a dense layer's input are the samples of a signal.
  if (weights->values.rank() != 2) return std::nullopt;
  for (Tensor* matrix : {&weights->values, &weights->scales}) {
    if (dense->weight_layout == WeightLayout::hwio) *matrix = matrix->permute({1, 0});
    *matrix = matrix->reshape({matrix->shape()[0], matrix->shape()[1], 1});
  }
  const int64_t outputs = weights->values.shape()[0];
  const int64_t rows = shape.elements() / outputs;
  const Convolution pointwise{.geometry = {.in_channels = weights->values.shape()[1],
                                           .out_channels = outputs,
                                           .width = {.input = rows, .output = rows},
                                           .spatial_axes = 1},
                              .layout = Layout::nhwc};
  const auto op = with_integers(pointwise, *weights, bias, x->quantisation, options);
  if (!op) return std::nullopt;
  return graph.reshape(graph.add(*op, {graph.reshape(x->codes, pointwise.input_shape())}), shape);
}

std::optional<Symbol> as_exact_sums(Rewriter& graph, const Node& node) {
  if (!node.as<Narrow>() || node.as<Narrow>()->dtype != DType::int32) return std::nullopt;
  const Node* rounding = graph.plain_producer<layers::Activation>(node.inputs[0]);
  if (!rounding || rounding->as<layers::Activation>()->kind != layers::Activation::Kind::round)
    return std::nullopt;
  const Node* reshape = graph.plain_producer<layers::Reshape>(rounding->inputs[0]);
  const Node* layer =
      graph.plain_producer<IntegerConvolution>((reshape ? reshape : rounding)->inputs[0]);
  if (!layer) return std::nullopt;
  IntegerConvolution op = *layer->as<IntegerConvolution>();
  IntegerConvProblem problem = *op.problem;
  if (std::ranges::any_of(problem.factors, [](float factor) { return factor != 1; }))
    return std::nullopt;
  problem.result = DType::int32;
  op.problem = std::make_shared<IntegerConvProblem>(std::move(problem));
  const Shape shape = graph.value(node.outputs[0]).shape;
  graph.origin = layer->origin;
  const Symbol sums = graph.add(op, {graph.symbol(layer->inputs[0])});
  graph.origin = node.origin;
  return graph.reshape(graph.add(Copy{DType::int64}, {sums}), shape);
}

Graph fuse_code_steps(Graph graph) {
  return Rewriter::rewrite(std::move(graph), fuse_step);
}

}  // namespace transom::graph
