#include "graph/graph.hpp"

#include <fmt/ranges.h>

#include "graph/operator.hpp"
#include "runtime/fail.hpp"

namespace transom::graph {
namespace {

std::string name_of(const Graph& graph, ValueId id) {
  if (id == kNoValue) return "_";
  const Value& value = graph.values[id];
  if (!value.name.empty()) return value.name;
  const bool is_number = value.role == Role::constant && value.data.elements() == 1;
  return is_number ? fmt::format("{}", value.data.to_vector()[0]) : fmt::format("%{}", id);
}

std::string names_of(const Graph& graph, std::span<const ValueId> ids) {
  std::vector<std::string> names;
  for (const ValueId id : ids) names.push_back(name_of(graph, id));
  return fmt::format("{}", fmt::join(names, ", "));
}

std::string describe_result(const Graph& graph, ValueId id) {
  const Value& value = graph.values[id];
  std::string text = transom::to_string(value.shape);
  if (value.dtype != DType::float32) text += fmt::format(" {}", transom::name_of(value.dtype));
  if (value.owner == kNoValue || value.role == Role::output) return text;
  text += fmt::format(", strides {}", fmt::join(value.strides, " "));
  if (value.owner != id) return text + ", within " + name_of(graph, value.owner);
  return graph.arena_bytes > 0 ? text + fmt::format(", at byte {}", value.address) : text;
}

}  // namespace

ValueId Graph::add(Value value) {
  values.push_back(std::move(value));
  return values.size() - 1;
}

std::vector<int> Graph::count_readers() const {
  std::vector<int> readers(values.size());
  for (const Node& node : nodes) {
    for (const ValueId input : node.inputs) {
      if (input != kNoValue) ++readers[input];
    }
  }
  for (const ValueId output : outputs) ++readers[output];
  return readers;
}

std::vector<size_t> Graph::find_producers() const {
  std::vector<size_t> producers(values.size(), kNoValue);
  for (size_t index = 0; index < nodes.size(); ++index) {
    for (const ValueId output : nodes[index].outputs) {
      if (output != kNoValue) producers[output] = index;
    }
  }
  return producers;
}

void Graph::blame(size_t origin, std::string_view message) const {
  if (!origins || origin >= origins->size()) fail("{}", message);
  fail("{}: {}", (*origins)[origin].place, message);
}

std::string to_string(const Graph& graph) {
  std::string text = fmt::format("inputs {}\n", names_of(graph, graph.inputs));
  for (const Node& node : graph.nodes) {
    const std::span<const ValueId> inputs = node.inputs;
    size_t next = node.own_inputs();
    text += fmt::format("{} = {}({}){}", names_of(graph, node.outputs), describe({graph, node}),
                        names_of(graph, inputs.first(next)), node.folded);
    for (const PostOp& post_op : node.post_ops) {
      text += fmt::format(" + {}", graph::name_of(post_op));
      if (post_op.has_operand()) text += fmt::format("({})", name_of(graph, inputs[next++]));
    }
    const auto result = std::find_if(node.outputs.begin(), node.outputs.end(),
                                     [](ValueId id) { return id != kNoValue; });
    if (!node.as<Written>() && result != node.outputs.end())
      text += "  # " + describe_result(graph, *result);
    text += '\n';
  }
  return text + fmt::format("outputs {}\n", names_of(graph, graph.outputs));
}

}  // namespace transom::graph
