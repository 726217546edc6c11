// Pictures in folders: one split of them, labelled by their folders or by a table.

#include <algorithm>
#include <set>

#include "io/datasets/folder_layout.hpp"
#include "io/datasets/label_tables.hpp"
#include "io/messages.hpp"

namespace transom {
namespace {

using File = FileTree::File;
using Names = std::set<std::string>;

Files files_below(const Folders& folders, Files Folder::*list) {
  Files files;
  for (const Folder* folder : folders) folder->collect(list, files);
  return files;
}

/// The classes of a split, which may have several folders.
ClassLayout classes_of(const Folders& folders, const Names& known) {
  ClassLayout all;
  for (const Folder* folder : folders) {
    ClassLayout own = find_classes(*folder, known);
    all.classes.insert(all.classes.end(), own.classes.begin(), own.classes.end());
    if (all.doubt.empty()) all.doubt = std::move(own.doubt);
  }
  return all;
}

Names names_of(const Folders& folders) {
  Names names;
  for (const Folder* folder : folders) names.insert(folder->name);
  return names;
}

class FolderReader {
 public:
  FolderReader(const FileTree& tree, const DatasetOptions& options)
      : tree_(tree),
        options_(options),
        root_(folders_of(tree)),
        layout_(find_splits(root_)),
        is_accounted_for_(tree.files().size()) {
    choose_split();
    label_by_folders();
    if (classes_.size() < 2) label_by_tables();
    if (chosen_.empty()) {
      for (const File* file : files_below(own_, &Folder::pictures)) chosen_[file] = nullptr;
    }
    note_what_is_left();
  }

  /// Without the means to read the pictures, which are `files()`.
  Dataset::Source source() const {
    Dataset::Source source = source_;
    source.class_names.assign(classes_.begin(), classes_.end());
    const std::vector<std::string>& names = source.class_names;
    for (const auto& [file, name] : chosen_) {
      source.labels.push_back(
          name == nullptr ? -1
                          : std::lower_bound(names.begin(), names.end(), *name) - names.begin());
    }
    return source;
  }

  Files files() const {
    Files files;
    files.reserve(chosen_.size());
    for (const auto& [file, name] : chosen_) files.push_back(file);
    return files;
  }

 private:
  void account_for(const Files& files) {
    for (const File* file : files) is_accounted_for_[file - tree_.files().data()] = true;
  }

  void choose_split() {
    own_ = {&root_};
    if (layout_.splits.empty()) return;
    std::vector<std::string> present;
    for (const auto& [split, folders] : layout_.splits) {
      if (split == "predict") continue;
      source_.splits.emplace_back(split);
      for (const Folder* folder : folders) present.push_back(folder->name);
      if (split != options_.split) others_.insert(others_.end(), folders.begin(), folders.end());
    }
    std::sort(present.begin(), present.end());
    if (!layout_.splits.contains(options_.split))
      fail_without_split(tree_.root().string(), options_.split, present);
    own_ = layout_.splits.at(options_.split);
    source_.split = options_.split;
    account_for(files_below(others_, &Folder::pictures));
    account_for(files_below(others_, &Folder::other_files));
  }

  void label_by_folders() {
    source_.why_unlabelled = layout_.doubt;
    if (!layout_.doubt.empty()) return;
    const bool follows_training = options_.split != "train" && layout_.splits.contains("train");
    const Names known =
        follows_training ? names_of(classes_of(layout_.splits.at("train"), {}).classes) : Names();
    const ClassLayout own = classes_of(own_, known);
    source_.why_unlabelled = own.doubt;
    classes_ = names_of(own.classes);
    for (const Folder* folder : own.classes) {
      for (const File* file : files_below({folder}, &Folder::pictures))
        chosen_[file] = &*classes_.find(folder->name);
    }
    // A class keeps its number in a split that lacks another class.
    const Names own_names = classes_;
    for (const auto& [split, folders] : layout_.splits) {
      const Names names =
          names_of(classes_of(folders, split == "train" ? Names() : own_names).classes);
      const auto is_shared = [&](const std::string& name) { return own_names.contains(name); };
      if (std::any_of(names.begin(), names.end(), is_shared))
        classes_.insert(names.begin(), names.end());
    }
  }

  void label_by_tables() {
    TableQuery query{.pictures = files_below(own_, &Folder::pictures),
                     .split = source_.split,
                     .other_pictures = files_below(others_, &Folder::pictures)};
    for (const File* file : files_below({&root_}, &Folder::other_files)) {
      if (may_hold_labels(file->name) && !is_accounted_for_[file - tree_.files().data()])
        query.tables.push_back(file);
    }
    for (const File* file : files_below(own_, &Folder::other_files)) {
      if (may_hold_labels(file->name)) query.own_tables.push_back(file);
    }
    const TableLabels found = read_label_tables(tree_, query);
    if (!found.doubt.empty()) {
      source_.why_unlabelled +=
          fmt::format("{}{}", source_.why_unlabelled.empty() ? "" : ".\n", found.doubt);
    }
    if (found.entries.empty()) return;
    account_for(query.tables);
    source_.notes = found.notes;
    source_.why_unlabelled.clear();
    take_entries(found, query.pictures);
  }

  void take_entries(const TableLabels& found, const Files& pictures) {
    chosen_.clear();
    classes_.clear();
    Names splits;
    bool has_labels = false;
    for (const auto& [file, entry] : found.entries) {
      splits.insert(entry.splits.begin(), entry.splits.end());
      if (!entry.label.empty()) classes_.insert(entry.label);
    }
    if (!splits.empty()) {
      source_.splits.assign(splits.begin(), splits.end());
      source_.split = options_.split;
      if (!splits.contains(options_.split))
        fail_without_split(tree_.root().string(), options_.split, source_.splits);
    }
    for (const auto& [file, entry] : found.entries) {
      if (!splits.empty() && !entry.splits.contains(options_.split)) {
        if (!entry.splits.empty()) account_for({file});
        continue;
      }
      chosen_[file] = entry.label.empty() ? nullptr : &*classes_.find(entry.label);
      has_labels = has_labels || !entry.label.empty();
    }
    if (!has_labels) {
      classes_.clear();
    } else if (!options_.keep_unlabelled) {
      std::erase_if(chosen_, [](const auto& picture) { return picture.second == nullptr; });
    } else if (splits.empty()) {
      for (const File* file : pictures) chosen_.try_emplace(file, nullptr);
    }
  }

  void note_what_is_left() {
    account_for(files());
    std::vector<std::string> pictures;
    std::vector<std::string> links;
    std::vector<std::string> rest;
    for (size_t i = 0; i < tree_.files().size(); ++i) {
      if (is_accounted_for_[i]) continue;
      const File& file = tree_.files()[i];
      std::error_code left_out;
      const bool is_dangling =
          !tree_.is_archive() && !std::filesystem::exists(tree_.path_of(file), left_out);
      (is_dangling                                  ? links
       : role_of(file.name).family == Family::image ? pictures
                                                    : rest)
          .push_back((std::filesystem::path(file.folder) / file.name).string());
    }
    const auto note = [&](const std::vector<std::string>& names, std::string_view noun,
                          std::string_view what) {
      if (names.empty()) return;
      source_.notes.push_back(fmt::format("passed over {} {}: {}",
                                          count_in_words(std::ssize(names), noun), what,
                                          excerpt_list(names)));
    };
    note(pictures, "picture", "outside the classes and splits");
    note(links, "link", "to nothing");
    note(rest, "file", "without a picture's ending");
  }

  const FileTree& tree_;
  const DatasetOptions& options_;
  const Folder root_;
  const SplitLayout layout_;
  /// The folders of the split that is read, and those of the others.
  Folders own_;
  Folders others_;
  Names classes_;
  /// In the tree's order, each with its name in `classes_`, or null.
  std::map<const File*, const std::string*> chosen_;
  /// For each file of the tree: whether it is read, or belongs to another split.
  std::vector<bool> is_accounted_for_;
  Dataset::Source source_{.name = "image folder"};
};

}  // namespace

Dataset::Source read_image_folder(const std::shared_ptr<const FileTree>& tree,
                                  const DatasetOptions& options) {
  const FolderReader reader(*tree, options);
  Dataset::Source source = reader.source();
  const auto kept = std::make_shared<const Files>(reader.files());
  if (!tree->is_archive()) {
    // They are decoded later, and on other threads.
    for (const File* file : *kept) count_as_read(tree->path_of(*file));
  }
  source.file_name = [tree, kept](int64_t index) { return tree->path_of(*(*kept)[index]); };
  source.decode = [tree, kept](int64_t index) {
    const File& file = *(*kept)[index];
    const Bytes bytes = tree->read(file);
    return naming_file(tree->path_of(file), [&] { return decode_image(bytes.view()); });
  };
  return source;
}

}  // namespace transom
