#include "dialects/call/tokens.hpp"

#include <algorithm>

namespace transom::call {
namespace {

bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

bool is_word(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/// Terminals obey U+0080 to U+009F too.
bool starts_with_control(std::string_view rest) {
  return static_cast<unsigned char>(rest[0]) < ' ' || rest[0] == '\x7F' ||
         (rest.substr(0, 2) >= "\xC2\x80" && rest.substr(0, 2) <= "\xC2\x9F");
}

/// The length of the blank, line continuation or comment that `rest` begins with, else 0.
size_t blank_length(std::string_view rest) {
  // Code copied from a web page has no-break spaces, and Windows editors add a byte-order mark.
  for (const std::string_view blank : {" ", "\t", "\\", "\xC2\xA0", "\xEF\xBB\xBF"}) {
    if (rest.starts_with(blank)) return blank.size();
  }
  return rest[0] == '#' ? std::min(rest.find_first_of("\r\n"), rest.size()) : 0;
}

size_t word_length(std::string_view rest, bool number) {
  size_t length = 1;
  for (; length < rest.size(); ++length) {
    const char c = rest[length];
    const bool exponent_sign =
        number && (c == '-' || c == '+') && (rest[length - 1] == 'e' || rest[length - 1] == 'E');
    if (!is_word(c) && c != '.' && !exponent_sign) break;
  }
  return length;
}

Token next_token(std::string_view rest) {
  const char first = rest[0];
  if (is_digit(first) || (first == '.' && rest.size() > 1 && is_digit(rest[1]))) {
    return {Token::Kind::number, rest.substr(0, word_length(rest, /*number=*/true))};
  }
  if (is_word(first)) {
    return {Token::Kind::name, rest.substr(0, word_length(rest, /*number=*/false))};
  }
  if (first == '\'' || first == '"') {
    for (size_t i = 1; i < rest.size() && !starts_with_control(rest.substr(i)); ++i) {
      if (rest[i] == first) return {Token::Kind::string, rest.substr(0, i + 1)};
    }
    return {Token::Kind::bad, rest};
  }
  if (starts_with_control(rest) || static_cast<unsigned char>(first) >= 0x80) {
    return {Token::Kind::bad, rest};
  }
  const bool comparison = std::string_view("=!<>").find(first) != std::string_view::npos &&
                          rest.substr(1).starts_with('=');
  return {Token::Kind::symbol, rest.substr(0, comparison ? 2 : 1)};
}

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  std::vector<Token> tokens;
  int line = 1;
  while (!source.empty()) {
    if (source[0] == '\n' || source[0] == '\r') {
      source.remove_prefix(source.starts_with("\r\n") ? 2 : 1);
      ++line;
    } else if (const size_t blank = blank_length(source)) {
      source.remove_prefix(blank);
    } else {
      Token& token = tokens.emplace_back(next_token(source));
      token.line = line;
      if (token.kind == Token::Kind::bad) return tokens;
      source.remove_prefix(token.text.size());
    }
  }
  tokens.push_back({Token::Kind::end, source, line});
  return tokens;
}

std::string spelled(std::span<const Token> tokens) {
  std::string text;
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (i > 0 && tokens[i - 1].text.end() != tokens[i].text.begin()) text += ' ';
    text += tokens[i].text;
  }
  return text;
}

}  // namespace transom::call
