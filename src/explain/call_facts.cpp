#include <fmt/format.h>

#include "explain/study.hpp"
#include "geometry/samples.hpp"

namespace transom::explaining {
namespace {

/// Such as "height x width".
std::string axis_names(int spatial_axes) {
  std::vector<std::string> names(spatial_axes);
  for (int i = 0; i < spatial_axes; ++i) names[i] = axis_name(i, spatial_axes);
  return strings::join(names, " x ");
}

std::string operator_line(const CallStudy& study) {
  std::string line = study.operation();
  const auto* pooling = study.layer().as<Pooling>();
  if (pooling && pooling->geometry.channel_window * pooling->geometry.batch_window > 1) {
    const PoolGeometry& geometry = pooling->geometry;
    return line + fmt::format(" across {}: at every pixel, each run of {} becomes its maximum",
                              geometry.channel_window > 1 ? "channels" : "images",
                              geometry.channel_window * geometry.batch_window);
  }
  if (!study.axes || (*study.axes)[0].adaptive) return line;
  const WindowAxes& axes = *study.axes;
  line += fmt::format(
      fmt::runtime(axes.size() == 1 ? ", window of {}, stride {}" : ", {} window, stride {}"),
      axes_text(axes, &Axis::kernel), axes_text(axes, &Axis::stride, /*may_shorten=*/true));
  if (is_dilated(axes)) {
    Shape extents;
    for (const WindowAxis& axis : axes) extents.push_back(axis.geometry.extent());
    line += fmt::format(", dilation {} (so it spans {})",
                        axes_text(axes, &Axis::dilation, /*may_shorten=*/true), to_string(extents));
  }
  const auto* convolution = study.layer().as<Convolution>();
  if (convolution && convolution->geometry.groups > 1) {
    line += fmt::format(", {} groups", convolution->geometry.groups);
  }
  return line;
}

std::string weight_axes(const Convolution& convolution) {
  const std::string window = axis_names(convolution.geometry.spatial_axes);
  switch (convolution.weight_layout) {
    case WeightLayout::oihw:
      return (convolution.transposed ? "inputs x outputs per group x "
                                     : "outputs x inputs per group x ") +
             window;
    case WeightLayout::hwio:
      return window + (convolution.transposed ? " x outputs per group x inputs"
                                              : " x inputs per group x outputs");
    case WeightLayout::hwcm:
      break;
  }
  return window + " x channels x multiplier";
}

const char* indexing_text(const Pooling& pooling) {
  // TensorFlow's ways exist for images alone.
  if (pooling.indexing == Indexing::image)
    return "(row * width + column) * channels + channel, within each image";
  if (pooling.indexing == Indexing::batch)
    return "((image * height + row) * width + column) * channels + channel";
  constexpr std::array kInChannels{"the column, within each channel",
                                   "row * width + column, within each channel",
                                   "(plane * height + row) * width + column, within each channel"};
  return kInChannels.at(pooling.geometry.spatial_axes - 1);
}

Fact divisor_fact(const CallStudy& study, const Pooling& pooling) {
  constexpr size_t kListed = 8;
  const std::set<int64_t> divisors = study.divisors();
  std::vector<std::string> numbers;
  numbers.reserve(divisors.size());
  for (const int64_t divisor : divisors) numbers.push_back(std::to_string(divisor));
  const std::string values =
      numbers.empty()       ? ""
      : numbers.size() == 1 ? numbers[0] + " for every window: "
      : numbers.size() <= kListed
          ? in_words(numbers) + ", by the window: "
          : fmt::format("{} to {}, by the window: ", numbers[0], numbers.back());
  const char* rule =
      pooling.divisor == Divisor::fixed ? "divisor_override sets it."
      : pooling.geometry.adaptive       ? "its own number of cells."
      : pooling.divisor == Divisor::padded_taps
          ? "the cells of the input and of the padding count (count_include_pad=True), but none "
            "beyond the padding."
          : "only cells of the input count, never the padding.";
  return {"divisor", {values + rule}};
}

Fact cost_fact(const Layer& layer) {
  const Cost own = cost_of(layer);
  const Cost local = locally_connected_cost(layer);
  const Cost full = fully_connected_cost(layer);
  const size_t width = std::max<size_t>(
      with_commas(std::max({full.multiply_adds, full.parameters(), local.multiply_adds})).size(),
      13);
  const auto row = [&](std::string_view name, const std::string& parameters,
                       const std::string& multiply_adds) {
    return fmt::format("{:<34}{:>{}}  {:>{}}", name, parameters, width, multiply_adds, width);
  };
  const auto cost_row = [&](std::string_view name, const Cost& cost) {
    return row(name, with_commas(cost.parameters()), with_commas(cost.multiply_adds));
  };
  return {
      "cost",
      {row("", "parameters", "multiply-adds"), cost_row("this layer", own),
       cost_row("locally connected, nothing shared", local), cost_row("fully connected", full)}};
}

void add_convolution_facts(const CallStudy& study, const Convolution& convolution,
                           std::vector<Fact>& facts) {
  Fact weights{
      "weights",
      {fmt::format("{} ({})", to_string(convolution.weight_shape()), weight_axes(convolution))}};
  if (convolution.transposed) {
    weights.lines.emplace_back(
        "Inputs and outputs have changed places: these are the weights of the convolution that is "
        "run backwards.");
  }
  facts.push_back(weights);
  facts.push_back({"parameters", {describe_parameters(cost_of(study.layer()))}});
  facts.push_back(cost_fact(study.layer()));
  facts.push_back({"algorithm",
                   {study.algorithm.empty() ? "The layer is too large to plan here."
                                            : study.algorithm + ". " + study.reason}});
}

void add_dropout_facts(const layers::Dropout& dropout, std::vector<Fact>& facts) {
  const std::string keep = number(1 - dropout.rate);
  const std::string scale = number(1 / (1 - dropout.rate));
  facts.push_back(
      {"dropped",
       {fmt::format("In training, each value becomes 0 with probability {}, so keep = {}.",
                    number(dropout.rate), keep),
        dropout.training ? "Outside training, nothing is dropped or scaled."
                         : "This call is not training, so it returns its input."}});
  if (dropout.rate == 1) return;
  facts.push_back(
      {"scaling",
       {fmt::format("Kept values are multiplied by 1/keep = {0}. Otherwise the next layer's sums "
                    "would be {1} times as large, on average, in training as afterwards. With it, "
                    "the mean of a value x is {1} * ({0} * x) + {2} * 0 = x.",
                    scale, keep, number(dropout.rate))}});
  facts.push_back(
      {"equivalent",
       {fmt::format(
           "Scaling by 1/keep in training equals scaling the weights by keep afterwards, as "
           "dropout was first described. A weight w on the scaled value gives "
           "w * ({0} * x) = ({0} * w) * x, so without the scaling the same network has the "
           "weight W = {0} * w. Afterwards it would use {1} * W, which is w again.",
           scale, keep)}});
}

}  // namespace

std::string describe_shape(const Shape& shape, Layout layout, int spatial_axes) {
  const std::string spatial = axis_names(spatial_axes);
  const std::string axes =
      layout == Layout::nhwc ? spatial + " x channels" : "channels x " + spatial;
  const std::string names = shape.rank() == spatial_axes + 2 ? fmt::format(" (batch x {})", axes)
                            : shape.rank() == spatial_axes + 1 && shape.rank() > 2
                                ? fmt::format(" ({})", axes)
                                : "";
  return fmt::format("{}{}, {}", to_string(shape), names, counted(shape.elements(), "value"));
}

std::string describe_parameters(const Cost& cost) {
  return fmt::format("{} ({} and {})", with_commas(cost.parameters()),
                     counted(cost.weights, "weight"), counted(cost.biases, "bias"));
}

std::vector<Fact> facts_of(const CallStudy& study) {
  const Layer& layer = study.layer();
  std::vector<Fact> facts{{"operator", {operator_line(study)}}};
  if (const std::vector<std::string> defaults = study.call.defaults(); !defaults.empty()) {
    facts.push_back({"defaults", {strings::join(defaults, ", ")}});
  }
  if (!study.call.notes().empty()) facts.push_back({"assumed", study.call.notes()});
  const Shape& output = study.layers.back().output;
  facts.push_back({"input", {describe_shape(layer.input, layer.layout, study.spatial_axes())}});
  facts.push_back(
      {"output", {fmt::format("{}, {}", to_string(output), counted(output.elements(), "value"))}});
  if (study.axes) {
    for (Fact& fact : window_facts(study)) facts.push_back(std::move(fact));
  }
  const auto* pooling = layer.as<Pooling>();
  if (pooling && pooling->kind == Pooling::Kind::average)
    facts.push_back(divisor_fact(study, *pooling));
  if (layer.index_type) facts.push_back({"indices", {indexing_text(*pooling)}});
  if (const auto* convolution = layer.as<Convolution>()) {
    add_convolution_facts(study, *convolution, facts);
  } else if (const auto* dropout = layer.as<layers::Dropout>()) {
    add_dropout_facts(*dropout, facts);
  } else if (!layer.parameters.empty()) {
    facts.push_back({"parameters", {describe_parameters(cost_of(layer))}});
    if (layer.as<layers::Dense>()) {
      facts.push_back({"cost", {counted(cost_of(layer).multiply_adds, "multiply-add")}});
    }
  }
  return facts;
}

}  // namespace transom::explaining
