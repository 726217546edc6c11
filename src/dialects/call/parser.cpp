#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "dialects/call/syntax.hpp"
#include "dialects/call/tokens.hpp"
#include "runtime/fail.hpp"

namespace transom::call {
namespace {

// The longest real calls have a few hundred characters, and brackets four deep.
constexpr size_t kMaxCallLength = 10'000;
constexpr int kMaxDepth = 32;
// Ten times the printed form of a network with a thousand layers.
constexpr size_t kMaxListLength = 1'000'000;
// As many as an ONNX graph may have nodes. Each takes some kilobytes while a plan is made.
constexpr size_t kMaxLayers = 100'000;
// Each layer's name repeats those of the Sequentials around it. Real ones stay below 100 bytes.
constexpr size_t kMaxNameLength = 256;

using Kind = Token::Kind;

bool is_operand(const Token& token) {
  return token.kind == Kind::number ||
         (token.kind == Kind::name &&
          !is_any(token.text, {"if", "else", "for", "in", "is", "not", "and", "or", "lambda"}));
}

/// The whole of `digits` as a T.
template <class T>
std::optional<T> read_number(const std::string& digits) {
  T number{};
  const char* end = digits.data() + digits.size();
  const std::from_chars_result result = std::from_chars(digits.data(), end, number);
  return result.ec == std::errc() && result.ptr == end ? std::optional(number) : std::nullopt;
}

std::optional<Value> number_value(const std::string& text) {
  std::string digits = text;
  std::erase(digits, '_');
  if (const std::optional<int64_t> integer = read_number<int64_t>(digits)) {
    return Value{Value::Kind::integer, text, *integer, static_cast<double>(*integer)};
  }
  const std::optional<double> real = read_number<double>(digits);
  if (!real) return std::nullopt;
  if (digits.find_first_of(".eE") == std::string::npos) fail("{} does not fit in 64 bits", text);
  return Value{Value::Kind::real, text, 0, *real};
}

void check_length(std::string_view text, size_t limit, std::string_view what) {
  if (text.size() > limit) {
    fail("{} may have at most {} bytes, but this one has {}", what, limit, text.size());
  }
}

/// Whether the tokens only name what is assigned to, as `y, i =` and `d['k']: T =` do. Others, such
/// as `x +=` or `x = x / 2; y =`, compute or decide something.
bool are_targets(std::span<const Token> tokens) {
  int subscripts = 0;
  bool after_name = false;
  for (const Token& token : tokens) {
    subscripts += token.is("[") ? 1 : token.is("]") ? -1 : 0;
    const bool is_name = token.kind == Kind::name && is_operand(token) && !after_name;
    if (subscripts == 0 && !is_name && !is_any(token.text, {",", "=", ":", ".", "(", ")", "]"})) {
      return false;
    }
    after_name = is_name;
  }
  return true;
}

class Parser {
 public:
  explicit Parser(std::string_view text, bool lenient = false)
      : tokens_(tokenize(text)), lenient_(lenient) {}

  Syntax only_call() {
    Syntax syntax = statement(skip_assignment());
    while (accept(",") || accept(";")) continue;
    if (peek().kind != Kind::end) unexpected("the end of the call");
    return syntax;
  }

  std::vector<ListedCall> only_list() {
    try {
      int count = 0;
      list("", count);
      if (peek().kind != Kind::end) unexpected("a layer");
    } catch (const Error& error) {
      fail("line {}: {}", item_line_, error.what());
    }
    return std::move(listed_);
  }

  Value value() {
    const size_t start = position_;
    std::optional<Value> found = literal();
    if (found && (peek().is(",") || peek().closes() || peek().kind == Kind::end)) {
      return std::move(*found);
    }
    position_ = start;
    return expression();
  }

 private:
  const Token& peek(size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  }
  const Token& take() { return tokens_[position_++]; }
  bool accept(std::string_view symbol) { return peek().is(symbol) && (++position_, true); }
  bool on_same_line() const { return peek().line == tokens_[position_ - 1].line; }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    const std::string_view text = peek().text;
    if (peek().kind == Kind::end) fail("expected {}, but the text ends", wanted);
    if (peek().kind != Kind::bad) fail("expected {}, but found `{:.40}`", wanted, text);
    if (text[0] == '\'' || text[0] == '"') {
      fail("a string has no closing {}, or a control character before it", text[0]);
    }
    if (is_any(text.substr(0, 3), {"‘", "’", "“", "”"})) {
      fail("found the curly quote {}: write ' or \"", text.substr(0, 3));
    }
    fail("expected {}, but found the byte 0x{:02X}: calls are ASCII, in UTF-8 text", wanted,
         static_cast<unsigned char>(text[0]));
  }

  /// Takes an opening bracket, and returns the one that closes it.
  std::string_view open() {
    if (++depth_ > kMaxDepth) fail("brackets are nested more than {} deep", kMaxDepth);
    const Token& bracket = take();
    return bracket.is("(") ? ")" : bracket.is("[") ? "]" : "}";
  }

  void close(std::string_view bracket) {
    if (!accept(bracket)) unexpected(fmt::format("`,` or `{}`", bracket));
    --depth_;
  }

  /// Skips `self.pool =`, `y, indices =`, `return` and Python's prompt. Returns the first
  /// variable that is assigned to.
  std::string skip_assignment() {
    while (accept(">")) continue;
    if (peek().kind == Kind::name && peek().text == "return") ++position_;
    const size_t start = position_;
    for (size_t ahead = 0; position_ + ahead + 1 < tokens_.size(); ++ahead) {
      const Token& token = peek(ahead);
      if (token.line != peek().line || (token.kind == Kind::name && peek(ahead + 1).is("("))) break;
      if (token.is("=")) {
        position_ += ahead + 1;
        ahead = -1;
      }
    }
    const auto skipped = std::span(tokens_).subspan(start, position_ - start);
    if (!lenient_ && !are_targets(skipped)) {
      fail("`{:.60}` would be left out: only a plain assignment may stand before a call",
           spelled(skipped));
    }
    const auto ends_target = [](const Token& token) { return is_any(token.text, {",", ":", "="}); };
    return spelled({skipped.begin(), std::find_if(skipped.begin(), skipped.end(), ends_target)});
  }

  /// A call, alone or inside Keras's `model.add(...)`.
  Syntax statement(std::string target) {
    const bool is_added = peek().text.ends_with(".add") && peek(1).is("(");
    const std::string_view adder = is_added ? take().text : "";
    const std::string_view bracket = is_added ? open() : "";
    Syntax syntax = call();
    if (is_added) close(bracket);
    syntax.adder = adder;
    syntax.target = std::move(target);
    return syntax;
  }

  Syntax call() {
    if (peek().kind != Kind::name) unexpected("a call such as MaxPool2d(2)");
    Syntax syntax{std::string(take().text)};
    if (!peek().is("(")) unexpected(fmt::format("`(` after {:.40}", syntax.name));
    syntax.arguments = arguments();
    if (!peek().is("(") || !on_same_line() || label_length() > 0) return syntax;
    // A layer that is applied at once. Of its positional arguments only a size can be a literal.
    for (Argument& argument : arguments()) {
      if (argument.keyword.empty() && argument.value.kind == Value::Kind::list) {
        argument.keyword = "output_size";
      }
      if (!argument.keyword.empty()) {
        syntax.arguments.push_back(std::move(argument));
      } else {
        syntax.applied_to.push_back(std::move(argument.value));
      }
    }
    return syntax;
  }

  std::vector<Argument> arguments() {
    std::vector<Argument> found;
    const std::string_view bracket = open();
    while (!peek().closes()) {
      std::string keyword;
      if (peek().kind == Kind::name && peek(1).is("=")) {
        keyword = take().text;
        ++position_;
      } else if (peek().is("*")) {
        fail("`*` arguments cannot be unpacked, as a call is never evaluated: write them out");
      }
      const bool after_keyword = keyword.empty() && !found.empty() && !found.back().keyword.empty();
      found.push_back({keyword, value()});
      if (after_keyword) {
        fail("the positional argument {:.40} follows a keyword argument",
             to_string(found.back().value));
      }
      if (!accept(",")) break;
    }
    close(bracket);
    return found;
  }

  std::optional<Value> literal() {
    const std::string text(peek().text);
    if (peek().is("(") || peek().is("[")) return sequence();
    if (peek().is("-") && peek(1).kind == Kind::number) {
      ++position_;
      return number_value(text + std::string(take().text));
    }
    if (peek().kind == Kind::number) return number_value(std::string(take().text));
    if (peek().kind == Kind::string) return Value{Value::Kind::string, std::string(take().text)};
    if (peek().kind != Kind::name) return std::nullopt;
    ++position_;
    if (text == "None") return Value{};
    if (text == "True" || text == "False") return Value{Value::Kind::boolean, text, text == "True"};
    // These only wrap a list of sizes, and are the usual way to write an output shape.
    if (is_any(text, {"tf.stack", "tf.constant", "torch.Size"}) && peek().is("(") &&
        (peek(1).is("[") || peek(1).is("("))) {
      std::vector<Argument> inner = arguments();
      if (inner[0].value.kind == Value::Kind::list) return std::move(inner[0].value);
    }
    return std::nullopt;
  }

  Value sequence() {
    Value list{Value::Kind::list, peek().is("(") ? "()" : "[]"};
    const std::string_view bracket = open();
    bool comma = true;
    while (comma && !peek().closes()) {
      list.items.push_back(value());
      comma = accept(",");
    }
    close(bracket);
    const bool only_grouping = bracket == ")" && list.items.size() == 1 && !comma;
    return std::move(only_grouping ? list.items[0] : list);
  }

  Value expression() {
    const size_t start = position_;
    skip_expression(/*outermost=*/true);
    if (position_ == start) unexpected("a value");
    return {Value::Kind::expression, spelled(std::span(tokens_).subspan(start, position_ - start))};
  }

  /// Stops at a closing bracket, at an outermost comma, or where a comma is missing.
  void skip_expression(bool outermost) {
    bool after_operand = false;
    while (!peek().closes() && peek().kind != Kind::end && peek().kind != Kind::bad) {
      if (outermost && (peek().is(",") || peek().is("="))) return;
      if (after_operand && is_operand(peek())) return;
      after_operand = is_operand(peek()) || peek().opens() || peek().kind == Kind::string;
      if (peek().opens()) {
        const std::string_view bracket = open();
        skip_expression(/*outermost=*/false);
        close(bracket);
      } else {
        ++position_;
      }
    }
  }

  /// How many tokens a label such as `(0):` or `(conv-1):` takes; 0 if none stands there.
  size_t label_length(size_t ahead = 0) const {
    if (!peek(ahead).is("(")) return 0;
    size_t end = ahead + 1;
    while (position_ + end < tokens_.size() && !peek(end).opens() && !peek(end).closes()) ++end;
    return end > ahead + 1 && peek(end).is(")") && peek(end + 1).is(":") ? end + 2 - ahead : 0;
  }

  /// Nothing where the layer has none.
  std::optional<std::string> label() {
    const size_t length = label_length();
    if (length == 0) return std::nullopt;
    const size_t start = std::exchange(position_, position_ + length);
    return spelled(std::span(tokens_).subspan(start + 1, length - 3));
  }

  /// Layers up to a closing bracket. `count` numbers those without a label.
  void list(const std::string& prefix, int& count) {
    while (peek().kind != Kind::end && !peek().closes()) {
      item_line_ = peek().line;
      if (accept(",") || accept(";")) continue;
      const std::optional<std::string> own_name = label();
      const bool printed = own_name.has_value();
      const std::string name = prefix + own_name.value_or(std::to_string(count));
      check_length(name, kMaxNameLength, "a layer's name");
      std::string target = skip_assignment();
      if (peek().kind == Kind::name && !peek(1).is("(")) {
        fail("expected `(` after {:.40}. Put # in front of a title or a line that is no layer",
             peek().text);
      }
      if (last_part(peek().text) == "Sequential" && peek(1).is("(")) {
        // The outermost one adds nothing to the names.
        const bool outermost = depth_ == 0 && !printed;
        int inner_count = 0;
        sequential(outermost ? "" : name + ".", outermost ? count : inner_count);
        count += outermost ? 0 : 1;
      } else if (peek(1).is("(") && label_length(2) > 0) {
        fail(
            "{:.40} is no Sequential: its forward() may use its layers in any order, and others "
            "besides. List them as they run, one a line",
            peek().text);
      } else if (Syntax syntax = statement(std::move(target));
                 is_any(last_part(syntax.name), {"Input", "InputLayer"})) {
        keras_input(std::move(syntax));
      } else {
        check_length(to_string(syntax), kMaxCallLength, "a call");
        if (listed_.size() == kMaxLayers)
          fail("more than {} layers are past the limit", kMaxLayers);
        syntax.input = std::exchange(input_, {});
        listed_.push_back({std::move(syntax), item_line_, name, printed});
        ++count;
      }
    }
    if (peek().kind != Kind::end) item_line_ = peek().line;
  }

  /// Keeps it for the next layer. One that follows a layer belongs to an inner `Sequential`, unless
  /// it is given a name.
  void keras_input(Syntax syntax) {
    if (!lenient_ && (!input_.empty() || (!listed_.empty() && !syntax.target.empty()))) {
      fail("{:.60} is a second input. For several inputs, use an ONNX model", to_string(syntax));
    }
    input_ = {std::move(syntax)};
  }

  /// The keywords of Keras's `Sequential`, whose layers begin at `first`.
  void sequential_keywords(size_t first) {
    bool frozen = false;
    while (accept(",") && peek(1).is("=")) {
      item_line_ = peek().line;
      const std::string_view keyword = take().text;
      ++position_;
      frozen |= value().text != "True" && keyword == "trainable";
      if (!lenient_ && keyword != "name" && keyword != "trainable") {
        fail("Sequential has no argument {:.60}. It takes layers, trainable and name", keyword);
      }
    }
    for (size_t i = first; frozen && i < listed_.size(); ++i) listed_[i].syntax.frozen = true;
  }

  void sequential(const std::string& prefix, int& count) {
    const size_t first = listed_.size();
    const int line = take().line;
    const std::string_view bracket = open();
    if (peek().is("[")) {
      const std::string_view inner_bracket = open();
      list(prefix, count);
      close(inner_bracket);
      sequential_keywords(first);
    } else {
      list(prefix, count);
    }
    item_line_ = line;
    close(bracket);
  }

  std::vector<Token> tokens_;
  bool lenient_;
  size_t position_ = 0;
  int depth_ = 0;
  std::vector<ListedCall> listed_;
  /// The `Input` that waits for its layer, if any.
  std::vector<Syntax> input_;
  int item_line_ = 1;
};

}  // namespace

Syntax parse_call(std::string_view text) {
  check_length(text, kMaxCallLength, "a call");
  try {
    return Parser(text).only_call();
  } catch (const Error& error) {
    fail("cannot read the call: {}", error.what());
  }
}

std::vector<ListedCall> parse_list(std::string_view text, bool lenient) {
  check_length(text, kMaxListLength, "a network");
  return Parser(text, lenient).only_list();
}

bool is_list(std::string_view text) {
  int depth = 0;
  int call_line = 0;
  bool separated = false;
  for (const Token& token : tokenize(text.substr(0, kMaxCallLength))) {
    const bool is_outer_name = depth == 0 && token.kind == Kind::name;
    if (is_outer_name && last_part(token.text) == "Sequential") return true;
    if (is_outer_name && call_line > 0 && (separated || token.line > call_line)) return true;
    separated = token.is(";") || token.is(",");
    depth += token.opens() ? 1 : token.closes() ? -1 : 0;
    if (depth == 0 && token.is(")")) call_line = token.line;
  }
  return false;
}

Value parse_value(std::string_view text) {
  return Parser(text).value();
}

}  // namespace transom::call
