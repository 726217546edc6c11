#include "dialects/call/checks.hpp"
#include "dialects/call/tree.hpp"
#include "runtime/fail.hpp"

// What is written where a call takes a tensor.

namespace transom::call {
namespace {

enum class Operand : uint8_t {
  name,           ///< `x` or `self.weight`.
  item,           ///< `weights['c1']` or `maps[0]`.
  member_result,  ///< `self.conv(x)`, whose weights and arguments the text does not show.
  computed,
};

Operand kind_of(const Expression& expression) {
  using Kind = Expression::Kind;
  if (expression.kind == Kind::name) return Operand::name;
  if (expression.parts.empty()) return Operand::computed;
  const Operand owner = kind_of(expression.parts[0]);
  if (owner > Operand::item) return Operand::computed;
  if (expression.kind == Kind::attribute && !is_any(expression.text, {"T", "mT"})) return owner;
  if (expression.kind == Kind::call && expression.source.starts_with("self."))
    return Operand::member_result;
  if (expression.kind != Kind::subscript) return Operand::computed;
  // An index must pick one item, as opposed to slicing or adding an axis.
  const Expression& index = expression.parts[1];
  const bool is_key = index.text != "None" && (index.kind == Kind::name || literal_value(index));
  return is_key ? Operand::item : Operand::computed;
}

Operand kind_of(const Value& value) {
  if (value.kind != Value::Kind::expression) return Operand::computed;
  // In brackets, anything that may be an argument is an expression.
  return kind_of(parse_program("(" + value.text + ")").statements.at(0).parts.at(0));
}

void check_input(Bound& call, const Value& input) {
  const Operand kind = kind_of(input);
  const std::string text = fmt::format("{:.60}", to_string(input));
  if (kind == Operand::computed) {
    fail<NotOneCall>(
        "{}: {} would be left out of a single call. Write x in its place and give its result as "
        "the input, or read the text as a network",
        call.signature->name(), text);
  }
  if (kind != Operand::name)
    call.notes.push_back(fmt::format("INPUT stands for the result of {}, which is not run.", text));
}

void check_is_name(const Bound& call, std::string_view role, const Value& value) {
  if (kind_of(value) <= Operand::item) return;
  fail(
      "{}: {:.60} would be left out of a single call. Write a name in its place, and "
      "give its result as the {}",
      call.signature->name(), to_string(value), role);
}

/// The second brackets of `Layer(...)(x)`.
void check_application(const Bound& call) {
  const std::vector<Value>& operands = call.syntax.applied_to;
  const std::string_view name = call.signature->name();
  if (!call.signature->is_layer() && !operands.empty()) {
    fail("{} is a function, so its result cannot be applied to {:.60}", name,
         to_string(operands[0]));
  }
  const size_t tensors = name.starts_with("nn.MaxUnpool") ? 2 : 1;
  if (operands.size() > tensors) {
    fail(
        "{}: {:.60} would be left out. Give the layer its input, and anything else as a keyword "
        "with a literal value",
        name, to_string(operands[tensors]));
  }
  if (operands.size() == 2) check_is_name(call, "indices", operands[1]);
}

}  // namespace

const Value* input_operand(const Bound& call) {
  if (call.signature->is_layer()) {
    return call.syntax.applied_to.empty() ? nullptr : call.syntax.applied_to.data();
  }
  const std::string& first = call.slots[0].name;
  return call.is_none(first) ? nullptr : &call.value(first);
}

void check_operands(Bound& call, bool in_network) {
  const Value* input = input_operand(call);
  if (!call.syntax.adder.empty() && (input || !call.signature->is_layer())) {
    fail<NotOneCall>("{:.60}(...) would be left out: it adds a result here, not a layer to a model",
                     call.syntax.adder);
  }
  check_application(call);
  if (in_network || !call.signature->resolve) return;
  if (input) check_input(call, *input);
  for (const char* name : {"weight", "filter", "filters", "indices"}) {
    if (!is_tensor(call, name) || call.is_none(name)) continue;
    check_is_name(call, name[0] == 'i' ? "indices" : "weights", call.value(name));
  }
  if (call.names_bias()) check_is_name(call, "bias", call.value("bias"));
}

}  // namespace transom::call
