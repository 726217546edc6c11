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

struct Lines {
  /// Those that hold more than separators.
  std::vector<Row> filled;
  /// Those that hold nothing else, and are not blank.
  std::vector<Row> hollow;
};

Lines lines_of(std::string_view text) {
  Lines lines;
  for (int64_t line = 1; !text.empty(); ++line) {
    const std::string_view row = text.substr(0, text.find('\n'));
    if (!trim(row, " ").empty()) {
      (trim(row, kPunctuation).empty() ? lines.hollow : lines.filled).push_back({row, line});
    }
    text.remove_prefix(std::min(row.size() + 1, text.size()));
  }
  return lines;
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
    // Where a point groups thousands, spreadsheets put semicolons or tabs between cells.
    point_may_group_ |= separator_of(row.text) == ';' || contains(trim(row.text), "\t");
    const Cells channels = split(trim(row.text, " |"), "|");
    for (const std::string_view channel : channels) add_cells(cells_of(channel), row.line);
    if (rows_++ == 0) channels_ = std::ssize(channels);
    if (std::ssize(channels) != channels_) {
      fail("line {}: the row has {} channels, but the first has {}", row.line, channels.size(),
           channels_);
    }
  }

  /// Whether a number is written as digits alone.
  bool has_whole_cell() const { return has_whole_cell_; }

  Tensor finish(Layout layout) const {
    if (comma_.seen() && point_.seen()) {
      fail(
          "line {}: '{}' has a comma, but other numbers have a point; use one decimal mark, and no "
          "thousands separators",
          comma_.first().line, excerpt(comma_.first().text));
    }
    comma_.check_is_decimal();
    if (point_may_group_) point_.check_is_decimal();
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
    has_whole_cell_ |= cell.find_first_not_of("+-0123456789") == std::string_view::npos;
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
  bool point_may_group_ = false;
  bool has_whole_cell_ = false;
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

/// As in "1 500" or "-12 345 678,9".
bool has_spaced_thousands(std::string_view cell) {
  const Cells groups = split(cell.substr(0, cell.find_first_of(".,")), " ");
  const auto is_group = [](std::string_view group) {
    return group.size() == 3 && trim(group, "0123456789").empty();
  };
  return groups.size() > 1 && is_number(groups[0]) && trim(groups[0], "+-").size() <= 3 &&
         std::all_of(groups.begin() + 1, groups.end(), is_group) &&
         std::count(cell.begin(), cell.end(), ' ') + 1 == std::ssize(groups);
}

/// Between tabs, or the semicolons of a table, a space may stand inside a number.
void check_for_spaced_thousands(const std::vector<Row>& rows, bool had_heading) {
  const std::string_view separators = rows.size() > 1 || had_heading ? "\t;" : "\t";
  for (const Row& row : rows) {
    const std::string_view text = trim(row.text, " \t;");
    if (!contains(text, " ") || text.find_first_of(separators) == std::string_view::npos) continue;
    for (const std::string_view cell : split(text, separators)) {
      if (!has_spaced_thousands(trim(cell, " \""))) continue;
      fail(
          "line {}: the space in '{}' may mark thousands or separate numbers; remove it, or use "
          "one separator",
          row.line, excerpt(trim(cell)));
    }
  }
}

/// The separator of a table. One column shows none, unless its heading names a second.
char separator_of(const std::vector<Row>& rows, const Row* heading) {
  const bool has_one_cell = cells_of(rows.front().text).size() == 1;
  const char own = separator_of(rows.front().text);
  return own == ' ' && has_one_cell && heading ? separator_of(heading->text) : own;
}

/// pandas writes NaN as an empty cell, so a column of them at the edge looks like spare separators.
/// Only a row of `names` that has none for it tells them apart.
void check_for_empty_columns(const std::vector<Row>& rows, char separator, const Row* names) {
  // No program puts a space after the separator and leaves a cell empty.
  if (separator == ' ' || contains(trim(rows.front().text), std::string{separator, ' '})) return;
  for (const bool last : {false, true}) {
    const auto is_empty_there = [&](const Row& row) {
      const std::string_view text = trim(row.text, " \"");
      return last ? text.ends_with(separator) : text.starts_with(separator);
    };
    if (!std::all_of(rows.begin(), rows.end(), is_empty_there)) continue;
    if (names && (last || is_empty_there(*names))) continue;
    fail(
        "line {}: the {} column is empty; write nan for missing values, or remove the {} that {} "
        "each row",
        rows.front().line, last ? "last" : "first",
        separator == '\t' ? "tab" : fmt::format("'{}'", separator), last ? "ends" : "begins");
  }
}

/// A row of empty cells is how pandas writes a row of NaN, and how spreadsheets write no row. Those
/// after the line `begin` and before the line `end` are refused.
void check_for_empty_rows(const std::vector<Row>& hollow, char separator, int64_t begin,
                          int64_t end) {
  for (const Row& row : hollow) {
    // In a table of one column, the cell is written as "".
    const bool has_cells = contains(row.text, std::string(1, separator == ' ' ? '"' : separator));
    if (has_cells && row.line > begin && row.line < end) {
      fail("line {}: the row's cells are empty; write nan for missing values, or remove the line",
           row.line);
    }
  }
}

}  // namespace

Tensor parse_rows(std::string_view text, Layout layout) {
  Lines lines = lines_of(text);
  std::vector<Row>& rows = lines.filled;
  if (rows.empty()) fail("there are no numbers");
  const int64_t columns = std::ssize(strings::words(rows.back().text, kPunctuation));
  const auto first = std::find_if(rows.begin(), rows.end() - 1,
                                  [&](const Row& row) { return !is_heading(row, columns); });
  const bool had_heading = first != rows.begin();
  const Row above = had_heading ? first[-1] : Row{};
  if (had_heading) check_for_numbered_rows(above, *first);
  // A heading with a name for each column leaves no doubt about the row below it.
  const bool has_names = had_heading && separator_of(above.text) != ' ' &&
                         cells_of(above.text).size() == cells_of(first->text).size();
  rows.erase(rows.begin(), first);
  if (!has_names) check_for_numbered_columns(rows);
  check_for_spaced_thousands(rows, had_heading);
  if (semicolons_end_rows(rows, had_heading)) rows = split_at_semicolons(rows);
  Table table;
  for (const Row& row : rows) table.add(row);

  const char separator = separator_of(rows, had_heading ? &above : nullptr);
  check_for_empty_columns(rows, separator, has_names ? &above : nullptr);
  // pandas writes every number of a table with a row of NaN as a fraction. Around other tables,
  // empty rows are a spreadsheet's margin.
  if (table.has_whole_cell()) {
    check_for_empty_rows(lines.hollow, separator, has_names ? above.line : rows.front().line,
                         rows.back().line);
  } else {
    check_for_empty_rows(lines.hollow, separator, above.line, INT64_MAX);
  }
  return table.finish(layout);
}

}  // namespace transom
