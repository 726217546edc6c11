#include "explain/sample.hpp"

#include <fmt/ranges.h>

#include <cmath>
#include <numeric>

#include "geometry/windows.hpp"
#include "ops/images.hpp"
#include "tensor/strides.hpp"
#include "transom/call_plan.hpp"

namespace transom::explaining {
namespace {

/// For unpooling without indices: the first cell of each window that lies in the output.
Tensor corner_indices(const WindowAxes& axes, const Shape& shape) {
  const auto corner = [&](const WindowAxis& axis, int64_t index) {
    return std::clamp<int64_t>(axis.geometry.position(index, 0), 0, axis.outputs() - 1);
  };
  Tensor indices = Tensor::empty(shape, DType::int64);
  for (int64_t i = 0; i < indices.elements(); ++i) {
    int64_t index = 0;
    int64_t step = 1;
    int64_t rest = i;
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      index += corner(*axis, rest % axis->inputs()) * step;
      rest /= axis->inputs();
      step *= axis->outputs();
    }
    indices.data<int64_t>()[i] = index;
  }
  return indices;
}

/// From -2 to 2, so that a reader can check the sums in their head.
Tensor small_whole_numbers(const Parameter& parameter, uint64_t seed) {
  // An initialiser such as Keras's `ones` leaves nothing to chance.
  const bool is_constant = parameter.low == parameter.high;
  if (is_constant) return Tensor::random(parameter.shape, seed, parameter.low, parameter.high);
  const Tensor values = Tensor::random(parameter.shape, seed, -2.49, 2.49);
  for (float& value : std::span(values.data<float>(), values.elements())) value = std::round(value);
  return values;
}

/// The call's tensors, with those made up that only have a shape.
CallOptions call_options(const CallStudy& study, const Tensor& input,
                         std::vector<std::string>& notes) {
  const ExplainOptions& given = study.options;
  CallOptions options{given.weights.values, given.bias, given.indices, given.exact, given.seed};
  const Layer& layer = study.layer();
  if (!options.weights.defined() && layer.parameter("weight") &&
      (layer.as<Convolution>() || layer.as<layers::Dense>())) {
    notes.emplace_back("The weights are made up; --weights gives your own.");
    const Parameter any{.shape = given.weights.shape, .high = 1};
    options.weights =
        small_whole_numbers(any.shape.rank() > 0 ? any : *layer.parameter("weight"), given.seed);
    if (study.call.is_layer() && layer.parameter("bias") && !options.bias.defined())
      options.bias = small_whole_numbers(*layer.parameter("bias"), given.seed + 1);
  }
  if (study.call.names_bias() && !options.bias.defined()) {
    notes.emplace_back("The bias is taken as 0; --bias gives your own.");
    options.bias = Tensor::zeros(layer.parameter("bias")->shape);
  }
  if (layer.as<layers::Unpooling>() && !options.indices.defined()) {
    notes.emplace_back(
        "Each maximum is taken to lie first in its window; --indices gives your own.");
    options.indices = corner_indices(*study.axes, input.shape());
  }
  return options;
}

/// How many images of the batch are run. A call that mentions the batch's size needs them all.
int64_t images_needed(const CallStudy& study) {
  const Layer& layer = study.layer();
  const auto* pooling = layer.as<Pooling>();
  const int64_t images = pooling ? pooling->geometry.batch_window : 1;
  if (!study.axes || !study.is_batch() || study.options.indices.defined()) return layer.input[0];
  Shape fewer = layer.input;
  fewer[0] = images;
  try {
    study.call.resolve(fewer, study.options.weights.shape);
    return images;
  } catch (const Error&) {
    return layer.input[0];
  }
}

/// An output's arithmetic lists the taps along each axis, and walks through all of a window that
/// lies in the padding. An adaptive one has none there.
bool has_listable_taps(const WindowAxes& axes) {
  constexpr int64_t kMostTaps = 1 << 20;  // Those of a 1024x1024 window.
  Count taps = 1;
  for (const WindowAxis& axis : axes) {
    taps = axis.adaptive ? std::max<Count>(taps, axis.span()) : taps * axis.geometry.kernel;
  }
  return taps <= kMostTaps;
}

/// Dropout's: a window of one cell.
WindowAxes single_cells(const Layer& layer, int spatial_axes) {
  WindowAxes axes;
  for (const int64_t size :
       name_axes(layer.input, layer.layout, spatial_axes).spatial(spatial_axes))
    axes.push_back({{.input = size, .output = size}});
  return axes;
}

}  // namespace

Tensor as_ndhwc(const Tensor& images, Layout layout, int spatial_axes) {
  if (!images.defined()) return images;
  const Tensor batch = images.reshape(
      order_axes(name_axes(images.shape(), layout, spatial_axes), layout, kMaxSpatialAxes));
  return layout == Layout::nhwc ? batch : batch.permute({0, 2, 3, 4, 1});
}

double element(const Tensor& tensor, const Point& point, int64_t channel) {
  return element(tensor, {0, point[kDepth], point[kHeight], point[kWidth], channel});
}

bool is_affordable(Count values, Count multiply_adds) {
  // A gigabyte of float32, and what one core does in a few seconds.
  return values <= 0x1p28L && multiply_adds <= 1e11L;
}

double element(const Tensor& tensor, const Shape& index) {
  return visit_dtype(tensor.dtype(), [&]<class T>(std::type_identity<T>) {
    return static_cast<double>(tensor.at<T>(index));
  });
}

Tensor first_images(const Operand& operand, int64_t images, Layout layout, DType dtype) {
  Shape shape = operand.shape;
  if (shape.rank() > 0) shape[0] = images;
  if (const Tensor& given = operand.values; given.defined()) {
    return (shape == operand.shape ? given : given.slice(0, 0, images)).to(Device::cpu());
  }
  const Tensor count = Tensor::empty({shape.elements()}, DType::int64);
  std::iota(count.data<int64_t>(), count.data<int64_t>() + count.elements(), 1);
  if (shape.rank() < 3 || shape.rank() > 2 + kMaxSpatialAxes || layout == Layout::nchw)
    return count.reshape(shape).to(dtype);
  const Shape channels_last = order_with_innermost(shape.rank(), 1);
  return count.reshape(permuted(shape, inverse(channels_last)))
      .permute(channels_last)
      .to(dtype)
      .contiguous();
}

std::optional<Sample> run_sample(const CallStudy& study) {
  const Layer& layer = study.layer();
  if (layer.output.elements() == 0) return std::nullopt;
  const int64_t images = images_needed(study);
  const Count share = Count(images) / layer.input[0];
  const Count values = Count(layer.input.elements()) + layer.output.elements();
  if (!is_affordable(values * share + cost_of(layer).weights, cost_of(layer).work() * share) ||
      (study.axes && !has_listable_taps(*study.axes))) {
    return std::nullopt;
  }

  const int count = study.spatial_axes();
  Sample sample{&layer, count, study.axes};
  const Tensor input = first_images(study.input, images, layer.layout,
                                    study.call.is_max_pooling() ? DType::int64 : DType::float32);
  const CallOptions options = call_options(study, input, sample.notes);
  const CallPlan plan(study.call, input, options);
  const ValuesAndIndices result = plan(input);
  sample.input = input;
  sample.sums = sample.output = result.values.reshape(plan.layers()[0].output);
  sample.indices = options.indices.defined() ? options.indices : result.indices;
  if (const auto* convolution = plan.layers()[0].as<Convolution>()) {
    const Tensor filters = oihw_view(plan.weights(), convolution->weight_layout).clone();
    sample.weights = filters.reshape(
        order_axes(name_axes(filters.shape(), Layout::nchw, count), Layout::nchw, kMaxSpatialAxes));
    sample.bias = plan.bias();
    if (plan.layers().size() > 1) {
      sample.sums = convolve(*convolution, input.to(plan.weights().dtype()), plan.weights(),
                             plan.bias(), options.exact);
    }
  }
  if (layer.as<layers::Dropout>() && study.is_batch()) sample.axes = single_cells(layer, count);
  if (!sample.axes) return sample;
  sample.axes->insert(sample.axes->begin(), sample.first_axis(),
                      WindowAxis{.backward = sample.axes->front().backward});
  std::copy(study.surveys.begin(), study.surveys.end(),
            sample.surveys.begin() + sample.first_axis());
  for (Tensor* tensor : {&sample.input, &sample.output, &sample.sums, &sample.indices}) {
    *tensor = as_ndhwc(*tensor, layer.layout, count);
  }
  return sample;
}

std::string Sample::name_of(const Point& point) const {
  return fmt::format("{}", fmt::join(std::span(point).last(spatial_axes), ","));
}

bool Sample::takes_maxima() const {
  const auto* pooling = layer->as<Pooling>();
  return pooling != nullptr && pooling->kind == Pooling::Kind::max;
}

std::array<int64_t, 2> Sample::cropped(size_t axis) const {
  constexpr int64_t kMostCropped = 8;  // More would leave a grid no room for what is kept.
  const WindowAxis& along = (*axes)[axis];
  if (!along.backward || !weights.defined()) return {};
  const Axis& geometry = along.geometry;
  const int64_t end = geometry.position(along.inputs() - 1, geometry.kernel - 1) + 1;
  return {std::clamp<int64_t>(geometry.pad_before, 0, kMostCropped),
          std::clamp<int64_t>(end - along.outputs(), 0, kMostCropped)};
}

int64_t Sample::map_count() const {
  if (const auto* convolution = layer->as<Convolution>()) {
    return input.shape()[4] / convolution->geometry.groups;
  }
  const auto* pooling = layer->as<Pooling>();
  return pooling ? pooling->geometry.channel_window * pooling->geometry.batch_window : 1;
}

InputMap Sample::map(int64_t output_channel, int64_t index) const {
  if (const auto* convolution = layer->as<Convolution>()) {
    const int64_t group = output_channel / (output.shape()[4] / convolution->geometry.groups);
    return {0, group * map_count() + index};
  }
  const auto* pooling = layer->as<Pooling>();
  if (pooling && pooling->geometry.batch_window > 1) return {index, output_channel};
  return {0, output_channel * map_count() + index};
}

std::string Sample::map_name(InputMap map) const {
  const auto* pooling = layer->as<Pooling>();
  const bool across_images = pooling && pooling->geometry.batch_window > 1;
  return fmt::format("{}channel {}", across_images ? fmt::format("image {}, ", map.image) : "",
                     map.channel);
}

std::optional<double> Sample::value(InputMap map, Point position) const {
  for (size_t axis = 0; axis < position.size(); ++axis) {
    position[axis] = (*axes)[axis].source(position[axis]);
    if (position[axis] == kZeroPadding) return std::nullopt;
  }
  return element(input,
                 {map.image, position[kDepth], position[kHeight], position[kWidth], map.channel});
}

double Sample::weight(int64_t output_channel, int64_t map_index, const Point& tap) const {
  const auto [plane, row, column] = tap;
  if (!(*axes)[0].backward)
    return element(weights, {output_channel, map_index, plane, row, column});
  return element(weights, {map(output_channel, map_index).channel,
                           output_channel % weights.shape()[1], plane, row, column});
}

}  // namespace transom::explaining
