#pragma once

#include <vector>

#include "host_graph.hpp"

namespace transom::provider {

/// Indices of a graph's nodes, in their order.
using Piece = std::vector<size_t>;

/// The connected pieces that Transom can run. Each can become one node, and all of them at once,
/// without forming a cycle.
std::vector<Piece> find_pieces(const HostGraph& graph);

/// Whether its convolutions are enough work for Transom to be the faster.
bool wins(const HostGraph& graph, const Piece& piece);

}  // namespace transom::provider
