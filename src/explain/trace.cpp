#include "explain/trace.hpp"

#include <cmath>

#include "explain/sample.hpp"
#include "graph/executor.hpp"
#include "graph/passes/passes.hpp"
#include "network/weights.hpp"

namespace transom::explaining {
namespace {

/// A card has one number for all channels, or one for each.
float of_channel(const std::vector<float>& numbers, int64_t channel, float otherwise) {
  if (numbers.size() == 1) return numbers[0];
  return channel < std::ssize(numbers) ? numbers[channel] : otherwise;
}

/// A disc, a square and stripes, each in a colour of its own: edges in every direction, which most
/// filters answer to. `y` and `x` run from 0 to 1.
float pattern_at(double y, double x, int64_t channel) {
  constexpr float kColours[][3] = {
      {0.95F, 0.6F, 0.1F}, {0.5F, 0.85F, 0.95F}, {0.9F, 0.9F, 0.85F}, {0.1F, 0.15F, 0.3F}};
  const bool in_disc = std::hypot(y - 0.33, x - 0.33) < 0.22;
  const bool in_square = std::max(std::abs(y - 0.3), std::abs(x - 0.77)) < 0.13;
  const bool on_stripe = y > 0.66 && y < 0.9 && std::fmod(5 * (x + y), 1) < 0.5;
  return kColours[in_disc ? 0 : in_square ? 1 : on_stripe ? 2 : 3][channel % 3];
}

Tensor test_pattern(const Shape& shape, Layout layout, const ModelCard& card) {
  const auto [images, height, width, channels, depth] = name_axes(shape, layout, 2);
  const Tensor pattern = Tensor::empty({images, channels, height, width});
  float* pixel = pattern.data<float>();
  for (int64_t plane = 0; plane < images * channels; ++plane) {
    const int64_t channel = plane % channels;
    const float mean = of_channel(card.mean, channel, 0);
    const float deviation = of_channel(card.deviation, channel, 1);
    for (int64_t row = 0; row < height; ++row) {
      for (int64_t column = 0; column < width; ++column) {
        *pixel++ =
            (pattern_at((row + 0.5) / height, (column + 0.5) / width, channel) - mean) / deviation;
      }
    }
  }
  return layout == Layout::nchw ? pattern : pattern.permute({0, 2, 3, 1});
}

Tensor first_input(const NetworkStudy& study) {
  const Operand& input = study.input;
  if (input.values.defined()) return input.values.to(Device::cpu());
  const Layout layout = study.network.layout();
  const DType dtype = study.network.inputs()[0].dtype;
  return input.shape.rank() == 4 && is_floating(dtype)
             ? test_pattern(input.shape, layout, study.card)
             : first_images(input, input.shape[0], layout, dtype);
}

}  // namespace

Tensor Trace::maps(graph::ValueId id, const Tensor& tensor) const {
  if (tensor.elements() == 0) return Tensor::empty({0, 1, 1});
  const ReceptiveField& field = fields[id];
  const Shape& input = inputs[0].shape();
  const int rank = tensor.rank();
  const bool is_batch = input.rank() % 2 == 0 && rank > 1 && tensor.shape()[0] == input[0] &&
                        field.rows.axis != 0 && field.columns.axis != 0;
  const Tensor image = (is_batch ? tensor.slice(0, 0, 1) : tensor).to(DType::float32);
  if (rank < 3 && !field.is_spatial()) return image.reshape({1, 1, -1});
  int height = rank == 4 && graph.layout == Layout::nhwc ? 1 : rank - 2;
  int width = height + 1;
  if (field.is_spatial()) {
    height = field.rows.axis;
    width = field.columns.axis;
  }
  const Shape& shape = image.shape();
  if (shape[height] * shape[width] == 1) return image.reshape({1, 1, -1});
  Shape order;
  for (int axis = 0; axis < rank; ++axis) {
    if (axis != height && axis != width) order.push_back(axis);
  }
  order.push_back(height);
  order.push_back(width);
  return image.permute(order).reshape({-1, shape[height], shape[width]});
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
  if (!trace.fields[input].is_spatial()) return {};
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
