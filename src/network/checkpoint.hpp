#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "io/bytes.hpp"
#include "network/definition.hpp"
#include "transom/checkpoint.hpp"

namespace transom::network {

/// All of a checkpoint but the state dict: its metadata, and the graph's constants.
NamedTensors checkpoint_without_weights(const Definition& network, const ModelCard& card);

Metadata only_the_card(const Metadata& metadata);

/// The default card if the metadata has none.
ModelCard card_in(const Metadata& metadata);

/// The network of a checkpoint that has been read, with its weights.
Network checkpoint_network(NamedTensors named, std::string_view source);

/// The same from a file's bytes; nothing if the bytes are of another kind. Throws
/// for a bare state dict, which is easily mistaken for one.
std::optional<Network> parse_checkpoint(const Bytes& bytes, std::string_view source);

}  // namespace transom::network
