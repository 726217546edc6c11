#include "dialects/call/signature.hpp"
#include "explain/study.hpp"
#include "geometry/samples.hpp"
#include "runtime/fail.hpp"
#include "transom/one_shot.hpp"

namespace transom::explaining {
namespace {

// A plan packs its weights, and may hold a table for a row. These bounds keep that under a second
// and are beyond any layer in use.
constexpr int64_t kMostPlannedWeights = int64_t{1} << 26;
constexpr int64_t kLongestPlannedAxis = int64_t{1} << 20;

Operand reshaped(const Operand& operand, const Shape& shape) {
  return operand.values.defined() ? Operand(operand.values.reshape(shape)) : Operand(shape);
}

void find_algorithm(CallStudy& study, const Convolution& convolution) {
  const Shape shape = convolution.weight_shape();
  for (const WindowAxis& axis : *study.axes) {
    if (std::max(axis.end_cell() - axis.first_cell(), axis.outputs()) > kLongestPlannedAxis) return;
  }
  if (shape.elements() > kMostPlannedWeights) return;
  const Tensor& input = study.input.values;
  const Tensor& given = study.options.weights.values;
  const bool wide = (input.defined() && input.dtype() == DType::float64);
  const Tensor weights = given.defined() ? given : Tensor::zeros(shape);
  const ConvPlan plan(convolution, wide ? weights.to(DType::float64) : weights, {},
                      {.memory_order = input.defined() ? memory_order_of(input, convolution.layout,
                                                                         study.spatial_axes())
                                                       : convolution.layout,
                       .exact = study.options.exact});
  study.algorithm = plan.algorithm();
  study.reason = plan.reason();
}

void check_cell(const CallStudy& study, const OutputCell& cell) {
  const Layer& layer = study.layer();
  if (!study.axes && !(layer.as<layers::Dropout>() && study.is_batch())) {
    fail("{} has no window for --at to mark", study.call.name());
  }
  const ImageAxes size = name_axes(layer.output, layer.layout, study.spatial_axes());
  const auto inside = [](int64_t index, int64_t count) { return index >= 0 && index < count; };
  if (!inside(cell.plane, size.depth) || !inside(cell.row, size.height) ||
      !inside(cell.column, size.width) || !inside(cell.channel.value_or(0), size.channels) ||
      size.batch == 0) {
    const Shape sizes = size.spatial(study.spatial_axes());
    std::vector<std::string> ranges;
    ranges.reserve(sizes.rank() + 1);
    for (int i = 0; i < sizes.rank(); ++i)
      ranges.push_back(fmt::format("{}s {}0 to {}", cell_name(i, sizes.rank()),
                                   i == 0 ? "are " : "", sizes[i] - 1));
    ranges.push_back(fmt::format("channels 0 to {}", size.channels - 1));
    fail("--at is outside the output {}: {}", to_string(layer.output), in_words(ranges));
  }
}

}  // namespace

int CallStudy::spatial_axes() const {
  return call.bound().spatial_axes(input.shape);
}

bool CallStudy::is_surveyed() const {
  return std::all_of(surveys.begin(), surveys.end(),
                     [](const auto& found) { return found.has_value(); });
}

std::string CallStudy::operation() const {
  if (const auto* convolution = layer().as<Convolution>()) {
    const ConvGeometry& geometry = convolution->geometry;
    if (convolution->transposed) return "transposed convolution";
    const bool depthwise = geometry.groups > 1 && geometry.groups == geometry.in_channels;
    return depthwise ? "depthwise convolution" : "convolution";
  }
  if (const auto* pooling = layer().as<Pooling>()) {
    return fmt::format("{}{} pooling", pooling->geometry.adaptive ? "adaptive " : "",
                       pooling->kind == Pooling::Kind::max ? "max" : "average");
  }
  if (layer().as<layers::Unpooling>()) return "max unpooling";
  if (layer().as<layers::Dropout>()) return "dropout";
  if (layer().as<layers::Dense>()) return "dense layer";
  if (layer().as<layers::BatchNorm>()) return "batch normalisation";
  if (layer().as<layers::GroupNorm>()) return "group normalisation";
  if (layer().as<layers::Reshape>()) return "reshaping";
  if (const auto* padding = layer().as<layers::Padding>())
    return padding->mode == PadMode::zeros && padding->value == 0 ? "zero padding" : "padding";
  const auto* resize = layer().as<layers::Resize>();
  if (resize == nullptr) return "activation";
  constexpr std::array kNames{"linear resizing", "bilinear resizing", "trilinear resizing"};
  return resize->filter == layers::Resize::Filter::nearest ? "nearest upsampling"
                                                           : kNames.at(resize->axes.size() - 1);
}

std::set<int64_t> CallStudy::divisors() const {
  const Pooling& pooling = *layer().as<Pooling>();
  if (pooling.divisor == Divisor::fixed) return {pooling.fixed_divisor};
  if (!is_surveyed()) return {};
  std::set<int64_t> products{1};
  for (const std::optional<Survey>& along : surveys) {
    for (const int64_t product : std::exchange(products, {})) {
      for (const int64_t share : along->divisors) products.insert(product * share);
    }
  }
  return products;
}

bool CallStudy::is_uneven() const {
  for (const WindowAxis& axis : *axes) {
    const SizeRange inputs = overlap(axis.geometry);
    if (axis.inputs() > 1 && inputs.smallest != inputs.largest) return true;
  }
  return false;
}

Operand first_image(const Operand& operand) {
  if (operand.values.defined()) return operand.values.slice(0, 0, 1);
  Shape shape = operand.shape;
  shape[0] = 1;
  return shape;
}

Operand as_sample(const Operand& operand, Layout layout, int spatial_axes) {
  return reshaped(operand, as_batch(operand.shape, layout, spatial_axes));
}

std::string nearest_text(const Call& call, const Shape& input, const Shape& weights) {
  const std::vector<std::string> nearest = call.nearest_working(input, weights);
  return nearest.empty() ? "" : "\n\nThe nearest that work:\n  " + strings::join(nearest, "\n  ");
}

std::vector<Layer> resolve_or_advise(const Call& call, const Shape& input, const Shape& weights) {
  try {
    return call.resolve(input, weights);
  } catch (const Error& error) {
    fail("{}{}", error.what(), nearest_text(call, input, weights));
  }
}

CallStudy study_call(const Call& call, const Operand& input, const ExplainOptions& options) {
  const int named_axes = call.bound().spatial_axes();
  CallStudy study{call, call.takes_images() ? as_sample(input, call.layout(), named_axes) : input,
                  options};
  Operand& weights = study.options.weights;
  if (call.takes_images() && call.weight_layout())
    weights = reshaped(weights, as_filters(weights.shape, *call.weight_layout(), named_axes));
  study.layers = resolve_or_advise(call, study.input.shape, weights.shape);
  Layer& layer = study.layers[0];
  if (options.bias.defined() && !call.is_layer() && layer.as<Convolution>() &&
      !layer.parameter("bias")) {
    layer.parameters.push_back({"bias", options.bias.shape()});
  }
  study.axes = window_axes(layer);
  for (const WindowAxis& axis : study.axes.value_or(WindowAxes()))
    study.surveys.push_back(survey(layer, axis));
  if (const auto* convolution = layer.as<Convolution>()) find_algorithm(study, *convolution);
  if (options.at) check_cell(study, *options.at);
  return study;
}

}  // namespace transom::explaining
