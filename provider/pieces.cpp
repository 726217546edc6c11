#include "pieces.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "support.hpp"

namespace transom::provider {
namespace {

// What a free size other than the batch is taken to be: a short sentence, or the side of a feature
// map in the middle of a network.
constexpr double kTypicalSize = 64;
// Entering a piece and copying its values into another layout takes about as long as this many
// multiply-adds.
constexpr double kWorkToEnter = 1e6;
// With free sizes, any run may need a new plan. Each node of it takes as long as this many.
constexpr double kWorkToPlanNode = 5e5;

/// Sets of indices that can be joined.
class Groups {
 public:
  explicit Groups(size_t count) : parents_(count) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  size_t root_of(size_t index) {
    while (parents_[index] != index) index = parents_[index] = parents_[parents_[index]];
    return index;
  }
  void join(size_t a, size_t b) { parents_[root_of(a)] = root_of(b); }

 private:
  std::vector<size_t> parents_;
};

/// A piece of nodes that no output of the graph needs might have no output itself.
std::vector<bool> without_dead_nodes(const HostGraph& graph, std::vector<bool> nodes) {
  std::set<std::string_view> read;
  const auto is_needed = [&](const std::string& name) {
    return !name.empty() && (read.contains(name) || graph.values.at(name).is_graph_output);
  };
  for (size_t i = nodes.size(); i-- > 0;) {
    const HostNode& node = graph.nodes[i];
    if (std::ranges::none_of(node.proto.outputs, is_needed)) {
      nodes[i] = false;
      continue;
    }
    read.insert(node.proto.inputs.begin(), node.proto.inputs.end());
    read.insert(node.implicit_inputs.begin(), node.implicit_inputs.end());
  }
  return nodes;
}

}  // namespace

// A node's stage is the most times that any path to it leaves our nodes for ONNX Runtime's. So a
// path that leaves a piece never comes back to the same stage, and only nodes of one stage are
// joined.
std::vector<Piece> find_pieces(const HostGraph& graph) {
  const std::vector<bool> supported = without_dead_nodes(graph, supported_nodes(graph));
  std::map<std::string_view, size_t> makers;
  std::vector<int> stages(graph.nodes.size());
  Groups groups(graph.nodes.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const HostNode& node = graph.nodes[i];
    std::vector<size_t> sources;
    for (const auto* names : {&node.proto.inputs, &node.implicit_inputs}) {
      for (const std::string& name : *names) {
        if (!name.empty() && makers.contains(name)) sources.push_back(makers[name]);
      }
    }
    for (const size_t source : sources)
      stages[i] =
          std::max(stages[i], stages[source] + (supported[source] && !supported[i] ? 1 : 0));
    for (const size_t source : sources) {
      if (supported[source] && supported[i] && stages[source] == stages[i]) groups.join(i, source);
    }
    for (const std::string& name : node.proto.outputs) makers[name] = i;
  }
  std::vector<Piece> pieces(graph.nodes.size());
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    if (supported[i]) pieces[groups.root_of(i)].push_back(i);
  }
  std::erase(pieces, Piece());
  return pieces;
}

bool wins(const HostGraph& graph, const Piece& piece) {
  double work = 0;
  bool has_free_sizes = false;
  for (const size_t index : piece) {
    const onnx::NodeProto& node = graph.nodes[index].proto;
    if (!is_convolution(node)) continue;
    const Shape weights = graph.values.at(node.inputs[1]).elements().shape();
    // Every weight is used once at each position of this value.
    const std::optional<Shape>& shape =
        graph.values.at(node.op == "Conv" ? node.outputs[0] : node.inputs[0]).info.shape;
    auto uses = static_cast<double>(weights.elements());
    for (int axis = 2; axis < weights.rank(); ++axis) {
      const bool is_free = !shape || axis >= shape->rank() || (*shape)[axis] < 0;
      uses *= is_free ? kTypicalSize : static_cast<double>((*shape)[axis]);
      has_free_sizes |= is_free;
    }
    work += uses * static_cast<double>(shape ? std::max<int64_t>((*shape)[0], 1) : 1);
  }
  const double planning = has_free_sizes ? kWorkToPlanNode * static_cast<double>(piece.size()) : 0;
  return work >= kWorkToEnter + planning;
}

}  // namespace transom::provider
