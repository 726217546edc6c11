#include "dialects/call/torch_calls.hpp"

#include <cmath>

#include "dialects/call/composer.hpp"
#include "dialects/call/layer_builders.hpp"
#include "geometry/samples.hpp"
#include "runtime/integer_math.hpp"
#include "tensor/broadcast.hpp"
#include "transom/torch.hpp"

namespace transom::call {
namespace {

using Layers = std::vector<Layer>;

Layers dropout(const Bound& call, const Shapes& shapes) {
  layers::Dropout operation{.rate = torch::resolve_dropout({.p = call.real("p")}),
                            .training = !call.slot("training") || call.flag("training")};
  if (const std::optional<int> count = call.named_axes()) {
    const int rank = shapes.input.rank();
    if (*count == 1) first_spatial_axis(call, shapes.input);
    // One draw for each whole channel. dropout2d alone reads too few axes as a batch of signals.
    const int first = *count == 2 || rank == *count + 2 ? 2 : 1;
    operation.noise_shape = shapes.input;
    for (int axis = first; axis < rank; ++axis) operation.noise_shape[axis] = 1;
  }
  return {same_shape_layer(call, shapes.input, operation)};
}

Layers linear(const Bound& call, const Shapes& shapes) {
  const Layer layer =
      dense_layer(call, shapes.input, call.positive("out_features"), call.flag("bias"));
  const Shape& input = shapes.input;
  if (input.rank() > 2 && !call.is_none("in_features") && call.integer("in_features") != 0 &&
      call.integer("in_features") != input[input.rank() - 1]) {
    fail(
        "nn.Linear: it works on the last axis alone, and the input {} is still an image. Put "
        "nn.Flatten() or torch.flatten(x, 1) before it, which gives {} features",
        to_string(input), elements_between(input, 1, input.rank()));
  }
  check_width(call, "in_features", shapes.input[shapes.input.rank() - 1], shapes.input);
  return {with_torch_ranges(layer)};
}

void check_is_batch(const Bound& call, const Shape& input, bool may_be_features) {
  if (input.rank() == call.spatial_axes() + 2 || (may_be_features && input.rank() == 2)) return;
  constexpr std::array kRanks{"three", "four", "five"};
  fail("{}: the input must have {}{} axes, but it is {}", call.signature->name(),
       may_be_features ? "two or " : "", kRanks.at(call.spatial_axes() - 1), to_string(input));
}

Layers batch_norm(const Bound& call, const Shapes& shapes) {
  check_is_batch(call, shapes.input, call.signature->family == Family::features);
  check_width(call, "num_features", shapes.input[1], shapes.input);
  if (!call.flag("track_running_stats")) {
    call.refuse("track_running_stats", "True, as networks run on stored statistics");
  }
  const bool affine = call.flag("affine");
  layers::BatchNorm norm{1, call.real("eps")};
  if (!call.is_none("momentum")) norm.momentum = call.real("momentum");
  return {batch_norm_layer(call, shapes.input, norm, affine, affine && call.flag("bias"))};
}

Layers group_norm(const Bound& call, const Shapes& shapes) {
  const bool affine = call.flag("affine");
  const Layer layer =
      group_norm_layer(call, shapes.input, {1, call.positive("num_groups"), call.real("eps")},
                       affine, affine && call.flag("bias"));
  check_width(call, "num_channels", shapes.input[1], shapes.input);
  return {layer};
}

Layers instance_norm(const Bound& call, const Shapes& shapes) {
  const bool is_batch = first_spatial_axis(call, shapes.input) == 2;
  const Shape batch = is_batch ? shapes.input : with_batch_axis(shapes.input);
  if (call.flag("track_running_stats")) call.refuse("track_running_stats", "False");
  const bool affine = call.flag("affine");
  // Without weights, PyTorch only warns of another number of channels.
  if (affine) check_width(call, "num_features", batch[1], shapes.input);
  const Layer norm = group_norm_layer(call, batch, {1, batch[1], call.real("eps")}, affine,
                                      affine && call.flag("bias"));
  if (is_batch) return {norm};
  return {reshape_layer(call, shapes.input, batch), norm, reshape_layer(call, batch, shapes.input)};
}

Term layer_norm(const Bound& call, Composer& graph) {
  const Term x = graph.input(call);
  const std::vector<int64_t> sizes = integers_of(call, "normalized_shape");
  const int first = x.shape.rank() - static_cast<int>(sizes.size());
  if (first < 0 || !std::equal(sizes.begin(), sizes.end(), x.shape.begin() + first))
    call.refuse("normalized_shape",
                fmt::format("the last sizes of the input {}", to_string(x.shape)));
  const Shape all = all_axes(x.shape.rank());
  const bool affine = call.flag("elementwise_affine");
  return layer_norm(graph, x, Shape(std::span(all.begin() + first, all.end())), call.real("eps"),
                    affine, affine && call.flag("bias"));
}

Term response_norm(const Bound& call, Composer& graph) {
  const int64_t size = call.positive("size");
  return normalise_responses(graph, graph.input(call),
                             {.before = size / 2,
                              .after = (size - 1) / 2,
                              .bias = call.real("k"),
                              .alpha = call.real("alpha") / static_cast<double>(size),
                              .beta = call.real("beta")});
}

Term prelu(const Bound& call, Composer& graph) {
  const Term x = graph.input(call);
  const int64_t count = call.positive("num_parameters");
  if (count > 1) check_width(call, "num_parameters", x.shape.rank() > 1 ? x.shape[1] : 1, x.shape);
  const Term slopes = graph.weights({"weight", {count}, call.real("init"), call.real("init")});
  return graph.combine(
      Binary::prelu, x,
      count == 1 ? slopes : graph.reshape(slopes, along_axis(count, 1, x.shape.rank())));
}

Term pixel_shuffle(const Bound& call, Composer& graph) {
  const Term x = graph.input(call);
  const Shape& in = x.shape;
  const int64_t side = call.positive("upscale_factor");
  if (in.rank() != 4 || in[1] % checked_mul(side, side) != 0) {
    call.refuse("upscale_factor",
                fmt::format("a number whose square divides the channels of {}", to_string(in)));
  }
  const int64_t channels = in[1] / (side * side);
  const Term blocks = graph.reshape(x, {in[0], channels, side, side, in[2], in[3]});
  return graph.reshape(graph.transpose(blocks, {0, 1, 4, 2, 5, 3}),
                       {in[0], channels, checked_mul(in[2], side), checked_mul(in[3], side)});
}

Layers unflatten(const Bound& call, const Shapes& shapes) {
  const Shape& input = shapes.input;
  const int axis = axis_of(call, "dim", input);
  std::vector<int64_t> sizes(input.begin(), input.end());
  const Shape parts =
      reshaped(call, integers_of(call, call.signature->is_layer() ? "unflattened_size" : "sizes"),
               {input[axis]});
  sizes.insert(sizes.erase(sizes.begin() + axis), parts.begin(), parts.end());
  return {reshape_layer(call, input, Shape(std::span<const int64_t>(sizes)))};
}

Layers flatten(const Bound& call, const Shapes& shapes) {
  const int first = axis_of(call, "start_dim", shapes.input);
  const int last = axis_of(call, "end_dim", shapes.input);
  if (last < first) call.refuse("end_dim", "start_dim or a later axis");
  return {flatten_layer(call, shapes.input, first, last)};
}

Layers identity(const Bound& call, const Shapes& shapes) {
  return {reshape_layer(call, shapes.input, shapes.input)};
}

Layers padding(const Bound& call, const Shapes& shapes) {
  constexpr std::array<std::string_view, 4> kModes{"constant", "reflect", "replicate", "circular"};
  const auto* mode = std::find(kModes.begin(), kModes.end(), call.word("mode"));
  if (mode == kModes.end()) call.refuse("mode", "'constant', 'reflect', 'replicate' or 'circular'");
  std::vector<int64_t> sizes = integers_of(call, "pad");
  const size_t rank = shapes.input.rank();
  if (sizes.size() % 2 != 0 || sizes.size() > 2 * rank)
    call.refuse("pad", "a pair of numbers for each of the last axes");
  sizes.resize(2 * rank);
  layers::Padding result{.mode = static_cast<PadMode>(mode - kModes.begin()),
                         .value = call.is_none("value") ? 0 : call.real("value")};
  for (size_t axis = rank; axis-- > 0;) {
    result.before.push_back(sizes[2 * axis]);
    result.after.push_back(sizes[2 * axis + 1]);
  }
  return {padding_layer(call, "pad", shapes.input, result)};
}

constexpr Signature kSignatures[] = {
    {"F.dropout(input, p=0.5, training=True, inplace=False)", Family::any_shape, dropout},
    {"F.dropout[123]d(input, p=0.5, training=True, inplace=False)", Family::any_shape, dropout},
    {"F.pad(input, pad, mode='constant', value=None)", Family::any_shape, padding},
    {"F.pixel_shuffle(input, upscale_factor)", Family::image, nullptr, "", pixel_shuffle},
    {"F.local_response_norm(input, size, alpha=0.0001, beta=0.75, k=1.0)", Family::image, nullptr,
     "", response_norm},
    {"torch.flatten(input, start_dim=0, end_dim=-1)", Family::flatten, flatten},
    {"torch.unflatten(input, dim, sizes)", Family::features, unflatten},

    {"nn.Dropout(p=0.5, inplace=False)", Family::any_shape, dropout},
    {"nn.Dropout[123]d(p=0.5, inplace=False)", Family::any_shape, dropout},
    {"nn.Linear(in_features, out_features, bias=True, device=None, dtype=None)", Family::dense,
     linear, "LazyLinear"},
    {"nn.BatchNorm[23]d(num_features, eps=1e-05, momentum=0.1, affine=True, "
     "track_running_stats=True, "
     "device=None, dtype=None, bias=True)",
     Family::image, batch_norm, "LazyBatchNorm[23]d"},
    {"nn.BatchNorm1d(num_features, eps=1e-05, momentum=0.1, affine=True, track_running_stats=True, "
     "device=None, dtype=None, bias=True)",
     Family::features, batch_norm, "LazyBatchNorm1d"},
    {"nn.GroupNorm(num_groups, num_channels, eps=1e-05, affine=True, device=None, dtype=None, "
     "bias=True)",
     Family::features, group_norm},
    {"nn.InstanceNorm[123]d(num_features, eps=1e-05, momentum=0.1, affine=False, "
     "track_running_stats=False, device=None, dtype=None, bias=True)",
     Family::image, instance_norm},
    {"nn.LayerNorm(normalized_shape, eps=1e-05, elementwise_affine=True, bias=True, device=None, "
     "dtype=None)",
     Family::features, nullptr, "", layer_norm},
    {"nn.LocalResponseNorm(size, alpha=0.0001, beta=0.75, k=1.0)", Family::image, nullptr, "",
     response_norm},
    {"nn.PReLU(num_parameters=1, init=0.25, device=None, dtype=None)", Family::any_shape, nullptr,
     "", prelu},
    {"nn.PixelShuffle(upscale_factor)", Family::image, nullptr, "", pixel_shuffle},
    {"nn.Unflatten(dim, unflattened_size)", Family::features, unflatten},
    {"nn.Flatten(start_dim=1, end_dim=-1)", Family::flatten, flatten},
    {"nn.Identity()", Family::any_shape, identity},
};

}  // namespace

Layer with_torch_ranges(Layer layer) {
  const Shape weights = layer.parameters[0].shape;
  const int64_t fan_in = weights.elements() / weights[0];
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  for (Parameter& parameter : layer.parameters) {
    parameter.low = -bound;
    parameter.high = bound;
  }
  return layer;
}

void check_width(const Bound& call, std::string_view name, int64_t actual, const Shape& input) {
  if (call.is_none(name) || call.integer(name) == actual) return;
  if (call.integer(name) == 0 && call.syntax.name.starts_with("nn.Lazy")) return;
  call.refuse(name, fmt::format("{} for the input {}", actual, to_string(input)));
}

std::span<const Signature> torch_signatures() {
  return kSignatures;
}

}  // namespace transom::call
