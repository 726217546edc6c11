#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "graph/graph.hpp"

// Which part of the picture each cell of each value can depend on, followed through the graph. The
// picture may be a signal or a volume too.

namespace transom::explaining {

/// Where the spatial axes lie in a graph's first input.
struct SpatialAxes {
  int count = 2;
  /// Negative if the input is no signal, image or volume.
  int first = -1;
};

/// The first window decides their number.
SpatialAxes spatial_axes_of(const graph::Graph& graph);

/// The planes, the rows or the columns of the picture from `first` to `last`. It starts empty.
struct Span {
  int64_t first = INT64_MAX;
  int64_t last = -1;

  bool empty() const { return last < first; }
  void add(Span other) { *this = {std::min(first, other.first), std::max(last, other.last)}; }
};

/// What a value's cells see along one direction of the picture.
struct Reach {
  /// The value's axis that runs in this direction, with a span for each of its cells. Where there
  /// is none, one span holds for all cells.
  int axis = -1;
  std::vector<Span> spans = std::vector<Span>(1);

  Span hull() const;
};

struct ReceptiveField {
  /// One for each spatial axis of the picture, outermost first.
  std::vector<Reach> along;

  /// Whether the value has spatial axes that follow the picture's.
  bool is_spatial() const;
  /// Those axes of the value, where -1 stands for none.
  Shape axes() const;
};

/// For each value of a lowered graph whose first input is the picture. Padding is no part of a
/// span. Behind an operator that moves cells in a way that is not followed, spans are too wide.
std::vector<ReceptiveField> receptive_fields(const graph::Graph& graph);

}  // namespace transom::explaining
