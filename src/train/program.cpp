#include "train/program.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "network/layer_traits.hpp"
#include "runtime/integer_math.hpp"
#include "runtime/memory_limit.hpp"
#include "tensor/memory.hpp"
#include "tensor/strides.hpp"

namespace transom::training {
namespace {

constexpr int kAnyAxis = -1;

int channel_axis(const Shape& shape, Layout layout) {
  return shape.rank() - (layout == Layout::nchw && shape.rank() >= 3 ? 3 : 1);
}

/// The axis that the layer's stage needs innermost in a value of this shape.
int innermost_axis(const ModelLayer& model_layer, const Shape& shape) {
  const Layer& layer = model_layer.layer;
  const int last = shape.rank() - 1;
  if (model_layer.module) return shape.rank() == 4 ? channel_axis(shape, layer.layout) : last;
  if (const auto* norm = layer.as<layers::BatchNorm>()) return norm->axis;
  if (const auto* softmax = layer.as<layers::Softmax>()) return softmax->axis;
  if (layer.as<layers::Dense>() || layer.as<layers::Reshape>()) return last;
  if (layer.as<layers::Activation>() || layer.as<layers::Dropout>()) return kAnyAxis;
  return channel_axis(shape, layer.layout);
}

Strides strides_with_innermost(const Shape& shape, int innermost) {
  Shape order;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axis != innermost) order.push_back(axis);
  }
  order.push_back(innermost);
  return dense_strides(shape, order);
}

bool is_relu(std::span<const ModelLayer> layers, size_t index) {
  if (index >= layers.size()) return false;
  const auto* activation = layers[index].layer.as<layers::Activation>();
  return activation && activation->kind == layers::Activation::Kind::rectifier &&
         activation->negative_slope == 0 && std::isinf(activation->max);
}

bool is_halving(std::span<const ModelLayer> layers, size_t index) {
  return index < layers.size() && network::is_halving(layers[index].layer);
}

struct Fused {
  std::unique_ptr<Stage> stage;
  /// How many layers it stands for, and which of them decides the order in memory.
  size_t layers = 1;
  size_t main = 0;
};

/// A ReLU joins a halving if it can, which leaves it a quarter of the values; else the layer
/// before.
Fused fuse(std::span<const ModelLayer> layers, bool exact, uint64_t position) {
  const ModelLayer& first = layers[0];
  const Layer& layer = first.layer;
  if (is_relu(layers, 0) && is_halving(layers, 1)) {
    return {halving_stage(layers[1], {.rectified = true}), 2, 1};
  }
  const StageOptions options{is_relu(layers, 1) && !is_halving(layers, 2), exact};
  const size_t count = options.rectified ? 2 : 1;
  if (first.module) return {module_stage(first)};
  if (layer.as<Convolution>()) return {convolution_stage(first, options), count};
  if (layer.as<layers::Dense>()) return {dense_stage(first, options), count};
  if (layer.as<layers::BatchNorm>()) return {batch_norm_stage(first, options), count};
  if (is_halving(layers, 0)) return {halving_stage(first, options), count};
  if (layer.as<Pooling>()) return {pooling_stage(first)};
  if (layer.as<layers::Activation>()) return {activation_stage(first)};
  if (layer.as<layers::Softmax>()) return {softmax_stage(first)};
  if (layer.as<layers::Dropout>()) return {dropout_stage(first, position)};
  if (layer.as<layers::ZeroPadding>() || layer.as<layers::Upsampling>()) {
    return {pixel_copy_stage(first)};
  }
  fail("this layer has no gradient");
}

}  // namespace

Program::Program(const std::vector<ModelLayer>& layers, bool exact, ProgramMemory& memory)
    : scratch_(memory.scratch) {
  const Shape& shape = layers[0].layer.input;
  const int axis = innermost_axis(layers[0], shape);
  const View input{shape,
                   strides_with_innermost(shape, axis == kAnyAxis ? shape.rank() - 1 : axis)};
  current_ = input;
  for (size_t next = 0; next < layers.size();) {
    try {
      next += add(std::span(layers).subspan(next), exact);
    } catch (const Error& error) {
      fail("{}: {}", layers[next].origin, error.what());
    }
  }
  arrange(current_.shape.rank() - 1);
  place(input, memory);
}

size_t Program::add(std::span<const ModelLayer> layers, bool exact) {
  const ModelLayer& first = layers[0];
  const Shape& shape = first.layer.output;
  if (shape.elements() == 0) fail("its result, {}, is empty", to_string(shape));
  // Before a stage sizes its tables by it.
  check_memory(fmt::format("its result, {}, with its gradient", to_string(shape)),
               2.0 * sizeof(float) * shape.elements());
  if (!first.module && first.layer.as<layers::Reshape>()) {
    if (shape == current_.shape) return 1;
    arrange(current_.shape.rank() - 1);
    current_ = {shape, contiguous_strides(shape)};
    return 1;
  }
  // Counted from the end, which is the same for every batch size.
  Fused fused = fuse(layers, exact, /*position=*/layers.size());
  const ModelLayer& main = layers[fused.main];
  const ModelLayer& last = layers[fused.layers - 1];
  View output = current_;
  if (const int axis = innermost_axis(main, current_.shape); axis != kAnyAxis) {
    arrange(axis);
    output.shape = last.layer.output;
    output.strides = strides_with_innermost(output.shape, innermost_axis(main, output.shape));
  }
  entries_.push_back({std::move(fused.stage), current_, output, last.name, !main.variables.empty(),
                      main.module != nullptr});
  current_ = output;
  return fused.layers;
}

void Program::arrange(int axis) {
  const View wanted{current_.shape, strides_with_innermost(current_.shape, axis)};
  if (!same_strides(wanted.shape, wanted.strides, current_.strides)) {
    entries_.push_back({reorder_stage(), current_, wanted});
  }
  current_ = wanted;
}

/// Value 0 is the input, and value i + 1 the result of entry i.
void Program::place(const View& input, ProgramMemory& memory) {
  std::vector<int64_t> starts{0};
  std::array<int64_t, 2> gradient_floats{};
  for (size_t value = 0; value <= entries_.size(); ++value) {
    const Shape& shape = value == 0 ? input.shape : entries_[value - 1].output.shape;
    const int64_t floats = round_up(shape.elements(), kCacheLineBytes / sizeof(float));
    starts.push_back(checked_add(starts.back(), floats));
    gradient_floats[value % 2] = std::max(gradient_floats[value % 2], floats);
  }
  const int64_t total = checked_add(starts.back(), gradient_floats[0] + gradient_floats[1]);
  if (total > memory.floats) {
    memory.floats = 0;
    memory.values.reset();
    memory.values = allocate(checked_mul(total, sizeof(float)), Device::cpu());
    memory.floats = total;
  }

  const auto at = [&](int64_t start, const View& view) {
    return Tensor::wrap(static_cast<float*>(memory.values.get()) + start, DType::float32,
                        view.shape, view.strides, {}, memory.values);
  };
  const auto gradient = [&](size_t value, const View& view) {
    return at(starts.back() + (value % 2 == 0 ? 0 : gradient_floats[0]), view);
  };
  for (size_t i = 0; i < entries_.size(); ++i) {
    Entry& entry = entries_[i];
    entry.tensors = {at(starts[i], entry.input), at(starts[i + 1], entry.output),
                     gradient(i + 1, entry.output), gradient(i, entry.input)};
  }
  input_ = at(0, input);
  input_gradient_ = gradient(0, input);
  output_ = at(starts[entries_.size()], current_);
  output_gradient_ = gradient(entries_.size(), current_);
}

Tensor Program::forward(const Tensor& input, const Pass& pass) {
  input_.copy_from(input);
  for (const Entry& entry : entries_) entry.stage->forward(entry.tensors, pass, scratch_);
  return output_;
}

void Program::backward(const Tensor& output_gradient, const Tensor& input_gradient) {
  output_gradient_.copy_from(output_gradient);
  const bool to_input = input_gradient.defined();
  const auto learns = [](const Entry& entry) { return entry.has_parameters; };
  const auto first =
      to_input ? entries_.begin() : std::find_if(entries_.begin(), entries_.end(), learns);
  for (auto entry = entries_.end(); entry != first;) {
    --entry;
    StageTensors tensors = entry->tensors;
    if (entry == first && !to_input && !entry->is_module) tensors.input_gradient = {};
    entry->stage->backward(tensors, scratch_);
  }
  if (to_input) input_gradient.copy_from(input_gradient_);
}

std::vector<std::pair<std::string, Tensor>> Program::feature_maps() const {
  std::vector<std::pair<std::string, Tensor>> maps;
  for (const Entry& entry : entries_) {
    if (entry.name.empty() || entry.output.shape.rank() != 4) continue;
    if (!maps.empty() && maps.back().first == entry.name) maps.pop_back();
    maps.emplace_back(entry.name, entry.tensors.output);
  }
  return maps;
}

}  // namespace transom::training
