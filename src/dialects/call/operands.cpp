#include "dialects/call/checks.hpp"
#include "dialects/call/tokens.hpp"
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

/// The index of the token after the bracket that closes the one at `at`.
size_t past_brackets(const std::vector<Token>& tokens, size_t at) {
  int depth = 0;
  do {
    depth += tokens[at].opens() ? 1 : tokens[at].closes() ? -1 : 0;
  } while (++at + 1 < tokens.size() && depth > 0);
  return at;
}

/// Whether an index picks one item, as opposed to slicing or adding an axis.
bool is_key(std::span<const Token> index) {
  if (index.size() == 2 && index[0].is("-")) index = index.subspan(1);
  return index.size() == 1 && index[0].kind != Token::Kind::symbol && index[0].text != "None";
}

Operand kind_of(const Value& value) {
  const std::vector<Token> tokens = tokenize(value.text);
  if (value.kind != Value::Kind::expression || tokens[0].kind != Token::Kind::name ||
      value.text.ends_with(".T") || value.text.ends_with(".mT")) {
    return Operand::computed;
  }
  const size_t end = tokens.size() - 1;
  size_t at = 1;
  while (at < end && !tokens[at].is("(")) {
    if (tokens[at].is(".") && tokens[at + 1].kind == Token::Kind::name) {
      at += 2;
      continue;
    }
    if (!tokens[at].is("[")) return Operand::computed;
    const size_t next = past_brackets(tokens, at);
    if (!is_key(std::span(tokens).subspan(at + 1, next - at - 2))) return Operand::computed;
    at = next;
  }
  if (at == end) return at == 1 ? Operand::name : Operand::item;
  const bool is_member = value.text.starts_with("self.") && past_brackets(tokens, at) == end;
  return is_member ? Operand::member_result : Operand::computed;
}

void check_input(Bound& call, const Value& input, bool in_network) {
  const Operand kind = kind_of(input);
  const std::string text = fmt::format("{:.60}", to_string(input));
  if (in_network && kind >= Operand::member_result) {
    fail("{} would be left out: write each layer on a line of its own", text);
  }
  if (kind == Operand::computed) {
    fail(
        "{}: {} would be left out, as a call is never evaluated. Write x in its place and give its "
        "result as the input, or list the steps as layers, as in \"ReLU(); MaxPool2d(2)\"",
        call.signature->name(), text);
  }
  if (!in_network && kind != Operand::name) {
    call.notes.push_back(fmt::format("INPUT stands for the result of {}, which is not run.", text));
  }
}

void check_is_name(const Bound& call, std::string_view role, const Value& value) {
  if (kind_of(value) <= Operand::item) return;
  fail(
      "{}: {:.60} would be left out, as a call is never evaluated. Write a name in its place, and "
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
  const size_t tensors = name == "nn.MaxUnpool2d" ? 2 : 1;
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
    fail("{:.60}(...) would be left out: it adds a result here, not a layer to a model",
         call.syntax.adder);
  }
  check_application(call);
  if (input) check_input(call, *input, in_network);
  for (const char* name : {"weight", "filter", "filters", "indices"}) {
    if (!is_tensor(call, name) || call.is_none(name)) continue;
    check_is_name(call, name[0] == 'i' ? "indices" : "weights", call.value(name));
  }
  if (call.names_bias()) check_is_name(call, "bias", call.value("bias"));
}

}  // namespace transom::call
