#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

// The part of Python's syntax that calls are written in. It knows no operator's name.

namespace transom::call {

struct Value {
  /// An `expression` is anything but a literal, such as `x` or `k // 2`. It is kept as text.
  enum class Kind : uint8_t { none, boolean, integer, real, string, list, expression };

  Kind kind = Kind::none;
  /// As written; for a list, its two brackets.
  std::string text = "None";
  int64_t integer = 0;
  /// Set for an integer too.
  double real = 0;
  std::vector<Value> items;
};

struct Argument {
  /// Empty for a positional argument.
  std::string keyword;
  Value value;
};

struct Syntax {
  /// With its prefix, as written.
  std::string name;
  std::vector<Argument> arguments;
  /// What a layer is applied to at once, as the `x` of `ReLU()(x)`.
  std::vector<Value> applied_to;
  /// The variable that the statement assigns to, if any.
  std::string target;
  /// The `model.add` around it, if any.
  std::string adder;
  /// In a list: the `Input(...)` of Keras that stands before it, if one does.
  std::vector<Syntax> input;
  /// In a list: a `Sequential` around it is not trainable.
  bool frozen = false;
};

/// One layer of a list.
struct ListedCall {
  Syntax syntax;
  int line = 0;
  /// Its prefix in a state dict: "0", "conv1" or "features.2".
  std::string name;
  /// It has the "(0):" that `print(model)` writes.
  bool printed = false;
};

Syntax parse_call(std::string_view text);

/// Calls one after the other, in any nesting of `Sequential`. Keras's `Input` is no item of the
/// list. Messages begin with "line N: ". `lenient` is as in `BindOptions`.
std::vector<ListedCall> parse_list(std::string_view text, bool lenient = false);

/// Whether the text is meant for `parse_list`: it has a `Sequential`, or a second call.
bool is_list(std::string_view text);

/// A literal such as "3" or "'SAME'".
Value parse_value(std::string_view text);

std::string to_string(const Value& value);
std::string to_string(const Syntax& syntax);

/// A string's content, or else the value's text.
std::string unquoted(const Value& value);

std::string lower_case(std::string_view text);

bool is_any(std::string_view text, std::initializer_list<std::string_view> words);

/// What follows the last dot.
std::string_view last_part(std::string_view dotted_name);

}  // namespace transom::call
