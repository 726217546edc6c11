#pragma once

#include <cstdint>
#include <string_view>

#include "transom/operation.hpp"

// What makes a geometry safe to compute with. After these checks no position, extent or number of
// elements overflows 64 bits. `op` starts each message.

namespace transom {

[[noreturn]] void refuse_range(std::string_view op, std::string_view what, int64_t value,
                               int64_t least, int64_t most);

inline void check_range(std::string_view op, std::string_view what, int64_t value, int64_t least,
                        int64_t most) {
  if (value < least || value > most) refuse_range(op, what, value, least, most);
}

/// Even the widest elements of a tensor of this shape must have a byte offset.
void check_elements(std::string_view op, std::string_view name, const Shape& shape);

/// Every window lies inside the padded input.
void validate(std::string_view op, const Convolution& convolution);
/// The last window overhangs the padded input by less than the stride.
void validate(std::string_view op, const Pooling& pooling);

}  // namespace transom
