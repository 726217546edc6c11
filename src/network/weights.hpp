#pragma once

#include <map>
#include <string>

#include "dialects/call/initializers.hpp"
#include "network/lower.hpp"

namespace transom::network {

using TensorsByName = std::map<std::string, Tensor>;

/// They depend on the seed, the name and the shape alone.
Tensor initial_values(const Parameter& parameter, const std::string& full_name, uint64_t seed,
                      call::Distribution distribution = call::Distribution::uniform);

/// The tensors of a state dict under the names of the network's layers, which `origins` has:
/// without a wrapper's prefix, and with Keras's paths replaced. Those of spare layers are left out.
TensorsByName under_own_names(const TensorsByName& given, const std::vector<graph::Origin>& origins,
                              const WeightNames* names);

/// Where the source names weights without showing their shape, as in `conv2d(x, w)`: the network
/// with the shapes that `given` has. Otherwise the same network.
std::shared_ptr<const Definition> with_shapes_of(std::shared_ptr<const Definition> network,
                                                 const NamedTensors& given);

/// Gives each weight float32 data: that of `options`, whose names and shapes are checked, or else
/// its own, or else seeded values. Those in `earlier` came from the same options, and are used
/// again where they have the shape. The caller goes on to hold `copies` of them, which must fit in
/// memory before any is drawn.
TensorsByName bind_weights(Lowered& lowered, const NetworkOptions& options, int copies = 1,
                           const TensorsByName& earlier = {});

/// The graph with its bound weights as constants.
graph::Graph freeze(Lowered lowered);

/// In a checkpoint, the names of the tensors that belong to the graph and are no weights begin so.
constexpr std::string_view kConstantPrefix = "transom.constant/";

}  // namespace transom::network
