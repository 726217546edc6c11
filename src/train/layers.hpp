#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "network/lower.hpp"

// Which weights belong to which part of a network.

namespace transom::training {

using WeightSet = std::set<std::string>;

/// The last convolution or dense layer, which makes the outputs. Null if there is none.
const graph::Node* head_node(const graph::Graph& lowered);

/// The weights and statistics of that layer and of all that follows it.
WeightSet head_weights(const network::Lowered& lowered);

/// Those of the layers that `names` name, as `Model::freeze` describes it. Throws for a name that
/// fits nothing, with the nearest that do.
WeightSet weights_named(const network::Lowered& lowered, const std::vector<std::string>& names);

/// The weights and statistics that nodes read, each with the node's origin.
std::vector<std::pair<size_t, std::string>> weights_by_layer(const graph::Graph& lowered);

}  // namespace transom::training
