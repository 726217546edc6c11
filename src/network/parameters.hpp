#pragma once

#include <string>
#include <vector>

#include "network/graph.hpp"
#include "transom/network.hpp"

namespace transom::network {

/// An undefined tensor if there is none of that name.
Tensor find(const LayerParameters& parameters, std::string_view name);

/// They depend on the seed, the names and the shape alone.
Tensor initial_values(const Parameter& parameter, const std::string& node_name, uint64_t seed);

/// Float32 tensors for each step: its own, those of `options`, whose names and shapes are checked,
/// or seeded. The caller goes on to hold `copies` of them, which must fit in memory before any is
/// drawn.
std::vector<LayerParameters> bind_parameters(const Graph& graph, const std::vector<Step>& steps,
                                             const NetworkOptions& options, int copies = 1);

}  // namespace transom::network
