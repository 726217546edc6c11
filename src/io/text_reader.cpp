// Typed numbers: tidying the text, and Python's brackets. Plain rows are read in text_rows.cpp.

#include <array>
#include <cmath>
#include <optional>

#include "io/bytes.hpp"
#include "io/messages.hpp"
#include "io/strings.hpp"
#include "io/text_numbers.hpp"
#include "transom/tensor_text.hpp"

namespace transom {
namespace {

using strings::contains;
using strings::trim;

// Tens of millions of numbers. Anything near it reads a hundred times as fast from .npy.
constexpr size_t kMaxTextBytes = size_t{256} << 20;

constexpr std::string_view kOpeners = "[({";
constexpr std::string_view kClosers = "])}";

void check_text_size(size_t bytes) {
  if (bytes > kMaxTextBytes) {
    fail("the text is past the limit of {} MiB: save it with numpy.save", kMaxTextBytes >> 20);
  }
}

std::string_view without_plus(std::string_view text) {
  return text.starts_with('+') && !text.starts_with("+-") ? text.substr(1) : text;
}

/// A spreadsheet's #N/A, #DIV/0! or #NAME? is a cell, not a comment.
bool starts_comment(std::string_view text) {
  constexpr size_t kLongestCell = 16;  // Leaves room for other languages' words.
  text = text.substr(0, kLongestCell);
  const std::string_view word = text.substr(0, text.find_first_of(" ,;\t\r\n"));
  return !word.starts_with("#N/A") && !word.ends_with('!') && !word.ends_with('?');
}

/// With one kind of line end, no comments, and ASCII for what word processors put in its place.
std::string tidy(std::string_view text) {
  constexpr std::array<std::array<std::string_view, 2>, 6> kReplacements{{
      {"\r\n", "\n"},
      {"\r", "\n"},
      {"\uFEFF", ""},   // Byte-order mark.
      {"\u00A0", " "},  // No-break space.
      {"\u202F", " "},  // Narrow no-break space.
      {"\u2212", "-"},  // Minus sign.
  }};
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const bool after_space = result.empty() || contains(" \t\n", {&result.back(), 1});
    if (text.front() == '#' && after_space && starts_comment(text)) {
      // A tab before a comment opens no cell.
      result.erase(result.find_last_not_of(" \t") + 1);
      text.remove_prefix(std::min(text.find_first_of("\r\n"), text.size()));
      continue;
    }
    const auto* match = std::find_if(kReplacements.begin(), kReplacements.end(), [&](auto& pair) {
      return text.front() == pair[0].front() && text.starts_with(pair[0]);
    });
    if (match != kReplacements.end()) {
      result += (*match)[1];
      text.remove_prefix((*match)[0].size());
      continue;
    }
    const auto is_plain = [](unsigned char byte) {
      return byte < 0x80 && byte != '#' && byte != '\r';
    };
    const size_t run = std::find_if_not(text.begin() + 1, text.end(), is_plain) - text.begin();
    result += text.substr(0, run);
    text.remove_prefix(run);
  }
  return result;
}

/// Where a bracketed literal starts, if the text is one. "x = np.array(" may come before it, but
/// no line of numbers after it: then the brackets belong to a title, as in "Table [1]".
std::optional<size_t> find_literal(std::string_view text) {
  const size_t square = text.find('[');
  const size_t start = square != std::string_view::npos ? square : text.find_first_not_of(" \t\n");
  if (start == std::string_view::npos || !contains(kOpeners, text.substr(start, 1))) return {};
  const size_t last = text.find_last_of(kClosers);
  const bool closed = last != std::string_view::npos && last > start;
  const size_t next_line = closed ? text.find('\n', last) : std::string_view::npos;
  const bool titles_only = closed && text.substr(start, last - start).find("[[") == text.npos;
  if (titles_only && text.find_first_of("0123456789", next_line) != text.npos) return {};
  return start;
}

/// Nested lists, with or without commas. Lists side by side count as one list of them.
class BracketReader {
 public:
  BracketReader(std::string_view text, size_t start) : text_(text), at_(start) {}

  Tensor read() {
    for (; at_ < text_.size(); ++at_) {
      const std::string_view next = text_.substr(at_, 1);
      if (contains(kOpeners, next)) {
        open();
      } else if (depth_ > 0 && contains(kClosers, next)) {
        close();
      } else if (contains(" \t\n,;", next)) {
        if (next == ";" && depth_ == rank_) stop("';' cannot separate rows inside nested brackets");
        if (next == "," && depth_ > 0) check_item_before();
      } else if (depth_ == 0) {
        break;
      } else {
        read_number();
      }
    }
    if (depth_ > 0) stop("a bracket is not closed");
    Shape shape;
    if (counts_[0] > 1 || rank_ == 1) shape.push_back(counts_[0]);
    for (int level = 1; level <= rank_; ++level) shape.push_back(sizes_[level]);
    return numbers_.tensor(shape);
  }

  std::string_view rest() const { return text_.substr(at_); }

 private:
  [[noreturn]] void stop(std::string_view problem) const {
    fail("line {}: {}", 1 + std::count(text_.begin(), text_.begin() + at_, '\n'), problem);
  }

  void check_item_before() const {
    const char before = text_[text_.find_last_not_of(" \t\n", at_ - 1)];
    if (before == ',' || contains(kOpeners, {&before, 1})) {
      stop("a comma follows no number; write nan for a missing value");
    }
  }

  void open() {
    if (depth_ == rank_) stop("a list stands where the others have a number");
    if (depth_ == Shape::kMaxRank - 1) {
      stop(fmt::format("the brackets are nested past the limit of {}", depth_));
    }
    ++counts_[depth_];
    counts_[++depth_] = 0;
  }

  void close() {
    if (counts_[depth_] == 0) stop("a list is empty");
    if (sizes_[depth_] != 0 && sizes_[depth_] != counts_[depth_]) {
      stop(fmt::format("a list has {} items, but the one before has {}", counts_[depth_],
                       sizes_[depth_]));
    }
    sizes_[depth_] = counts_[depth_];
    --depth_;
  }

  void read_number() {
    const std::string_view word = rest().substr(0, rest().find_first_of(" \t\n,;[](){}"));
    if (word == "...") stop("'...' stands for numbers that were left out: save with numpy.save");
    if (!numbers_.add(word)) stop(fmt::format("'{}' is not a number", excerpt(word)));
    if (rank_ >= 0 && depth_ != rank_) stop("a number stands where the others have a list");
    rank_ = depth_;
    ++counts_[depth_];
    at_ += word.size() - 1;
  }

  std::string_view text_;
  size_t at_;
  int depth_ = 0;
  int rank_ = -1;                                  ///< The depth of the numbers, once one is seen.
  std::array<int64_t, Shape::kMaxRank> counts_{};  ///< Items so far in each open list.
  std::array<int64_t, Shape::kMaxRank> sizes_{};   ///< Items in the closed lists of each depth.
  TypedNumbers numbers_;
};

/// Before a literal may come titles, an assignment and a call that only makes an array of it.
void check_beginning(std::string_view beginning) {
  for (const std::string_view line : strings::split(beginning, "\n")) {
    const std::vector<std::string_view> cells = strings::words(line, " \t,;");
    if (!cells.empty() && std::all_of(cells.begin(), cells.end(), is_number)) {
      fail("'{}' precedes the brackets, but all the numbers must be inside them", excerpt(line));
    }
  }
  const std::string_view front = trim(beginning.substr(beginning.find_last_of("=\n") + 1), " \t(");
  const std::string name = strings::lower(front);
  const bool plain = name.find_first_of("*/+-(") == std::string::npos;
  for (const std::string_view maker : {"array", "tensor", "constant", "matrix", "variable"}) {
    if (name.empty() || (plain && name.ends_with(maker))) return;
  }
  fail("'{}' precedes the brackets, but only numbers can be read", excerpt(front));
}

/// The "shape=(2, 3)" that TensorFlow prints after a literal, and that `tf.constant` takes.
std::string_view shape_argument(std::string_view ending) {
  const size_t start = ending.find("shape");
  const size_t end = ending.find_first_of(kClosers, start);
  return end == std::string_view::npos ? "" : ending.substr(start, end + 1 - start);
}

Tensor with_stated_shape(const Tensor& tensor, std::string_view argument) {
  Shape shape;
  for (const std::string_view word : strings::words(argument, "=([, ])")) {
    if (word == "shape") continue;
    const auto size = strings::to_number<int64_t>(word);
    if (!size) fail("'{}' follows the brackets, but is no shape", excerpt(argument));
    shape.push_back(*size);
  }
  return shape.rank() < 2 ? tensor : tensor.reshape(shape);
}

/// After a literal may come the end of a call, such as "dtype=float32)", but no arithmetic, method
/// or second literal, which would be ignored.
void check_ending(std::string_view ending) {
  ending = trim(ending, " \t\n,;");
  const std::string_view arguments = trim(ending, ")> ");
  const bool ends_call = ending.ends_with(')') || ending.ends_with('>');
  const bool plain = !arguments.starts_with('.') && !contains(arguments, ").") &&
                     arguments.find_first_of("*/+-[") == std::string_view::npos;
  if (!ending.empty() && !(ends_call && plain)) {
    fail("'{}' follows the brackets, but only numbers can be read", excerpt(ending));
  }
}

/// A type after a literal, as in "dtype=np.uint8)", must hold its numbers, which are not converted.
void check_stated_type(std::string_view ending, const Tensor& tensor) {
  struct Type {
    std::string_view names;
    double min;
    double max;
  };
  constexpr Type kWholeTypes[] = {{" bool bool_ ", 0, 1},
                                  {" uint8 ", 0, UINT8_MAX},
                                  {" int8 ", INT8_MIN, INT8_MAX},
                                  {" uint16 ", 0, UINT16_MAX},
                                  {" int16 ", INT16_MIN, INT16_MAX},
                                  {" uint32 ", 0, UINT32_MAX},
                                  {" int32 ", INT32_MIN, INT32_MAX},
                                  {" uint64 ", 0, 0x1p64},
                                  {" int64 int long ", -0x1p63, 0x1p63}};
  const std::vector<std::string_view> words = strings::words(ending, " \t\n=.,()<>'\"");
  for (const Type& type : kWholeTypes) {
    const auto name = std::find_if(words.begin(), words.end(), [&](std::string_view word) {
      return contains(type.names, fmt::format(" {} ", word));
    });
    if (name == words.end()) continue;
    for (const double number : tensor.to_vector<double>()) {
      if (number == std::trunc(number) && number >= type.min && number <= type.max) continue;
      fail("{} cannot hold {}; write the number that is meant, or remove the type", *name, number);
    }
  }
}

/// As in MATLAB's [1 2; 3 4]. A line that goes on in Python ends with a comma.
bool has_rows(std::string_view list) {
  list = trim(list);
  const size_t line_end = list.find('\n');
  return contains(list, ";") ||
         (line_end != std::string_view::npos && !trim(list.substr(0, line_end)).ends_with(','));
}

Tensor parse_literal(std::string_view text, size_t start, Layout layout) {
  check_beginning(text.substr(0, start));
  const size_t end = text.find(']', start);
  const std::string_view inside = text.substr(start + 1, end - start - 1);
  if (end != std::string_view::npos && inside.find_first_of(kOpeners) == std::string_view::npos &&
      has_rows(inside)) {
    check_ending(text.substr(end + 1));
    std::string rows(inside);
    std::replace(rows.begin(), rows.end(), '\n', ';');
    return parse_rows(rows, layout);
  }
  BracketReader reader(text, start);
  const Tensor nested = reader.read();
  std::string ending(reader.rest());
  const std::string_view shape = shape_argument(reader.rest());
  if (!shape.empty()) ending.erase(shape.data() - reader.rest().data(), shape.size());
  check_ending(ending);
  check_stated_type(ending, nested);
  const Tensor tensor = with_stated_shape(nested, shape);
  return contains(ending, "float") ? tensor.to(DType::float64) : tensor;
}

}  // namespace

bool is_number(std::string_view text) {
  return strings::to_number<double>(without_plus(text)).has_value();
}

bool TypedNumbers::add(std::string_view text) {
  text = without_plus(text);
  const auto whole = reals_.empty() ? strings::to_number<int64_t>(text) : std::nullopt;
  if (whole) {
    wholes_.push_back(*whole);
    return true;
  }
  const std::optional<double> real = strings::to_number<double>(text);
  if (!real) return false;
  if (reals_.empty()) {
    reals_.assign(wholes_.begin(), wholes_.end());
    wholes_ = std::vector<int64_t>();
  }
  reals_.push_back(*real);
  return true;
}

Tensor TypedNumbers::tensor(const Shape& shape) const {
  return reals_.empty() ? Tensor::from(shape, wholes_) : Tensor::from(shape, reals_);
}

Tensor parse_matrix(std::string_view text, Layout layout) {
  check_text_size(text.size());
  if (text.find('\0') != std::string_view::npos) {
    fail("this is UTF-16 or binary: save numbers as UTF-8 or .npy, and pictures as PNG or JPEG");
  }
  const std::string tidied = tidy(text);
  const std::optional<size_t> literal = find_literal(tidied);
  return literal ? parse_literal(tidied, *literal, layout) : parse_rows(tidied, layout);
}

Tensor read_matrix(const std::filesystem::path& path, Layout layout) {
  std::error_code has_no_size;
  const size_t size = std::filesystem::file_size(path, has_no_size);
  if (!has_no_size) naming_file(path.native(), [&] { check_text_size(size); });
  const Bytes bytes = read_bytes(path);
  return naming_file(path.native(), [&] { return parse_matrix(bytes.view(), layout); });
}

}  // namespace transom
