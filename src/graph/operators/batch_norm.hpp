#pragma once

#include "graph/graph.hpp"

namespace transom::graph {

/// For each channel, `x * scale + shift`.
struct Affine {
  std::vector<double> scale;
  std::vector<double> shift;
};

/// What a batch norm with constant weights and statistics does outside training, if the node is
/// one.
std::optional<Affine> frozen_batch_norm(NodeRef node);

}  // namespace transom::graph
