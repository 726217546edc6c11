#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace transom::call {

struct Token {
  enum class Kind : uint8_t { name, number, string, symbol, bad, end };

  Kind kind = Kind::end;
  /// A view of the source. A string keeps its quotes, and a dotted name is one token.
  std::string_view text;
  int line = 1;

  bool is(std::string_view symbol) const { return kind == Kind::symbol && text == symbol; }
  bool opens() const { return is("(") || is("[") || is("{"); }
  bool closes() const { return is(")") || is("]") || is("}"); }
};

/// Python's tokens, without comments. The last is `end`, or `bad` where the text stops being
/// Python.
std::vector<Token> tokenize(std::string_view source);

/// The tokens' text on one line, with a space wherever the source has a gap.
std::string spelled(std::span<const Token> tokens);

}  // namespace transom::call
