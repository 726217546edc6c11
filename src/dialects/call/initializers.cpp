#include "dialects/call/initializers.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/fail.hpp"

namespace transom::call {
namespace {

/// `'he_uniform'`, `initializers.HeUniform` and `HeUniform()` all become a call of "heuniform".
std::optional<Syntax> as_call(const Value& initializer) {
  if (initializer.kind != Value::Kind::string && initializer.kind != Value::Kind::expression) {
    return std::nullopt;
  }
  const std::string text = unquoted(initializer);
  Syntax syntax;
  try {
    syntax = parse_call(text.ends_with(')') ? text : text + "()");
  } catch (const Error&) {
    return std::nullopt;
  }
  std::string name = lower_case(last_part(syntax.name));
  std::erase(name, '_');
  // As in `tf.zeros_initializer()`.
  syntax.name = name.substr(0, name.rfind("initializer"));
  return syntax;
}

/// Overwrites `numbers` with the arguments, which have these names. False if any is left over.
bool read_numbers(const Syntax& syntax, std::span<const std::string_view> names,
                  std::span<double> numbers) {
  for (size_t i = 0; i < syntax.arguments.size(); ++i) {
    const auto& [keyword, value] = syntax.arguments[i];
    if (keyword == "seed" && value.kind == Value::Kind::none) continue;
    const size_t index =
        keyword.empty() ? i : std::find(names.begin(), names.end(), keyword) - names.begin();
    const bool is_number = value.kind == Value::Kind::integer || value.kind == Value::Kind::real;
    if (index >= names.size() || !is_number) return false;
    numbers[index] = value.real;
  }
  return true;
}

}  // namespace

std::optional<Range> initial_range(const Value& initializer, const Shape& shape) {
  const std::optional<Syntax> syntax = as_call(initializer);
  if (!syntax) return std::nullopt;
  const std::string& name = syntax->name;
  if (name == "constant") {
    constexpr std::string_view kNames[] = {"value"};
    double value[] = {0};
    if (!read_numbers(*syntax, kNames, value)) return std::nullopt;
    return Range{value[0], value[0]};
  }
  if (is_any(name, {"randomuniform", "uniform"})) {
    constexpr std::string_view kNames[] = {"minval", "maxval"};
    double ends[] = {-0.05, 0.05};  // Keras's defaults.
    if (!read_numbers(*syntax, kNames, ends) || ends[0] > ends[1]) return std::nullopt;
    return Range{ends[0], ends[1]};
  }
  if (!read_numbers(*syntax, {}, {})) return std::nullopt;
  if (is_any(name, {"zeros", "zero"})) return Range{0, 0};
  if (is_any(name, {"ones", "one"})) return Range{1, 1};

  // Keras takes the last two axes for inputs and outputs, even in a transposed convolution.
  const int rank = shape.rank();
  const double taps = rank == 4 ? static_cast<double>(shape[0]) * shape[1] : 1;
  const double fan_in = taps * shape[std::max(rank - 2, 0)];
  const double fan_out = taps * shape[rank - 1];
  const auto around_zero = [](double square) {
    return Range{-std::sqrt(square), std::sqrt(square)};
  };
  if (name == "glorotuniform") return around_zero(6 / (fan_in + fan_out));
  if (name == "heuniform") return around_zero(6 / std::max(fan_in, 1.0));
  if (name == "lecununiform") return around_zero(3 / std::max(fan_in, 1.0));
  return std::nullopt;
}

std::string seeding_fault(const Bound& call) {
  for (const Bound::Slot& slot : call.slots) {
    if (!slot.argument || !slot.name.ends_with("_initializer")) continue;
    if (slot.name == "bias_initializer" && call.value("use_bias").text == "False") continue;
    const Value& initializer = call.value(slot.name);
    if (!initial_range(initializer, {1, 1})) {
      return fmt::format("{}={:.60}", slot.name, to_string(initializer));
    }
  }
  return "";
}

}  // namespace transom::call
