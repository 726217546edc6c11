#include "io/datasets/split_names.hpp"

#include <algorithm>
#include <array>

#include "io/strings.hpp"
#include "transom/dataset.hpp"

namespace transom {
namespace {

using Kind = SplitName::Kind;

constexpr auto kFillers =
    std::to_array<std::string_view>({"set", "sets", "dataset", "data", "images", "image", "imgs",
                                     "img", "pictures", "split", "dir", "folder"});

/// Synonyms are read as Hugging Face reads them.
SplitName split_of_word(std::string_view word) {
  for (const std::string_view filler : kFillers) {
    if (word.size() > filler.size() && word.ends_with(filler)) {
      word.remove_suffix(filler.size());
      break;
    }
  }
  if (const std::string_view split = standard_split(word); !split.empty())
    return {split, Kind::dressed};
  if (word == "eval" || word == "evaluation" || word == "holdout") return {"test", Kind::synonym};
  if (word == "dev" || word == "validate") return {"val", Kind::synonym};
  if (word == "pred" || word == "predict" || word == "prediction" || word == "unlabeled" ||
      word == "unlabelled") {
    return {"predict", Kind::synonym};
  }
  return {};
}

}  // namespace

std::string_view standard_split(std::string_view name) {
  const std::string lower = strings::lower(name);
  if (lower == "train" || lower == "training") return "train";
  if (lower == "test" || lower == "testing" || lower == "t10k") return "test";
  if (lower == "val" || lower == "valid" || lower == "validation") return "val";
  return {};
}

std::vector<std::string> words_of(std::string_view name) {
  std::string spaced;
  bool after_small = false;
  for (const char letter : name) {
    const bool is_capital = letter >= 'A' && letter <= 'Z';
    // Bytes of other alphabets count as small letters.
    const bool is_small = (letter >= 'a' && letter <= 'z') || (letter & 0x80) != 0;
    if (is_capital && after_small) spaced += ' ';
    spaced += is_capital || is_small ? letter : ' ';
    after_small = is_small;
  }
  std::vector<std::string> words;
  for (const std::string_view word : strings::words(spaced, " "))
    words.push_back(strings::lower(word));
  return words;
}

SplitName split_named_by(std::string_view name) {
  if (const std::string_view split = standard_split(name); !split.empty())
    return {split, Kind::standard};
  SplitName found;
  bool has_other_words = false;
  for (const std::string& word : words_of(name)) {
    const SplitName own = split_of_word(word);
    if (own.split.empty()) {
      has_other_words |= std::find(kFillers.begin(), kFillers.end(), word) == kFillers.end();
    } else if (!found.split.empty() && found.split != own.split) {
      return {};  // Such as "train_test_split".
    } else {
      found = own;
    }
  }
  if (has_other_words) found.kind = Kind::mention;
  return found;
}

}  // namespace transom
