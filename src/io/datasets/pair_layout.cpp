#include "io/datasets/pair_layout.hpp"

#include <algorithm>

#include "io/datasets/folder_layout.hpp"
#include "io/datasets/split_names.hpp"
#include "io/messages.hpp"

namespace transom {
namespace {

using File = FileTree::File;

constexpr std::string_view kImageWords = "image img jpegimage photo picture frame scan rgb";
constexpr std::string_view kInputWords =
    "input source src low lr lq noisy blur blurry blurred hazy";
constexpr std::string_view kMaskWords = "mask label annotation ann segmentation seg trimap";
constexpr std::string_view kPictureWords = "target output high hr hq clean sharp clear";
/// These are masks beside images, and pictures beside inputs.
constexpr std::string_view kTruthWords = "gt groundtruth truth";
/// Beside the words above, what data sets add to a file's name.
constexpr std::string_view kAffixWords = "l m sat";

bool is_among(std::string_view word, std::string_view list) {
  return std::ranges::any_of(strings::words(list, " "), [&](std::string_view listed) {
    return word == listed || (word.ends_with('s') && word.substr(0, word.size() - 1) == listed);
  });
}

enum class Part : uint8_t { none, images, inputs, masks, pictures, truth };

bool is_target(Part part) {
  return part >= Part::masks;
}

Part part_named_by(std::vector<std::string> words) {
  std::erase_if(words, [](const std::string& word) { return !standard_split(word).empty(); });
  const auto has = [&](std::string_view list) {
    return std::ranges::any_of(words,
                               [&](const std::string& word) { return is_among(word, list); });
  };
  // Masks of instances number things, and not classes.
  if (has("object instance")) return Part::none;
  const std::string only = words.size() == 1 ? words[0] : "";
  if (has(kMaskWords)) return Part::masks;
  if (has(kPictureWords) || only == "b" || only == "y") return Part::pictures;
  if (has(kTruthWords)) return Part::truth;
  if (has(kInputWords) || only == "a" || only == "x") return Part::inputs;
  return has(kImageWords) ? Part::images : Part::none;
}

/// Such as "x4", which sets for super-resolution put into the names of files and folders.
bool is_scale(std::string_view word) {
  return word.size() == 2 && word[0] == 'x' && word[1] >= '2' && word[1] <= '8';
}

std::string stem_of(const File& file) {
  return strings::lower(file.name.substr(0, file.name.rfind('.')));
}

/// "7" for "7_mask.png", "img7.jpg" and "7x2.png".
std::string bare_stem_of(const File& file) {
  std::string spaced;
  const auto is_digit = [](char letter) { return letter >= '0' && letter <= '9'; };
  std::string stem = stem_of(file);
  if (stem.size() > 2 && is_scale(stem.substr(stem.size() - 2))) stem.resize(stem.size() - 2);
  if (stem.ends_with("leftimg8bit")) stem.resize(stem.rfind("leftimg8bit"));
  for (const char letter : stem) {
    if (!spaced.empty() && is_digit(letter) != is_digit(spaced.back())) spaced += ' ';
    spaced += letter;
  }
  std::vector<std::string> kept;
  for (const std::string_view word : strings::words(spaced, "_-. ")) {
    const auto lists = {kImageWords,   kInputWords, kMaskWords,
                        kPictureWords, kTruthWords, kAffixWords};
    if (std::ranges::none_of(lists, [&](std::string_view list) { return is_among(word, list); }))
      kept.emplace_back(word);
  }
  return strings::join(kept, " ");
}

std::string path_in_tree(const File& file) {
  return file.folder.empty() ? file.name : file.folder + '/' + file.name;
}

/// The files of one split whose folders correspond.
struct Group {
  Files images;
  Files targets;
};

/// Moves the files that `key_of` gives one name from the group to the pairs.
void match_by(std::string (*key_of)(const File&), Group& group, std::vector<FilePair>& pairs) {
  std::map<std::string, Group> by_key;
  for (const File* file : group.images) by_key[key_of(*file)].images.push_back(file);
  for (const File* file : group.targets) by_key[key_of(*file)].targets.push_back(file);
  group = {};
  for (const auto& [key, own] : by_key) {
    if (own.images.empty() || own.targets.empty()) {
      group.images.insert(group.images.end(), own.images.begin(), own.images.end());
      group.targets.insert(group.targets.end(), own.targets.begin(), own.targets.end());
    } else if (own.images.size() == 1 && own.targets.size() == 1) {
      pairs.push_back({own.images[0], own.targets[0]});
    } else {
      const bool of_images = own.images.size() > 1;
      const Files& twins = of_images ? own.images : own.targets;
      fail("{} could be the partner of {} as well as of {}: remove or rename one",
           excerpt(path_in_tree(*(of_images ? own.targets : own.images)[0])),
           excerpt(path_in_tree(*twins[0])), excerpt(path_in_tree(*twins[1])));
    }
  }
}

class PairFinder {
 public:
  PairFinder(const FileTree& tree, bool may_reconstruct) : may_reconstruct_(may_reconstruct) {
    search(folders_of(tree), "", "");
  }

  PairLayout match() {
    std::map<std::string_view, Group> left;
    for (auto& [place, group] : groups_) {
      // Pairs beside a folder for validation or testing are those for training.
      const std::string_view split =
          place.first.empty() && has_split_targets_ ? "train" : place.first;
      for (const auto key_of : {stem_of, bare_stem_of})
        match_by(key_of, group, layout_.splits[split].pairs);
      Group& own = left[split];
      own.images.insert(own.images.end(), group.images.begin(), group.images.end());
      own.targets.insert(own.targets.end(), group.targets.begin(), group.targets.end());
    }
    std::string first_note;
    for (const auto& [split, group] : left) {
      std::vector<std::string>& notes = layout_.splits[split].notes;
      const std::string noun = layout_.kind == Targets::masks ? "mask" : "target";
      note_lone(group.images, "image", noun, notes);
      note_lone(group.targets, noun, "image", notes);
      if (first_note.empty()) first_note = strings::join(notes, "; ");
    }
    std::erase_if(layout_.splits, [](const auto& split) { return split.second.pairs.empty(); });
    if (!layout_.splits.empty()) return std::move(layout_);
    if (layout_.kind == Targets::none || may_reconstruct_) return {};
    fail("no file in {} has a partner of its name: {}", layout_.folders, first_note);
  }

 private:
  static void note_lone(const Files& files, std::string_view noun, std::string_view lacking,
                        std::vector<std::string>& notes) {
    std::vector<std::string> names;
    for (const File* file : files) names.push_back(path_in_tree(*file));
    if (names.empty()) return;
    notes.push_back(fmt::format("passed over {} with no {}: {}",
                                count_in_words(std::ssize(names), noun), lacking,
                                excerpt_list(names)));
  }

  static std::string_view split_of(const Folder& folder, std::string_view above) {
    const std::string_view own = split_named_by(folder.name).split;
    return own.empty() ? above : own;
  }

  /// Letters and levels name classes too. Paired folders have capitals, as in pix2pix's A and B.
  bool could_be_classes(const Folder& parent, const Folder& inputs) const {
    const std::string name = strings::lower(inputs.name);
    return may_reconstruct_ &&
           (inputs.name == "a" || inputs.name == "x" ||
            ((name == "a" || name == "x" || name == "low") && parent.pictured.size() > 2));
  }

  void search(const Folder& parent, std::string_view split, const std::string& path) {
    // By whether they hold targets, and by their split.
    std::map<std::pair<bool, std::string_view>, Folders> named;
    for (const Folder* child : parent.pictured) {
      const Part part = part_named_by(words_of(child->name));
      if (part != Part::none) named[{is_target(part), split_of(*child, split)}].push_back(child);
    }
    bool has_pairs = false;
    for (const auto& [role, targets] : named) {
      const auto images = named.find({false, role.second});
      if (!role.first || images == named.end() || could_be_classes(parent, *images->second[0]))
        continue;
      const Folders& most = targets.size() > 1 ? targets : images->second;
      if (most.size() > 1 && may_reconstruct_ &&
          part_named_by(words_of(targets[0]->name)) != Part::masks)
        continue;
      if (most.size() > 1) {
        fail("{}/ and {}/ could both be meant: rename or move the one that is not",
             excerpt(path + most[0]->name), excerpt(path + most[1]->name));
      }
      take(*images->second[0], *targets[0], role.second, path);
      has_pairs = true;
    }
    for (const Folder* child : parent.pictured) {
      if (!has_pairs || !split_named_by(child->name).split.empty())
        search(*child, split_of(*child, split), path + child->name + '/');
    }
  }

  void take(const Folder& images, const Folder& targets, std::string_view split,
            const std::string& path) {
    const Part part = part_named_by(words_of(targets.name));
    const bool are_masks =
        part == Part::masks ||
        (part == Part::truth && part_named_by(words_of(images.name)) == Part::images);
    const Targets kind = are_masks ? Targets::masks : Targets::pictures;
    const std::string folders =
        fmt::format("{}/ and {}/", excerpt(images.name), excerpt(targets.name));
    if (layout_.kind == Targets::none) {
      layout_ = {kind, folders};
    } else if (layout_.kind != kind) {
      fail("there are pairs of two kinds, in {} and in {}: name the folder of one", layout_.folders,
           folders);
    }
    collect(images, &Group::images, split, path);
    collect(targets, &Group::targets, split, path);
  }

  void collect(const Folder& folder, Files Group::*side, std::string_view split,
               const std::string& path) {
    if (!folder.pictures.empty()) {
      Files& files = groups_[{split, path}].*side;
      files.insert(files.end(), folder.pictures.begin(), folder.pictures.end());
      has_split_targets_ |= side == &Group::targets && !split.empty();
    }
    for (const Folder* child : folder.pictured) {
      const SplitName name = split_named_by(child->name);
      const bool is_split = !name.split.empty() && name.kind != SplitName::Kind::mention;
      const bool only_wraps = folder.pictures.empty() && folder.pictured.size() == 1 &&
                              (is_scale(strings::lower(child->name)) ||
                               part_named_by(words_of(child->name)) != Part::none);
      collect(*child, side, is_split ? name.split : split,
              is_split || only_wraps ? path : path + strings::lower(child->name) + '/');
    }
  }

  bool may_reconstruct_;
  bool has_split_targets_ = false;
  /// By split, and by their path without the folders that tell images from targets.
  std::map<std::pair<std::string_view, std::string>, Group> groups_;
  PairLayout layout_;
};

}  // namespace

PairLayout find_pairs(const FileTree& tree, bool may_reconstruct) {
  return PairFinder(tree, may_reconstruct).match();
}

}  // namespace transom
