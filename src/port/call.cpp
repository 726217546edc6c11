// A single call as a function, or as ONNX's nodes.

#include "dialects/call/signature.hpp"
#include "explain/study.hpp"
#include "graph/operator.hpp"
#include "port/windows.hpp"
#include "runtime/integer_math.hpp"

namespace transom {
namespace {

using namespace porting;

/// The number of spatial axes, if the layer works on signals, images or volumes.
std::optional<int> count_spatial_axes(const Call& call, const Layer& layer) {
  const call::Bound& bound = call.bound();
  const int rank = layer.input.rank();
  if (bound.signature->family <= call::Family::image) return bound.spatial_axes(layer.input);
  if (const std::optional<int> named = bound.named_axes(); named && rank == *named + 2)
    return named;
  if (const auto* padding = layer.as<layers::Padding>(); padding && has_spatial_axes(rank)) {
    // Three axes that are padded beyond a signal's length are one image.
    return rank == 3 && call.dialect() == Dialect::torch && !padded_axes(*padding, layer.layout)
               ? 2
               : rank - 2;
  }
  return rank == 4 ? std::optional(2) : std::nullopt;
}

bool grows(const Call& call, const Layer& layer, const Shape& weights) {
  // Enough to add an output under any stride or scale in use.
  constexpr int64_t kGrowth = 4096;
  const std::optional<int> count = count_spatial_axes(call, layer);
  if (!count) return true;
  // Keras's layers name no output size, but one with an `input_shape` refuses a larger input.
  if (call.dialect() == Dialect::keras) {
    return !layer.as<Pooling>() || !layer.as<Pooling>()->geometry.adaptive;
  }
  Shape larger = layer.input;
  try {
    for (int64_t& size :
         std::span(&larger[first_spatial_axis(larger.rank(), layer.layout, *count)], *count))
      size = checked_add(size, kGrowth);
    return call.resolve(larger, weights)[0].output != layer.output;
  } catch (const Error&) {
    return false;
  }
}

Source source_of(const std::vector<Layer>& layers, Layout target, int spatial_axes) {
  Source source{.is_call = true, .returns_indices = layers[0].index_type.has_value()};
  graph::Graph graph{.layout = layers[0].layout};
  ValueId x = graph.add({.shape = layers[0].input, .role = graph::Role::input});
  graph.inputs = {x};
  for (const Layer& layer : layers) {
    graph::Node node{graph::op_of(layer), {x}};
    for (const std::string_view name : graph::kParameterNames) {
      const Parameter* parameter = layer.parameter(name);
      node.inputs.push_back(
          parameter ? graph.add({.shape = parameter->shape, .role = graph::Role::parameter})
                    : kNoValue);
    }
    node.outputs = {x = graph.add({layer.output})};
    source.size_rules[x] = layer.size_rule;
    graph.nodes.push_back(std::move(node));
  }
  graph.outputs = {x};
  source.graph = change_layout(graph, target, {spatial_axes + 2});
  return source;
}

std::string comments(const Call& call, const std::vector<Layer>& layers, const Script& script,
                     PortTarget target) {
  const Layer& layer = layers[0];
  const Layout layout = target == PortTarget::tf ? Layout::nhwc : Layout::nchw;
  const std::optional<int> count = count_spatial_axes(call, layer);
  std::vector<std::string> lines{call.text()};
  for (const std::string& note : call.notes()) lines.push_back(note);
  std::string size = to_string(layer.input);
  if (count) {
    const Shape sizes = name_axes(layer.input, layer.layout, *count).spatial(*count);
    std::vector<std::string> named(*count);
    for (int i = 0; i < *count; ++i)
      named[i] = fmt::format("{} {}", axis_name(i, *count), sizes[i]);
    size = strings::join(named);
    const std::string axes =
        layout == Layout::nhwc ? axis_letters(*count) + "C" : "C" + axis_letters(*count);
    lines.push_back(fmt::format(
        "x is {}{}.", layer.input.rank() == *count + 2 ? "N" + axes : axes,
        layers.back().output.rank() == layer.input.rank() ? ", and so is the result" : ""));
  }
  if (const Parameter* weights = layer.parameter("weight")) {
    lines.push_back(fmt::format("w is the source's {} weights, unchanged{}.",
                                to_string(weights->shape),
                                layer.parameter("bias") ? ", and b its bias" : ""));
  }
  if (layer.index_type) lines.emplace_back("The indices are numbered as the source numbers them.");
  if (const auto* dropout = layer.as<layers::Dropout>(); dropout && dropout->training) {
    lines.emplace_back("The frameworks draw different masks, with the same odds.");
  }
  lines.push_back(script.every_size && !layer.as<layers::Dense>()
                      ? "Holds for every input size."
                      : fmt::format("Holds only for this input size: {}.", size));
  return "# " + strings::join(lines, "\n# ") + "\n";
}

std::string parameters(const Layer& layer) {
  std::string names = layer.as<layers::Unpooling>() ? "x, indices" : "x";
  if (layer.parameter("weight")) names += ", w";
  if (layer.as<layers::BatchNorm>())
    return names + (layer.parameter("bias") ? ", b" : "") + ", mean, variance";
  return layer.parameter("bias") ? names + ", b=None" : names;
}

std::string function(const Layer& layer, std::vector<std::string> lines) {
  const std::string results = layer.index_type ? "x, indices" : "x";
  if (!lines.empty() && lines.back().starts_with(results + " = ")) {
    lines.back().replace(0, results.size() + 2, "return");
  } else {
    lines.push_back("return " + results);
  }
  return fmt::format("def ported({}):\n{}", parameters(layer), indented(lines));
}

}  // namespace

Call parse_for_port(std::string_view text, PortTarget target) {
  if (target == PortTarget::onnx) return Call::parse(text);
  return Call::parse(text, target == PortTarget::torch ? Dialect::keras : Dialect::torch);
}

std::variant<Call, Network> read_for_port(std::string_view what, PortTarget target) {
  std::error_code too_long;
  if (std::filesystem::exists(what, too_long) || !strings::contains(what, "(") ||
      call::is_list(what))
    return read_call_or_network(what);
  try {
    if (Call call = parse_for_port(what, target); call.bound().runs_alone()) return call;
  } catch (const call::NotOneCall&) {
    return Network::parse(what);
  }
  return Network::parse(what);
}

std::string port(const Call& call, const Shape& input, const Shape& weights, PortTarget target) {
  if (target == PortTarget::keras) fail("a call is ported to tf; for keras, give a model");
  const std::vector<Layer> layers = explaining::resolve_or_advise(call, input, weights);
  const bool to_torch = target == PortTarget::torch;
  // PyTorch alone takes one image without a batch axis.
  const std::optional<int> count = count_spatial_axes(call, layers[0]);
  const bool adds_batch = !to_torch && count == input.rank() - 1;
  const Shape batch = adds_batch ? with_batch_axis(input) : input;
  if (adds_batch && target == PortTarget::onnx)
    fail("ONNX's operators need a batch axis: give the input as {}", to_string(batch));
  Source source =
      source_of(adds_batch ? call.resolve(batch, weights) : layers,
                target == PortTarget::tf ? Layout::nhwc : Layout::nchw, count.value_or(2));
  source.grows = grows(call, layers[0], weights);

  // The imports come first: in the first two lines, Python would obey a comment that names a
  // coding.
  if (target == PortTarget::onnx) {
    const Script script = write_onnx(source);
    return fmt::format("from onnx import helper\n\n{}OPSET = 22\nnodes = [\n{}]\n",
                       comments(call, layers, script, target), indented(script.lines));
  }
  Script script = to_torch ? write_torch(source) : write_tf(source);
  if (adds_batch) {
    script.lines.insert(script.lines.begin(), "x = x[None]");
    script.add("{}", source.returns_indices ? "x, indices = x[0], indices[0]" : "x = x[0]");
  }
  return fmt::format(
      "{}\n\n\n{}{}",
      to_torch ? "import torch\nimport torch.nn.functional as F" : "import tensorflow as tf",
      comments(call, layers, script, target), function(layers[0], script.lines));
}

}  // namespace transom
