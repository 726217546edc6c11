#include "io/datasets/folder_layout.hpp"

#include <algorithm>
#include <array>

#include "io/datasets/split_names.hpp"
#include "io/messages.hpp"

namespace transom {
namespace {

using Kind = SplitName::Kind;
using Names = std::set<std::string>;

// Beside a data set lie a few folders of samples or results. More than these are likely classes.
constexpr size_t kMaxStrayFolders = 2;

Folder& folder_at(Folder& root, std::string_view path) {
  Folder* folder = &root;
  for (const std::string_view name : strings::words(path, "/")) {
    std::unique_ptr<Folder>& child = folder->children[std::string(name)];
    if (!child) child = std::make_unique<Folder>(Folder{std::string(name)});
    folder = child.get();
  }
  return *folder;
}

void count_files(Folder& folder) {
  folder.picture_count = std::ssize(folder.pictures);
  folder.file_count = folder.picture_count + std::ssize(folder.other_files);
  for (const auto& [name, child] : folder.children) {
    count_files(*child);
    folder.picture_count += child->picture_count;
    folder.file_count += child->file_count;
    if (child->picture_count > 0) folder.pictured.push_back(child.get());
  }
}

std::string names_of(const Folders& folders) {
  std::vector<std::string> names;
  names.reserve(folders.size());
  for (const Folder* folder : folders) names.push_back(folder->name + '/');
  return excerpt_list(names);
}

/// The one folder inside, if this one only wraps it as an unpacked archive's does; else null.
const Folder* wrapped_by(const Folder& folder) {
  if (folder.pictured.size() != 1) return nullptr;
  const Folder* child = folder.pictured.front();
  return !child->pictured.empty() && child->picture_count > std::ssize(folder.pictures) ? child
                                                                                        : nullptr;
}

const Names kNoNames;

const Folder& unwrapped(const Folder& folder, const Names& known = kNoNames) {
  const Folder* innermost = &folder;
  while (const Folder* inner = wrapped_by(*innermost)) {
    if (known.contains(inner->name)) break;
    innermost = inner;
  }
  return *innermost;
}

bool branches(const Folder* folder) {
  return unwrapped(*folder).pictured.size() >= 2;
}

/// The children of a folder by what their names say. "train" may still be a vehicle.
struct NamedFolders {
  std::map<std::string_view, Folders> splits;
  Folders others;
  /// How many of the splits have a name that no class of something else would have.
  size_t plain = 0;
  bool has_classes = false;

  explicit NamedFolders(const Folder& parent) {
    std::map<std::string_view, Kind> best;
    for (const Folder* child : parent.pictured) {
      const auto [split, kind] = split_named_by(child->name);
      if (split.empty()) {
        others.push_back(child);
        continue;
      }
      Kind& best_kind = best.try_emplace(split, kind).first->second;
      if (kind < best_kind) splits[split].clear();
      best_kind = std::min(kind, best_kind);
      if (kind == best_kind) splits[split].push_back(child);
      has_classes = has_classes || branches(child);
    }
    for (const auto& [split, kind] : best) plain += kind != Kind::mention ? 1 : 0;
  }

  /// As "beaker" does beside "bullet train" and "test tube", if each holds its pictures directly.
  bool look_like_classes() const {
    const auto are_flat = [](const Folders& folders) {
      return std::ranges::none_of(folders, [](const Folder* own) { return own->pictures.empty(); });
    };
    return are_flat(others) &&
           std::ranges::all_of(splits, [&](const auto& split) { return are_flat(split.second); });
  }

  bool has_several_splits() const {
    const size_t strays = has_classes ? kMaxStrayFolders : look_like_classes() ? 0 : 1;
    return splits.size() >= 2 && (plain >= 2 || others.size() <= strays);
  }
};

bool holds_splits(const Folder* folder) {
  return NamedFolders(unwrapped(*folder)).has_several_splits();
}

/// Such as "images" or "images_part_2", which say where pictures are kept and not what they show.
bool is_container(const Folder* folder) {
  constexpr auto kWords = std::to_array<std::string_view>(
      {"images", "imgs", "img", "jpegimages", "annotations", "data", "dataset", "shard", "fold"});
  const auto is_listed = [&](const std::string& word) {
    return std::find(kWords.begin(), kWords.end(), word) != kWords.end();
  };
  const std::vector<std::string> words = words_of(folder->name);
  if (words.size() == 1) return is_listed(words[0]);
  return words.size() >= 2 && words.back() == "part" && is_listed(words[words.size() - 2]);
}

/// Some downloads hold themselves a second time, in a folder beside their classes.
bool repeats_its_siblings(const Folder& parent, const Folder* folder) {
  const Folders& inner = unwrapped(*folder).pictured;
  const auto is_sibling = [&](const Folder* child) {
    return child->name != folder->name && parent.children.contains(child->name);
  };
  return folder->pictures.empty() && inner.size() >= 2 &&
         std::all_of(inner.begin(), inner.end(), is_sibling);
}

/// The sub-folders that most of these folders have. Splits and variants of a set share their
/// classes.
std::vector<std::string> shared_children(const Folders& folders) {
  std::map<std::string, size_t> counts;
  for (const Folder* folder : folders) {
    const Folder& inner = unwrapped(*folder);
    if (2 * std::ssize(inner.pictures) >= inner.picture_count) continue;
    for (const Folder* child : inner.pictured) ++counts[child->name];
  }
  std::vector<std::string> shared;
  for (const auto& [name, count] : counts) {
    if (count >= 2 && 2 * count > folders.size()) shared.push_back(name + '/');
  }
  return shared;
}

}  // namespace

void Folder::collect(Files Folder::*list, Files& files) const {
  files.insert(files.end(), (this->*list).begin(), (this->*list).end());
  for (const auto& [child_name, child] : children) child->collect(list, files);
}

Folder folders_of(const FileTree& tree) {
  Folder root;
  for (const std::string& path : tree.folders()) folder_at(root, path);
  const std::string* last_path = nullptr;
  Folder* folder = &root;
  for (const FileTree::File& file : tree.files()) {
    if (last_path == nullptr || *last_path != file.folder) folder = &folder_at(root, file.folder);
    last_path = &file.folder;
    (role_of(file.name).family == Family::image ? folder->pictures : folder->other_files)
        .push_back(&file);
  }
  count_files(root);
  return root;
}

SplitLayout find_splits(const Folder& root) {
  const NamedFolders named(root);
  if (named.has_several_splits()) return {named.splits};

  Folders holders;
  std::copy_if(root.pictured.begin(), root.pictured.end(), std::back_inserter(holders),
               holds_splits);
  if (holders.size() == 1 && root.pictured.size() <= 1 + kMaxStrayFolders)
    return find_splits(*holders.front());
  if (root.pictured.size() == 1) {
    if (!standard_split(root.pictured.front()->name).empty()) return {named.splits};
    return wrapped_by(root) != nullptr ? find_splits(*wrapped_by(root)) : SplitLayout();
  }
  if (!named.has_classes) return {};

  // One folder is named as a split and has sub-folders, as a class may have too.
  const bool strays_are_flat = std::none_of(named.others.begin(), named.others.end(), branches);
  if (named.others.size() <= (strays_are_flat ? kMaxStrayFolders : 1)) return {named.splits};
  if (named.plain == 0) return {};
  return {.doubt = fmt::format("its folders {} could be classes, or {} a split among other "
                               "folders: name the folder that holds the classes",
                               names_of(root.pictured), names_of(named.splits.begin()->second))};
}

ClassLayout find_classes(const Folder& start, const Names& known) {
  const Folder& parent = unwrapped(start, known);
  Folders found = parent.pictured;
  std::erase_if(found, [&](const Folder* folder) { return repeats_its_siblings(parent, folder); });
  // A few pictures beside several class folders are strays. Otherwise the sub-folders are.
  const int64_t loose = std::ssize(parent.pictures);
  if (found.empty() || 2 * loose > parent.picture_count || (found.size() == 1 && loose > 0))
    return {};

  const auto is_known = [&](const Folder* folder) { return known.contains(folder->name); };
  if (std::none_of(found.begin(), found.end(), is_known)) {
    const auto doubt = [&](std::string_view reason) {
      return ClassLayout{.doubt =
                             fmt::format("its pictures lie in {}, {}", names_of(found), reason)};
    };
    if (found.size() == 1 &&
        (!known.empty() || !split_named_by(found.front()->name).split.empty())) {
      return doubt("which is no class");
    }
    if (NamedFolders(parent).has_several_splits()) return doubt("which are splits, not classes");
    const auto container = std::find_if(found.begin(), found.end(), is_container);
    if (container != found.end() && (found.size() <= 1 + kMaxStrayFolders ||
                                     std::all_of(found.begin(), found.end(), is_container))) {
      return doubt(fmt::format(
          "and {} is no class: name the folder that holds the classes, or add a labels.csv",
          names_of({*container})));
    }
    if (const std::vector<std::string> shared = shared_children(found); shared.size() >= 2) {
      return doubt(fmt::format(
          "which have the same sub-folders ({}), so either could be the classes. Name the folder "
          "that holds the classes, call the splits train and test, or add a labels.csv",
          excerpt_list(shared)));
    }
  }
  for (const auto& [name, child] : parent.children) {
    if (child->file_count == 0) found.push_back(child.get());
  }
  return {found};
}

}  // namespace transom
