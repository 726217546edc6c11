// Casts, comparisons and choices. A boolean is a uint8 that is 0 or 1.

#include <cmath>

#include "network/onnx/branches.hpp"
#include "network/onnx/operators.hpp"

namespace transom::onnx {
namespace {

using Needs = Operator::Needs;
using Kind = layers::Activation::Kind;

Symbol is_zero(const Lowering& op, const Symbol& x) {
  return op.compare(Binary::equal, x, scalar(0, x.dtype));
}

std::string unless_held(const NodeProto& node, std::span<const StaticInfo> inputs) {
  const int64_t type = node.required_integer("to");
  if (!dtype_from(type)) return fmt::format("to {}", type_name(type));
  const bool is_too_wide = dtype_from(type) == DType::float64 && !inputs[0].is_known;
  return is_too_wide ? "to DOUBLE of values that depend on the data" : "";
}

Symbols cast(const Lowering& op) {
  const int64_t type = op.node.required_integer("to");
  return {type == kBoolType ? is_zero(op, is_zero(op, op.input()))
                            : op.cast(op.input(), *dtype_from(type))};
}

Symbols cast_like(const Lowering& op) {
  if (op.input(1).dtype == DType::uint8 && op.input().dtype != DType::uint8 &&
      !op.input().is_known())
    fail("Transom holds bool as uint8, so it cannot tell which is meant: use Cast");
  return {op.cast(op.input(0), op.input(1).dtype)};
}

Symbols equal(const Lowering& op) {
  return {op.compare(Binary::equal, op.input(0), op.input(1))};
}

/// Neither holds for a NaN, so one is not the opposite of the other.
template <size_t kSmaller, bool kOrEqual>
Symbols order(const Lowering& op) {
  const Symbol less = op.compare(Binary::less, op.input(kSmaller), op.input(1 - kSmaller));
  return {kOrEqual ? op.combine(Binary::maximum, less, equal(op)[0]) : less};
}

Symbols logical_not(const Lowering& op) {
  return {is_zero(op, op.input())};
}

template <Binary kBinary>
Symbols logical(const Lowering& op) {
  return {op.combine(kBinary, op.input(0), op.input(1))};
}

Symbols exclusive_or(const Lowering& op) {
  return {is_zero(op, equal(op)[0])};
}

Symbols is_nan(const Lowering& op) {
  return {is_zero(op, op.compare(Binary::equal, op.input(), op.input()))};
}

Symbols is_inf(const Lowering& op) {
  const auto is = [&](std::string_view wanted, double infinity) {
    return op.compare(Binary::equal, op.input(),
                      scalar(op.node.integer(wanted, 1) != 0 ? infinity : NAN, op.input().dtype));
  };
  return {op.combine(Binary::maximum, is("detect_positive", INFINITY),
                     is("detect_negative", -INFINITY))};
}

/// A NaN stays.
Symbols sign(const Lowering& op) {
  const Symbol& x = op.input();
  const Symbol zero = scalar(0, x.dtype);
  const Symbol result = op.combine(Binary::subtract, op.combine(Binary::less, zero, x),
                                   op.combine(Binary::less, x, zero));
  if (!is_floating(x.dtype)) return {result};
  return {op.combine(Binary::add, result, op.map({Kind::clip, 0, 0}, x))};
}

Symbols where(const Lowering& op) {
  const Symbol chooses_first = op.cast(op.input(0), op.input(1).dtype);
  const Symbol chooses_second = op.cast(is_zero(op, op.input(0)), op.input(1).dtype);
  return {op.combine(Binary::add, op.combine(Binary::mask, op.input(1), chooses_first),
                     op.combine(Binary::mask, op.input(2), chooses_second))};
}

bool holds(const Lowering& op) {
  return op.real(0, 0) != 0;
}

Symbols gate(const Lowering& op) {
  return {holds(op) == (op.node.integer("open_on", 1) != 0) ? op.input(1) : Symbol()};
}

Symbols choose_branch(const Lowering& op) {
  const size_t first = holds(op) ? 1 : 1 + op.inputs.size() / 2;
  Symbols results;
  results.reserve(op.node.outputs.size());
  for (size_t i = 0; i < op.node.outputs.size(); ++i) results.push_back(op.input(first + i));
  return results;
}

std::string unless_decided(const NodeProto& /*node*/, std::span<const StaticInfo> inputs) {
  return inputs[0].is_known ? "" : "on a condition that depends on the data";
}

constexpr Operator kLogicOperators[] = {
    {"Cast", cast, "round_mode saturate to", {1, 1}, Needs::nothing, 1, unless_held},
    {"CastLike", cast_like, "round_mode saturate", {2, 2}},
    {"Equal", equal, "", {2, 2}},
    {"Less", order<0, false>, "", {2, 2}},
    {"LessOrEqual", order<0, true>, "", {2, 2}},
    {"Greater", order<1, false>, "", {2, 2}},
    {"GreaterOrEqual", order<1, true>, "", {2, 2}},
    {"Not", logical_not},
    {"And", logical<Binary::minimum>, "", {2, 2}},
    {"Or", logical<Binary::maximum>, "", {2, 2}},
    {"Xor", exclusive_or, "", {2, 2}},
    {"IsNaN", is_nan},
    {"IsInf", is_inf, "detect_negative detect_positive"},
    {"Sign", sign},
    {"Where", where, "", {3, 3}},
    {kGate, gate, "open_on", {2, 2}},
    {"If",
     choose_branch,
     "",
     {3, Operator::kAny},
     Needs::condition,
     Operator::kAny,
     unless_decided},
};

}  // namespace

std::span<const Operator> logic_operators() {
  return kLogicOperators;
}

}  // namespace transom::onnx
