#pragma once

#include "graph/graph.hpp"

namespace transom::graph {

/// For a node that runs this pooling, and perhaps a ReLU as its post-op.
SmallMaxPool small_max_pool(const Pooling& pooling, const Node& node);

}  // namespace transom::graph
