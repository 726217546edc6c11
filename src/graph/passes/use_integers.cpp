// A lowered quantised model is a float network with a `Quantise` and a `Dequantise` around its
// layers. Here each `Dequantise` sinks past the nodes that only move values, and each `Quantise`
// asks for its input's codes straight from the codes before it. What nothing reads any more is
// dropped; what remains runs in float.

#include <cmath>
#include <map>
#include <numeric>

#include "graph/operators/resize.hpp"
#include "graph/passes/integer_layers.hpp"
#include "graph/passes/passes.hpp"
#include "kernels/reference/post_ops.hpp"
#include "tensor/strides.hpp"

namespace transom::graph {
namespace {

// No exporter puts as many nodes between two quantised values. It bounds the time and the stack.
constexpr int kMaxDepth = 16;
constexpr int64_t kCodes = 256;

/// A float value whose elements each follow from one code.
struct Function {
  ValueId codes = kNoValue;
  std::array<float, kCodes> values{};
};

Tensor quantised(const Tensor& numbers, Quantisation q) {
  Tensor codes = Tensor::empty(numbers.shape(), DType::uint8);
  reference::integer_kernels().quantise(numbers, q, codes);
  return codes;
}

float number_of(int32_t code, Quantisation q) {
  return static_cast<float>(code - q.zero_point) * q.scale;
}

uint8_t code_of(float number, Quantisation q) {
  return quantised(Tensor::full({1}, number), q).at<uint8_t>({0});
}

/// Nothing unless all that it does is to repeat each element.
std::optional<Repeat> as_repeat(const layers::Resize& resize, const Shape& input) {
  if (resize.filter != layers::Resize::Filter::nearest ||
      input.rank() + std::ssize(resize.axes) > Shape::kMaxRank)
    return std::nullopt;
  Repeat repeat{Shape(std::vector<int64_t>(input.rank(), 1))};
  for (const layers::Resize::ResizedAxis& axis : resize.axes) {
    const int64_t times = repeat.times[axis.axis] = axis.outputs / input[axis.axis];
    if (times * input[axis.axis] != axis.outputs) return std::nullopt;
    const std::vector<TapTable::Tap> taps = taps_of(resize, axis, input[axis.axis]).taps;
    if (std::ssize(taps) != axis.outputs) return std::nullopt;
    for (int64_t i = 0; i < axis.outputs; ++i) {
      if (taps[i].source != i / times) return std::nullopt;
    }
  }
  return repeat;
}

/// What does to codes what this node does to numbers, if that is only to move or choose them.
std::optional<Op> move_of(NodeRef ref, Quantisation q) {
  const Node& node = ref.node;
  if (ref.output().shape.elements() == 0 || ref.input().shape.elements() == 0) return std::nullopt;
  if (const auto* resize = node.as<layers::Resize>()) {
    const std::optional<Repeat> repeat = as_repeat(*resize, ref.input().shape);
    return repeat ? std::optional<Op>(*repeat) : std::nullopt;
  }
  if (const auto* padding = node.as<layers::Padding>()) {
    layers::Padding of_codes = *padding;
    const uint8_t code = code_of(static_cast<float>(padding->value), q);
    of_codes.value = code;
    return number_of(code, q) == padding->value ? std::optional<Op>(of_codes) : std::nullopt;
  }
  const auto* pooling = node.as<Pooling>();
  const bool moves = node.as<layers::Reshape>() || node.as<Transpose>() || node.as<Slice>() ||
                     node.as<Broadcast>() || node.as<Concat>() ||
                     (pooling && pooling->kind == Pooling::Kind::max);
  return moves ? std::optional(node.op) : std::nullopt;
}

/// An average pooling, or a mean over all spatial axes as one.
std::optional<Pooling> average_of(NodeRef ref) {
  const Shape& shape = ref.input().shape;
  if (const auto* pooling = ref.node.as<Pooling>())
    return pooling->kind == Pooling::Kind::average ? std::optional(*pooling) : std::nullopt;
  const auto* reduce = ref.node.as<Reduce>();
  const int count = shape.rank() - 2;
  if (!reduce || reduce->kind != Reduction::mean || reduce->axes.rank() != count ||
      count > kMaxSpatialAxes)
    return std::nullopt;
  const int first = contains(reduce->axes, 1) ? 1 : 2;
  Pooling pooling{.geometry = {.batch = shape[0],
                               .channels = shape[first == 1 ? count + 1 : 1],
                               .adaptive = true},
                  .kind = Pooling::Kind::average,
                  .layout = first == 1 ? Layout::nhwc : Layout::nchw};
  Axes axes;
  for (int axis = first; axis < first + count; ++axis) {
    if (!contains(reduce->axes, axis)) return std::nullopt;
    axes.push_back({.input = shape[axis]});
  }
  set_axes(pooling.geometry, axes);
  return pooling;
}

class Converter {
 public:
  Converter(Rewriter& graph, const KernelOptions& options) : graph_(graph), options_(options) {}

  bool convert(const Node& node) {
    if (graph_.value(node.outputs[0]).shape.elements() == 0) return false;
    std::optional<Symbol> result;
    if (const auto* quantise = node.as<Quantise>()) {
      result = find_codes(node.inputs[0], quantise->quantisation, 0);
    } else if (const std::optional<PostOp> step = as_post_op(node.op)) {
      note_function(node, *step);
    } else {
      result = as_integer_layer(graph_, node, options_);
      if (!result) result = as_exact_sums(graph_, node);
      if (!result) result = move_codes(node);
    }
    return result && graph_.replace(node, *result);
  }

 private:
  std::optional<Symbol> move_codes(const Node& node) {
    Symbols inputs;
    std::optional<Quantisation> q;
    for (const ValueId id : node.inputs) {
      const std::optional<Coded> x = coded(graph_, id);
      if (!x || x->quantisation != q.value_or(x->quantisation)) return std::nullopt;
      q = x->quantisation;
      inputs.push_back(x->codes);
    }
    const std::optional<Op> move = q ? move_of({graph_.graph, node}, *q) : std::nullopt;
    if (!move) return std::nullopt;
    return graph_.add(Dequantise{*q}, {graph_.add(*move, inputs)});
  }

  std::optional<Function> function_of(ValueId id) {
    if (const auto found = functions_.find(id); found != functions_.end()) return found->second;
    const std::optional<Coded> x = coded(graph_, id);
    if (!x) return std::nullopt;
    Function function{x->codes.id};
    for (int32_t code = 0; code < kCodes; ++code)
      function.values[code] = number_of(code, x->quantisation);
    return function;
  }

  /// The same in terms of the codes before any tables.
  Function traced_back(Function function) {
    for (int depth = 0; depth < kMaxDepth; ++depth) {
      const Node* node = graph_.plain_producer<CodeMap>(function.codes);
      if (!node || node->inputs.size() > 1) break;
      const Function later = std::exchange(function, {node->inputs[0]});
      for (int32_t code = 0; code < kCodes; ++code)
        function.values[code] = later.values[node->as<CodeMap>()->step->table[code]];
    }
    return function;
  }

  /// The definitions in double precision, rounded as the float network rounds, do not depend on the
  /// instruction set as the vector kernels do.
  void note_function(const Node& node, const PostOp& step) {
    std::array<Function, 2> sides;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Tensor constant = NodeRef{graph_.graph, node}.constant(i);
      if (const std::optional<Function> function = function_of(node.inputs[i])) {
        sides[i] = *function;
      } else if (constant.defined() && constant.elements() == 1) {
        sides[i].values.fill(constant.to_vector()[0]);
      } else {
        return;
      }
    }
    auto& [left, right] = sides;
    if (left.codes != right.codes && left.codes != kNoValue && right.codes != kNoValue) {
      sides = {traced_back(left), traced_back(right)};
      if (left.codes != right.codes) return;
    }
    Function result{std::min(left.codes, right.codes)};
    if (result.codes == kNoValue ||
        graph_.value(result.codes).shape != graph_.value(node.outputs[0]).shape)
      return;
    for (int32_t code = 0; code < kCodes; ++code) {
      result.values[code] =
          static_cast<float>(reference::apply(step, left.values[code], right.values[code]));
    }
    functions_[node.outputs[0]] = result;
  }

  Symbol look_up(const Symbol& codes, const CodeStep& step) {
    if (std::ranges::equal(step.table, identity().table)) return codes;
    const CodeMap map{std::make_shared<CodeStep>(step)};
    const Node* repeat = graph_.plain_producer<Repeat>(codes.id);
    if (!repeat) return graph_.add(map, {codes});
    // There are fewer codes before it, and the layer that makes them may take the table.
    const Node old = *repeat;
    const Symbol few = graph_.add(map, {graph_.symbol(old.inputs[0])});
    const size_t origin = std::exchange(graph_.origin, old.origin);
    Symbol many = graph_.add(old.op, {few});
    graph_.origin = origin;
    return many;
  }

  static CodeStep identity() {
    CodeStep step;
    std::iota(step.table.begin(), step.table.end(), 0);
    return step;
  }

  /// The codes of a float value, if they can be had without it.
  std::optional<Symbol> find_codes(ValueId id, Quantisation q, int depth) {
    if (const std::optional<Coded> x = coded(graph_, id); x && x->quantisation == q)
      return x->codes;
    const Node* producer = graph_.producer(id);
    if (!producer || depth == kMaxDepth || graph_.value(id).shape.elements() == 0)
      return std::nullopt;
    const Node node = *producer;
    const size_t origin = graph_.origin;
    if (!node.as<Dequantise>()) graph_.origin = node.origin;
    std::optional<Symbol> codes;
    if (const std::optional<Function> function = function_of(id)) {
      CodeStep step;
      Tensor::borrow(step.table.data(), {kCodes})
          .copy_from(quantised(Tensor::borrow(function->values.data(), {kCodes}), q));
      codes = look_up(graph_.symbol(function->codes), step);
    } else if (graph_.readers(id) <= 1) {
      codes = compute_codes(node, q, depth + 1);
    }
    graph_.origin = origin;
    return codes;
  }

  std::optional<Symbol> compute_codes(const Node& node, Quantisation q, int depth) {
    if (const auto* convolution = node.as<IntegerConvolution>()) {
      IntegerConvProblem problem = *convolution->problem;
      problem.result = DType::uint8;
      problem.range = {q.zero_point};
      for (float& factor : problem.factors) factor /= q.scale;
      return graph_.add(
          IntegerConvolution{convolution->convolution,
                             std::make_shared<IntegerConvProblem>(std::move(problem))},
          {graph_.symbol(node.inputs[0])});
    }
    if (const auto* activation = node.as<layers::Activation>())
      return clip(*activation, node.inputs[0], q, depth);
    if (const auto* arithmetic = node.as<Arithmetic>()) return combine(arithmetic->kind, node, q);
    if (const std::optional<Pooling> pooling = average_of({graph_.graph, node}))
      return average(*pooling, node.inputs[0], q);
    const std::optional<Op> move = move_of({graph_.graph, node}, q);
    if (!move) return std::nullopt;
    Symbols parts;
    for (const ValueId id : node.inputs)
      parts.push_back(find_codes(id, q, depth).value_or(Symbol()));
    if (std::ranges::none_of(parts, &Symbol::is_given)) return std::nullopt;
    for (size_t i = 0; i < parts.size(); ++i) {
      if (!parts[i].is_given()) parts[i] = quantise(node.inputs[i], q);
    }
    return graph_.add(*move, parts);
  }

  Symbol quantise(ValueId id, Quantisation q) {
    // The builder would hold a constant's codes as float32.
    Symbol x = graph_.symbol(id);
    x.known = {};
    return graph_.add(Quantise{q}, {x});
  }

  /// Rounding keeps the order of numbers, so it may come before the clip.
  std::optional<Symbol> clip(const layers::Activation& activation, ValueId id, Quantisation q,
                             int depth) {
    if (activation.kind != layers::Activation::Kind::clip || !(activation.alpha <= activation.beta))
      return std::nullopt;
    const std::optional<Symbol> codes = find_codes(id, q, depth);
    if (!codes) return std::nullopt;
    const uint8_t least = code_of(activation.alpha, q);
    const uint8_t most = code_of(activation.beta, q);
    CodeStep step = identity();
    for (uint8_t& code : step.table) code = std::clamp(code, least, most);
    return look_up(*codes, step);
  }

  std::optional<Symbol> combine(Binary kind, const Node& node, Quantisation q) {
    const std::optional<Coded> a = coded(graph_, node.inputs[0]);
    const std::optional<Coded> b = coded(graph_, node.inputs[1]);
    if (!a || !b) return std::nullopt;
    CodeStep step{.kind = CodeStep::Kind::add,
                  .zero_point = a->quantisation.zero_point,
                  .operand_zero_point = b->quantisation.zero_point,
                  .factor = a->quantisation.scale / q.scale,
                  .operand_factor = b->quantisation.scale / q.scale,
                  .range = {q.zero_point}};
    if (kind == Binary::multiply) {
      step.kind = CodeStep::Kind::multiply;
      step.factor = a->quantisation.scale * b->quantisation.scale / q.scale;
    } else if (kind == Binary::subtract) {
      step.operand_factor = -step.operand_factor;
    } else if (kind != Binary::add) {
      return std::nullopt;
    }
    return graph_.add(CodeMap{std::make_shared<CodeStep>(step)}, {a->codes, b->codes});
  }

  std::optional<Symbol> average(const Pooling& pooling, ValueId id, Quantisation q) {
    constexpr int64_t kMostTaps = (1 << 23) - 1;
    const PoolGeometry& g = pooling.geometry;
    const std::optional<Coded> x = coded(graph_, id);
    if (!x || g.depth.input * g.height.input * g.width.input > kMostTaps) return std::nullopt;
    const Quantisation from = x->quantisation;
    return graph_.add(CodeAverage{pooling, from.zero_point, from.scale / q.scale, {q.zero_point}},
                      {x->codes});
  }

  Rewriter& graph_;
  const KernelOptions& options_;
  /// Of the results of elementwise nodes.
  std::map<ValueId, Function> functions_;
};

}  // namespace

Graph use_integers(Graph graph, const KernelOptions& options) {
  const auto is_quantised = [&](const Node& node) {
    return node.as<Quantise>() ||
           (node.as<Copy>() && graph.values[node.inputs[0]].dtype == DType::int16);
  };
  if (std::ranges::none_of(graph.nodes, is_quantised)) return graph;
  std::optional<Converter> converter;
  graph = Rewriter::rewrite(std::move(graph), [&](Rewriter& rewriter, const Node& node) {
    if (!converter) converter.emplace(rewriter, options);
    return converter->convert(node);
  });
  // The layers that stay in float get float weights.
  return fold_frozen_weights(fuse_code_steps(std::move(graph)));
}

}  // namespace transom::graph
