#pragma once

#include <optional>

#include "dialects/call/signature.hpp"

// What a Keras layer's arguments say about how it learns. A lenient call obeys none of them.

namespace transom::call {

/// The loss gains l1 * sum(|x|) + l2 * sum(x^2).
struct Penalty {
  double l1 = 0;
  double l2 = 0;
};

/// Nothing for a regulariser that is none of Keras's own, or has arguments that are no numbers.
std::optional<Penalty> read_regularizer(const Value& regularizer);

/// On one of the layer's parameters, such as "weight", or on its result, which is "activity".
Penalty penalty_on(const Bound& call, std::string_view parameter);

bool is_frozen(const Bound& call);

}  // namespace transom::call
