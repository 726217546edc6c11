#include "dialects/call/initializers.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/fail.hpp"

namespace transom::call {
namespace {

// The deviation of a standard normal distribution that is cut off at two deviations.
constexpr double kTruncatedDeviation = 0.87962566103423978;

/// The arguments of Keras's VarianceScaling, of which He's, Glorot's and LeCun's are cases.
struct Scaling {
  double scale = 1;
  std::string mode = "fan_in";
  std::string distribution = "truncated_normal";
};

std::optional<Scaling> scaling_of(const Syntax& syntax) {
  Scaling scaling;
  if (syntax.name == "variancescaling") {
    constexpr std::string_view kNames[] = {"scale", "mode", "distribution"};
    for (size_t i = 0; const auto& [keyword, value] : syntax.arguments) {
      const std::string_view name = keyword.empty() && i < 3 ? kNames[i] : keyword;
      ++i;
      if (name == "scale" && value.real > 0) {
        scaling.scale = value.real;
      } else if (is_any(name, {"mode", "distribution"}) && value.kind == Value::Kind::string) {
        (name == "mode" ? scaling.mode : scaling.distribution) = lower_case(unquoted(value));
      } else if (name != "seed" || value.kind != Value::Kind::none) {
        return std::nullopt;
      }
    }
    return scaling;
  }
  if (!read_numbers(syntax, {}, {})) return std::nullopt;
  if (is_any(syntax.name, {"heuniform", "henormal"})) {
    scaling.scale = 2;
  } else if (is_any(syntax.name, {"glorotuniform", "glorotnormal"})) {
    scaling.mode = "fan_avg";
  } else if (!is_any(syntax.name, {"lecununiform", "lecunnormal"})) {
    return std::nullopt;
  }
  if (syntax.name.ends_with("uniform")) scaling.distribution = "uniform";
  return scaling;
}

std::optional<Range> scaled_range(const Scaling& scaling, const Shape& shape) {
  if (!is_any(scaling.mode, {"fan_in", "fan_out", "fan_avg"})) return std::nullopt;
  // Keras takes the last two axes for inputs and outputs, even in a transposed convolution.
  const int rank = shape.rank();
  double taps = 1;
  for (int axis = 0; axis < rank - 2; ++axis) taps *= static_cast<double>(shape[axis]);
  const double fan_in = taps * shape[std::max(rank - 2, 0)];
  const double fan_out = taps * shape[rank - 1];
  const double fan = std::max(scaling.mode == "fan_in"    ? fan_in
                              : scaling.mode == "fan_out" ? fan_out
                                                          : (fan_in + fan_out) / 2,
                              1.0);
  const auto around_zero = [](double end, Distribution kind) { return Range{-end, end, kind}; };
  if (scaling.distribution == "uniform")
    return around_zero(std::sqrt(3 * scaling.scale / fan), Distribution::uniform);
  const double deviation = std::sqrt(scaling.scale / fan);
  if (scaling.distribution == "untruncated_normal")
    return around_zero(2 * deviation, Distribution::normal);
  if (!is_any(scaling.distribution, {"normal", "truncated_normal"})) return std::nullopt;
  return around_zero(2 * deviation / kTruncatedDeviation, Distribution::truncated_normal);
}

}  // namespace

std::optional<Syntax> as_keras_object(const Value& argument) {
  if (argument.kind != Value::Kind::string && argument.kind != Value::Kind::expression) {
    return std::nullopt;
  }
  const std::string text = unquoted(argument);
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

std::string keras_prefix(const Bound& call, std::string_view parameter) {
  const bool is_norm = last_part(call.signature->name()).ends_with("Normalization");
  if (parameter == "bias") return is_norm ? "beta" : "bias";
  if (parameter == "weight")
    return is_norm ? "gamma" : call.slot("kernel_initializer") ? "kernel" : "depthwise";
  if (parameter == "running_mean") return "moving_mean";
  if (parameter == "running_var") return "moving_variance";
  return std::string(parameter.substr(0, parameter.find("_kernel")));
}

Distribution initial_distribution(const Bound& call, std::string_view parameter) {
  const Value& initializer = call.value(keras_prefix(call, parameter) + "_initializer");
  return initial_range(initializer, {1, 1}).value_or(Range{}).distribution;
}

std::optional<Range> initial_range(const Value& initializer, const Shape& shape) {
  const std::optional<Syntax> syntax = as_keras_object(initializer);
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
  if (is_any(name, {"randomnormal", "normal", "truncatednormal"})) {
    constexpr std::string_view kNames[] = {"mean", "stddev"};
    double given[] = {0, 0.05};  // Keras's defaults.
    if (!read_numbers(*syntax, kNames, given) || given[1] < 0) return std::nullopt;
    return Range{given[0] - 2 * given[1], given[0] + 2 * given[1],
                 name == "truncatednormal" ? Distribution::truncated_normal : Distribution::normal};
  }
  if (const std::optional<Scaling> scaling = scaling_of(*syntax))
    return scaled_range(*scaling, shape);
  if (!read_numbers(*syntax, {}, {})) return std::nullopt;
  if (is_any(name, {"zeros", "zero"})) return Range{0, 0};
  if (is_any(name, {"ones", "one"})) return Range{1, 1};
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
