#pragma once

#include <string>

#include "network/definition.hpp"

// The graph of a checkpoint: JSON that docs/training.md describes. Each operator is stored with its
// name and its arguments as data, so no text of a program has to be read again.

namespace transom::network {

/// The graph's constants are added to `tensors`. Only a network without weights needs its layers'
/// initialisers.
std::string write_graph(const Definition& network, std::map<std::string, Tensor>& tensors,
                        bool with_initializers = false);

/// A graph that holds its weights takes them from `tensors`. Messages about layers begin with
/// `source`.
Definition read_graph(const std::string& text, const NamedTensors& tensors,
                      const std::string& source);

}  // namespace transom::network
