// A whole model as a Python file.

#include <fmt/ranges.h>

#include "dialects/call/signature.hpp"
#include "io/bytes.hpp"
#include "io/strings.hpp"
#include "network/onnx/model.hpp"
#include "network/onnx/quantisation.hpp"
#include "network/weights.hpp"
#include "port/script.hpp"
#include "runtime/fail.hpp"
#include "tensor/strides.hpp"
#include "transom/checkpoint.hpp"

namespace transom {
namespace {

using namespace porting;

constexpr std::string_view kTorchFile = R"py("""A PyTorch model, written by `transom port`.

{description}"""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

WEIGHTS = Path(__file__).with_name("weights.npz")
{constants}

{helpers}class Model(nn.Module):
    def __init__(self):
        super().__init__()
{members}
    def forward(self, {inputs}):
{body}

def load(path=WEIGHTS):
    """The model with its weights, ready to infer. Call its `train()` before training it."""
    model = Model()
    with np.load(path) as arrays:
        model.load_state_dict({{name: torch.from_numpy(array) for name, array in arrays.items()}})
    return model.eval()
)py";

constexpr std::string_view kKerasFile = R"py("""A Keras 3 model, written by `transom port`.

{description}"""

from pathlib import Path

import keras
import numpy as np
from keras import layers{ops}

WEIGHTS = Path(__file__).with_name("weights.npz")
{constants}

{helpers}def build():
    """The model with new, untrained weights."""
{body}

def load(path=WEIGHTS):
    """The model with its weights, ready to infer or to be compiled and trained."""
    model = build()
    with np.load(path) as arrays:
        for layer in model.layers:
            for weight in layer.weights:
                weight.assign(arrays[f"{{layer.name}}.{{weight.name}}"])
    return model
)py";

/// A lowered graph has only the padding that one input size gives.
SizeRule size_rule_of(const graph::Written& written) {
  if (const auto* proto = std::get_if<std::shared_ptr<const onnx::NodeProto>>(&written.form)) {
    if ((*proto)->text("auto_pad", "") == "SAME_UPPER") return SizeRule::same;
    return (*proto)->integer("ceil_mode", 0) != 0 ? SizeRule::ceil : SizeRule::floor;
  }
  const auto* call = std::get_if<Call>(&written.form);
  if (call == nullptr) return SizeRule::floor;
  const call::Bound& bound = call->bound();
  if (strings::lower(unquoted(bound.value("padding"))) == "same") return SizeRule::same;
  return bound.slot("ceil_mode") && bound.flag("ceil_mode") ? SizeRule::ceil : SizeRule::floor;
}

/// The layers of a Keras model are numbered, but those with a `name` keep that in a port.
void use_keras_names(network::Lowered& lowered) {
  if (!lowered.weight_names) return;
  std::map<std::string, std::string> names;
  for (const auto& [theirs, ours] : lowered.weight_names->of_keras) {
    if (!strings::contains(theirs, "#")) names[ours] = theirs;
  }
  for (const network::Weight& weight : lowered.weights) {
    const std::string& layer = (*lowered.graph.origins)[weight.origin].name;
    if (names.contains(layer))
      lowered.graph.values[weight.id].name.replace(0, layer.size(), names[layer]);
  }
}

/// Four axes are always an image. Three and five are a signal and a volume where a layer takes
/// those.
Shape moved_ranks_of(const network::Definition& network, const graph::Graph& lowered) {
  std::set<int64_t> ranks{4};
  for (const graph::Node& node : lowered.nodes) {
    if (const auto* op = node.as<Convolution>()) ranks.insert(op->geometry.spatial_axes + 2);
    if (const auto* op = node.as<Pooling>()) ranks.insert(op->geometry.spatial_axes + 2);
  }
  ranks.insert(network.spatial_axes() + 2);
  return Shape(std::vector(ranks.begin(), ranks.end()));
}

bool have_same_code(const Script& a, const Script& b) {
  // What is computed from sizes and is larger than this also changes its shape with them.
  constexpr int64_t kMaxSizes = 64;
  const auto is_same = [&](const auto& entry) {
    const auto& [name, tensor] = entry;
    return tensor.elements() > kMaxSizes ||
           bytes_of(tensor.contiguous()) == bytes_of(b.weights.tensors.at(name).contiguous());
  };
  return a.lines == b.lines && a.members == b.members &&
         std::all_of(a.weights.tensors.begin(), a.weights.tensors.end(), is_same);
}

/// For a model that declares its batch size, and so cannot be tried with another.
bool keeps_samples_apart(const graph::Graph& graph, int64_t batch) {
  return std::all_of(graph.nodes.begin(), graph.nodes.end(), [&](const graph::Node& node) {
    const Shape& shape = graph.values[node.outputs[0]].shape;
    if (shape.rank() == 0 || shape[0] != batch) return false;
    // A constant cannot follow the batch size. In a sum or a product, one sample of it can.
    for (const ValueId id : node.inputs) {
      if (id == kNoValue || !graph.values[id].data.defined()) continue;
      const Shape& own = graph.values[id].shape;
      if (node.as<graph::Concat>() ||
          (node.as<graph::Arithmetic>() && own.rank() == shape.rank() && own[0] > 1))
        return false;
    }
    // With a batch of 1, work along its axis does not show in the shape.
    if (const auto* op = node.as<graph::Reduce>()) return op->axes[0] != 0;
    if (const auto* op = node.as<graph::LayerNorm>()) return op->axes[0] != 0;
    if (const auto* op = node.as<graph::Transpose>()) return op->axes[0] == 0;
    if (const auto* op = node.as<graph::ArgExtreme>()) return op->axis != 0;
    if (const auto* op = node.as<layers::Softmax>()) return op->axis != 0;
    return !node.as<layers::Dense>() || graph.values[node.inputs[kWeight]].data.defined() ||
           shape.rank() > 2;
  });
}

/// Writes one network for inputs of several shapes, to learn for which of them its code holds.
class Porter {
 public:
  Porter(const Network& network, const Shape& input, PortTarget target)
      : network_(network), input_(input), to_torch_(target == PortTarget::torch) {}

  PortedModel run() {
    network::Lowered lowered = lower(network_.definition(), input_, network::Mode::training);
    weights_ = bind_weights(lowered, network_.options(), /*copies=*/3);
    moved_ranks_ = moved_ranks_of(network_.definition(), lowered.graph);
    const auto resized = [&](int64_t factor, int64_t more) {
      Shape shape = input_;
      for (const int64_t axis : spatial_indices(shape.rank(), network_.layout())) {
        int64_t& size = shape[static_cast<int>(axis)];
        size = size * factor + more;
      }
      return shape;
    };
    grows_ = is_moved(input_) && try_lowering(resized(2, 0));
    const Source source = prepared(std::move(lowered));
    Script script = write(source);

    const auto holds_for = [&](const Shape& shape) {
      std::optional<network::Lowered> other = try_lowering(shape);
      if (!other) return true;
      const Source other_source = prepared(std::move(*other));
      return have_same_code(script, write(other_source));
    };
    // Doubling shows what names a size, and the small steps what depends on a remainder.
    every_size_ = grows_ && script.every_size && holds_for(resized(2, 0)) &&
                  holds_for(resized(1, 1)) && holds_for(resized(1, 2)) && holds_for(resized(1, 3));
    Shape more = input_;
    ++more[0];
    every_batch_ =
        try_lowering(more) ? holds_for(more) : keeps_samples_apart(source.graph, input_[0]);

    PortedModel ported{.weights = script.weights,
                       .moved_ranks = moved_ranks_,
                       .notes = {script.notes.begin(), script.notes.end()}};
    for (const ValueId id : source.graph.inputs)
      ported.inputs.push_back(source.graph.values[id].shape);
    if (!network_.has_weights() && !weights_.empty())
      ported.notes.emplace_back("The source has no weights, so these are untrained ones.");
    ported.summary = summary(source.graph);
    ported.code = file(script, ported);
    return ported;
  }

 private:
  bool is_moved(const Shape& shape) const { return contains(moved_ranks_, shape.rank()); }

  /// Nothing if the network, with its weights, does not take this shape.
  std::optional<network::Lowered> try_lowering(const Shape& shape) const {
    try {
      network::Lowered lowered = lower(network_.definition(), shape, network::Mode::training);
      for (const network::Weight& weight : lowered.weights) {
        graph::Value& value = lowered.graph.values[weight.id];
        const auto found = weights_.find(value.name);
        if (found == weights_.end() || found->second.shape() != value.shape) return std::nullopt;
        value.data = found->second;
      }
      return lowered;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  Source prepared(network::Lowered lowered) const {
    std::map<size_t, const graph::Written*> written;
    for (const graph::Node& node : network_.definition().graph.nodes)
      written[node.origin] = node.as<graph::Written>();
    use_keras_names(lowered);
    Source source{.grows = grows_};
    graph::Graph& graph = lowered.graph;
    for (graph::Node& node : graph.nodes) {
      if (node.as<Convolution>() || node.as<Pooling>())
        source.size_rules[node.outputs[0]] = size_rule_of(*written.at(node.origin));
      // What never drops is no layer, as with F.dropout(x, training=False).
      const auto* dropout = node.as<layers::Dropout>();
      if (dropout &&
          (dropout->rate == 0 ||
           (!dropout->training && std::holds_alternative<Call>(written.at(node.origin)->form))))
        node.op = graph::Copy{};
    }
    source.graph =
        change_layout(gather_layers(std::move(graph), network_.definition().holds_weights()),
                      target_layout(), moved_ranks_);
    return source;
  }

  Layout target_layout() const { return to_torch_ ? Layout::nchw : Layout::nhwc; }

  Script write(const Source& source) const {
    return to_torch_ ? write_torch(source) : write_keras(source);
  }

  /// The sizes of a value. Free ones are letters or, `as_python`, None.
  std::vector<std::string> sizes(const Shape& shape, bool as_python) const {
    std::vector<std::string> texts;
    for (const int64_t size : shape) texts.push_back(std::to_string(size));
    if (every_batch_ && shape.rank() > 0 && shape[0] == input_[0])
      texts[0] = as_python ? "None" : "N";
    const Shape spatial = spatial_indices(shape.rank(), target_layout());
    for (int i = 0; every_size_ && shape.rank() == input_.rank() && i < spatial.rank(); ++i)
      texts[spatial[i]] = as_python ? "None" : axis_letters(spatial.rank()).substr(i, 1);
    return texts;
  }

  std::string summary(const graph::Graph& graph) const {
    std::vector<std::string> inputs;
    inputs.reserve(graph.inputs.size());
    for (const ValueId id : graph.inputs)
      inputs.push_back(strings::join(sizes(graph.values[id].shape, /*as_python=*/false), " x "));
    const char* order = to_torch_ ? ", with the channels first" : ", with the channels last";
    return fmt::format("It takes float32 of shape {}{}.", strings::join(inputs, " and "),
                       is_moved(input_) ? order : "");
  }

  std::string constants() const {
    const ModelCard card = card_of(network_);
    std::vector<std::string> lines;
    if (card.mean != ModelCard().mean || card.deviation != ModelCard().deviation ||
        card.channels > 0) {
      lines = {"# It was trained on (pixels / 255 - MEAN) / STD.",
               fmt::format("MEAN = [{}]", fmt::join(card.mean, ", ")),
               fmt::format("STD = [{}]", fmt::join(card.deviation, ", "))};
    }
    std::vector<std::string> names = card.class_names;
    for (std::string& name : names) name = porting::quoted(name);
    if (!names.empty()) lines.push_back("CLASSES = [" + strings::join(names) + "]");
    return indented(lines, 0);
  }

  std::string file(Script& script, const PortedModel& ported) const {
    std::string description = ported.summary + "\n";
    for (const std::string& note : ported.notes) description += note + "\n";
    std::string helpers;
    for (const std::string& helper : script.helpers) helpers += helper + "\n\n";
    const std::string body = to_torch_ ? forward(script) : build(script);
    return fmt::format(fmt::runtime(to_torch_ ? kTorchFile : kKerasFile),
                       fmt::arg("description", description), fmt::arg("constants", constants()),
                       fmt::arg("helpers", helpers),
                       fmt::arg("members", indented(script.members, 2)),
                       fmt::arg("inputs", strings::join(script.inputs)), fmt::arg("body", body),
                       fmt::arg("ops", strings::contains(helpers + body, "ops.") ? ", ops" : ""));
  }

  std::string forward(Script& script) const {
    std::vector<std::string>& lines = script.lines;
    const std::string results = strings::join(script.outputs);
    if (!lines.empty() && lines.back().starts_with(results + " = ")) {
      lines.back().replace(0, results.size() + 2, "return");
    } else {
      lines.push_back("return " + results);
    }
    // The source takes other shapes, for which these lines could give another result in silence.
    const auto require = [&](std::string_view sizes, const std::string& value,
                             const std::string& what) {
      lines.insert(lines.begin(),
                   {fmt::format("if {}.shape[{}] != {}:", script.inputs[0], sizes, value),
                    fmt::format(R"(    raise ValueError("this model was ported for {}"))", what)});
    };
    if (grows_ && !every_size_) {
      const Shape size =
          from_axis(script.source.graph.values[script.source.graph.inputs[0]].shape, 2);
      require("2:", tuple(size),
              fmt::format("{}s of {}", sample_name(size.rank()), to_string(size)));
    }
    if (!every_batch_)
      require("0", std::to_string(input_[0]), fmt::format("a batch of {}", input_[0]));
    return indented(lines, 2);
  }

  std::string build(const Script& script) const {
    const graph::Graph& graph = script.source.graph;
    std::vector<std::string> lines;
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      std::vector<std::string> shape =
          sizes(graph.values[graph.inputs[i]].shape, /*as_python=*/true);
      if (shape.size() < 2) fail("a Keras model's input needs a batch axis and at least one more");
      const std::string batch = shape[0] == "None" ? "" : ", batch_size=" + shape[0];
      shape.erase(shape.begin());
      lines.push_back(fmt::format("{} = keras.Input(({}{}){})", script.inputs[i],
                                  strings::join(shape), shape.size() == 1 ? "," : "", batch));
    }
    lines.insert(lines.end(), script.lines.begin(), script.lines.end());
    const auto one_or_list = [](const std::vector<std::string>& names) {
      return names.size() == 1 ? names[0] : "[" + strings::join(names) + "]";
    };
    const std::string model =
        fmt::format("keras.Model({}, {})", one_or_list(script.inputs), one_or_list(script.outputs));
    if (every_batch_) {
      lines.push_back("return " + model);
    } else {
      lines.insert(lines.end(),
                   {"model = " + model, "# Keras itself would not check the batch size.",
                    "model.input_spec = [keras.InputSpec(shape=x.shape) for x in model.inputs]",
                    "return model"});
    }
    return indented(lines);
  }

  const Network& network_;
  const Shape input_;
  const bool to_torch_;
  network::TensorsByName weights_;
  Shape moved_ranks_;
  bool grows_ = false;
  bool every_size_ = false;
  bool every_batch_ = false;
};

}  // namespace

PortedModel port(const Network& network, const Shape& input, PortTarget target) {
  if (target == PortTarget::onnx)
    fail("a model is ported to torch or keras; `transom export` writes ONNX");
  if (onnx::is_quantised(network.definition().graph))
    fail("a quantised model cannot be ported: use the float model");
  if (input.rank() == 0 || input.elements() == 0)
    fail("the input needs a batch axis and some elements, but is {}", to_string(input));
  const ContextScope scope(network.options().context);
  // A model that declares a batch of 1 runs on larger ones too.
  Shape shape = input;
  const std::optional<Shape>& declared = network.inputs()[0].shape;
  if (declared && declared->rank() > 1 && (*declared)[0] == 1) shape[0] = 1;
  return Porter(network, shape, target).run();
}

}  // namespace transom
