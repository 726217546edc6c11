#include "train/free_sizes.hpp"

#include <algorithm>
#include <cmath>

#include "io/messages.hpp"
#include "network/lower.hpp"
#include "network/onnx/editing.hpp"

namespace transom::training {
namespace {

using Sizes = std::vector<int64_t>;

constexpr size_t kResizeScales = 2;
constexpr size_t kResizeSizes = 3;

/// Empty unless that input is a constant.
Sizes constant_sizes(const onnx::Model& model, const onnx::NodeProto& node, size_t input) {
  if (input >= node.inputs.size()) return {};
  const auto found = model.initializers.find(node.inputs[input]);
  return found == model.initializers.end() ? Sizes() : found->second.to_vector<int64_t>();
}

/// `input` is null where the node changes nothing.
bool free_reshape(onnx::Model& model, onnx::NodeProto& node, const Shape* input, int64_t batch) {
  Sizes sizes = constant_sizes(model, node, 1);
  if (sizes.empty() || sizes[0] <= 0 || sizes[0] % batch != 0) return false;
  if (input == nullptr || (input->rank() > 0 && (*input)[0] == sizes[0])) {
    sizes[0] = 0;
    node.attributes.erase("allowzero");
  } else if (std::count(sizes.begin(), sizes.end(), -1) == 0) {
    sizes[0] = -1;
  } else {
    return false;
  }
  onnx::set_input(model, node, 1, Tensor::from({std::ssize(sizes)}, sizes));
  return true;
}

/// Whole factors give the same result as the sizes that they lead to.
bool free_resize(onnx::Model& model, onnx::NodeProto& node, const Shape* input) {
  const Sizes sizes = constant_sizes(model, node, kResizeSizes);
  if (sizes.empty() || node.attributes.contains("axes")) return false;
  std::vector<float> scales(sizes.size(), 1);
  for (int axis = 0; input != nullptr && axis < input->rank(); ++axis) {
    if ((*input)[axis] == 0 || sizes[axis] % (*input)[axis] != 0) return false;
    const int64_t factor = sizes[axis] / (*input)[axis];
    scales[axis] = static_cast<float>(factor);
  }
  node.inputs.resize(kResizeSizes);
  onnx::set_input(model, node, kResizeScales, Tensor::from({std::ssize(scales)}, scales));
  return true;
}

/// False if no constant has the batch in it.
bool free_constants(onnx::Model& model, const graph::Graph& lowered, int64_t batch) {
  std::map<size_t, const Shape*> first_inputs;
  for (const graph::Node& node : lowered.nodes)
    first_inputs.emplace(node.origin, &lowered.values[node.inputs[0]].shape);
  std::set<std::string> from_images{model.inputs[0].name};
  bool is_changed = false;
  for (size_t i = 0; i < model.nodes.size(); ++i) {
    onnx::NodeProto& node = model.nodes[i];
    if (std::none_of(node.inputs.begin(), node.inputs.end(),
                     [&](const std::string& name) { return from_images.contains(name); }) ||
        node.op == "Shape")
      continue;
    from_images.insert(node.outputs.begin(), node.outputs.end());
    from_images.erase("");
    if (node.op == "Reshape") is_changed |= free_reshape(model, node, first_inputs[i], batch);
    if (node.op == "Resize") is_changed |= free_resize(model, node, first_inputs[i]);
  }
  return is_changed;
}

/// A constant that only looks like the batch would mix the images without any error.
void check_same_answers(const Network& fixed, const network::Definition& freed, Shape input) {
  // Far above what another order of summation changes, and far below what mixing images does.
  constexpr double kTolerance = 1e-3;
  const int64_t batch = input[0];
  input[0] *= 2;
  const Tensor images = Tensor::random(input, /*seed=*/0, 0, 1);
  const std::vector<float> together =
      Network(std::make_shared<const network::Definition>(freed), fixed.options())(images)
          .to_vector();
  std::vector<float> apart = fixed(images.slice(0, 0, batch)).to_vector();
  const std::vector<float> second = fixed(images.slice(0, batch, 2 * batch)).to_vector();
  apart.insert(apart.end(), second.begin(), second.end());
  float largest = 0;
  for (const float value : apart) largest = std::max(largest, std::abs(value));
  if (!std::equal(apart.begin(), apart.end(), together.begin(), together.end(),
                  [&](float a, float b) { return !(std::abs(a - b) > kTolerance * largest); }))
    fail("a larger batch gives other answers");
}

}  // namespace

network::Definition with_free_batch(const Network& network) {
  network::Definition freed = network.definition();
  const Shape declared = freed.inputs[0].shape.value_or(Shape{});
  if (declared.rank() == 0 || declared[0] <= 0) return freed;
  for (std::vector<Port>* ports : {&freed.inputs, &freed.outputs}) {
    if (std::optional<Shape>& shape = ports->front().shape; shape && shape->rank() > 0)
      (*shape)[0] = -1;
  }
  if (std::count(declared.begin(), declared.end(), -1) > 0) return freed;
  onnx::Model model = onnx::model_of(freed);
  const network::Lowered lowered = lower(freed, declared, network::Mode::evaluation);
  if (!free_constants(model, lowered.graph, declared[0])) return freed;
  try {
    freed = onnx::import_model(std::move(model), "the model");
    freed.graph.origins = freed.folded->origins = network.definition().graph.origins;
    check_same_answers(network, freed, declared);
  } catch (const Error& error) {
    fail("{}. The model declares a fixed batch size: export it with a free one", error.what());
  }
  return freed;
}

bool declare_size(network::Definition& network, const Shape& input) {
  std::optional<Shape>& declared = network.inputs[0].shape;
  if (!declared || declared->rank() != 4 || input.rank() != 4) return false;
  const Shape before = *declared;
  const int height = network.graph.layout == Layout::nchw ? 2 : 1;
  for (const int axis : {height, height + 1}) {
    if ((*declared)[axis] > 0) (*declared)[axis] = input[axis];
  }
  if (*declared == before) return false;
  network.outputs[0].shape.reset();
  return true;
}

}  // namespace transom::training
