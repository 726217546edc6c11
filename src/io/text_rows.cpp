// Rows of numbers as people type them and spreadsheets save them. Where a text has two readings,
// it is refused with the reason.

#include <array>

#include "io/messages.hpp"
#include "io/strings.hpp"
#include "io/text_numbers.hpp"

namespace transom {
namespace {

using strings::contains;
using strings::split;
using strings::trim;
using Cells = std::vector<std::string_view>;

constexpr std::string_view kPunctuation = " \t,;|\"'";

struct Row {
  std::string_view text;
  int64_t line;
};

/// The lines that hold more than separators.
std::vector<Row> lines_of(std::string_view text) {
  std::vector<Row> rows;
  for (int64_t line = 1; !text.empty(); ++line) {
    const size_t end = std::min(text.find('\n'), text.size());
    if (!trim(text.substr(0, end), kPunctuation).empty())
      rows.push_back({text.substr(0, end), line});
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return rows;
}

bool marks_missing_value(std::string_view word) {
  constexpr std::array<std::string_view, 7> kMarks{"na", "n/a", "#n/a", "null", "none", "-", "?"};
  const bool is_formula_error =
      word.starts_with('#') && (word.ends_with('!') || word.ends_with('?'));
  return is_formula_error ||
         std::find(kMarks.begin(), kMarks.end(), strings::lower(word)) != kMarks.end();
}

/// A title or a row of column names, as opposed to a first row of numbers with a slip in it.
bool is_heading(const Row& row, int64_t columns) {
  const Cells words = strings::words(row.text, kPunctuation);
  const int64_t numbers = std::count_if(words.begin(), words.end(), is_number);
  const int64_t missing = std::count_if(words.begin(), words.end(), marks_missing_value);
  if (numbers + missing == std::ssize(words)) return false;
  const auto starts_with_digit = [](std::string_view word) { return is_number(word.substr(0, 1)); };
  if (numbers == 0) return !std::all_of(words.begin(), words.end(), starts_with_digit);
  // "Results of run 3" or "Table 1", but not "1 2 x", "x 2 3" or "about 1 2 3".
  return 2 * numbers < std::ssize(words) ||
         (!is_number(words.front()) && std::ssize(words) < columns);
}

/// Splits at separators outside double quotes.
Cells split_cells(std::string_view text, char separator) {
  if (separator == ' ') return strings::words(text, " \t");
  Cells cells;
  bool quoted = false;
  size_t start = 0;
  for (size_t at = 0; at <= text.size(); ++at) {
    if (at == text.size() || (text[at] == separator && !quoted)) {
      cells.push_back(text.substr(start, at - start));
      start = at + 1;
    } else if (text[at] == '"') {
      quoted = !quoted;
    }
  }
  return cells;
}

/// The separator that a row uses. A comma yields to any other, as it may be a decimal mark.
char separator_of(std::string_view row) {
  if (contains(trim(row, " \t;"), ";")) return ';';
  const Cells words = strings::words(row, " \t");
  const bool commas_at_edges = std::any_of(words.begin(), words.end(), [](std::string_view word) {
    return word.starts_with(',') || word.ends_with(',');
  });
  if (commas_at_edges || (words.size() == 1 && contains(row, ","))) return ',';
  return contains(trim(row), "\t") && !contains(trim(row), " ") ? '\t' : ' ';
}

/// A row's cells, without quotes and without the empty ones at its end.
Cells cells_of(std::string_view row) {
  row = row.substr(0, row.find_last_not_of(" \t;") + 1);
  Cells cells = split_cells(row, separator_of(row));
  for (std::string_view& cell : cells) cell = trim(cell, " \t\"'");
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

/// What the commas, or the points, inside a table's numbers mean.
class Mark {
 public:
  explicit Mark(char mark) : mark_(mark) {}

  void note(std::string_view cell, int64_t line) {
    const std::string_view digits = trim(cell, "+-");
    const size_t at = digits.find(mark_);
    if (at == std::string_view::npos) return;
    if (!seen()) first_ = {cell, line};
    const bool may_group_thousands =
        at >= 1 && at <= 3 && digits[0] != '0' && digits.size() == at + 4;
    is_decimal_ |= !may_group_thousands;
  }

  bool seen() const { return !first_.text.empty(); }
  const Row& first() const { return first_; }

  void check_is_decimal() const {
    if (!seen() || is_decimal_) return;
    fail(
        "line {}: the '{}' in '{}' may mark decimals or thousands; add a 0 for decimals, or remove "
        "it",
        first_.line, mark_, excerpt(first_.text));
  }

 private:
  char mark_;
  Row first_{};
  bool is_decimal_ = false;
};

/// Collects rows of equal length.
class Table {
 public:
  void add(const Row& row) {
    has_semicolons_ |= separator_of(row.text) == ';';
    const Cells channels = split(trim(row.text, " |"), "|");
    for (const std::string_view channel : channels) add_cells(cells_of(channel), row.line);
    if (rows_++ == 0) channels_ = std::ssize(channels);
    if (std::ssize(channels) != channels_) {
      fail("line {}: the row has {} channels, but the first has {}", row.line, channels.size(),
           channels_);
    }
  }

  Tensor finish(Layout layout) const {
    if (comma_.seen() && point_.seen()) {
      fail(
          "line {}: '{}' has a comma, but other numbers have a point; use one decimal mark, and no "
          "thousands separators",
          comma_.first().line, excerpt(comma_.first().text));
    }
    comma_.check_is_decimal();
    // Spreadsheets put semicolons between cells where a point groups thousands.
    if (has_semicolons_) point_.check_is_decimal();
    if (channels_ == 1) return numbers_.tensor({rows_, columns_});
    if (columns_ == 1)
      fail("'|' may separate columns or channels here; put commas between columns");
    const Tensor image = numbers_.tensor({1, rows_, channels_, columns_});
    return image.permute(layout == Layout::nchw ? Shape{0, 2, 1, 3} : Shape{0, 1, 3, 2}).clone();
  }

 private:
  void add_cells(const Cells& cells, int64_t line) {
    // A table may start in a spreadsheet's second column.
    const auto is_filled = [](std::string_view cell) { return !cell.empty(); };
    const int64_t indent = std::find_if(cells.begin(), cells.end(), is_filled) - cells.begin();
    if (columns_ < 0) {
      indent_ = indent;
      columns_ = std::ssize(cells) - indent;
    }
    for (int64_t i = std::min(indent, indent_); i < std::ssize(cells); ++i)
      add_cell(cells[i], line);
    if (std::ssize(cells) - indent != columns_ || indent != indent_ || columns_ == 0) {
      fail(
          "line {}: row {} has {} numbers, but the first row has {}; write nan for a missing value",
          line, rows_ + 1, std::ssize(cells) - indent, columns_);
    }
  }

  void add_cell(std::string_view cell, int64_t line) {
    if (cell.empty()) fail("line {}: a cell is empty; write nan for a missing value", line);
    point_.note(cell, line);
    comma_.note(cell, line);
    if (numbers_.add(cell)) return;
    std::string with_point(cell);
    std::replace(with_point.begin(), with_point.end(), ',', '.');
    if (!numbers_.add(with_point)) fail("line {}: '{}' is not a number", line, excerpt(cell));
  }

  TypedNumbers numbers_;
  int64_t rows_ = 0;
  int64_t channels_ = 0;
  int64_t columns_ = -1;
  int64_t indent_ = 0;
  Mark comma_{','};
  Mark point_{'.'};
  bool has_semicolons_ = false;
};

/// Semicolons end rows in "1 2; 3 4", but separate the cells of a table with several lines.
bool semicolons_end_rows(const std::vector<Row>& rows, bool had_heading) {
  const Cells pieces = strings::words(trim(rows.front().text), ";");
  const auto has_several_numbers = [](std::string_view piece) {
    return strings::words(piece, " \t").size() > 1;
  };
  if (std::all_of(pieces.begin(), pieces.end(), has_several_numbers)) return true;
  return rows.size() == 1 && !had_heading;
}

std::vector<Row> split_at_semicolons(const std::vector<Row>& lines) {
  std::vector<Row> rows;
  for (const Row& line : lines) {
    for (const std::string_view piece : split(line.text, ";")) {
      if (!trim(piece).empty()) rows.push_back({piece, line.line});
    }
  }
  return rows;
}

/// Whether the cells are `first`, `first` + 1 and so on.
bool count_from(int64_t first, const Cells& cells) {
  return std::all_of(cells.begin(), cells.end(),
                     [&](std::string_view cell) { return cell == std::to_string(first++); });
}

/// pandas and R number the rows in a first column that has no name.
void check_for_numbered_rows(const Row& header, const Row& below) {
  const auto starts_empty = [](const Row& row) {
    return trim(row.text, " \"").find_first_of(",;\t") == 0;
  };
  const Cells first = cells_of(below.text);
  // With spaces between the cells, it shows in a header that is indented or quoted, and one short.
  const bool lacks_a_name = header.text.find_first_of(" \"") == 0 &&
                            cells_of(header.text).size() + 1 == first.size() &&
                            (first.front() == "0" || first.front() == "1");
  if ((starts_empty(header) && !starts_empty(below)) || lacks_a_name) {
    fail(
        "line {}: the first column has no name, so it may number the rows; remove it, or save "
        "with index=False",
        header.line);
  }
}

/// pandas names columns 0, 1, 2 and so on, which no reader can tell from a row of data.
void check_for_numbered_columns(const std::vector<Row>& rows) {
  const Cells names = strings::words(rows.front().text, kPunctuation);
  if (rows.size() < 2 || !count_from(0, names)) return;
  const Cells second = cells_of(rows[1].text);
  if (second.size() > names.size() && second.front() == "0") {
    check_for_numbered_rows(rows.front(), rows[1]);
  }
  // A lone 0 starts too many real columns. Spaces are a person's, and a count that goes on is data.
  if (names.size() < 2 || contains(trim(rows.front().text), " ")) return;
  if (count_from(std::ssize(names), second)) return;
  fail(
      "line {}: '{}' may name the columns or be the first row; remove the line (pandas: "
      "header=False), or write +0 to keep it",
      rows.front().line, excerpt(rows.front().text));
}

}  // namespace

Tensor parse_rows(std::string_view text, Layout layout) {
  std::vector<Row> rows = lines_of(text);
  if (rows.empty()) fail("there are no numbers");
  const int64_t columns = std::ssize(strings::words(rows.back().text, kPunctuation));
  const auto first = std::find_if(rows.begin(), rows.end() - 1,
                                  [&](const Row& row) { return !is_heading(row, columns); });
  const bool had_heading = first != rows.begin();
  if (had_heading) check_for_numbered_rows(first[-1], *first);
  // A heading with a name for each column leaves no doubt about the row below it.
  const bool has_names = had_heading && separator_of(first[-1].text) != ' ' &&
                         cells_of(first[-1].text).size() == cells_of(first->text).size();
  rows.erase(rows.begin(), first);
  if (!has_names) check_for_numbered_columns(rows);
  if (semicolons_end_rows(rows, had_heading)) rows = split_at_semicolons(rows);
  Table table;
  for (const Row& row : rows) table.add(row);
  return table.finish(layout);
}

}  // namespace transom
