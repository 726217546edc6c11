#pragma once

#include <string_view>

namespace transom::network {

/// The text of a network such as "nets/digits.net"; empty if none is shipped under that path.
/// cmake/Networks.cmake generates the definition.
std::string_view shipped_network(std::string_view path);

}  // namespace transom::network
