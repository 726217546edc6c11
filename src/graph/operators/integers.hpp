#pragma once

#include "graph/operator.hpp"

namespace transom::graph {

/// The problem with its place for packed weights, if the options have a cache.
IntegerConvProblem with_cache(IntegerConvProblem problem, const KernelOptions& options);

}  // namespace transom::graph
