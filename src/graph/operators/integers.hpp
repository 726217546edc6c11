#pragma once

#include "graph/operator.hpp"

namespace transom::graph {

/// The problem with its place for packed weights, if the options have a cache.
IntegerConvProblem with_cache(IntegerConvProblem problem, const KernelOptions& options);

/// As `kernels.copy`, whose vector code is for float32. Codes go through it four at a time, where
/// they lie together in both tensors.
void copy_in_words(const LayerKernels& kernels, const Tensor& from, const Tensor& to);

}  // namespace transom::graph
