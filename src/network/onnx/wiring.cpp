#include "network/onnx/wiring.hpp"

#include <queue>

#include "io/messages.hpp"
#include "tensor/strides.hpp"

namespace transom::onnx {
namespace {

/// Undefined for a string or a sparse tensor.
Tensor value_of(const Attribute& attribute) {
  // clang-format off
  switch (attribute.type) {
    case AttributeType::real:     return Tensor::from({}, attribute.reals);
    case AttributeType::integer:  return Tensor::from({}, attribute.integers);
    case AttributeType::reals:    return Tensor::from({std::ssize(attribute.reals)}, attribute.reals);
    case AttributeType::integers: return Tensor::from({std::ssize(attribute.integers)}, attribute.integers);
    default:                      return attribute.tensor;
  }
  // clang-format on
}

void absorb_constants(Model& model) {
  for (const NodeProto& node : model.nodes) {
    if (node.op != "Constant") continue;
    if (node.attributes.size() != 1 || node.outputs.size() != 1) {
      fail("{} must have one value and one output", describe(node));
    }
    const auto& [name, attribute] = *node.attributes.begin();
    const auto [place, is_new] = model.initializers.emplace(node.outputs[0], value_of(attribute));
    if (!is_new) fail("the value '{}' is made twice", excerpt(node.outputs[0]));
    model.constants.insert(node.outputs[0]);
    if (!place->second.defined())
      model.unsupported.insert("Constant with this kind of " + excerpt(name));
  }
  std::erase_if(model.nodes, [](const NodeProto& node) { return node.op == "Constant"; });
}

/// For each node, the nodes that make its inputs.
std::vector<std::vector<size_t>> find_sources(const Model& model) {
  std::map<std::string_view, std::optional<size_t>> makers;
  const auto define = [&](const std::string& name, std::optional<size_t> maker) {
    if (!makers.emplace(name, maker).second) fail("the value '{}' is made twice", excerpt(name));
  };
  for (const ValueInfo& input : model.inputs) define(input.name, std::nullopt);
  for (const auto& [name, tensor] : model.initializers) define(name, std::nullopt);
  for (size_t i = 0; i < model.nodes.size(); ++i) {
    for (const std::string& name : model.nodes[i].outputs) {
      if (!name.empty()) define(name, i);
    }
  }
  for (const ValueInfo& output : model.outputs) {
    if (output.name.empty() || !makers.contains(output.name)) {
      fail("nothing makes the output '{}'", excerpt(output.name));
    }
  }
  std::vector<std::vector<size_t>> sources;
  for (const NodeProto& node : model.nodes) {
    std::vector<size_t>& own = sources.emplace_back();
    for (const std::string& name : node.inputs) {
      const auto found = makers.find(name);
      if (name.empty()) continue;
      if (found == makers.end())
        fail("{} reads '{}', which nothing makes", describe(node), excerpt(name));
      if (found->second) own.push_back(*found->second);
    }
  }
  return sources;
}

/// Keeps the file's order where it can.
void sort_nodes(Model& model) {
  const std::vector<std::vector<size_t>> sources = find_sources(model);
  std::vector<std::vector<size_t>> readers(sources.size());
  std::vector<size_t> waiting;
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < sources.size(); ++i) {
    for (const size_t source : sources[i]) readers[source].push_back(i);
    if (waiting.emplace_back(sources[i].size()) == 0) ready.push(i);
  }
  std::vector<NodeProto> sorted;
  while (!ready.empty()) {
    const size_t next = ready.top();
    ready.pop();
    sorted.push_back(std::move(model.nodes[next]));
    for (const size_t reader : readers[next]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  if (sorted.size() < sources.size()) {
    // Going back from any node that still waits ends up going round a cycle.
    const auto waits = [&](size_t node) { return waiting[node] > 0; };
    size_t node = std::max_element(waiting.begin(), waiting.end()) - waiting.begin();
    for (std::vector<bool> seen(sources.size()); !seen[node];) {
      seen[node] = true;
      node = *std::find_if(sources[node].begin(), sources[node].end(), waits);
    }
    fail("the graph has a cycle: {} depends on its own result", describe(model.nodes[node]));
  }
  model.nodes = std::move(sorted);
}

}  // namespace

std::string describe(const NodeProto& node) {
  const std::string& name =
      node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
  return fmt::format("node '{}' ({})", excerpt(name), excerpt(node.op));
}

void wire_up(Model& model) {
  std::erase_if(model.inputs,
                [&](const ValueInfo& input) { return model.initializers.contains(input.name); });
  absorb_constants(model);
  sort_nodes(model);
}

void thin_out_index_pools(Model& model) {
  using Integers = std::vector<int64_t>;
  const auto is_constant = [&](const std::string& name, const Integers& wanted) {
    const auto found = model.initializers.find(name);
    return found != model.initializers.end() && found->second.defined() &&
           found->second.shape() == Shape{2} && found->second.to_vector<int64_t>() == wanted;
  };
  const auto reads_first_pixels = [&](const NodeProto& node) {
    return node.op == "Slice" && node.inputs.size() >= 4 && is_constant(node.inputs[1], {0, 0}) &&
           is_constant(node.inputs[2], {1, 1}) && is_constant(node.inputs[3], {2, 3}) &&
           (node.inputs.size() == 4 || is_constant(node.inputs[4], {1, 1}));
  };
  std::set<std::string_view> read_whole;
  for (const ValueInfo& output : model.outputs) read_whole.insert(output.name);
  for (const NodeProto& node : model.nodes)
    read_whole.insert(node.inputs.begin() + (reads_first_pixels(node) ? 1 : 0), node.inputs.end());
  // Any stride gives the first pixel. This one is longer than the side of an image.
  constexpr int64_t kStride = 1 << 14;
  for (NodeProto& node : model.nodes) {
    if (node.op == "MaxPool" && node.outputs.size() == 2 && !read_whole.contains(node.outputs[0]) &&
        !read_whole.contains(node.outputs[1]) && node.integers("kernel_shape") == Integers{1, 1} &&
        node.text("auto_pad", "NOTSET") == "NOTSET") {
      node.attributes["strides"] = {AttributeType::integers, {kStride, kStride}};
      node.attributes.erase("ceil_mode");
    }
  }
}

Layout input_layout(const Model& model) {
  const std::set<std::string_view> channels_first{
      "Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool", "BatchNormalization"};
  const std::set<std::string_view> moves_axes{"Transpose", "Reshape", "Flatten", "Squeeze",
                                              "Unsqueeze", "Gather",  "Shape"};
  const std::optional<Shape>& shape = model.inputs[0].shape;
  const auto puts_last_axis_second = [&](const std::vector<int64_t>& axes) {
    const auto rank = static_cast<int>(axes.size());
    return rank >= 3 && rank <= 2 + kMaxSpatialAxes && (!shape || shape->rank() == rank) &&
           Shape(axes) == inverse(order_with_innermost(rank, 1));
  };
  std::set<std::string_view> like_input{model.inputs[0].name};
  for (const NodeProto& node : model.nodes) {
    const auto is_like_input = [&](const std::string& name) { return like_input.contains(name); };
    if (std::none_of(node.inputs.begin(), node.inputs.end(), is_like_input)) continue;
    if (channels_first.contains(node.op)) return Layout::nchw;
    if (node.op == "Transpose" && puts_last_axis_second(node.integers("perm"))) return Layout::nhwc;
    if (!moves_axes.contains(node.op)) like_input.insert(node.outputs.begin(), node.outputs.end());
  }
  // With one channel, exporters reshape where they would transpose.
  const auto is_channels = [&](int axis) { return (*shape)[axis] == 1 || (*shape)[axis] == 3; };
  return shape && shape->rank() == 4 && is_channels(3) && !is_channels(1) ? Layout::nhwc
                                                                          : Layout::nchw;
}

}  // namespace transom::onnx
