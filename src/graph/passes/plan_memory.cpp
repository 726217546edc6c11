#include <map>
#include <set>

#include "graph/passes/passes.hpp"
#include "runtime/integer_math.hpp"
#include "tensor/memory.hpp"
#include "tensor/strides.hpp"

namespace transom::graph {
namespace {

/// Hands out stretches of an arena that grows as little as it can.
class ArenaPlanner {
 public:
  /// The smallest free stretch that is large enough, else one at the end.
  int64_t take(int64_t bytes) {
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [size, start] = *fit;
      erase(start);
      if (size > bytes) insert(start + bytes, size - bytes);
      return start;
    }
    int64_t start = end_;
    if (!by_start_.empty() && by_start_.rbegin()->first + by_start_.rbegin()->second == end_)
      erase(start = by_start_.rbegin()->first);
    end_ = checked_add(start, bytes);
    return start;
  }

  void release(int64_t start, int64_t bytes) {
    if (by_start_.contains(start + bytes)) bytes += erase(start + bytes);
    if (const auto before = std::make_reverse_iterator(by_start_.lower_bound(start));
        before != by_start_.rend() && before->first + before->second == start) {
      start = before->first;
      bytes += erase(start);
    }
    insert(start, bytes);
  }

  int64_t bytes() const { return end_; }

 private:
  void insert(int64_t start, int64_t bytes) {
    by_start_.emplace(start, bytes);
    by_size_.emplace(bytes, start);
  }

  int64_t erase(int64_t start) {
    const int64_t bytes = by_start_.extract(start).mapped();
    by_size_.erase({bytes, start});
    return bytes;
  }

  int64_t end_ = 0;
  // The free stretches, twice over.
  std::map<int64_t, int64_t> by_start_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
};

/// 0 for a value that does not lie in the arena.
int64_t arena_bytes_of(const Value& owner) {
  if (owner.role != Role::activation || !owner.device.is_cpu()) return 0;
  return checked_mul(ceil_div(owner.shape.elements(), kCacheLineBytes / size_of(owner.dtype)),
                     kCacheLineBytes);
}

/// For each owner, the last node that touches its memory.
std::vector<size_t> find_last_uses(const Graph& graph, bool keeps_forward_values) {
  const size_t end = graph.nodes.size();
  std::vector<size_t> last_use(graph.values.size());
  std::vector<bool> is_forward(graph.values.size());
  for (size_t time = 0; time < end; ++time) {
    const Node& node = graph.nodes[time];
    for (const ValueId id : node.outputs) {
      if (id != kNoValue && !node.is_gradient) is_forward[graph.values[id].owner] = true;
    }
    for (const auto* ids : {&node.inputs, &node.outputs}) {
      for (const ValueId id : *ids) {
        if (id == kNoValue) continue;
        const ValueId owner = graph.values[id].owner;
        last_use[owner] =
            is_forward[owner] && keeps_forward_values ? end : std::max(last_use[owner], time);
      }
    }
  }
  return last_use;
}

/// The owner of an input that ends with this node and lies exactly as its result does.
ValueId overwritten_by(const Graph& graph, size_t time, const std::vector<size_t>& last_use) {
  const Node& node = graph.nodes[time];
  const Value& result = graph.values[node.outputs[0]];
  const size_t first = definition_of(node.op).layout({graph, node}, {}).first_overwritable;
  for (size_t candidate = first; candidate < node.inputs.size(); ++candidate) {
    // A backward kernel may overwrite its first input or the gradient, but no table between them.
    const bool is_table =
        node.as<Backward>() && candidate > 0 && candidate + 1 < node.inputs.size();
    if (node.inputs[candidate] == kNoValue || is_table) continue;
    const ValueId owner = graph.values[node.inputs[candidate]].owner;
    bool suits =
        last_use[owner] == time && arena_bytes_of(graph.values[owner]) == arena_bytes_of(result);
    for (size_t i = 0; suits && i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kNoValue || graph.values[node.inputs[i]].owner != owner) continue;
      const Value& input = graph.values[node.inputs[i]];
      suits = i >= first && input.shape == result.shape && input.offset == 0 &&
              same_strides(result.shape, input.strides, result.strides);
    }
    if (suits) return owner;
  }
  return kNoValue;
}

}  // namespace

Graph plan_memory(Graph graph, bool keeps_forward_values) {
  const std::vector<size_t> last_use = find_last_uses(graph, keeps_forward_values);
  std::vector<bool> is_live(graph.values.size());
  ArenaPlanner arena;
  for (size_t time = 0; time < graph.nodes.size(); ++time) {
    const Node& node = graph.nodes[time];
    for (const ValueId id : node.outputs) {
      if (id == kNoValue || node.is_view) continue;
      const ValueId owner = graph.values[id].owner;
      Value& value = graph.values[owner];
      if (is_live[owner] || arena_bytes_of(value) == 0) continue;
      const ValueId reused =
          owner == node.outputs[0] ? overwritten_by(graph, time, last_use) : kNoValue;
      value.address =
          reused == kNoValue ? arena.take(arena_bytes_of(value)) : graph.values[reused].address;
      if (reused != kNoValue) is_live[reused] = false;
      is_live[owner] = true;
    }
    for (const auto* ids : {&node.inputs, &node.outputs}) {
      for (const ValueId id : *ids) {
        const ValueId owner = id == kNoValue ? id : graph.values[id].owner;
        if (owner == kNoValue || !is_live[owner] || last_use[owner] != time) continue;
        arena.release(graph.values[owner].address, arena_bytes_of(graph.values[owner]));
        is_live[owner] = false;
      }
    }
  }
  graph.arena_bytes = arena.bytes();
  return graph;
}

}  // namespace transom::graph
