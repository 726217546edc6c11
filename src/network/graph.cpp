#include "network/graph.hpp"

#include <algorithm>

#include "network/layer_kernel.hpp"
#include "network/layer_traits.hpp"
#include "network/views.hpp"
#include "ops/checks.hpp"
#include "runtime/fail.hpp"

namespace transom::network {
namespace {

/// Such as "?x3x224x224".
std::string describe(const Shape& declared) {
  std::string text;
  for (const int64_t size : declared) {
    text += (text.empty() ? "" : "x") + (size < 0 ? "?" : std::to_string(size));
  }
  return text.empty() ? to_string(declared) : text;
}

void check_inputs(const std::vector<Port>& ports, std::span<const Tensor> inputs) {
  if (inputs.size() != ports.size()) {
    std::string names;
    for (const Port& port : ports) names += (names.empty() ? "" : ", ") + port.name;
    fail("the network takes {} input{} ({}), but was given {}", ports.size(),
         ports.size() == 1 ? "" : "s", names, inputs.size());
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    check_defined("network", ports[i].name, inputs[i]);
    if (!ports[i].is_setting && !is_floating(ports[i].dtype) && is_floating(inputs[i].dtype())) {
      fail<TypeError>("the network's input '{}' must be {}, but is {}", ports[i].name,
                      name_of(ports[i].dtype), name_of(inputs[i].dtype()));
    }
    if (!ports[i].is_setting && is_floating(ports[i].dtype) && !is_floating(inputs[i].dtype())) {
      fail<TypeError>(
          "the network's input '{}' must be {}, but is {}. Convert it and scale it as the model "
          "was trained: for pixels, usually x.astype('float32') / 255, or to_unit_range(x) in C++",
          ports[i].name, name_of(ports[i].dtype), name_of(inputs[i].dtype()));
    }
    const std::optional<Shape>& declared = ports[i].shape;
    const Shape& shape = inputs[i].shape();
    const auto agree = [](int64_t wanted, int64_t size) { return wanted < 0 || wanted == size; };
    if (declared &&
        !std::equal(declared->begin(), declared->end(), shape.begin(), shape.end(), agree)) {
      fail("the network's input '{}' must be {}, but is {}", ports[i].name, describe(*declared),
           to_string(shape));
    }
  }
}

Value input_value(const Port& port, const Tensor& input, size_t index, Builder& builder) {
  if (port.is_setting) return Value::of(input.to(Device::cpu()).to(port.dtype));
  if (index > 0) {
    builder.steps.push_back({{layers::Input{index}, Layout::nchw, input.shape(), input.shape()}});
  }
  return {input.shape(), port.dtype, {}, index == 0 ? 0 : builder.steps.size()};
}

Value viewed(const Value& value, const Shape& shape, const View& view) {
  const std::shared_ptr<Tensor> base =
      value.base ? value.base : std::make_shared<Tensor>(value.known);
  void* first =
      static_cast<std::byte*>(value.known.raw_data()) + view.offset * size_of(value.dtype);
  const Tensor known = Tensor::wrap(first, value.dtype, shape, view.strides, {}, base);
  return {.shape = shape, .dtype = value.dtype, .known = known, .base = base};
}

double given_values(const Graph& graph, std::span<const Tensor> inputs) {
  double values = 0;
  for (const std::span<const Tensor> tensors : {inputs, std::span(graph.constants)}) {
    for (const Tensor& tensor : tensors) values += static_cast<double>(tensor.elements());
  }
  return values;
}

}  // namespace

Value Builder::evaluate(const Layer& layer, const Values& inputs, const LayerParameters& tensors) {
  const Tensor& first = inputs[0].known;
  const DType result_type = layer.index_type.value_or(first.dtype());
  if (layer.output.elements() == 0) return Value::of(Tensor::empty(layer.output, result_type));
  if (const std::optional<View> view = view_of(layer, first.strides())) {
    return viewed(inputs[0], layer.output, *view);
  }
  budget.spend(layer.output.elements());
  if (layer.as<layers::Reshape>()) return Value::of(first.reshape(layer.output));

  budget.spend_work(work_of(layer));
  for (const auto& [name, tensor] : tensors) budget.spend(tensor.elements());
  const bool only_moves = layer.as<layers::Concat>() || layer.as<layers::Padding>();
  const DType dtype = only_moves ? first.dtype() : DType::float32;
  std::vector<Tensor> operands;
  for (const Value& input : inputs) {
    if (!input.known.is_contiguous()) budget.spend(input.shape.elements());
    budget.spend_work(input.shape.elements());
    operands.push_back(convert(input, dtype).known.contiguous());
  }
  const Tensor result = Tensor::empty(layer.output, layer.index_type.value_or(dtype));
  Workspace workspace;
  make_kernel(layer, tensors, {.exact = true}).run(operands, result, workspace);
  return Value::of(result.to(result_type));
}

Value Builder::convert(const Value& value, DType dtype) {
  if (value.dtype == dtype) return value;
  budget.spend(value.shape.elements());
  return Value::of(value.known.to(dtype));
}

Value Builder::add(Layer layer, const Values& inputs, LayerParameters tensors) {
  const DType dtype = layer.index_type.value_or(inputs[0].dtype);
  static_cast<void>(layer.output.elements());  // Throws if the count overflows.
  if (std::all_of(inputs.begin(), inputs.end(), std::mem_fn(&Value::is_known))) {
    return evaluate(layer, inputs, tensors);
  }
  for (const auto& [name, tensor] : tensors) {
    layer.parameters.push_back(
        {.name = name, .shape = tensor.shape(), .learned = !name.starts_with("running_")});
  }
  Step step{std::move(layer), {}, current_node, std::move(tensors)};
  for (const Value& input : inputs) {
    step.inputs.push_back(number_of(input.is_known() ? convert(input, DType::float32) : input));
  }
  steps.push_back(std::move(step));
  return {steps.back().layer.output, dtype, {}, steps.size()};
}

size_t Builder::number_of(const Value& value) {
  if (!value.is_known()) return value.number;
  size_t& number = constants_[value.known.raw_data()];
  const Tensor earlier = number == 0 ? Tensor() : steps[number - 1].tensors.at("value");
  if (earlier.defined() && earlier.dtype() == value.dtype && earlier.shape() == value.shape &&
      earlier.strides() == value.known.strides()) {
    return number;
  }
  steps.push_back({.layer = {layers::Constant{}, Layout::nchw, value.shape, value.shape},
                   .tensors = {{"value", value.known}}});
  return number = steps.size();
}

std::vector<Tensor> blank_inputs(const Graph& graph, const Shape& first) {
  std::vector<Tensor> inputs;
  for (const Port& port : graph.inputs) {
    if (port.is_setting) {
      fail("the layers depend on the values of the input '{}', so a shape is not enough",
           port.name);
    }
    Shape shape = inputs.empty() ? first : port.shape.value_or(first);
    for (int axis = 0; axis < shape.rank() && !inputs.empty(); ++axis) {
      if (shape[axis] < 0) shape[axis] = axis < first.rank() ? first[axis] : 1;
    }
    inputs.push_back(broadcast(Tensor::zeros({}, port.dtype), shape));
  }
  return inputs;
}

Inference infer_shapes(const Graph& graph, std::span<const Tensor> inputs) {
  check_inputs(graph.inputs, inputs);
  Builder builder(Budget(given_values(graph, inputs)));
  Values values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    values.push_back(input_value(graph.inputs[i], inputs[i], i, builder));
  }
  for (const Tensor& constant : graph.constants) values.push_back(Value::of(constant));
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    Values operands;
    for (const size_t value : node.inputs)
      operands.push_back(value == kNoValue ? Value{} : values[value]);
    builder.current_node = index;
    const size_t earlier_steps = builder.steps.size();
    try {
      Values results = node.lower(operands, builder);
      results.resize(node.outputs);
      values.insert(values.end(), results.begin(), results.end());
    } catch (const Error& error) {
      builder.steps.resize(earlier_steps);
      return {.steps = std::move(builder.steps),
              .mismatch = Mismatch{index, operands.empty() ? Shape{} : operands[0].shape,
                                   fmt::format("{}: {}", node.origin, error.what())}};
    }
  }
  Values outputs;
  for (const size_t value : graph.output_values) {
    outputs.push_back(
        {values[value].shape, values[value].dtype, {}, builder.number_of(values[value])});
  }
  return {std::move(builder.steps), std::move(outputs)};
}

Inference infer_shapes(const Graph& graph, const Shape& input) {
  return infer_shapes(graph, blank_inputs(graph, input));
}

std::vector<Step> steps_for(const Graph& graph, const Shape& input) {
  Inference inference = infer_shapes(graph, input);
  if (inference.mismatch) throw Error(inference.mismatch->message);
  return std::move(inference.steps);
}

}  // namespace transom::network
