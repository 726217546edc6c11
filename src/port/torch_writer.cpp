// A model gets `torch.nn`'s layers for whatever has weights or depends on training, and functions
// for the rest. A call gets functions alone, which take its weights as they are.

#include "port/torch_writer.hpp"

#include <fmt/ranges.h>

#include <cmath>

#include "dialects/call/syntax.hpp"
#include "io/strings.hpp"
#include "port/windows.hpp"
#include "runtime/fail.hpp"
#include "tensor/strides.hpp"

namespace transom::porting {
namespace {

// Python's keywords, and what a `torch.nn.Module` has already.
constexpr std::string_view kReserved =
    "and as assert async await break class continue def del elif else except finally for from "
    "global if import in is lambda nonlocal not or pass raise return try while with yield "
    "add_module apply bfloat16 buffers call_super_init children compile cpu cuda double "
    "dump_patches eval extra_repr float forward get_buffer get_extra_state get_parameter "
    "get_submodule half ipu load_state_dict modules mtia named_buffers named_children "
    "named_modules named_parameters parameters set_extra_state set_submodule share_memory "
    "state_dict to to_empty train training type xpu zero_grad";

/// Has one call operator for each kind of operation.
class TorchWriter : TorchLayers {
 public:
  explicit TorchWriter(Script& script) : TorchLayers(script) {
    script.is_reserved = [](std::string_view name) {
      return name.starts_with("register_") || call::is_among(name, kReserved);
    };
    script.spell_constant = [this](const graph::Value& value) { return constant(value); };
  }

  template <class Op>
  void operator()(const Op& /*op*/) {
    script_.refuse("PyTorch");
  }

  void operator()(const Convolution& op) { write_in_torch(op, script_); }
  void operator()(const Pooling& op) { write_in_torch(op, script_); }
  void operator()(const layers::Unpooling& op) { write_in_torch(op, script_); }

  void operator()(const layers::Dropout& dropout) {
    const std::string rate = number(dropout.rate);
    const Shape& noise = dropout.noise_shape;
    const Shape& shape = node().input().shape;
    if (source_.is_call) {
      const char* training = dropout.training ? "" : ", training=False";
      if (noise.rank() == 0) return script_.apply("F.dropout($, {}{})", dropout.rate, training);
      script_.every_size = false;
      return script_.apply("$ * F.dropout($.new_ones({}), {}{})", list(noise), dropout.rate,
                           training);
    }
    const bool drops_channels = has_spatial_axes(shape.rank()) &&
                                noise == order_axes({.batch = shape[0], .channels = shape[1]},
                                                    Layout::nchw, shape.rank() - 2);
    const std::string layer =
        module("dropout",
               fmt::format("nn.Dropout{}({})",
                           drops_channels ? fmt::format("{}d", shape.rank() - 2) : "", rate),
               {});
    if (noise.rank() == 0 || drops_channels) return script_.wrap(layer + "($)");
    std::vector<std::string> sizes(noise.rank());
    for (int axis = 0; axis < noise.rank(); ++axis)
      sizes[axis] = noise[axis] == shape[axis] ? fmt::format("$.shape[{}]", axis) : "1";
    script_.apply("$ * {}($.new_ones({}))", layer, strings::join(sizes));
  }

  void operator()(const layers::Dense& dense) {
    const bool by_output = dense.weight_layout == WeightLayout::oihw;
    if (source_.is_call)
      return script_.apply("F.linear($, {}{})", by_output ? "w" : "torch.as_tensor(w).T", bias());
    if (!script_.has_stored_weights() || data(kWeight).rank() != 2) {
      const std::vector<ValueId>& inputs = node().node.inputs;
      return script_.apply("$ @ {}{}{}", script_.tensor(inputs[kWeight]), by_output ? ".mT" : "",
                           node().has(kBias) ? " + " + script_.tensor(inputs[kBias]) : "");
    }
    const Tensor weights = by_output ? data(kWeight) : data(kWeight).permute({1, 0});
    const std::string definition =
        fmt::format("nn.Linear({}, {}{})", weights.shape()[1], weights.shape()[0], bias_argument());
    script_.apply("{}($)", module("fc", definition, with_bias(weights)));
  }

  void operator()(const layers::BatchNorm& norm) {
    if (source_.is_call) {
      return script_.apply("F.batch_norm($, mean, variance, {}{}, eps={})", scale(), bias(),
                           norm.epsilon);
    }
    const Shape& shape = node().input().shape;
    const std::string momentum = norm.momentum ? number(rounded_momentum(*norm.momentum)) : "None";
    normalise("bn",
              fmt::format("nn.BatchNorm{}d({}{}{}", std::max(shape.rank() - 2, 1), shape[1],
                          epsilon_argument(norm.epsilon),
                          momentum == "0.1" ? "" : ", momentum=" + momentum),
              "affine", {{".running_mean", data(kBias + 1)}, {".running_var", data(kBias + 2)}});
  }

  void operator()(const layers::GroupNorm& norm) {
    if (source_.is_call) {
      return script_.apply("F.group_norm($, {}, {}{}, eps={})", norm.groups, scale(), bias(),
                           norm.epsilon);
    }
    normalise("norm",
              fmt::format("nn.GroupNorm({}, {}{}", norm.groups, node().input().shape[1],
                          epsilon_argument(norm.epsilon)),
              "affine", {});
  }

  void operator()(const graph::LayerNorm& norm) {
    const Shape sizes = from_axis(node().input().shape, static_cast<int>(norm.axes[0]));
    normalise("norm",
              fmt::format("nn.LayerNorm({}{}",
                          sizes.rank() == 1 ? std::to_string(sizes[0]) : tuple(sizes),
                          epsilon_argument(norm.epsilon)),
              "elementwise_affine", {});
  }

  void operator()(const layers::Activation& activation) {
    script_.wrap(spell(activation, PortTarget::torch));
  }

  void operator()(const layers::Softmax& softmax) {
    script_.wrap(
        fmt::format("F.{}softmax($, dim={})", softmax.logarithm ? "log_" : "", softmax.axis));
  }

  void operator()(const layers::Reshape& reshape) {
    const Shape& input = node().input().shape;
    Shape shape = reshape.shape;
    if (input.rank() > 2 && shape.rank() == 2 && input[0] == shape[0])
      return script_.apply("$.flatten(1)");
    if (source_.is_call) script_.every_size = false;
    if (!source_.is_call && shape.rank() > 0) shape[0] = -1;
    script_.apply("$.reshape({})", list(shape));
  }

  void operator()(const layers::Padding& padding) {
    const int rank = padding.before.rank();
    std::vector<std::string> amounts;
    for (int axis = rank - 1; axis >= 0; --axis)
      amounts.push_back(fmt::format("{}, {}", padding.before[axis], padding.after[axis]));
    // With copies, it takes a pair for each spatial axis.
    while (std::ssize(amounts) > std::max(rank - 2, 1) && amounts.back() == "0, 0")
      amounts.pop_back();
    if (padding.mode != PadMode::zeros && std::ssize(amounts) > std::min(rank - 1, kMaxSpatialAxes))
      fail("PyTorch pads with copies only along the spatial axes");
    const bool has_value = padding.mode == PadMode::zeros && padding.value != 0;
    script_.apply(
        "F.pad($, ({}){})", strings::join(amounts),
        has_value ? ", value=" + number(padding.value) : mode_argument("mode", padding.mode));
  }

  void operator()(const layers::Resize& resize) {
    using Coordinates = layers::Resize::Coordinates;
    constexpr auto kLinear = layers::Resize::Filter::linear;
    constexpr auto kCubic = layers::Resize::Filter::cubic;
    std::vector<layers::Resize> choices{
        {},
        {.coordinates = Coordinates::tf_half_pixel_for_nn},
        {.filter = kLinear, .coordinates = Coordinates::half_pixel},
        {.filter = kLinear, .coordinates = Coordinates::align_corners},
        {.filter = kLinear,
         .coordinates = Coordinates::half_pixel,
         .antialias = true,
         .exclude_outside = true},
        {.filter = kCubic, .coordinates = Coordinates::half_pixel},
        {.filter = kCubic, .coordinates = Coordinates::align_corners}};
    constexpr std::array kArguments{"",
                                    R"(, mode="nearest-exact")",
                                    R"(, mode="{}linear")",
                                    R"(, mode="{}linear", align_corners=True)",
                                    R"(, mode="bilinear", antialias=True)",
                                    R"(, mode="bicubic")",
                                    R"(, mode="bicubic", align_corners=True)"};
    const Shape& input = node().input().shape;
    const auto& axes = resize.axes;
    // The last three are for images alone.
    if (axes.size() != 2) choices.resize(choices.size() - 3);
    constexpr std::array kPrefixes{"", "bi", "tri"};
    Shape sizes;
    std::vector<double> scales;
    for (const auto& axis : axes) {
      sizes.push_back(axis.outputs);
      scales.push_back(axis.scale);
    }
    // A model's scale that is no round number has been worked out from a size.
    const auto is_round = [](double scale) { return scale * 8 == std::floor(scale * 8); };
    const bool names_size =
        source_.is_call ? !source_.grows : !std::all_of(scales.begin(), scales.end(), is_round);
    for (const bool by_size : {names_size, !names_size}) {
      const std::optional<size_t> choice = choose_sampling(resize, input, choices, by_size);
      const auto reaches = [&](const auto& axis) {
        return std::floor(static_cast<double>(input[axis.axis]) * axis.scale) == axis.outputs;
      };
      if (!choice || !(by_size || std::all_of(axes.begin(), axes.end(), reaches))) continue;
      if (by_size != names_size) script_.every_size = false;
      return script_.apply(
          "F.interpolate($, {}{})",
          by_size ? "size=" + compact(sizes)
                  : fmt::format(
                        fmt::runtime(axes.size() == 1 ? "scale_factor={}" : "scale_factor=({})"),
                        fmt::join(scales, ", ")),
          fmt::format(fmt::runtime(kArguments[*choice]), kPrefixes.at(axes.size() - 1)));
    }
    if (source_.is_call) script_.refuse("PyTorch");
    script_.every_size = false;
    for (size_t i = 0; i < axes.size(); ++i) {
      const Resampling step = resampling(resize, i, input, Layout::nchw);
      script_.apply(R"(torch.einsum("{}", $, {}))", step.equation,
                    constant({.name = step.name, .data = step.matrix}));
    }
  }

  void operator()(const graph::Arithmetic& arithmetic) {
    const Shape& shape = node().input().shape;
    const Tensor slopes = data(1);
    if (arithmetic.kind == Binary::prelu && slopes.defined() && shape == node().output().shape &&
        (slopes.elements() == 1 ||
         (shape.rank() > 1 && slopes.elements() == shape[1] && slopes.rank() >= shape.rank() - 1 &&
          slopes.shape()[slopes.rank() - shape.rank() + 1] == shape[1]))) {
      return script_.wrap(module("prelu", fmt::format("nn.PReLU({})", slopes.elements()),
                                 {{".weight", slopes.reshape({-1})}}) +
                          "($)");
    }
    script_.apply("{}", spell(arithmetic.kind, script_, "torch"));
  }

  void operator()(const graph::Transpose& transpose) {
    script_.apply("$.permute{}", tuple(transpose.axes));
  }

  void operator()(const graph::Concat& concat) {
    script_.apply("torch.cat([{}], dim={})", script_.all_tensors(), concat.axis);
  }

  void operator()(graph::Slice slice) {
    // PyTorch takes no negative step.
    const Shape& input = node().input().shape;
    for (int axis = 0; axis < input.rank(); ++axis) {
      if (slice.step[axis] > 0) continue;
      script_.apply("$.flip({})", axis);
      slice.start[axis] = input[axis] - 1 - slice.start[axis];
      slice.step[axis] = -slice.step[axis];
    }
    if (slice.shape != input) script_.apply("{}", spell(slice, input));
  }

  void operator()(const graph::Gather& gather) {
    std::vector<std::string> indices(gather.axis, ":");
    indices.push_back(fmt::format("[{}]", fmt::join(*gather.sources, ", ")));
    script_.apply("$[{}]", strings::join(indices));
  }

  void operator()(const graph::Broadcast& broadcast) {
    const Shape& input = node().input().shape;
    Shape sizes = broadcast.shape;
    for (int i = 1; i <= input.rank(); ++i) {
      if (input[input.rank() - i] == sizes[sizes.rank() - i]) sizes[sizes.rank() - i] = -1;
    }
    script_.apply("$.expand{}", tuple(sizes));
  }

  void operator()(const graph::Reduce& reduce) {
    const int rank = node().input().shape.rank();
    if (reduce.kind == Reduction::mean && has_spatial_axes(rank) &&
        reduce.axes == spatial_indices(rank, Layout::nchw))
      return script_.apply("F.adaptive_avg_pool{}d($, 1)", rank - 2);
    if (reduce.kind == Reduction::product) {
      for (const int64_t axis : reduce.axes) script_.apply("$.prod({}, keepdim=True)", axis);
      return;
    }
    constexpr std::array kMethods{"sum", "mean", "amax", "amin", "", "square().sum"};
    script_.apply("$.{}({}, keepdim=True)", kMethods.at(static_cast<size_t>(reduce.kind)),
                  reduce.axes.rank() == 1 ? std::to_string(reduce.axes[0]) : tuple(reduce.axes));
  }

  void operator()(const graph::ArgExtreme& extreme) {
    if (extreme.ranking.prefers_later) fail("PyTorch takes the first of equal elements");
    script_.apply("$.arg{}({}, keepdim=True)", extreme.ranking.smallest ? "min" : "max",
                  extreme.axis);
  }

  void operator()(const graph::Copy& copy) { script_.apply("$.to(torch.{})", name_of(copy.dtype)); }

 private:
  /// For a call.
  const char* scale() const { return node().has(kWeight) ? "w" : "None"; }

  static std::string epsilon_argument(double epsilon) {
    return number(epsilon) == "1e-05" ? "" : ", eps=" + number(epsilon);
  }

  std::string constant(const graph::Value& value) {
    const std::string zeros = fmt::format("torch.zeros({})", tuple(value.data.shape()));
    const auto [name, is_new] =
        script_.name_layer("constant", value.name, zeros, {{"", value.data}});
    if (is_new) {
      script_.members.push_back(
          value.role == graph::Role::parameter
              ? fmt::format("self.{} = nn.Parameter({})", name, zeros)
              : fmt::format(R"(self.register_buffer("{}", {}))", name, zeros));
    }
    return "self." + name;
  }

  /// `start` is the layer's definition up to the argument `affine`.
  void normalise(std::string_view kind, const std::string& start, std::string_view affine,
                 Tensors tensors) {
    if (!script_.has_stored_weights()) fail("a norm whose weights are computed cannot be ported");
    const bool scales = node().has(kWeight);
    const bool shifts = node().has(kBias);
    if (scales) tensors[".weight"] = data(kWeight);
    if (shifts) tensors[".bias"] = data(kBias);
    const std::string definition =
        start + (scales || shifts ? ")" : fmt::format(", {}=False)", affine));
    script_.wrap(module(kind, definition, tensors,
                        scales == shifts ? ""
                        : scales         ? "bias"
                                         : "weight") +
                 "($)");
  }
};

}  // namespace

Script write_torch(const Source& source) {
  Script script(source);
  script.write_nodes(TorchWriter(script));
  return script;
}

}  // namespace transom::porting
