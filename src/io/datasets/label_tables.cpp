#include "io/datasets/label_tables.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <unordered_map>

#include "io/datasets/split_names.hpp"
#include "io/datasets/table.hpp"
#include "io/formats.hpp"
#include "io/messages.hpp"

namespace transom {
namespace {

using File = FileTree::File;
using Row = std::vector<std::string>;

// Names come before numbers, for a table that has both.
constexpr auto kLabelHeadings = std::to_array<std::string_view>(
    {"labelname", "classname", "label", "labels", "class", "classes", "category", "target",
     "species", "breed", "diagnosis", "dx", "classid", "labelid", "categoryid"});
constexpr auto kSplitHeadings =
    std::to_array<std::string_view>({"split", "subset", "set", "dataset", "usage", "partition"});

std::string_view stem_of(std::string_view name) {
  return has_picture_ending(name) ? name.substr(0, name.rfind('.')) : name;
}

/// Finds a picture by how tables write it: its name with or without its ending, or any path to it.
class PictureIndex {
 public:
  explicit PictureIndex(const Files& pictures) {
    for (const File* file : pictures) {
      const std::string parent = split_last_part(file->folder).name + '/';
      for (const std::string& name : {file->name, std::string(stem_of(file->name))}) {
        for (const std::string& key : {name, parent + name}) {
          const auto [place, is_new] = files_.try_emplace(key, file);
          if (!is_new) place->second = nullptr;
        }
      }
    }
  }

  struct Match {
    /// Null if there is none, or more than one.
    const File* file = nullptr;
    bool by_folder = false;
  };

  Match find(std::string_view cell) const {
    const std::vector<std::string_view> parts = strings::words(cell, "/\\");
    if (parts.empty()) return {};
    const std::string name(parts.back());
    if (parts.size() >= 2) {
      const auto found = files_.find(fmt::format("{}/{}", parts[parts.size() - 2], name));
      if (found != files_.end()) return {found->second, true};
    }
    const auto found = files_.find(name);
    return {found != files_.end() ? found->second : nullptr};
  }

 private:
  std::unordered_map<std::string, const File*> files_;
};

std::string_view cell_at(const Row& row, std::optional<size_t> column) {
  return column && *column < row.size() ? std::string_view(row[*column]) : std::string_view();
}

template <size_t kCount>
std::optional<size_t> column_headed(const Row& row,
                                    const std::array<std::string_view, kCount>& headings) {
  for (const std::string_view heading : headings) {
    for (size_t column = 0; column < row.size(); ++column) {
      if (fmt::format("{}", fmt::join(words_of(row[column]), "")) == heading) return column;
    }
  }
  return std::nullopt;
}

/// As `transom run` writes them.
bool holds_predictions(const Table& table) {
  const auto is_column = [&](std::string_view heading) {
    return column_headed(table[0], std::array{heading}).has_value();
  };
  return !table.empty() && is_column("file") && is_column("label") && is_column("probability");
}

/// Pictures are often numbered, and so are rows and classes. Whole file names are surest, and the
/// row numbers of pandas and R have no heading.
std::optional<size_t> find_file_column(const Table& table, const PictureIndex& index) {
  std::vector<std::set<const File*>> named;
  std::vector<bool> has_endings;
  for (const Row& row : table) {
    named.resize(std::max(named.size(), row.size()));
    has_endings.resize(named.size());
    for (size_t column = 0; column < row.size(); ++column) {
      const File* file = index.find(row[column]).file;
      if (file == nullptr) continue;
      named[column].insert(file);
      if (has_picture_ending(row[column])) has_endings[column] = true;
    }
  }
  const auto rank = [&](size_t column) {
    return std::tuple<bool, bool, size_t>(has_endings[column], !cell_at(table[0], column).empty(),
                                          named[column].size());
  };
  std::optional<size_t> best;
  for (size_t column = 0; column < named.size(); ++column) {
    if (!named[column].empty() && (!best || rank(column) > rank(*best))) best = column;
  }
  return best;
}

struct Columns {
  size_t file = 0;
  std::optional<size_t> label;
  std::optional<size_t> split;
  /// Below any title and heading.
  size_t first_row = 0;
};

/// Without a known heading, the labels are the only other column. Tiny ImageNet has boxes after it.
std::optional<size_t> only_other_column(const Table& table, const Columns& columns,
                                        const File& source) {
  if (source.name == "val_annotations.txt") return 1;
  const Row* headings = columns.first_row > 0 ? &table[columns.first_row - 1] : nullptr;
  std::set<size_t> filled;
  for (size_t row = columns.first_row; row < table.size(); ++row) {
    for (size_t column = 0; column < table[row].size(); ++column) {
      const bool numbers_rows =
          column < columns.file && headings != nullptr && cell_at(*headings, column).empty();
      if (!table[row][column].empty() && column != columns.file && column != columns.split &&
          !numbers_rows)
        filled.insert(column);
    }
  }
  if (filled.empty()) return std::nullopt;
  if (filled.size() > 1) {
    fail("it has several columns ({}): call the one with the classes 'label'",
         excerpt_list(headings != nullptr ? *headings : table[0]));
  }
  std::set<std::string_view> values;
  for (size_t row = columns.first_row; row < table.size(); ++row)
    values.insert(cell_at(table[row], *filled.begin()));
  if (values.size() == table.size() - columns.first_row) {
    fail(
        "no two pictures share a value in it, as with captions: if these are classes, call their "
        "column 'label'");
  }
  return *filled.begin();
}

std::optional<Columns> find_columns(const Table& table, const PictureIndex& index,
                                    const File& source) {
  const std::optional<size_t> file = find_file_column(table, index);
  if (!file) return std::nullopt;
  Columns columns{*file};
  while (index.find(cell_at(table[columns.first_row], file)).file == nullptr) {
    const Row& row = table[columns.first_row];
    if (has_picture_ending(cell_at(row, file))) break;  // It names a picture that is missing.
    ++columns.first_row;
    columns.label = column_headed(row, kLabelHeadings);
    columns.split = column_headed(row, kSplitHeadings);
    if (columns.label && columns.label != file && !cell_at(row, file).empty()) return columns;
  }
  columns.label = only_other_column(table, columns, source);
  return columns;
}

/// Empty for the marks that pandas, R and spreadsheets leave for a gap. pandas then also writes
/// whole numbers as "3.0".
std::string class_in(std::string_view cell) {
  constexpr auto kGaps =
      std::to_array<std::string_view>({"NaN", "nan", "NA", "N/A", "n/a", "#N/A", "null", "NULL"});
  if (std::find(kGaps.begin(), kGaps.end(), cell) != kGaps.end()) return {};
  if (cell.starts_with('#') && cell.ends_with('!'))
    fail("the label {} is a spreadsheet's error", excerpt(cell));
  const std::optional<double> number = strings::to_number<double>(cell);
  if (!number || cell.find_first_of(".+") == std::string_view::npos) return std::string(cell);
  if (*number != std::floor(*number))
    fail("the label {} is a fraction, not a class", excerpt(cell));
  return fmt::format("{:.0f}", *number);
}

class TableReader {
 public:
  TableReader(const FileTree& tree, const TableQuery& query)
      : tree_(tree), query_(query), index_(query.pictures), others_(query.other_pictures) {}

  void read(const File& source, TableLabels& labels) const {
    const std::string_view own_split = split_named_by(source.name).split;
    const Bytes bytes = tree_.read(source);
    const bool is_json = strings::lower(source.name).ends_with(".jsonl");
    const Table table = is_json ? parse_json_lines(bytes.view()) : parse_delimited(bytes.view());
    if (holds_predictions(table))
      fail("it holds a model's predictions: to use them as labels, delete its 'probability'");
    const std::optional<Columns> columns = find_columns(table, index_, source);
    if (!columns) return;

    labels.used.push_back(&source);
    std::vector<std::string> missing;
    for (size_t row = columns->first_row; row < table.size(); ++row) {
      const std::string_view name = cell_at(table[row], columns->file);
      const std::string_view row_split = split_named_by(cell_at(table[row], columns->split)).split;
      const std::string_view split = row_split.empty() ? own_split : row_split;
      const PictureIndex::Match match = index_.find(name);
      const PictureIndex::Match other = others_.find(name);
      if (match.file == nullptr && other.file == nullptr && !name.empty())
        missing.emplace_back(name);
      if (match.file == nullptr) continue;
      if (!query_.split.empty() && !query_.lies_in_split(source) &&
          !is_for_this_split(split, match, other))
        continue;

      TableLabels::Entry& entry = labels.entries[match.file];
      if (!split.empty() && query_.split.empty()) entry.splits.insert(split);
      std::string label = class_in(cell_at(table[row], columns->label));
      if (label.empty()) continue;
      if (!entry.label.empty() && entry.label != label) {
        fail("{} has two labels, {} and {}", excerpt(name), excerpt(entry.label), excerpt(label));
      }
      entry.label = std::move(label);
    }
    if (missing.empty()) return;
    labels.notes.push_back(fmt::format("passed over {} of {} without a picture of its own: {}",
                                       count_in_words(std::ssize(missing), "row"),
                                       excerpt(source.name), excerpt_list(missing)));
  }

 private:
  /// Splits often number their pictures alike. A bare name that several have is the training one.
  bool is_for_this_split(std::string_view stated, PictureIndex::Match match,
                         PictureIndex::Match other) const {
    if (!stated.empty()) return stated == query_.split;
    if (match.by_folder != other.by_folder) return match.by_folder;
    return other.file == nullptr || query_.split == "train";
  }

  const FileTree& tree_;
  const TableQuery& query_;
  PictureIndex index_;
  PictureIndex others_;
};

}  // namespace

bool TableQuery::lies_in_split(const File& table) const {
  return std::find(own_tables.begin(), own_tables.end(), &table) != own_tables.end();
}

bool TableQuery::is_for_other_split(const File& table) const {
  const std::string_view named = split_named_by(table.name).split;
  return !split.empty() && !named.empty() && named != split && !lies_in_split(table);
}

bool may_hold_labels(std::string_view file_name) {
  const std::string name = strings::lower(file_name);
  const auto has = [&](std::string_view part) { return strings::contains(name, part); };
  // These hold a model's guesses, or placeholders for them.
  if (has("submission") || has("pred")) return false;
  if (name.ends_with(".csv") || name.ends_with(".tsv") || name.ends_with(".jsonl")) return true;
  return name.ends_with(".txt") && (has("label") || has("annotation") ||
                                    !standard_split(name.substr(0, name.size() - 4)).empty());
}

TableLabels read_label_tables(const FileTree& tree, const TableQuery& query) {
  TableLabels labels;
  if (query.tables.empty()) return labels;
  const TableReader reader(tree, query);
  for (const File* table : query.tables) {
    if (query.is_for_other_split(*table)) continue;
    const size_t earlier = labels.used.size();
    try {
      reader.read(*table, labels);
    } catch (const Error& error) {
      labels.doubt = fmt::format("{}: {}", strings::printable(tree.path_of(*table)), error.what());
      // Half of a table's labels would be wrong ones. A table that was never begun is a stray.
      if (labels.used.size() > earlier) return {.doubt = labels.doubt};
    }
  }
  const auto has_label = [](const auto& entry) { return !entry.second.label.empty(); };
  if (std::any_of(labels.entries.begin(), labels.entries.end(), has_label)) {
    std::vector<std::string> names;
    names.reserve(labels.used.size());
    for (const File* table : labels.used) names.push_back(tree.path_of(*table));
    labels.notes.insert(labels.notes.begin(), "the labels are from " + excerpt_list(names));
    return labels;
  }
  const File& first = *query.tables.front();
  if (labels.doubt.empty() && !query.is_for_other_split(first)) {
    labels.doubt = fmt::format(
        "{} labels none of its pictures: it needs a column of file names and one called 'label'",
        strings::printable(tree.path_of(first)));
  }
  return {.doubt = labels.doubt};
}

}  // namespace transom
