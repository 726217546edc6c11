#include "network/fusion.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/elementwise/elementwise.hpp"
#include "network/layer_kernel.hpp"
#include "network/layer_traits.hpp"
#include "network/views.hpp"
#include "ops/images.hpp"
#include "tensor/strides.hpp"
#include "transom/size_rules.hpp"

namespace transom::network {
namespace {

using Operation = layers::Arithmetic::Kind;
using FunctionKind = layers::Function::Kind;

// Exporters put one or two between a padding and its convolution. Following a chain of any length
// for each of its readers would take quadratic time.
constexpr int kMostTransposes = 8;

/// Of the result of a convolution or dense layer.
int channel_axis(const Layer& layer) {
  const bool first = layer.as<Convolution>() && layer.layout == Layout::nchw;
  return layer.output.rank() - (first ? 3 : 1);
}

bool is_padded(const Axis& axis) {
  return axis.pad_before > 0 || axis.pad_after > 0;
}

/// Each weight's factor, for weights with the axes O, I, H, W.
Tensor weight_factors(const Convolution& convolution, const std::vector<double>& scale) {
  if (!convolution.transposed) return along_axis(scale, 0, 4);
  // A transposed convolution's results are the inputs of the forward one, a group at a time.
  const ConvGeometry& geometry = convolution.geometry;
  const int64_t width = geometry.in_channels / geometry.groups;
  std::vector<double> factors;
  for (int64_t row = 0; row < geometry.out_channels; ++row) {
    const auto group = scale.begin() + row / (geometry.out_channels / geometry.groups) * width;
    factors.insert(factors.end(), group, group + width);
  }
  return along_axis(factors, 0, 1).reshape({geometry.out_channels, width, 1, 1});
}

/// Makes a convolution or dense layer give its result times a scale, plus a shift.
void fold_affine(const Affine& affine, Stage& stage) {
  const Tensor old_bias = find(stage.parameters, "bias");
  std::vector<double> bias =
      old_bias.defined() ? old_bias.to_vector<double>() : std::vector<double>(affine.scale.size());
  for (size_t c = 0; c < bias.size(); ++c) bias[c] = bias[c] * affine.scale[c] + affine.shift[c];
  stage.parameters["bias"] = along_axis(bias, 0, 1);
  if (std::all_of(affine.scale.begin(), affine.scale.end(), [](double x) { return x == 1; }))
    return;

  Tensor weights = find(stage.parameters, "weight");
  Tensor factors;
  if (auto* convolution = std::get_if<Convolution>(&stage.layer.operation)) {
    weights = oihw_view(weights, std::exchange(convolution->weight_layout, WeightLayout::oihw));
    factors = weight_factors(*convolution, affine.scale);
  } else {
    const bool rows = stage.layer.as<layers::Dense>()->weight_layout == WeightLayout::oihw;
    factors = along_axis(affine.scale, rows ? 0 : 1, 2);
  }
  const Tensor scaled = Tensor::empty(weights.shape());
  cpu::Elementwise().combine(Operation::multiply, weights, broadcast(factors, weights.shape()),
                             scaled);
  stage.parameters["weight"] = scaled;
}

class Fuser {
 public:
  Fuser(std::vector<Stage> stages, const Shape& first_input, const Values& outputs)
      : stages_(std::move(stages)),
        first_input_(first_input),
        outputs_(outputs),
        readers_(stages_.size() + 1),
        absorbed_(stages_.size()),
        replacements_(stages_.size()),
        next_value_(stages_.size() + 1) {
    for (size_t i = 0; i < stages_.size(); ++i) {
      for (const size_t input : stages_[i].inputs) readers_[input].push_back(i);
    }
    for (const Value& output : outputs) readers_[output.number].push_back(kNoValue);
  }

  std::vector<Stage> run() {
    for (size_t i = 0; i < stages_.size(); ++i) {
      if (absorbed_[i]) continue;
      Chain chain{.stage = stages_[i], .axes = all_axes(stages_[i].layer.output.rank()), .last = i};
      fold_padding(chain);
      fold_gate(chain);
      while (absorb_next(chain)) {
      }
      emit(std::move(chain));
    }
    return needed_stages();
  }

 private:
  /// A stage while it takes in the steps that follow it.
  struct Chain {
    Stage stage;
    /// Transposes that make views of its operands.
    std::vector<Stage> before;
    /// Axis `i` of the last step's result is axis `axes[i]` of the stage's.
    Shape axes;
    size_t last = 0;
  };

  /// Null for the first input.
  const Stage* producer_of(size_t value) const {
    return value == 0 ? nullptr : &stages_[value - 1];
  }

  Stage transposition(size_t input, const Shape& shape, const Shape& axes, size_t output) const {
    return {.layer = {layers::Transpose{axes}, Layout::nchw, shape, permuted(shape, axes)},
            .inputs = {input},
            .output = output};
  }

  size_t transposed(Chain& chain, size_t value, const Shape& shape, const Shape& axes) {
    if (axes == all_axes(axes.rank())) return value;
    return chain.before.emplace_back(transposition(value, shape, axes, next_value_++)).output;
  }

  /// Lets a convolution or an average pad for itself.
  void fold_padding(Chain& chain) {
    Layer layer = chain.stage.layer;
    auto* convolution = std::get_if<Convolution>(&layer.operation);
    auto* pooling = std::get_if<Pooling>(&layer.operation);
    if (convolution ? convolution->transposed : !pooling || pooling->geometry.adaptive) return;
    Shape axes = all_axes(layer.input.rank());
    const Stage* source = producer_of(chain.stage.inputs[0]);
    for (int i = 0; i < kMostTransposes && source && source->layer.as<layers::Transpose>(); ++i) {
      axes = permuted(source->layer.as<layers::Transpose>()->axes, axes);
      source = producer_of(source->inputs[0]);
    }
    const std::optional<layers::Padding> padding =
        source ? as_padding(source->layer) : std::nullopt;
    if (!padding || padding->value != 0 || source->layer.input.elements() == 0) return;

    const std::array window{convolution ? &convolution->geometry.height : &pooling->geometry.height,
                            convolution ? &convolution->geometry.width : &pooling->geometry.width};
    const bool pads_already = is_padded(*window[0]) || is_padded(*window[1]);
    if (convolution) {
      const PadMode own = std::exchange(convolution->geometry.pad_mode, padding->mode);
      if (pads_already && (own != PadMode::zeros || padding->mode != PadMode::zeros)) return;
    } else {
      if (pooling->kind != Pooling::Kind::average || padding->mode != PadMode::zeros) return;
      if (pooling->divisor == Divisor::input_taps && pads_already) return;
      if (pooling->divisor == Divisor::input_taps) pooling->divisor = Divisor::padded_taps;
    }
    const Shape unpadded = permuted(source->layer.input, axes);
    const Shape before = permuted(padding->before, axes);
    for (int i = 0; i < 2; ++i) {
      const int axis = height_axis(layer) + i;
      window[i]->pad_before += before[axis];
      window[i]->pad_after += window[i]->input - unpadded[axis] - before[axis];
      window[i]->input = layer.input[axis] = unpadded[axis];
      if (std::max(window[i]->pad_before, window[i]->pad_after) > kMaxWindowArgument) return;
    }
    if (layer.input != unpadded) return;  // The batch or the channels were padded too.
    chain.stage.inputs[0] = transposed(chain, source->inputs[0], source->layer.input, axes);
    chain.stage.layer = std::move(layer);
    chain.stage.absorbed += " + pad";
  }

  /// Exporters write swish as `x * sigmoid(x)`, and its hard form likewise.
  void fold_gate(Chain& chain) const {
    Stage& stage = chain.stage;
    const auto* product = stage.layer.as<layers::Arithmetic>();
    if (!product || product->kind != Operation::multiply) return;
    for (const size_t side : {0, 1}) {
      const Stage* gate = producer_of(stage.inputs[side]);
      std::optional<layers::Function> function = gate ? as_function(gate->layer) : std::nullopt;
      if (!function || gate->inputs[0] != stage.inputs[1 - side]) continue;
      if (function->kind == FunctionKind::sigmoid) {
        function = {FunctionKind::swish, 1};
      } else if (function->kind == FunctionKind::hard_sigmoid) {
        function->kind = FunctionKind::hard_swish;
      } else {
        continue;
      }
      stage.layer.operation = *function;
      stage.inputs = gate->inputs;
      return;
    }
  }

  /// What `next` does to each channel of the chain's result, if that is all it does.
  std::optional<Affine> affine_of(const Chain& chain, const Stage& next, size_t other) const {
    const auto axis = static_cast<int>(inverse(chain.axes)[channel_axis(chain.stage.layer)]);
    if (const auto* norm = next.layer.as<layers::BatchNorm>(); norm && norm->axis == axis) {
      return batch_norm_affine(next.layer, next.parameters);
    }
    const auto* arithmetic = next.layer.as<layers::Arithmetic>();
    const Stage* constant = arithmetic ? producer_of(other) : nullptr;
    if (!constant || !constant->layer.as<layers::Constant>()) return std::nullopt;
    const Shape& shape = next.layer.output;
    Tensor line = broadcast(find(constant->parameters, "value"), shape);
    for (int i = 0; i < shape.rank(); ++i) {
      if (i == axis) continue;
      if (shape[i] > 1 && line.strides()[i] != 0) return std::nullopt;
      line = line.slice(i, 0, 1);
    }
    const std::vector<double> values = line.to_vector<double>();
    Affine affine{std::vector<double>(values.size(), 1), std::vector<double>(values.size(), 0)};
    const Operation kind = arithmetic->kind;
    if (kind != Operation::add && kind != Operation::multiply && next.inputs[0] == other)
      return std::nullopt;
    for (size_t c = 0; c < values.size(); ++c) {
      if (kind == Operation::add || kind == Operation::subtract) {
        affine.shift[c] = kind == Operation::add ? values[c] : -values[c];
      } else if (kind == Operation::multiply || kind == Operation::divide) {
        affine.scale[c] = kind == Operation::multiply ? values[c] : 1 / values[c];
      } else {
        return std::nullopt;
      }
    }
    return affine;
  }

  bool absorb_affine(Chain& chain, const Stage& next, size_t other) const {
    const Fusion& fusion = chain.stage.fusion;
    if (fusion.residual || fusion.clamps() || fusion.max_pool_2x2) return false;
    const std::optional<Affine> affine = affine_of(chain, next, other);
    // Infinite weights would meet zeros, and terms of either sign.
    const auto is_finite = [](double x) { return std::isfinite(static_cast<float>(x)); };
    if (!affine || !std::all_of(affine->scale.begin(), affine->scale.end(), is_finite))
      return false;
    fold_affine(*affine, chain.stage);
    chain.stage.absorbed += next.layer.as<layers::BatchNorm>() ? " + batch norm" : " + constant";
    return true;
  }

  bool absorb_residual(Chain& chain, const Stage& next, size_t other) {
    Fusion& fusion = chain.stage.fusion;
    const auto* sum = next.layer.as<layers::Arithmetic>();
    if (!sum || sum->kind != Operation::add || !chain.stage.layer.as<Convolution>() ||
        fusion.residual || fusion.clamps() || fusion.max_pool_2x2) {
      return false;
    }
    const Shape& shape = next.layer.output;
    if ((other == 0 ? first_input_ : producer_of(other)->layer.output) != shape) return false;
    chain.stage.inputs.push_back(transposed(chain, other, shape, inverse(chain.axes)));
    chain.stage.absorbed += " + add";
    return fusion.residual = true;
  }

  /// A clamp and a maximum give the same in either order.
  static bool absorb_clamp(Chain& chain, const Stage& next) {
    Fusion& fusion = chain.stage.fusion;
    const std::optional<layers::Function> clip = as_function(next.layer);
    if (!clip || clip->kind != FunctionKind::clip || !(clip->alpha <= clip->beta)) return false;
    if (!fusion.clamps()) chain.stage.absorbed += clip->alpha == 0 ? " + relu" : " + clip";
    fusion.min = std::clamp(fusion.min, clip->alpha, clip->beta);
    fusion.max = std::clamp(fusion.max, clip->alpha, clip->beta);
    return true;
  }

  static bool absorb_pooling(Chain& chain, const Stage& next) {
    Stage& stage = chain.stage;
    if (!is_halving(next.layer) || !stage.layer.as<Convolution>() || stage.fusion.max_pool_2x2 ||
        chain.axes != all_axes(chain.axes.rank()) || next.layer.layout != stage.layer.layout) {
      return false;
    }
    stage.layer.output = next.layer.output;
    stage.absorbed += " + max pool";
    return stage.fusion.max_pool_2x2 = true;
  }

  bool absorb_next(Chain& chain) {
    const Layer& layer = chain.stage.layer;
    const size_t value = chain.last + 1;
    if ((!layer.as<Convolution>() && !layer.as<layers::Dense>()) || layer.output.elements() == 0 ||
        readers_[value].size() != 1) {
      return false;
    }
    const size_t reader = readers_[value][0];
    if (reader == kNoValue || absorbed_[reader]) return false;
    const Stage& next = stages_[reader];
    const size_t other = next.inputs[0] == value ? next.inputs.back() : next.inputs[0];
    if (const auto* transpose = next.layer.as<layers::Transpose>()) {
      chain.axes = permuted(chain.axes, transpose->axes);
    } else if (next.layer.output == permuted(layer.output, chain.axes)) {
      if (!absorb_affine(chain, next, other) && !absorb_residual(chain, next, other) &&
          !absorb_clamp(chain, next)) {
        return false;
      }
    } else if (!absorb_pooling(chain, next)) {
      return false;
    }
    absorbed_[chain.last = reader] = true;
    return true;
  }

  /// In the place of the chain's last step, where all its operands exist.
  void emit(Chain chain) {
    std::vector<Stage>& place = replacements_[chain.last] = std::move(chain.before);
    const bool is_transposed = chain.axes != all_axes(chain.axes.rank());
    const size_t output = chain.stage.output = is_transposed ? next_value_++ : chain.last + 1;
    const Shape shape = chain.stage.layer.output;
    place.push_back(std::move(chain.stage));
    if (is_transposed) place.push_back(transposition(output, shape, chain.axes, chain.last + 1));
  }

  std::vector<Stage> needed_stages() {
    std::vector<bool> needed(next_value_);
    for (const Value& output : outputs_) needed[output.number] = true;
    std::vector<Stage> kept;
    for (auto place = replacements_.rbegin(); place != replacements_.rend(); ++place) {
      for (auto stage = place->rbegin(); stage != place->rend(); ++stage) {
        if (!needed[stage->output]) continue;
        for (const size_t input : stage->inputs) needed[input] = true;
        kept.push_back(std::move(*stage));
      }
    }
    std::reverse(kept.begin(), kept.end());
    return kept;
  }

  std::vector<Stage> stages_;
  Shape first_input_;
  const Values& outputs_;
  /// For each value; `kNoValue` stands for the caller.
  std::vector<std::vector<size_t>> readers_;
  std::vector<bool> absorbed_;
  std::vector<std::vector<Stage>> replacements_;
  size_t next_value_;
};

}  // namespace

std::vector<Stage> fuse(std::vector<Stage> stages, const Shape& first_input,
                        const Values& outputs) {
  return Fuser(std::move(stages), first_input, outputs).run();
}

}  // namespace transom::network
