#include "explain/trace.hpp"

#include <cmath>

#include "explain/sample.hpp"
#include "graph/executor.hpp"
#include "graph/passes/passes.hpp"
#include "network/weights.hpp"
#include "tensor/strides.hpp"

namespace transom::explaining {
namespace {

/// A card has one number for all channels, or one for each.
float of_channel(const std::vector<float>& numbers, int64_t channel, float otherwise) {
  if (numbers.size() == 1) return numbers[0];
  return channel < std::ssize(numbers) ? numbers[channel] : otherwise;
}

/// A disc, a square and stripes, each in a colour of its own: edges in every direction, which most
/// filters answer to. In a volume, the first two are a ball and a box. The coordinates run from 0
/// to 1.
float pattern_at(double z, double y, double x, int64_t channel) {
  constexpr float kColours[][3] = {
      {0.95F, 0.6F, 0.1F}, {0.5F, 0.85F, 0.95F}, {0.9F, 0.9F, 0.85F}, {0.1F, 0.15F, 0.3F}};
  const bool in_disc = std::hypot((z - 0.5) / 2, y - 0.33, x - 0.33) < 0.22;
  const bool in_square =
      std::max({std::abs(z - 0.5) / 2, std::abs(y - 0.3), std::abs(x - 0.77)}) < 0.13;
  const bool on_stripe = y > 0.66 && y < 0.9 && std::fmod(5 * (x + y + (z - 0.5)), 1) < 0.5;
  return kColours[in_disc ? 0 : in_square ? 1 : on_stripe ? 2 : 3][channel % 3];
}

/// A tone that rises, and then a step.
float signal_at(double x, int64_t channel) {
  return static_cast<float>(x < 0.7 ? std::sin(80 * x * x + channel) : x > 0.8 && x < 0.9 ? 1 : 0);
}

Tensor test_pattern(const Shape& shape, Layout layout, int spatial_axes, const ModelCard& card) {
  const ImageAxes size = name_axes(shape, layout, spatial_axes);
  const Tensor pattern = Tensor::empty(order_axes(size, Layout::nchw, spatial_axes));
  const Point cells{size.depth, size.height, size.width};
  float* value = pattern.data<float>();
  for (int64_t map = 0; map < size.batch * size.channels; ++map) {
    const int64_t channel = map % size.channels;
    const float mean = of_channel(card.mean, channel, 0);
    const float deviation = of_channel(card.deviation, channel, 1);
    for_each_point(box_of(cells), [&](const Point& point) {
      const auto at = [&](size_t axis) { return (point[axis] + 0.5) / cells[axis]; };
      const float shade = spatial_axes == 1
                              ? signal_at(at(kWidth), channel)
                              : pattern_at(at(kDepth), at(kHeight), at(kWidth), channel);
      *value++ = (shade - mean) / deviation;
    });
  }
  return layout == Layout::nchw ? pattern : pattern.permute(order_with_innermost(shape.rank(), 1));
}

Tensor first_input(const NetworkStudy& study) {
  const Operand& input = study.input;
  if (input.values.defined()) return input.values.to(Device::cpu());

  const DType dtype = study.network.inputs()[0].dtype;
  const auto [count, first] = spatial_axes_of(study.lowered.graph);
  if (first < 0 || (input.shape.rank() != count + 2 && count > 1) || !is_floating(dtype))
    return first_images(input, input.shape[0], study.network.layout(), dtype);
  Shape shape = input.shape;
  if (shape.rank() == 2) shape.push_back(1);
  return test_pattern(shape, first == 1 ? Layout::nhwc : Layout::nchw, count, study.card)
      .reshape(input.shape);
}

}  // namespace

Tensor Trace::maps(graph::ValueId id, const Tensor& tensor) const {
  if (tensor.elements() == 0) return Tensor::empty({0, 1, 1});
  const ReceptiveField& field = fields[id];
  const Shape& input = inputs[0].shape();
  const int rank = tensor.rank();
  const auto count = static_cast<int>(field.along.size());
  const bool is_batch = (input.rank() == count + 2 || input.rank() == 2) && rank > 1 &&
                        tensor.shape()[0] == input[0] && !contains(field.axes(), 0);
  const Tensor sample = (is_batch ? tensor.slice(0, 0, 1) : tensor).to(DType::float32);
  if (rank < 3 && !field.is_spatial()) return sample.reshape({1, 1, -1});
  Shape spatial{rank - 2, rank - 1};
  if (field.is_spatial()) {
    spatial = field.axes();
  } else if (rank == count + 2) {
    spatial = {};
    for (int i = 0; i < count; ++i)
      spatial.push_back(first_spatial_axis(rank, graph.layout, count) + i);
  }
  Shape order;
  for (int axis = 0; axis < rank; ++axis) {
    if (!contains(spatial, axis)) order.push_back(axis);
  }
  Shape shape{-1};
  for (const int64_t axis : spatial) {
    order.push_back(axis);
    shape.push_back(sample.shape()[static_cast<int>(axis)]);
  }
  if (elements_between(shape, 1, shape.rank()) == 1) return sample.reshape({1, 1, -1});
  return sample.permute(order).reshape(shape);
}

Trace trace(const NetworkStudy& study) {
  const NetworkOptions& options = study.network.options();
  const ContextScope scope(options.context);
  Trace trace{.kernels = {.exact = options.exact}, .inputs = study.inputs(first_input(study))};
  network::check_inputs(study.network.inputs(), trace.inputs);
  network::Lowered lowered = study.lowered;
  bind_weights(lowered, options, /*copies=*/2);
  trace.graph = freeze(std::move(lowered));
  trace.fields = receptive_fields(trace.graph);
  trace.values.resize(trace.graph.values.size());
  for (size_t i = 0; i < trace.inputs.size(); ++i)
    trace.values[trace.graph.inputs[i]] = trace.inputs[i];

  graph::Graph graph = trace.graph;
  std::vector<graph::ValueId> kept = std::exchange(graph.outputs, {});
  for (const NetworkRow& row : study.rows) kept.push_back(row.value);
  std::vector<Tensor> results;
  for (const graph::ValueId id : kept) {
    if (trace.values[id].defined()) continue;
    trace.values[id] = Tensor::empty(graph.values[id].shape, graph.values[id].dtype);
    graph.outputs.push_back(id);
    results.push_back(trace.values[id]);
  }
  NetworkPlan::Memory memory;
  graph::Executor(plan_memory(choose_layouts(std::move(graph), trace.kernels)), trace.kernels)
      .run(trace.inputs, results, memory);
  return trace;
}

Tensor picture_of(const Trace& trace, const ModelCard& card) {
  const graph::ValueId input = trace.graph.inputs[0];
  if (!trace.fields[input].is_spatial() || trace.fields[input].along.size() != 2) return {};
  const Tensor maps = trace.maps(input);
  const Tensor picture = maps.slice(0, 0, maps.shape()[0] == 3 ? 3 : 1).clone();
  const Shape& shape = picture.shape();
  float* pixel = picture.data<float>();
  for (int64_t channel = 0; channel < shape[0]; ++channel) {
    const float mean = of_channel(card.mean, channel, 0);
    const float deviation = of_channel(card.deviation, channel, 1);
    for (int64_t i = 0; i < shape[1] * shape[2]; ++i, ++pixel) *pixel = *pixel * deviation + mean;
  }
  return picture;
}

}  // namespace transom::explaining
