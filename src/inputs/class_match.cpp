#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <optional>
#include <set>

#include "io/class_names.hpp"
#include "io/messages.hpp"
#include "transom/classes.hpp"

namespace transom {
namespace {

using Names = std::vector<std::string>;
using Numbers = std::vector<int64_t>;

constexpr int64_t kUnmatched = -1;

/// Folders spell "Ankle boot" as "ankle_boot".
std::string folded(std::string_view name) {
  std::string key = strings::lower(strings::trim(name));
  std::replace_if(
      key.begin(), key.end(), [](char letter) { return letter == '_' || letter == '-'; }, ' ');
  return key;
}

std::optional<int64_t> number_in(std::string_view name) {
  return name.starts_with('-') ? std::nullopt : strings::to_number<int64_t>(name);
}

/// A model's outputs by their names, from the surest spelling to the loosest.
class OutputIndex {
 public:
  explicit OutputIndex(const Names& names) {
    for (int64_t output = 0; output < std::ssize(names); ++output) {
      if (names[output].empty()) continue;
      auto [id, words] = split_class_name(names[output]);
      // Some lists number their lines, as in "0 cat".
      const std::string_view first = words.substr(0, words.find_first_of(" \t,;:"));
      if (first.size() < words.size() && number_in(first) == output) {
        words = strings::trim(words.substr(first.size()), " \t,;:'\"");
      }
      add(kExact, names[output], output);
      add(kWordNet, std::string(id), output);
      add(kFolded, folded(words), output);
      for (const std::string_view synonym : strings::words(words, ","))
        add(kSynonym, folded(synonym), output);
    }
  }

  /// `kUnmatched` if no output has the name. Throws if several do.
  int64_t find(const std::string& name) const {
    const auto [id, words] = split_class_name(name);
    const std::array<std::string, kSpellings> keys{name, std::string(id), folded(words),
                                                   folded(words)};
    for (size_t spelling = 0; spelling < kSpellings; ++spelling) {
      const auto found = outputs_[spelling].find(keys[spelling]);
      if (found == outputs_[spelling].end()) continue;
      if (found->second == kUnmatched)
        fail("several of the model's outputs are called '{}'", excerpt(name));
      return found->second;
    }
    return kUnmatched;
  }

 private:
  enum Spelling : uint8_t { kExact, kWordNet, kFolded, kSynonym, kSpellings };

  void add(Spelling spelling, const std::string& key, int64_t output) {
    if (key.empty()) return;
    int64_t& kept = outputs_[spelling].try_emplace(key, output).first->second;
    if (kept != output) kept = kUnmatched;
  }

  std::array<std::map<std::string, int64_t>, kSpellings> outputs_;
};

/// Whether no name is more than its output's number.
bool is_numbering(const Names& names) {
  for (int64_t i = 0; i < std::ssize(names); ++i) {
    if (!names[i].empty() && number_in(names[i]) != i) return false;
  }
  return true;
}

class Matcher {
 public:
  Matcher(const Dataset& data, Names names, int64_t outputs, MatchPurpose purpose)
      : data_(data),
        classes_(data.class_names()),
        names_(std::move(names)),
        trains_(purpose == MatchPurpose::training),
        has_images_(classes_.size(), data.targets() == Targets::masks) {
    // A name that is missing would shift all those after it.
    if (std::ssize(names_) > outputs || (std::ssize(names_) < outputs && !is_numbering(names_))) {
      fail("there are {} class names, but the network has {} outputs", names_.size(), outputs);
    }
    is_unnamed_ = names_.empty();
    names_.resize(outputs);
    for (int64_t image = 0; image < data.size() && data.targets() == Targets::none; ++image) {
      if (data.label(image) < 0) fail("{} has no label", strings::printable(data.file_name(image)));
      has_images_[data.label(image)] = true;
    }
  }

  ClassMatch match() {
    if (!by_name() && !by_number() && !(trains_ ? onto_free_outputs() : in_order())) refuse();
    // What is left unmatched has no images.
    std::replace(outputs_.begin(), outputs_.end(), kUnmatched, int64_t{0});
    return {data_.with_classes(names_, outputs_), note_};
  }

  bool needs_other_outputs() {
    if (by_name()) return false;
    const int64_t unknown = std::count(outputs_.begin(), outputs_.end(), kUnmatched);
    const bool knows_some = unknown < std::ssize(classes_);
    if (classes_.size() == names_.size())
      return !knows_some && !is_numbering(names_) && !by_number();
    if (knows_some && unknown <= std::count(names_.begin(), names_.end(), "")) return false;
    return is_unnamed_ || !is_numbering(names_) || !by_number();
  }

 private:
  bool by_name() {
    const OutputIndex index(names_);
    // Equal lists match even where a name repeats, as "crane" does in ImageNet's.
    for (int64_t i = 0; i < std::ssize(classes_); ++i)
      outputs_.push_back(classes_ == names_ ? i : index.find(classes_[i]));
    for (size_t i = 0; i < classes_.size(); ++i) {
      if (has_images_[i] && outputs_[i] == kUnmatched) return false;
    }
    return true;
  }

  bool by_number() {
    Numbers numbers;
    for (const std::string& name : classes_) {
      const std::optional<int64_t> number = number_in(name);
      if (!number || *number >= std::ssize(names_)) return false;
      numbers.push_back(*number);
    }
    if (std::set(numbers.begin(), numbers.end()).size() < numbers.size()) return false;
    // A model that learnt the classes 3 and 7 as its outputs 0 and 1 knows no class 0.
    const auto is_number = [](const std::string& name) { return name.empty() || number_in(name); };
    const bool has_words = !std::all_of(names_.begin(), names_.end(), is_number);
    if (!has_words && !is_numbering(names_)) return false;

    outputs_ = numbers;
    // Data that covers every output may well be of other things, and its numbers are never wrong.
    const bool renames = trains_ && classes_.size() == names_.size();
    for (size_t i = 0; i < classes_.size(); ++i) {
      if (renames || names_[numbers[i]].empty()) names_[numbers[i]] = classes_[i];
    }
    for (size_t output = 0; output < names_.size() && is_unnamed_ && !trains_; ++output) {
      if (names_[output].empty()) names_[output] = std::to_string(output);
    }
    if (has_words || !std::is_sorted(numbers.begin(), numbers.end())) {
      note_ =
          fmt::format("the classes are numbers, so each is taken for the output of its number{}",
                      has_words && renames ? ", in place of the model's names" : "");
    }
    note_spare_outputs();
    return true;
  }

  bool in_order() {
    Numbers named;
    for (int64_t output = 0; output < std::ssize(names_); ++output) {
      if (is_unnamed_ || !names_[output].empty()) named.push_back(output);
    }
    // Where some names match, the others are really other classes.
    if (named.size() != classes_.size() ||
        std::count(outputs_.begin(), outputs_.end(), kUnmatched) < std::ssize(outputs_))
      return false;
    outputs_ = named;
    const bool takes_names = is_numbering(names_);
    Names pairs;
    for (size_t i = 0; i < classes_.size(); ++i) {
      std::string& name = names_[named[i]];
      pairs.push_back(
          fmt::format("{} as {}", classes_[i], takes_names ? std::to_string(named[i]) : name));
      if (takes_names) name = classes_[i];
    }
    note_ = "the model does not name these classes, so they are taken in sorted order: " +
            excerpt_list(pairs);
    return true;
  }

  /// Known classes keep their outputs. New ones take the spare outputs or, if the data has a class
  /// for every output, those of the classes that it lacks.
  bool onto_free_outputs() {
    const std::set<int64_t> taken(outputs_.begin(), outputs_.end());
    const bool replaces = classes_.size() == names_.size();
    Numbers free;
    for (int64_t output = 0; output < std::ssize(names_); ++output) {
      if (!taken.contains(output) && (replaces || names_[output].empty())) free.push_back(output);
    }
    if (std::ssize(free) < std::count(outputs_.begin(), outputs_.end(), kUnmatched)) return false;
    Names replaced;
    auto next = free.begin();
    for (size_t i = 0; i < classes_.size(); ++i) {
      if (outputs_[i] != kUnmatched) continue;
      std::string& name = names_[outputs_[i] = *next++];
      if (!name.empty()) replaced.push_back(fmt::format("{} for {}", classes_[i], name));
      name = classes_[i];
    }
    if (!replaced.empty())
      note_ = "new classes take the outputs of the model's own, in sorted order: " +
              excerpt_list(replaced);
    note_spare_outputs();
    return true;
  }

  void note_spare_outputs() {
    const int64_t spare = std::count(names_.begin(), names_.end(), "");
    if (spare == 0 || !trains_) return;
    note_ += fmt::format("{}the network has {} outputs for {}; the rest are never predicted",
                         note_.empty() ? "" : "\n", names_.size(),
                         count_in_words(std::ssize(names_) - spare, "class"));
  }

  [[noreturn]] void refuse() const {
    Names shown = classes_;
    Names unknown;
    for (size_t i = 0; i < classes_.size(); ++i) {
      if (!has_images_[i]) shown[i] += " (empty)";
      if (has_images_[i] && outputs_[i] == kUnmatched)
        unknown.push_back(fmt::format("'{}'", classes_[i]));
    }
    if (is_unnamed_ || (trains_ && classes_.size() > names_.size())) {
      fail("{} has {}, but the network has {}{} outputs{}. The classes are: {}", data_.name(),
           count_in_words(std::ssize(classes_), "class"),
           classes_.size() > names_.size() ? "only " : "", names_.size(),
           trains_ ? "" : ": name them with `labels`", excerpt_list(shown));
    }
    Names own = names_;
    std::erase(own, "");
    fail("the model does not know the data's {} {}; its own {} are {}. {}",
         unknown.size() == 1 ? "class" : "classes", excerpt_list(unknown), own.size(),
         excerpt_list(own),
         trains_ ? fmt::format("Train a network that ends in {} outputs", classes_.size())
                 : "Rename the folders, or name its outputs with `labels`");
  }

  const Dataset& data_;
  const Names& classes_;
  /// One for each output.
  Names names_;
  bool trains_;
  bool is_unnamed_ = false;
  std::vector<bool> has_images_;
  /// One for each of the data's classes.
  Numbers outputs_;
  std::string note_;
};

}  // namespace

bool needs_other_outputs(const Dataset& data, const Names& model_names, int64_t outputs) {
  return !data.class_names().empty() &&
         Matcher(data, model_names, outputs, MatchPurpose::training).needs_other_outputs();
}

ClassMatch match_classes(const Dataset& data, const Names& model_names, int64_t outputs,
                         MatchPurpose purpose) {
  if (data.class_names().empty()) {
    fail("a classifier needs labels, but {} has none: {}", data.name(),
         data.why_unlabelled().empty()
             ? "put each class's images in a sub-folder, or add a labels.csv"
             : data.why_unlabelled());
  }
  if (outputs < 1) fail("a classifier needs outputs, but has {}", outputs);
  return Matcher(data, model_names, outputs, purpose).match();
}

}  // namespace transom
