#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace transom::call {

struct Token {
  /// A `formatted` string is one with an `f` in front.
  enum class Kind : uint8_t { name, number, string, formatted, symbol, bad, end };
  static constexpr int kWithinLine = -1;

  Kind kind = Kind::end;
  /// A string keeps one quote at each end, and has no control characters.
  std::string_view text;
  int line = 1;
  /// The column of a token that begins a line.
  int indent = kWithinLine;

  bool is(std::string_view word) const {
    return (kind == Kind::symbol || kind == Kind::name) && text == word;
  }
  bool opens() const { return is("(") || is("[") || is("{"); }
  bool closes() const { return is(")") || is("]") || is("}"); }
};

struct Tokens {
  /// What the tokens are views of: all of them on one line, with a space wherever the source has a
  /// gap.
  std::unique_ptr<std::string> text;
  /// The last is `end`, or `bad` where the source stops being Python.
  std::vector<Token> list;
};

/// Version 0.1 wrote checkpoints, and read `.net` files, that are not quite Python. A backslash
/// escapes nothing there, no line is a notebook's, and a line may break behind `=` or before `(`.
enum class Spelling : uint8_t { python, first_version };

/// Python's tokens, without comments, prompts and a notebook's commands. Full-width punctuation and
/// curly quotes, which keyboards and web pages put into code, become ASCII.
Tokens tokenize(std::string_view source, Spelling spelling);

}  // namespace transom::call
