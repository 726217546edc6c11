#pragma once

#include <functional>

#include "graph/builder.hpp"

namespace transom::graph {

/// Builds a graph again, node by node, for a pass that changes some of them. What it says about
/// producers concerns the nodes that have been kept or added so far.
class Rewriter : public Builder {
 public:
  /// `rule` may change the node, whose inputs have been brought up to date. It returns true if it
  /// has dealt with the node, by `replace` or `absorb`, and false to keep it.
  using Rule = std::function<bool(Rewriter& rewriter, Node& node)>;
  static Graph rewrite(Graph graph, const Rule& rule);

  const Value& value(ValueId id) const { return graph.values[id]; }
  /// Null for an input or a weight. The pointer lasts until a node is added.
  Node* producer(ValueId id);
  /// The same if the producer is a T without post-ops, else null.
  template <class T>
  Node* plain_producer(ValueId id) {
    Node* node = producer(id);
    return node != nullptr && node->as<T>() && node->post_ops.empty() && node->outputs[0] == id
               ? node
               : nullptr;
  }
  /// The caller counts as a reader of the outputs.
  int readers(ValueId id) const { return id < readers_.size() ? readers_[id] : 1; }

  /// From now on, `with` stands for the first result of `node`, which is dropped.
  bool replace(const Node& node, const Symbol& with);
  /// `earlier` makes the result of `node` from now on. It moves to that one's place, where any
  /// operands that it has gained exist.
  bool absorb(Node& earlier, const Node& node);

 private:
  explicit Rewriter(Graph start);

  std::vector<int> readers_;
  std::vector<ValueId> replacements_;
  std::vector<size_t> producers_;
  size_t indexed_nodes_ = 0;
};

}  // namespace transom::graph
