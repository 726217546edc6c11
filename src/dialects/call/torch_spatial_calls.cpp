// PyTorch's calls that work along the spatial axes: windows, padding and resizing.

#include "dialects/call/layer_builders.hpp"
#include "dialects/call/torch_calls.hpp"
#include "runtime/fail.hpp"
#include "transom/torch.hpp"

namespace transom::call {
namespace {

using Layers = std::vector<Layer>;

Shape convolution_weights(const Bound& call, const Shapes& shapes) {
  if (!call.signature->is_layer()) return required_weights(call, shapes);
  first_spatial_axis(call, shapes.input);
  const int64_t inputs = channels_of(call, shapes.input);
  check_width(call, "in_channels", inputs, shapes.input);
  const int64_t outputs = call.positive("out_channels");
  const int64_t groups = call.positive("groups");
  if (inputs % groups != 0 || outputs % groups != 0) {
    call.refuse("groups", fmt::format("a divisor of in_channels, {}, and of out_channels, {}",
                                      inputs, outputs));
  }
  Shape weights = call.signature->family == Family::transposed ? Shape{inputs, outputs / groups}
                                                               : Shape{outputs, inputs / groups};
  for (const int64_t size : call.positive_sizes("kernel_size")) weights.push_back(size);
  return weights;
}

Layers convolution_of(const Bound& call, const Convolution& resolved, SizeRule rule) {
  if (call.signature->is_layer()) {
    return {with_torch_ranges(convolution_layer(resolved, rule, call.flag("bias")))};
  }
  if (!call.is_none("bias") && call.value("bias").kind != Value::Kind::expression) {
    call.refuse("bias", "a tensor's name or None");
  }
  return {convolution_layer(resolved, rule, !call.is_none("bias"))};
}

Layers convolution(const Bound& call, const Shapes& shapes) {
  torch::ConvOptions options{.stride = call.ints("stride"),
                             .dilation = call.ints("dilation"),
                             .groups = call.integer("groups")};
  const Value& padding = call.value("padding");
  const bool named =
      padding.kind == Value::Kind::string || padding.text == "same" || padding.text == "valid";
  options.padding = named ? torch::Padding(call.word("padding")) : call.ints("padding");
  if (call.slot("padding_mode")) options.padding_mode = call.word("padding_mode");
  const Convolution resolved = torch::resolve_conv(call.spatial_axes(), shapes.input,
                                                   convolution_weights(call, shapes), options);
  const bool same = named && (call.word("padding")[0] | ' ') == 's';
  return convolution_of(call, resolved, same ? SizeRule::same : SizeRule::floor);
}

/// `output_size` in the call of a layer, where the batch size is often a name.
Ints output_size_of(const Bound& call, const Shapes& shapes) {
  return call.ints("output_size", shapes.input[0]);
}

Layers transposed(const Bound& call, const Shapes& shapes) {
  if (call.slot("padding_mode") && call.word("padding_mode") != "zeros") {
    call.refuse("padding_mode", "'zeros'");
  }
  const Convolution resolved = torch::resolve_conv_transpose(
      call.spatial_axes(), shapes.input, convolution_weights(call, shapes),
      {.stride = call.ints("stride"),
       .padding = call.ints("padding"),
       .output_padding = call.ints("output_padding"),
       .groups = call.integer("groups"),
       .dilation = call.ints("dilation"),
       .output_size = output_size_of(call, shapes)});
  return convolution_of(call, resolved, SizeRule::floor);
}

Layers pooling_of(const Bound& call, const Pooling& resolved) {
  const auto is_set = [&](std::string_view name) { return call.slot(name) && call.flag(name); };
  Layer layer = pooling_layer(resolved, is_set("ceil_mode") ? SizeRule::ceil : SizeRule::floor);
  if (is_set("return_indices") || call.syntax.name.ends_with("_with_indices")) {
    layer.index_type = DType::int64;
  }
  return {layer};
}

Layers max_pooling(const Bound& call, const Shapes& shapes) {
  return pooling_of(call, torch::resolve_max_pool(call.spatial_axes(), shapes.input,
                                                  {.kernel_size = call.ints("kernel_size"),
                                                   .stride = call.ints("stride"),
                                                   .padding = call.ints("padding"),
                                                   .dilation = call.ints("dilation"),
                                                   .ceil_mode = call.flag("ceil_mode")}));
}

Layers average_pooling(const Bound& call, const Shapes& shapes) {
  torch::AvgPoolOptions options{.kernel_size = call.ints("kernel_size"),
                                .stride = call.ints("stride"),
                                .padding = call.ints("padding"),
                                .ceil_mode = call.flag("ceil_mode"),
                                .count_include_pad = call.flag("count_include_pad")};
  if (!call.is_none("divisor_override"))
    options.divisor_override = call.integer("divisor_override");
  return pooling_of(call, torch::resolve_avg_pool(call.spatial_axes(), shapes.input, options));
}

template <Pooling (*Resolve)(int, const Shape&, const torch::AdaptivePoolOptions&)>
Layers adaptive_pooling(const Bound& call, const Shapes& shapes) {
  const int count = call.spatial_axes();
  constexpr std::array kWanted{"one size", "one size, or two that may be None",
                               "one size, or three that may be None"};
  const auto size = [&](const Value& item) -> std::optional<int64_t> {
    if (item.kind == Value::Kind::integer) return item.integer;
    if (item.kind != Value::Kind::none) call.refuse("output_size", kWanted.at(count - 1));
    return std::nullopt;
  };
  const Value& given = call.value("output_size");
  torch::OutputSize sizes;
  sizes.count = count;
  for (int i = 0; i < count; ++i)
    sizes.sizes[i] = size(std::ssize(given.items) == count ? given.items[i] : given);
  return pooling_of(call, Resolve(count, shapes.input, {sizes}));
}

Layers unpooling(const Bound& call, const Shapes& shapes) {
  const Pooling undone = torch::resolve_max_unpool(call.spatial_axes(), shapes.input,
                                                   {.kernel_size = call.ints("kernel_size"),
                                                    .stride = call.ints("stride"),
                                                    .padding = call.ints("padding"),
                                                    .output_size = output_size_of(call, shapes)});
  return {{layers::Unpooling{undone}, Layout::nchw, shapes.input, undone.input_shape()}};
}

template <PadMode kMode>
Layers spatial_padding(const Bound& call, const Shapes& shapes) {
  const int count = call.spatial_axes();
  const Ints sizes = call.ints("padding");
  if (sizes.size() != 1 && sizes.size() != 2 * count) {
    constexpr std::array kSides{"left, right", "left, right, top, bottom",
                                "left, right, top, bottom, front, back"};
    call.refuse("padding", fmt::format("one number or ({})", kSides.at(count - 1)));
  }
  Shape sides;
  for (int axis = count; axis-- > 0;) {
    for (const int end : {0, 1}) sides.push_back(sizes[(2 * axis + end) % sizes.size()]);
  }
  return {spatial_padding_layer(call, shapes.input, sides, kMode,
                                call.slot("value") ? call.real("value") : 0)};
}

layers::Resize resizing_of(const Bound& call) {
  using layers::Resize;
  if (call.slot("antialias") && call.flag("antialias")) call.refuse("antialias", "False");
  const std::string mode = call.word("mode");
  if (is_among(mode, "linear bilinear trilinear")) {
    const bool aligns =
        call.is_none("align_corners") ? !call.slot("align_corners") : call.flag("align_corners");
    return {.filter = Resize::Filter::linear,
            .coordinates =
                aligns ? Resize::Coordinates::align_corners : Resize::Coordinates::half_pixel};
  }
  if (mode != "nearest" && mode != "nearest-exact")
    call.refuse("mode", "'nearest', 'nearest-exact', 'linear', 'bilinear' or 'trilinear'");
  if (!call.is_none("align_corners") && !call.lenient) {
    call.refuse("align_corners", "None with the mode 'nearest'");
  }
  return mode == "nearest" ? Resize{}
                           : Resize{.coordinates = Resize::Coordinates::tf_half_pixel_for_nn};
}

Layers upsampling(const Bound& call, const Shapes& shapes) {
  const layers::Resize method = resizing_of(call);
  const Shape& input = shapes.input;
  const int count = call.spatial_axes(input);
  if (call.is_none("size") == call.is_none("scale_factor") || input.rank() != count + 2) {
    constexpr std::array kRanks{"three", "four", "five"};
    fail("{} takes either size or scale_factor, and an input with {} axes", call.signature->name(),
         call.named_axes() ? kRanks.at(count - 1) : "three to five");
  }
  if (!call.is_none("size"))
    return {resizing_layer(call, input, method, call.positive_sizes("size", count))};
  const std::vector<Value>& factors = call.value("scale_factor").items;
  std::vector<double> scales(count);
  for (int i = 0; i < count; ++i)
    scales[i] = (std::ssize(factors) == count ? call.with("scale_factor", factors[i]) : call)
                    .real("scale_factor");
  const Layer scaled = resizing_layer(call, input, method, scales);
  if (call.is_none("recompute_scale_factor") || !call.flag("recompute_scale_factor"))
    return {scaled};
  return {resizing_layer(call, input, method, spatial_sizes(call, scaled.output))};
}

constexpr Signature kSignatures[] = {
    {"F.conv[123]d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1)",
     Family::convolution, convolution},
    {"F.conv_transpose[123]d(input, weight, bias=None, stride=1, padding=0, output_padding=0, "
     "groups=1, dilation=1)",
     Family::transposed, transposed},
    {"F.max_pool[123]d(input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, "
     "return_indices=False)",
     Family::max_pooling, max_pooling, "max_pool[123]d_with_indices"},
    {"F.avg_pool1d(input, kernel_size, stride=None, padding=0, ceil_mode=False, "
     "count_include_pad=True)",
     Family::average_pooling, average_pooling},
    {"F.avg_pool[23]d(input, kernel_size, stride=None, padding=0, ceil_mode=False, "
     "count_include_pad=True, divisor_override=None)",
     Family::average_pooling, average_pooling},
    {"F.adaptive_max_pool[123]d(input, output_size, return_indices=False)", Family::max_pooling,
     adaptive_pooling<torch::resolve_adaptive_max_pool>, "adaptive_max_pool[123]d_with_indices"},
    {"F.adaptive_avg_pool[123]d(input, output_size)", Family::average_pooling,
     adaptive_pooling<torch::resolve_adaptive_avg_pool>},
    {"F.max_unpool[123]d(input, indices, kernel_size, stride=None, padding=0, output_size=None)",
     Family::image, unpooling},
    {"F.interpolate(input, size=None, scale_factor=None, mode='nearest', align_corners=None, "
     "recompute_scale_factor=None, antialias=False)",
     Family::image, upsampling, "upsample", nullptr, /*follows_rank=*/true},

    // `output_size` belongs to the call of a layer: `nn.MaxUnpool2d(2)(x, i, output_size=(5, 5))`.
    {"nn.Conv[123]d(in_channels, out_channels, kernel_size, stride=1, padding=0, dilation=1, "
     "groups=1, bias=True, padding_mode='zeros', device=None, dtype=None)",
     Family::convolution, convolution, "LazyConv[123]d"},
    {"nn.ConvTranspose[123]d(in_channels, out_channels, kernel_size, stride=1, padding=0, "
     "output_padding=0, groups=1, bias=True, dilation=1, padding_mode='zeros', device=None, "
     "dtype=None, output_size=None)",
     Family::transposed, transposed, "LazyConvTranspose[123]d"},
    {"nn.MaxPool[123]d(kernel_size, stride=None, padding=0, dilation=1, return_indices=False, "
     "ceil_mode=False)",
     Family::max_pooling, max_pooling},
    {"nn.AvgPool1d(kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True)",
     Family::average_pooling, average_pooling},
    {"nn.AvgPool[23]d(kernel_size, stride=None, padding=0, ceil_mode=False, "
     "count_include_pad=True, divisor_override=None)",
     Family::average_pooling, average_pooling},
    {"nn.AdaptiveMaxPool[123]d(output_size, return_indices=False)", Family::max_pooling,
     adaptive_pooling<torch::resolve_adaptive_max_pool>},
    {"nn.AdaptiveAvgPool[123]d(output_size)", Family::average_pooling,
     adaptive_pooling<torch::resolve_adaptive_avg_pool>},
    {"nn.MaxUnpool[123]d(kernel_size, stride=None, padding=0, output_size=None)", Family::image,
     unpooling},
    {"nn.ZeroPad[123]d(padding)", Family::image, spatial_padding<PadMode::zeros>},
    {"nn.ConstantPad[123]d(padding, value)", Family::image, spatial_padding<PadMode::zeros>},
    {"nn.ReflectionPad[123]d(padding)", Family::image, spatial_padding<PadMode::reflect>},
    {"nn.ReplicationPad[123]d(padding)", Family::image, spatial_padding<PadMode::replicate>},
    {"nn.CircularPad[123]d(padding)", Family::image, spatial_padding<PadMode::circular>},
    // It always aligns the corners. `print(model)` shows a mode that its constructor does not take.
    {"nn.UpsamplingBilinear2d(size=None, scale_factor=None, mode='bilinear')", Family::image,
     upsampling},
    {"nn.Upsample(size=None, scale_factor=None, mode='nearest', align_corners=None, "
     "recompute_scale_factor=None)",
     Family::image, upsampling, "UpsamplingNearest2d", nullptr, /*follows_rank=*/true},
};

}  // namespace

std::span<const Signature> torch_spatial_signatures() {
  return kSignatures;
}

}  // namespace transom::call
