#include "io/datasets/table.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/strings.hpp"
#include "runtime/fail.hpp"

namespace transom {
namespace {

// The labels of ImageNet's 1.3 million training pictures take 28 MB.
constexpr size_t kMaxBytes = size_t{256} << 20;
constexpr size_t kMaxCells = 30'000'000;
// A file's name and its label come early. Tables of pixels or features go on for thousands.
constexpr size_t kMaxColumns = 64;

std::string_view checked_text(std::string_view text) {
  if (text.size() > kMaxBytes) fail("it is past the limit of {} MiB", kMaxBytes >> 20);
  if (text.find('\0') != std::string_view::npos) fail("it is binary or UTF-16: save it as UTF-8");
  constexpr std::string_view kByteOrderMark = "\uFEFF";
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

void add_row(Table& table, std::vector<std::string> row, size_t& cells) {
  if (std::all_of(row.begin(), row.end(), std::mem_fn(&std::string::empty))) return;
  cells += row.size();
  if (cells > kMaxCells) fail("it is past the limit of {} cells", kMaxCells);
  table.push_back(std::move(row));
}

/// The one that the most lines have. Spaces count only where no other is on half of the lines.
char separator_of(std::string_view text) {
  constexpr size_t kSampleBytes = 1 << 16;
  const std::vector<std::string_view> lines = strings::words(text.substr(0, kSampleBytes), "\r\n");
  char best = ' ';
  int64_t most = (std::ssize(lines) - 1) / 2;
  for (const char separator : {'\t', ';', ',', '|'}) {
    const int64_t count = std::count_if(lines.begin(), lines.end(), [&](std::string_view line) {
      return line.find(separator) != std::string_view::npos;
    });
    if (count <= most) continue;
    best = separator;
    most = count;
  }
  return best;
}

/// Takes a cell off the front of `text`, up to the separator or the line end behind it.
std::string take_cell(std::string_view& text, char separator) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  std::string cell;
  // Two quotes inside a quoted cell stand for one.
  for (bool is_first = true; text.starts_with('"'); is_first = false) {
    const size_t close = text.find('"', 1);
    if (close == std::string_view::npos) fail("a quote is never closed");
    cell.append(is_first ? "" : "\"").append(text.substr(1, close - 1));
    text.remove_prefix(close + 1);
  }
  const std::string_view rest =
      text.substr(0, text.find_first_of(std::string{separator, '\r', '\n'}));
  text.remove_prefix(rest.size());
  cell.append(rest);
  constexpr std::string_view kNoBreakSpace = "\u00A0";
  std::string plain;
  for (const char byte : cell) {
    plain += byte;
    if (plain.ends_with(kNoBreakSpace))
      plain.replace(plain.size() - kNoBreakSpace.size(), kNoBreakSpace.size(), 1, ' ');
  }
  return std::string(strings::trim(plain));
}

}  // namespace

Table parse_delimited(std::string_view text) {
  text = checked_text(text);
  const char separator = separator_of(text);
  Table table;
  size_t cells = 0;
  while (!text.empty()) {
    std::vector<std::string> row;
    for (bool goes_on = true; goes_on;) {
      std::string cell = take_cell(text, separator);
      if (row.size() < kMaxColumns) row.push_back(std::move(cell));
      goes_on = text.starts_with(separator);
      text.remove_prefix(std::min<size_t>(text.size(), 1));
    }
    add_row(table, std::move(row), cells);
  }
  return table;
}

Table parse_json_lines(std::string_view text) {
  using Json = nlohmann::json;
  // Nested values are no labels, and are dropped as they are read.
  const auto is_flat = [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    return depth <= 1;
  };
  Table table(1);
  size_t cells = 0;
  for (const std::string_view line : strings::words(checked_text(text), "\r\n")) {
    if (strings::trim(line).empty()) continue;
    const Json object = Json::parse(line, is_flat, /*allow_exceptions=*/false);
    if (!object.is_object()) fail("a line of it is no JSON object");
    for (const auto& [key, value] : object.items()) {
      if (table.size() == 1 && table[0].size() < kMaxColumns && value.is_primitive())
        table[0].push_back(key);
    }
    std::vector<std::string> row;
    for (const std::string& key : table[0]) {
      const Json value = object.value(key, Json());
      row.push_back(value.is_string()                         ? value.get<std::string>()
                    : value.is_number() || value.is_boolean() ? value.dump()
                                                              : "");
    }
    add_row(table, std::move(row), cells);
  }
  return table;
}

}  // namespace transom
