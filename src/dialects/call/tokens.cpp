#include "dialects/call/tokens.hpp"

#include <algorithm>
#include <utility>

namespace transom::call {
namespace {

bool is_digit(char32_t c) {
  return c >= '0' && c <= '9';
}

/// Terminals obey U+0080 to U+009F too.
bool is_control(char32_t c) {
  return c < ' ' || (c >= 0x7F && c <= 0x9F);
}

struct Character {
  static constexpr char32_t kInvalid = 0xFFFD;

  char32_t code = 0;
  /// 0 at the end of the text.
  size_t bytes = 0;
};

Character decode(std::string_view text) {
  if (text.empty()) return {};
  const auto first = static_cast<unsigned char>(text[0]);
  if (first < 0x80) return {first, 1};
  const size_t bytes = first >= 0xF0 ? 4 : first >= 0xE0 ? 3 : 2;
  if (first < 0xC2 || first > 0xF4 || text.size() < bytes) return {Character::kInvalid, 1};
  char32_t code = first & (0x7F >> bytes);
  for (const char byte : text.substr(1, bytes - 1)) {
    if ((byte & 0xC0) != 0x80) return {Character::kInvalid, 1};
    code = code << 6 | (byte & 0x3F);
  }
  return {code, bytes};
}

/// The ASCII character that was meant, or else the same one.
char32_t plain(char32_t c) {
  if (c >= U'！' && c <= U'～') return c - U'！' + '!';
  if (c == U'\u00A0' || c == U'\u3000' || (c >= U'\u2002' && c <= U'\u200A')) return ' ';
  if (c == U'‘' || c == U'’') return '\'';
  if (c == U'“' || c == U'”') return '"';
  if (c == U'−' || c == U'–') return '-';
  if (c == U'【' || c == U'】') return c == U'【' ? '[' : ']';
  return c == U'、' ? ',' : c;
}

/// A byte-order mark, and the zero-width space of web pages.
bool is_invisible(char32_t c) {
  return c == U'\uFEFF' || c == U'\u200B';
}

bool is_word(char32_t c) {
  if (c >= 0x80) return !is_control(c) && !is_invisible(c) && c != Character::kInvalid;
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

bool continues(const Token& before, const Token& token) {
  return before.is("=") || (before.kind == Token::Kind::name && token.is("("));
}

class Lexer {
 public:
  Lexer(std::string_view source, Spelling spelling)
      : rest_(source), is_python_(spelling == Spelling::python) {
    // A space for each token at most, so the text never moves.
    text_->reserve(2 * source.size() + 1);
  }

  Tokens run() {
    std::vector<Token> list;
    while (list.empty() || list.back().kind < Token::Kind::bad) {
      if (skip_gap() && !list.empty()) *text_ += ' ';
      Token token{.line = line_, .indent = std::exchange(indent_, Token::kWithinLine)};
      const size_t start = text_->size();
      token.kind = read_token(token.indent != Token::kWithinLine && depth_ == 0);
      token.text = std::string_view(*text_).substr(start);
      if (!is_python_ && !list.empty() && continues(list.back(), token))
        token.indent = Token::kWithinLine;
      depth_ += token.opens() ? 1 : token.closes() && depth_ > 0 ? -1 : 0;
      list.push_back(token);
    }
    return {std::move(text_), std::move(list)};
  }

 private:
  char32_t peek() const { return plain(decode(rest_).code); }
  char32_t peek_second() const { return plain(decode(rest_.substr(decode(rest_).bytes)).code); }
  void skip() { rest_.remove_prefix(decode(rest_).bytes); }
  void skip_line() { rest_.remove_prefix(std::min(rest_.find_first_of("\r\n"), rest_.size())); }

  bool skip_line_end() {
    if (peek() != '\n' && peek() != '\r') return false;
    rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : 1);
    ++line_;
    return true;
  }

  void copy() {
    const char32_t c = peek();
    c < 0x80 ? * text_ += static_cast<char>(c) : * text_ += rest_.substr(0, decode(rest_).bytes);
    skip();
  }

  /// No command of a notebook is followed by `=`, so `%x = ReLU()` is a layer.
  bool marks_a_target() const {
    const std::string_view line = rest_.substr(0, rest_.find_first_of("\r\n"));
    size_t end = std::min(line.find_first_not_of(' ', 1), line.size());
    while (end < line.size() && is_word(static_cast<unsigned char>(line[end]))) ++end;
    end = line.find_first_not_of(' ', end);
    return end != std::string_view::npos && line[end] == '=';
  }

  /// What stands at the start of a line in a console, a notebook or Markdown.
  bool skip_decoration() {
    if (indent_ == Token::kWithinLine) return false;
    const bool is_command = depth_ == 0 && (peek() == '!' || peek() == '%');
    if (is_command && marks_a_target()) return false;
    if (is_python_ && (is_command || rest_.starts_with("```"))) {
      skip_line();
      return true;
    }
    if (!((depth_ == 0 || !is_python_) && peek() == '>') &&
        !(has_prompts_ && rest_.starts_with("...")))
      return false;
    has_prompts_ = true;
    rest_.remove_prefix(rest_.starts_with(">>>") || peek() == '.' ? 3 : decode(rest_).bytes);
    indent_ = 0;
    return true;
  }

  bool skip_gap() {
    constexpr int kTabWidth = 8;  // Python's.
    const size_t before = rest_.size();
    for (bool continued = false; !rest_.empty();) {
      const char32_t c = peek();
      if (skip_line_end()) {
        if (!std::exchange(continued, false)) indent_ = 0;
      } else if (c == '#') {
        skip_line();
      } else if (c == ' ' || c == '\t' || c == '\f' || c == '\\' || is_invisible(c)) {
        continued |= c == '\\';
        if (indent_ != Token::kWithinLine && c == '\t') indent_ += kTabWidth - indent_ % kTabWidth;
        if (indent_ != Token::kWithinLine && c == ' ')
          indent_ += decode(rest_).code == U'\u3000' ? 2 : 1;
        skip();
      } else if (!skip_decoration()) {
        break;
      }
    }
    return rest_.size() < before;
  }

  Token::Kind read_token(bool begins_line) {
    if (rest_.empty()) return Token::Kind::end;
    const char32_t first = peek();
    const size_t start = text_->size();
    if (is_digit(first) || (first == '.' && is_digit(peek_second()))) {
      const auto signs_exponent = [&] {
        return (peek() == '-' || peek() == '+') && (text_->back() | ' ') == 'e';
      };
      while (is_word(peek()) || peek() == '.' || signs_exponent()) copy();
      return Token::Kind::number;
    }
    if (begins_line && (first == '%' || first == '!') && marks_a_target()) {
      // The mark is a part of the name, which may otherwise be a number.
      for (copy(); peek() != '=';) peek() == ' ' ? skip() : copy();
      return Token::Kind::name;
    }
    if (is_word(first)) {
      while (is_word(peek())) copy();
      const std::string_view word = std::string_view(*text_).substr(start);
      if ((peek() != '\'' && peek() != '"') || word.size() > 2 ||
          word.find_first_not_of("rbufRBUF") != std::string_view::npos) {
        return Token::Kind::name;
      }
      const bool is_formatted = word.find_first_of("fF") != std::string_view::npos;
      text_->resize(start);
      const Token::Kind kind = read_string();
      return is_formatted && kind == Token::Kind::string ? Token::Kind::formatted : kind;
    }
    if (first == '\'' || first == '"') return read_string();
    if (first >= 0x80 || is_control(first)) {
      *text_ += rest_[0];
      return Token::Kind::bad;
    }
    read_symbol();
    return Token::Kind::symbol;
  }

  void read_symbol() {
    const char32_t first = peek();
    const auto is_among = [&](std::string_view symbols) {
      return symbols.find(static_cast<char>(first)) != std::string_view::npos;
    };
    const size_t count = rest_.starts_with("...")                       ? 3
                         : (is_among("*/<>") && peek_second() == first) ? 2
                         : (first == '-' && peek_second() == '>')       ? 2
                                                                        : 1;
    for (size_t i = 0; i < count; ++i) copy();
    if (is_among("=!<>+-*/%@&|^:") && peek() == '=') copy();
  }

  /// Blogs curl some or all of a docstring's quotes.
  bool starts_with_three(char32_t quote) const {
    std::string_view text = rest_;
    for (int i = 0; i < 3; ++i) {
      if (plain(decode(text).code) != quote) return false;
      text.remove_prefix(decode(text).bytes);
    }
    return true;
  }

  Token::Kind read_string() {
    const char32_t quote = peek();
    const std::string_view opening = rest_.substr(0, decode(rest_).bytes);
    const std::string triple(3, static_cast<char>(quote));
    const bool is_straight = rest_.starts_with(triple);
    const bool is_long = starts_with_three(quote);
    const auto pass_quotes = [&] {
      copy();
      for (int i = 0; is_long && i < 2; ++i) skip();
    };
    pass_quotes();
    // Within straight quotes, a curly one is a letter.
    const auto closes = [&] {
      if (is_long) return is_straight ? rest_.starts_with(triple) : starts_with_three(quote);
      return opening.size() == 1 ? rest_.starts_with(opening) : peek() == quote;
    };
    for (bool escaped = false; escaped || !closes();) {
      const Character c = decode(rest_);
      if (c.bytes == 0 || (is_control(c.code) && c.code != '\t' && !is_long && !escaped))
        return Token::Kind::bad;
      const bool is_shown = !is_control(c.code) && c.code != Character::kInvalid;
      *text_ += is_shown ? rest_.substr(0, c.bytes) : " ";
      escaped = is_python_ && !escaped && c.code == '\\';
      if (!skip_line_end()) skip();
    }
    pass_quotes();
    return Token::Kind::string;
  }

  std::string_view rest_;
  bool is_python_;
  std::unique_ptr<std::string> text_ = std::make_unique<std::string>();
  int line_ = 1;
  int indent_ = 0;
  int depth_ = 0;
  bool has_prompts_ = false;
};

}  // namespace

Tokens tokenize(std::string_view source, Spelling spelling) {
  return Lexer(source, spelling).run();
}

}  // namespace transom::call
