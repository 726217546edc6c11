#pragma once

#include <optional>

#include "graph/graph.hpp"
#include "network/tiles/axis_rule.hpp"

// A lowered graph for a whole image in which every cell depends on its surroundings alone. Any
// region of any value can then be computed by itself, each layer doing just what the next needs.

namespace transom::tiles {

using graph::ValueId;

/// Which of a value's axes are the rows and the columns; -1 if it does not depend on the image.
using ImageAxes = std::array<int, 2>;

struct LocalGraph {
  struct Node {
    std::array<AxisRule, 2> rules;
    /// For each input, the axes that the rules apply to; -1 where all of it is read.
    std::vector<ImageAxes> input_axes;
    /// For the whole image, in multiply-adds.
    double work = 0;
    /// How many numbers its filters have.
    double weights = 0;
  };

  /// Nothing if a layer on the way to the first output mixes a whole row or column, or moves cells
  /// in a way that is not followed.
  static std::optional<LocalGraph> follow(graph::Graph graph, ImageAxes input);

  bool is_image(ValueId id) const { return axes[id][0] >= 0; }
  Region all_of(ValueId id) const;
  /// Of a region, as a share of the whole value.
  double share(ValueId id, const Region& region) const;

  /// For each value, what it takes to compute a region of `target` from the values that are
  /// `held`. The regions of the others are empty.
  std::vector<Region> demands(ValueId target, const Region& region,
                              const std::vector<bool>& held) const;

  graph::Graph graph;
  std::vector<ImageAxes> axes;
  std::vector<Node> nodes;
};

/// The graph that computes one region.
struct TileGraph {
  graph::Graph graph;
  /// For each of its inputs, the held value and the part of it.
  std::vector<std::pair<ValueId, Region>> inputs;
};
TileGraph cut_tile(const LocalGraph& whole, ValueId target, const Region& region,
                   const std::vector<bool>& held);

double bytes_of(const graph::Value& value);

/// The most that the values hold at once, if each has the share of its bytes that is given.
double peak_bytes(const graph::Graph& graph, const std::vector<double>& shares);

}  // namespace transom::tiles
