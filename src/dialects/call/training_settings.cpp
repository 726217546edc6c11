#include "dialects/call/training_settings.hpp"

#include <cmath>

#include "dialects/call/initializers.hpp"

namespace transom::call {

std::optional<Penalty> read_regularizer(const Value& regularizer) {
  if (regularizer.kind == Value::Kind::none) return Penalty{};
  const std::optional<Syntax> syntax = as_keras_object(regularizer);
  if (!syntax || !is_any(syntax->name, {"l1", "l2", "l1l2"})) return std::nullopt;
  constexpr double kDefaultFactor = 0.01;  // Keras's for L1 and L2; those of L1L2 are 0.
  if (syntax->name == "l1l2") {
    constexpr std::string_view kNames[] = {"l1", "l2"};
    double factors[] = {0, 0};
    if (!read_numbers(*syntax, kNames, factors)) return std::nullopt;
    return Penalty{factors[0], factors[1]};
  }
  const std::string_view names[] = {syntax->name};
  double factor[] = {kDefaultFactor};
  if (!read_numbers(*syntax, names, factor)) return std::nullopt;
  return syntax->name == "l1" ? Penalty{.l1 = factor[0]} : Penalty{.l2 = factor[0]};
}

Penalty penalty_on(const Bound& call, std::string_view parameter) {
  if (call.lenient) return {};
  const std::string wanted = keras_prefix(call, parameter) + "_regularizer";
  const Value* given = &call.value(wanted);
  for (const auto& [keyword, value] : call.syntax.arguments) {
    if (keyword == wanted) given = &value;
  }
  return read_regularizer(*given).value_or(Penalty{});
}

bool is_frozen(const Bound& call) {
  if (call.lenient) return false;
  for (const auto& [keyword, value] : call.syntax.arguments) {
    if (keyword == "trainable" && value.text == "False") return true;
  }
  return call.syntax.frozen;
}

}  // namespace transom::call
