#pragma once

#include <optional>

#include "dialects/call/signature.hpp"

// Keras's initialisers, as far as they are constant or uniform.

namespace transom::call {

struct Range {
  double low = 0;
  double high = 0;
};

/// What the initialiser draws a parameter of this shape from. Nothing if it is of another kind.
std::optional<Range> initial_range(const Value& initializer, const Shape& shape);

/// The first argument, such as "kernel_initializer='he_normal'", that names an initialiser of
/// another kind; else empty.
std::string seeding_fault(const Bound& call);

}  // namespace transom::call
