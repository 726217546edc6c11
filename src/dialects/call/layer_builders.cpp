#include "dialects/call/layer_builders.hpp"

#include <fmt/ranges.h>

#include <cmath>

#include "geometry/samples.hpp"
#include "runtime/integer_math.hpp"
#include "transom/size_rules.hpp"

namespace transom::call {
namespace {

void check_new_sizes(const Bound& call, const Shape& input, const std::vector<double>& sizes) {
  if (std::all_of(sizes.begin(), sizes.end(),
                  [](double size) { return size >= 1 && size <= kMaxAxisSize; }))
    return;
  constexpr std::array kCells{"planes", "rows", "columns"};
  std::vector<std::string> counts;
  counts.reserve(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i)
    counts.push_back(fmt::format(
        "{} {}", sizes[i], sizes.size() == 1 ? "cells" : kCells[kCells.size() - sizes.size() + i]));
  fail("{}: the input {} would become {}; each must be from 1 to {}", call.signature->name(),
       to_string(input), fmt::join(counts, " by "), kMaxAxisSize);
}

Layer scaling_layer(const Bound& call, const Shape& input, const Layer::Operation& norm, int axis,
                    bool scale, bool shift) {
  Layer layer = same_shape_layer(call, input, norm);
  if (scale) layer.parameters.push_back({"weight", {input[axis]}, 1, 1});
  if (shift) layer.parameters.push_back({"bias", {input[axis]}, 0, 0});
  return layer;
}

}  // namespace

const Shape& required_weights(const Bound& call, const Shapes& shapes) {
  if (shapes.weights.rank() == 0) {
    std::string window;
    for (int axis = 0; axis < call.spatial_axes(); ++axis) window += axis == 0 ? "5" : "x5";
    fail("{} needs weights: give a file or a shape such as {} (--weights)", call.signature->name(),
         call.signature->dialect() == Dialect::torch ? "8x3x" + window : window + "x3x8");
  }
  return shapes.weights;
}

int64_t channels_of(const Bound& call, const Shape& input) {
  const int count = call.spatial_axes(input);
  if (input.rank() != count + 1 && input.rank() != count + 2) return 1;
  return name_axes(input, call.layout(), count).channels;
}

int first_spatial_axis(const Bound& call, const Shape& input) {
  const int count = call.spatial_axes(input);
  const bool may_be_unbatched = call.signature->dialect() == Dialect::torch;
  if (input.rank() != count + 2 && !(may_be_unbatched && input.rank() == count + 1)) {
    constexpr std::array kRanks{"three", "four", "five"};
    fail("{}: the input must be a batch of {}s, with {} axes, but it is {}", call.signature->name(),
         sample_name(count), kRanks.at(count - 1), to_string(input));
  }
  return transom::first_spatial_axis(input.rank(), call.layout(), count);
}

Shape spatial_sizes(const Bound& call, const Shape& input) {
  return Shape(
      std::span(input.begin() + first_spatial_axis(call, input), call.spatial_axes(input)));
}

int axis_of(const Bound& call, std::string_view argument, const Shape& input) {
  const int64_t axis = call.integer(argument);
  if (axis < -input.rank() || axis >= input.rank()) {
    call.refuse(argument, fmt::format("an axis of the input {}, from {} to {}", to_string(input),
                                      -input.rank(), input.rank() - 1));
  }
  return static_cast<int>(axis < 0 ? axis + input.rank() : axis);
}

Layer convolution_layer(const Convolution& convolution, SizeRule rule, bool bias) {
  Layer layer{convolution, convolution.layout, convolution.input_shape(),
              convolution.output_shape()};
  layer.size_rule = rule;
  layer.parameters.push_back({"weight", convolution.weight_shape()});
  const ConvGeometry& geometry = convolution.geometry;
  if (bias)
    layer.parameters.push_back(
        {"bias", {convolution.transposed ? geometry.in_channels : geometry.out_channels}});
  return layer;
}

Layer dense_layer(const Bound& call, const Shape& input, int64_t outputs, bool bias) {
  const int64_t inputs = input.rank() == 0 ? 0 : input[input.rank() - 1];
  if (inputs == 0)
    fail("{}: the input {} has no features", call.signature->name(), to_string(input));
  const bool is_torch = call.signature->dialect() == Dialect::torch;
  Layer layer = same_shape_layer(call, input,
                                 layers::Dense{is_torch ? WeightLayout::oihw : WeightLayout::hwio});
  layer.output[input.rank() - 1] = outputs;
  layer.parameters.push_back(
      {"weight", is_torch ? Shape{outputs, inputs} : Shape{inputs, outputs}});
  if (bias) layer.parameters.push_back({"bias", {outputs}});
  return layer;
}

Layer pooling_layer(const Pooling& pooling, SizeRule rule) {
  Layer layer{pooling, pooling.layout, pooling.input_shape(), pooling.output_shape()};
  layer.size_rule = rule;
  return layer;
}

Layer same_shape_layer(const Bound& call, const Shape& input, const Layer::Operation& operation) {
  return {operation, call.layout(), input, input};
}

Layer reshape_layer(const Bound& call, const Shape& input, const Shape& output) {
  return {layers::Reshape{output}, call.layout(), input, output};
}

Layer flatten_layer(const Bound& call, const Shape& input, int first, int last) {
  Shape output;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (axis <= first || axis > last) output.push_back(1);
    output[output.rank() - 1] *= input[axis];
  }
  return reshape_layer(call, input, output);
}

Layer batch_norm_layer(const Bound& call, const Shape& input, const layers::BatchNorm& norm,
                       bool scale, bool shift) {
  Layer layer = scaling_layer(call, input, norm, norm.axis, scale, shift);
  const Shape shape{input[norm.axis]};
  layer.parameters.push_back({"running_mean", shape, 0, 0, /*learned=*/false});
  layer.parameters.push_back({"running_var", shape, 1, 1, /*learned=*/false});
  return layer;
}

Layer group_norm_layer(const Bound& call, const Shape& input, const layers::GroupNorm& norm,
                       bool scale, bool shift) {
  if (norm.axis == 0 || norm.axis >= input.rank()) {
    fail("{}: the channels must follow a batch axis, but the input is {}", call.signature->name(),
         to_string(input));
  }
  if (norm.groups < 1 || input[norm.axis] % norm.groups != 0) {
    fail("{}: the {} channels of the input {} do not divide into {} groups", call.signature->name(),
         input[norm.axis], to_string(input), norm.groups);
  }
  return scaling_layer(call, input, norm, norm.axis, scale, shift);
}

std::vector<Layer> relu_layers(const Bound& call, const Shape& input, double slope, double max) {
  using Kind = layers::Activation::Kind;
  const auto layer = [&](Kind kind, double alpha, double beta) {
    return same_shape_layer(
        call, input, layers::Activation{kind, static_cast<float>(alpha), static_cast<float>(beta)});
  };
  // A slope of 0 is a clip, because 0 times -inf is NaN.
  if (slope == 0) return {layer(Kind::clip, 0, max)};
  if (std::isinf(max)) return {layer(Kind::leaky_relu, slope, 0)};
  return {layer(Kind::leaky_relu, slope, 0),
          layer(Kind::clip, -std::numeric_limits<double>::infinity(), max)};
}

Layer padding_layer(const Bound& call, std::string_view argument, const Shape& input,
                    const layers::Padding& padding) {
  Shape output = input;
  for (int axis = 0; axis < input.rank(); ++axis) {
    // A reflection leaves the edge out.
    const int64_t most = padding.mode == PadMode::reflect    ? std::max<int64_t>(input[axis] - 1, 0)
                         : padding.mode == PadMode::circular ? input[axis]
                         : padding.mode == PadMode::replicate && input[axis] == 0
                             ? 0
                             : kMaxWindowArgument;
    for (const int64_t size : {padding.before[axis], padding.after[axis]}) {
      if (size < 0 || size > most) call.refuse(argument, fmt::format("from 0 to {}", most));
      output[axis] = checked_add(output[axis], size);
    }
  }
  return {padding, call.layout(), input, output};
}

Layer spatial_padding_layer(const Bound& call, const Shape& input, const Shape& sides, PadMode mode,
                            double value) {
  const int first = first_spatial_axis(call, input);
  layers::Padding padding{.mode = mode, .value = value};
  for (int axis = 0; axis < input.rank(); ++axis) {
    const int side = 2 * (axis - first);
    const bool is_padded = side >= 0 && side < sides.rank();
    padding.before.push_back(is_padded ? sides[side] : 0);
    padding.after.push_back(is_padded ? sides[side + 1] : 0);
  }
  Layer layer = padding_layer(call, "padding", input, padding);
  const Shape sizes = spatial_sizes(call, layer.output);
  check_new_sizes(call, input, {sizes.begin(), sizes.end()});
  return layer;
}

Layer resizing_layer(const Bound& call, const Shape& input, layers::Resize method,
                     const std::vector<double>& scales, const Shape& size) {
  const int first = first_spatial_axis(call, input);
  const auto count = static_cast<int>(scales.size());
  std::vector<double> sizes(size.begin(), size.end());
  for (int i = size.rank(); i < count; ++i)
    sizes.push_back(std::floor(input[first + i] * scales[i]));
  check_new_sizes(call, input, sizes);
  Shape output = input;
  for (int i = 0; i < count; ++i)
    method.axes.push_back(
        {first + i, output[first + i] = static_cast<int64_t>(sizes[i]), scales[i]});
  return {std::move(method), call.layout(), input, output};
}

Layer resizing_layer(const Bound& call, const Shape& input, const layers::Resize& method,
                     const Shape& size) {
  const Shape sizes = spatial_sizes(call, input);
  if (sizes.elements() == 0)
    fail("{}: the input {} has no pixels", call.signature->name(), to_string(input));
  std::vector<double> scales(size.begin(), size.end());
  for (int i = 0; i < size.rank(); ++i) scales[i] /= static_cast<double>(sizes[i]);
  return resizing_layer(call, input, method, scales, size);
}

layers::Resize tf_resizing(const Bound& call, std::string_view argument) {
  using layers::Resize;
  const std::string method = lower_case(last_part(call.word(argument)));
  if (method == "bilinear")
    return {.filter = Resize::Filter::linear, .coordinates = Resize::Coordinates::half_pixel};
  if (!is_any(method, {"nearest", "nearest_neighbor"}))
    call.refuse(argument, "'nearest' or 'bilinear'");
  return {.coordinates = Resize::Coordinates::tf_half_pixel_for_nn};
}

Layer tf_dropout_layer(const Bound& call, const Shape& input, double rate, bool training) {
  layers::Dropout dropout{rate, training};
  // None, or a name, stands for the input's own size along that axis.
  const Value& noise = call.value("noise_shape");
  const int skipped_axes = input.rank() - static_cast<int>(noise.items.size());
  const std::string wanted = fmt::format("a list that broadcasts to {}", to_string(input));
  if (!call.is_none("noise_shape") && (noise.kind != Value::Kind::list || skipped_axes < 0)) {
    call.refuse("noise_shape", wanted);
  }
  for (const Value& item : noise.items) {
    const int64_t full = input[skipped_axes + dropout.noise_shape.rank()];
    const int64_t size = item.kind == Value::Kind::integer ? item.integer : full;
    if (size != 1 && size != full) call.refuse("noise_shape", wanted);
    dropout.noise_shape.push_back(size);
  }
  if (!call.is_none("seed")) dropout.seed = call.integer("seed");
  return same_shape_layer(call, input, dropout);
}

}  // namespace transom::call
