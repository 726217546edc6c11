#pragma once

#include <optional>

#include "dialects/call/signature.hpp"

// Keras's initialisers, as far as they draw each value by itself.

namespace transom::call {

enum class Distribution : uint8_t { uniform, normal, truncated_normal };

/// The ends of a normal distribution lie two deviations from its mean, where Keras truncates it.
struct Range {
  double low = 0;
  double high = 0;
  Distribution distribution = Distribution::uniform;
};

/// `'he_uniform'`, `initializers.HeUniform` and `HeUniform()` all become a call of "heuniform".
std::optional<Syntax> as_keras_object(const Value& argument);

/// Overwrites `numbers` with the arguments, which have these names. False if any is left over.
bool read_numbers(const Syntax& syntax, std::span<const std::string_view> names,
                  std::span<double> numbers);

/// What the layer's arguments for a parameter begin with, as "kernel" for "weight".
std::string keras_prefix(const Bound& call, std::string_view parameter);

/// How the values of a parameter of the call lie in its range.
Distribution initial_distribution(const Bound& call, std::string_view parameter);

/// What the initialiser draws a parameter of this shape from. Nothing if it is of another kind.
std::optional<Range> initial_range(const Value& initializer, const Shape& shape);

/// The first argument, such as "kernel_initializer='he_normal'", that names an initialiser of
/// another kind; else empty.
std::string seeding_fault(const Bound& call);

}  // namespace transom::call
