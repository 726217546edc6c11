#pragma once

#include <string>
#include <vector>

#include "network/parameters.hpp"
#include "transom/plan.hpp"

namespace transom::network {

/// A step, with those that were folded or fused into it.
struct Stage {
  Layer layer;
  LayerParameters parameters;
  Fusion fusion;
  /// Numbered as the steps' values. Values that no step had come after those.
  std::vector<size_t> inputs;
  size_t output = 0;
  size_t node = 0;
  /// What it took in, such as " + batch norm + relu".
  std::string absorbed;
};

/// Folds padding, batch norm and other constant arithmetic into convolutions and dense layers, and
/// fuses what `Fusion` holds, looking through transposes. Drops what no output needs.
std::vector<Stage> fuse(std::vector<Stage> stages, const Shape& first_input, const Values& outputs);

}  // namespace transom::network
