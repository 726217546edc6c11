#pragma once

#include "dialects/call/signature.hpp"

// What both tables of Keras's layers use.

namespace transom::call {

/// What the argument `activation` adds: one layer or none.
std::vector<Layer> keras_activation(const Bound& call, const Shapes& shapes);

/// With the range that the argument `initializer` gives.
Parameter with_keras_range(const Bound& call, Parameter parameter, std::string_view initializer);

/// Gives the parameters their initial ranges, and adds the activation.
std::vector<Layer> finish_keras_layer(const Bound& call, Layer layer);

}  // namespace transom::call
