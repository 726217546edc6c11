#include <fmt/format.h>

#include <algorithm>

#include "dialects/call/expression_parser.hpp"
#include "dialects/call/syntax.hpp"

namespace transom::call {
namespace {

using Kind = Statement::Kind;

// As deep as Python itself indents. Each `elif` counts as a level.
constexpr int kMaxBlocks = 100;

class Parser : ExpressionParser {
 public:
  Parser(std::vector<Token> tokens, bool lenient)
      : ExpressionParser(std::move(tokens)), lenient_(lenient) {
    is_script_ = !lenient && std::any_of(tokens_.begin(), tokens_.end(), [&](const Token& token) {
      return token.is("import") || token.is("def") || token.is("class") ||
             (&token != tokens_.data() && (&token - 1)->is(".") &&
              is_any(token.text, {"placeholder", "Variable", "get_variable"}));
    });
  }

  bool is_script() const { return is_script_; }

  /// The outermost lines may be indented in any way, as they may have been cut from a method.
  std::vector<Statement> all() {
    std::vector<Statement> found;
    while (peek().kind != Token::Kind::end) line(found);
    return found;
  }

 private:
  bool begins_line(std::string_view word, int indent) const {
    return peek().is(word) && peek().indent == indent;
  }

  void line(std::vector<Statement>& found) {
    line_start_ = position_;
    const int indent = peek().indent;
    std::vector<Expression> decorators;
    for (; accept("@"); line_start_ = position_) decorators.push_back(expression());
    accept("async");
    if (!lenient_ && peek().kind == Token::Kind::name &&
        is_any(peek().text, {"if", "for", "while", "with", "try", "def", "class"})) {
      found.push_back(compound(indent));
      found.back().decorators = std::move(decorators);
    } else {
      simple_statements(found);
    }
  }

  void simple_statements(std::vector<Statement>& found) {
    const bool lists_layers = !is_script_ && blocks_ == 0;
    while (!at_line_end()) {
      if (accept(";") || (lists_layers && accept(","))) continue;
      if (peek().closes()) unexpected("a layer");
      const size_t start = position_;
      expects_labels_ = true;
      Statement& statement = found.emplace_back(simple(lists_layers));
      expects_labels_ = false;
      statement.source = source_from(start);
      statement.line = tokens_[start].line;
      if (at_line_end() || at(";") || (lists_layers && tokens_[position_ - 1].is(")"))) continue;
      if (lists_layers && at(",")) continue;
      if (position_ > start + 1 || peek().opens()) unexpected("the end of the line");
      throw ErrorInLine(statement.line, not_a_layer(tokens_[start].text));
    }
  }

  /// In a list of layers, a comma behind a call ends the statement.
  Expression value(bool lists_layers) {
    const size_t start = position_;
    if (!lists_layers) return expressions();
    Expression first = expression();
    if (!at(",") || first.kind == Expression::Kind::call) return first;
    position_ = start;
    return expressions();
  }

  Statement simple(bool lists_layers) {
    if (std::optional<Expression> layer = labelled()) {
      Statement statement{Kind::expression};
      statement.parts.push_back(std::move(*layer));
      return statement;
    }
    if (lenient_) skip_to_call();
    if (at("import") || at("from")) return import();
    const bool is_old_print = at("print") && !peek(1).is("(");
    if (is_old_print || (peek().kind == Token::Kind::name &&
                         is_any(peek().text, {"pass", "break", "continue", "raise", "assert", "del",
                                              "global", "nonlocal", "yield"}))) {
      Statement statement{Kind::keyword, take().text};
      accept("from");
      while (!at_line_end() && !at(";")) {
        statement.parts.push_back(expressions());
        accept("from");
      }
      return statement;
    }
    Statement statement{Kind::expression};
    if (accept("return")) {
      statement.text = "return";
      statement.parts.push_back(at_line_end() ? Expression() : expressions());
      return statement;
    }
    statement.parts.push_back(value(lists_layers));
    if (accept(":")) {
      expression();  // The annotation.
      if (!at("=")) return {Kind::keyword, "pass"};
    }
    if (!at_line_end() && peek().kind == Token::Kind::symbol && peek().text.size() > 1 &&
        peek().text.ends_with('=')) {
      statement.kind = Kind::update;
      statement.text = peek().text.substr(0, peek().text.size() - 1);
      ++position_;
      statement.parts.push_back(expressions());
    }
    while (accept("=")) {
      statement.kind = Kind::assignment;
      const bool unpacks = statement.parts.back().kind == Expression::Kind::sequence;
      statement.parts.push_back(value(lists_layers && !unpacks));
    }
    std::rotate(statement.parts.begin(), statement.parts.end() - 1, statement.parts.end());
    return statement;
  }

  /// The reader of version 1 checkpoints passed over whatever stood before an `=`.
  void skip_to_call() {
    accept("return");
    for (size_t next = position_; next + 1 < tokens_.size(); ++next) {
      const Token& token = tokens_[next];
      if (token.line != peek().line ||
          (token.kind == Token::Kind::name && tokens_[next + 1].is("(")))
        break;
      if (token.kind == Token::Kind::symbol && token.text.ends_with('=')) position_ = next + 1;
    }
  }

  std::string_view dotted_name() {
    const size_t start = position_;
    while (!at_line_end() && !at("import") && !at("as") &&
           (peek().kind == Token::Kind::name || at(".") || at("..."))) {
      ++position_;
    }
    if (position_ == start) unexpected("a name");
    return source_from(start);
  }

  Statement import() {
    Statement statement{Kind::import};
    if (accept("from")) statement.text = dotted_name();
    expect("import");
    const bool in_brackets = accept("(");
    do {
      if (in_brackets) line_start_ = position_;
      if (at(")")) break;
      const size_t start = position_;
      const std::string_view name = at("*") ? take().text : dotted_name();
      Expression& bound = statement.parts.emplace_back(
          node(Expression::Kind::keyword, start, accept("as") ? expect_name() : ""));
      bound.parts.push_back(node(Expression::Kind::name, start, name));
    } while (accept(","));
    if (in_brackets) {
      line_start_ = position_;
      expect(")");
    }
    return statement;
  }

  Statement compound(int indent) {
    if (++blocks_ > kMaxBlocks) {
      throw ErrorInLine(peek().line,
                        fmt::format("blocks are nested more than {} deep", kMaxBlocks));
    }
    const size_t start = position_;
    Statement statement{.line = peek().line};
    const std::string_view word = statement.text = take().text;
    header(word, statement);
    statement.body = suite(indent, statement.kind == Kind::type);
    const auto next_clause = [&](std::string_view clause) {
      if (!begins_line(clause, indent)) return false;
      line_start_ = position_;
      return true;
    };
    if (statement.kind == Kind::branch && next_clause("elif"))
      statement.otherwise.push_back(compound(indent));
    while (word == "try" && next_clause("except")) {
      ++position_;
      if (!at(":")) expressions();
      if (accept("as")) expect_name();
      suite(indent);
    }
    for (const std::string_view clause : {"else", "finally"}) {
      if (!next_clause(clause)) continue;
      ++position_;
      for (Statement& inner : suite(indent)) statement.otherwise.push_back(std::move(inner));
    }
    statement.source = source_from(start);
    --blocks_;
    return statement;
  }

  /// What stands between the statement's first word and its colon.
  void header(std::string_view word, Statement& statement) {
    std::vector<Expression>& parts = statement.parts;
    if (word == "def" || word == "class") {
      statement.kind = word == "def" ? Kind::function : Kind::type;
      statement.text = expect_name();
      if (word == "def") parts = parameters(/*in_brackets=*/true);
      if (at("(")) parts = arguments();
      if (accept("->")) expression();
    } else if (word == "for") {
      statement.kind = Kind::loop;
      parts.push_back(expressions(/*is_target=*/true));
      expect("in");
      parts.insert(parts.begin(), expressions());
    } else if (word == "with" || word == "try") {
      statement.kind = Kind::block;
      while (!at(":")) {
        parts.push_back(expression());
        if (accept("as")) expression();
        if (!accept(",")) break;
      }
    } else {
      statement.kind = word == "while" ? Kind::loop : Kind::branch;
      parts.push_back(expression());
    }
  }

  std::vector<Statement> suite(int header_indent, bool is_class = false) {
    expect(":");
    std::vector<Statement> found;
    simple_statements(found);
    if (!found.empty()) return found;
    // Forums often lose the indentation between a class and its methods.
    const auto at_method = [&] { return peek().is("def") && peek(3).is("self"); };
    const bool is_flat = is_class && peek().indent <= header_indent && at_method();
    const int indent = peek().indent;
    while (peek().kind != Token::Kind::end &&
           (is_flat ? at_method() : peek().indent > header_indent)) {
      if (peek().indent != indent && !is_class) {
        throw ErrorInLine(peek().line, "this line is indented unlike the first line of its block");
      }
      line(found);
    }
    if (found.empty()) {
      throw ErrorInLine(tokens_[position_ - 1].line,
                        "expected indented lines after the `:`. Python needs its indentation");
    }
    return found;
  }

  bool lenient_;
  bool is_script_ = false;
  int blocks_ = 0;
};

Program parse_spelled(std::string_view source, Spelling spelling, bool lenient) {
  Tokens tokens = tokenize(source, spelling);
  Parser parser(std::move(tokens.list), lenient);
  std::vector<Statement> statements = parser.all();
  return {std::move(tokens.text), std::move(statements), parser.is_script()};
}

}  // namespace

Program parse_program(std::string_view source, bool lenient) {
  if (lenient) return parse_spelled(source, Spelling::first_version, lenient);
  try {
    return parse_spelled(source, Spelling::python, lenient);
  } catch (const ErrorInLine& as_python) {
    try {
      // The first version read no scripts, so a fault in one is Python's.
      if (Program list = parse_spelled(source, Spelling::first_version, lenient); !list.is_script)
        return list;
    } catch (const ErrorInLine&) {
      throw as_python;
    }
    throw;
  }
}

}  // namespace transom::call
