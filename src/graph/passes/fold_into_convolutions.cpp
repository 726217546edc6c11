#include <cmath>

#include "graph/operators/batch_norm.hpp"
#include "graph/operators/convolution.hpp"
#include "graph/passes/passes.hpp"
#include "graph/passes/rewriter.hpp"
#include "tensor/broadcast.hpp"
#include "transom/size_rules.hpp"

namespace transom::graph {
namespace {

bool is_padded(const Axes& axes) {
  return std::any_of(axes.begin(), axes.end(),
                     [](const Axis& axis) { return axis.pad_before > 0 || axis.pad_after > 0; });
}

/// Returns false unless the padding is along the spatial axes alone, and within the limits.
template <class Window>
bool take_padding(Window& window, const layers::Padding& padding, const Shape& unpadded) {
  Axes axes = axes_of(window.geometry);
  const int first = unpadded.rank() - axes.size() - (window.layout == Layout::nchw ? 0 : 1);
  for (int axis = first; Axis & own : axes) {
    own.pad_before += padding.before[axis];
    own.pad_after += padding.after[axis];
    own.input = unpadded[axis++];
    if (std::max(own.pad_before, own.pad_after) > kMaxWindowArgument) return false;
  }
  set_axes(window.geometry, axes);
  return window.input_shape() == unpadded;
}

void fold_padding(Rewriter& graph, Node& node) {
  const Node* source = graph.plain_producer<layers::Padding>(node.input(0));
  if (source == nullptr) return;
  const layers::Padding& padding = *source->as<layers::Padding>();
  const Shape& unpadded = graph.value(source->inputs[0]).shape;
  if (padding.value != 0 || unpadded.elements() == 0) return;
  Op op = node.op;
  if (auto* convolution = std::get_if<Convolution>(&op)) {
    ConvGeometry& g = convolution->geometry;
    const bool both_zeros =
        std::exchange(g.pad_mode, padding.mode) == PadMode::zeros && padding.mode == PadMode::zeros;
    if (convolution->transposed || (is_padded(axes_of(g)) && !both_zeros) ||
        !take_padding(*convolution, padding, unpadded))
      return;
  } else if (auto* pooling = std::get_if<Pooling>(&op)) {
    const PoolGeometry& g = pooling->geometry;
    if (pooling->kind != Pooling::Kind::average || g.adaptive || padding.mode != PadMode::zeros)
      return;
    if (pooling->divisor == Divisor::input_taps) {
      if (is_padded(axes_of(g))) return;
      pooling->divisor = Divisor::padded_taps;
    }
    if (!take_padding(*pooling, padding, unpadded)) return;
  } else {
    return;
  }
  node.op = std::move(op);
  node.inputs[0] = source->inputs[0];
  node.folded += " + pad";
}

/// What arithmetic with a constant does to each channel of input `side`, if that is all it does.
std::optional<Affine> affine_of_arithmetic(NodeRef node, size_t side, int axis) {
  const Binary kind = node.node.as<Arithmetic>()->kind;
  const bool is_symmetric = kind == Binary::add || kind == Binary::multiply;
  const Tensor constant = node.constant(1 - side);
  const Shape& shape = node.output().shape;
  if (!constant.defined() || node.input(side).shape != shape ||
      !(is_symmetric || (side == 0 && (kind == Binary::subtract || kind == Binary::divide)))) {
    return std::nullopt;
  }
  const Strides strides = broadcast_strides(constant.shape(), constant.strides(), shape);
  for (int i = 0; i < shape.rank(); ++i) {
    if (i != axis && shape[i] > 1 && strides[i] != 0) return std::nullopt;
  }
  std::vector<double> numbers(shape[axis]);
  const auto* values = constant.data<const float>();
  for (int64_t c = 0; c < shape[axis]; ++c) numbers[c] = values[c * strides[axis]];
  if (kind == Binary::subtract || kind == Binary::divide) {
    for (double& number : numbers) number = kind == Binary::subtract ? -number : 1 / number;
  }
  if (kind == Binary::add || kind == Binary::subtract) return Affine{.shift = std::move(numbers)};
  return Affine{.scale = std::move(numbers)};
}

Symbol constant_of(const std::vector<double>& values, const Shape& shape) {
  const Tensor floats = Tensor::empty(shape);
  std::copy(values.begin(), values.end(), floats.data<float>());
  return Symbol::of(floats);
}

/// Where a node that can take in a scale and a shift keeps them, and the axis of its channels.
struct Host {
  size_t scale;
  size_t bias;
  int axis;
};

std::optional<Host> host_of(NodeRef node) {
  if (const auto* norm = node.node.as<layers::GroupNorm>()) return Host{1, 2, norm->axis};
  const auto* convolution = node.node.as<Convolution>();
  if (!convolution || !has_vector_kernel(*convolution) || !node.constant(kFilters).defined())
    return std::nullopt;
  return Host{kFilterScale, kFilterBias, channel_axis(*convolution)};
}

/// Makes a node give its result times a scale, plus a shift. Either may be empty, for none.
bool take_affine(Rewriter& graph, Node& node, const Host& host, Affine affine) {
  const NodeRef own{graph.graph, node};
  const Tensor bias = own.constant(host.bias);
  const Tensor scale = own.constant(host.scale);
  if (own.has(host.bias) != bias.defined() || own.has(host.scale) != scale.defined()) return false;
  const size_t channels = std::max(affine.scale.size(), affine.shift.size());
  if (bias.defined()) {
    const Tensor dense = bias.contiguous();
    const auto* biases = dense.data<const float>();
    affine.shift.resize(channels);
    for (size_t c = 0; c < channels; ++c)
      affine.shift[c] += affine.scale.empty() ? biases[c] : biases[c] * affine.scale[c];
  }
  if (scale.defined()) {
    const Tensor dense = scale.contiguous();
    const auto* scales = dense.data<const float>();
    for (size_t c = 0; c < affine.scale.size(); ++c) affine.scale[c] *= scales[c];
  }
  // Infinite weights would meet zeros, and terms of either sign.
  const auto is_finite = [](double factor) { return std::isfinite(static_cast<float>(factor)); };
  if (!std::all_of(affine.scale.begin(), affine.scale.end(), is_finite)) return false;

  const Shape shape{static_cast<int64_t>(channels)};
  node.inputs.resize(std::max(host.scale, host.bias) + 1, kNoValue);
  if (!affine.shift.empty()) node.inputs[host.bias] = graph.id_of(constant_of(affine.shift, shape));
  if (!affine.scale.empty())
    node.inputs[host.scale] = graph.id_of(constant_of(affine.scale, shape));
  return true;
}

/// Exporters write a dense layer on more than two axes as a product and a sum.
bool fold_dense_bias(Rewriter& graph, const Node& node) {
  constexpr size_t kBias = 2;
  const auto* arithmetic = node.as<Arithmetic>();
  for (size_t side = 0; arithmetic && arithmetic->kind == Binary::add && side < 2; ++side) {
    Node* dense = graph.plain_producer<layers::Dense>(node.inputs[side]);
    const Shape& shape = graph.value(node.outputs[0]).shape;
    if (!dense || dense->input(kBias) != kNoValue || graph.readers(node.inputs[side]) > 1 ||
        shape.elements() == 0)
      continue;
    const std::optional<Affine> affine =
        affine_of_arithmetic({graph.graph, node}, side, shape.rank() - 1);
    if (!affine) continue;
    dense->inputs.resize(kBias + 1);
    dense->inputs[kBias] = graph.id_of(constant_of(affine->shift, {std::ssize(affine->shift)}));
    return graph.absorb(*dense, node);
  }
  return false;
}

bool fold(Rewriter& graph, Node& node) {
  fold_padding(graph, node);
  if (fold_dense_bias(graph, node)) return true;
  const auto* norm = node.as<layers::BatchNorm>();
  const Shape shape = graph.value(node.outputs[0]).shape;
  if ((!norm && !node.as<Arithmetic>()) || shape.elements() == 0) return false;
  const std::optional<Affine> frozen = frozen_batch_norm({graph.graph, node});
  for (size_t side = 0; side < (norm ? 1U : 2U); ++side) {
    Node* earlier = graph.producer(node.inputs[side]);
    const std::optional<Host> host =
        earlier && earlier->post_ops.empty() ? host_of({graph.graph, *earlier}) : std::nullopt;
    if (!host || graph.readers(node.inputs[side]) > 1) continue;
    std::optional<Affine> affine = !norm
                                       ? affine_of_arithmetic({graph.graph, node}, side, host->axis)
                                   : norm->axis == host->axis ? frozen
                                                              : std::nullopt;
    if (!affine || !take_affine(graph, *earlier, *host, std::move(*affine))) continue;
    earlier->folded += norm ? " + batch norm" : " + constant";
    return graph.absorb(*earlier, node);
  }
  if (!frozen) return false;
  // What is left of a batch norm is a product and a sum, which can be post-ops.
  const Shape channels = along_axis(shape[norm->axis], norm->axis, shape.rank());
  const Symbol scaled = graph.combine(Binary::multiply, graph.symbol(node.inputs[0]),
                                      constant_of(frozen->scale, channels));
  return graph.replace(node,
                       graph.combine(Binary::add, scaled, constant_of(frozen->shift, channels)));
}

}  // namespace

Graph fold_into_convolutions(Graph graph) {
  return Rewriter::rewrite(std::move(graph), fold);
}

}  // namespace transom::graph
