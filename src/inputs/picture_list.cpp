#include "transom/picture_list.hpp"

#include <algorithm>
#include <deque>

#include "io/datasets/folder_layout.hpp"
#include "io/datasets/split_names.hpp"
#include "io/formats.hpp"
#include "io/messages.hpp"

namespace transom {
namespace {

namespace fs = std::filesystem;

std::string name_in_tree(const FileTree::File& file) {
  return (fs::path(file.folder) / file.name).string();
}

/// Nothing for a single file.
std::optional<FileTree> tree_at(const std::string& path) {
  std::error_code absent;
  if (fs::is_directory(path, absent))
    return FileTree::of_folder(path, /*deep=*/true, [](const std::string&) { return true; });
  const std::string name = strings::lower(fs::path(path).filename().string());
  const Role role = role_of(name);
  if (role.family != Family::none || name.ends_with(".npz") || !Dataset::recognises(path))
    return std::nullopt;
  return FileTree::of_archive(path,
                              [](const std::string& name) { return has_picture_ending(name); });
}

bool is_picture_file(const std::string& path) {
  std::error_code absent;
  return fs::is_regular_file(path, absent) && format_of_file(path) >= Format::png;
}

/// Such as CIFAR-10's folder, which may hold a stray picture.
bool holds_other_data(const FileTree& tree) {
  return std::any_of(tree.files().begin(), tree.files().end(), [](const FileTree::File& file) {
    const Role role = role_of(file.name);
    return role.family != Family::none && role.family != Family::image;
  });
}

/// Such as "driving test", with nothing but photos in it.
bool may_be_album(const Folder* folder) {
  return folder->pictured.empty() && split_named_by(folder->name).kind == SplitName::Kind::mention;
}

/// Nothing if the folder has no splits, though one is asked for.
std::optional<Files> pictures_in(const FileTree& tree, const std::string& split,
                                 const NoteHandler& on_note) {
  const Folder root = folders_of(tree);
  const SplitLayout layout = find_splits(root);
  const auto found = layout.splits.find(split.empty() ? "test" : standard_split(split));
  if (found == layout.splits.end() && !split.empty()) return std::nullopt;
  const bool takes_all = found == layout.splits.end() ||
                         (split.empty() && std::ranges::all_of(found->second, may_be_album));
  const Folders folders = takes_all ? Folders{&root} : found->second;
  Files pictures;
  Files others;
  for (const Folder* folder : folders) {
    folder->collect(&Folder::pictures, pictures);
    folder->collect(&Folder::other_files, others);
  }
  std::sort(pictures.begin(), pictures.end());
  if (!on_note || pictures.empty()) return pictures;
  if (std::ssize(pictures) < root.picture_count) {
    on_note(fmt::format("{}: took the {} split, with {} of its {}; for others, name their folders",
                        strings::printable(tree.root().string()), found->first, pictures.size(),
                        count_in_words(root.picture_count, "picture")));
  }
  std::vector<std::string> names;
  names.reserve(others.size());
  for (const FileTree::File* file : others) names.push_back(name_in_tree(*file));
  if (!names.empty()) {
    on_note(fmt::format("passed over {} without a picture's ending: {}",
                        count_in_words(std::ssize(names), "file"), excerpt_list(names)));
  }
  return pictures;
}

}  // namespace

struct PictureList::State {
  struct Entry {
    /// Null for a file that was given by itself, whose `folder` is as it was written.
    const FileTree* tree;
    const FileTree::File* file;
  };

  std::deque<FileTree> trees;
  std::deque<FileTree::File> given;
  std::vector<Entry> entries;
};

std::optional<PictureList> PictureList::find(const std::vector<std::string>& paths,
                                             const std::string& split, const NoteHandler& on_note) {
  const bool is_alone = paths.size() == 1;
  const auto state = std::make_shared<State>();
  for (const std::string& path : paths) {
    std::optional<FileTree> found = tree_at(path);
    if (!found) {
      if (is_alone && (!split.empty() || !is_picture_file(path))) return std::nullopt;
      if (!split.empty()) fail("`split` needs a data set, but {} is none", excerpt(path));
      const size_t name = path.rfind('/') + 1;
      state->given.push_back({path.substr(0, name), path.substr(name)});
      state->entries.push_back({nullptr, &state->given.back()});
      count_as_read(path);
      continue;
    }
    if (is_alone && holds_other_data(*found)) return std::nullopt;
    const FileTree& tree = state->trees.emplace_back(std::move(*found));
    const std::optional<Files> pictures = pictures_in(tree, split, on_note);
    if (!pictures || pictures->empty()) {
      if (is_alone) return std::nullopt;
      fail("{} has no {}", path, pictures ? "pictures" : split + " split");
    }
    for (const FileTree::File* file : *pictures) state->entries.push_back({&tree, file});
    // They are decoded later, and on other threads. Those of other splits must be kept too.
    for (const FileTree::File& file : tree.files()) {
      if (!tree.is_archive() && has_picture_ending(file.name)) count_as_read(tree.path_of(file));
    }
  }
  return PictureList(state);
}

int64_t PictureList::size() const {
  return std::ssize(state_->entries);
}

std::string PictureList::path(int64_t index) const {
  const auto [tree, file] = state_->entries.at(index);
  return tree != nullptr ? tree->path_of(*file) : file->folder + file->name;
}

std::string PictureList::name(int64_t index) const {
  const auto [tree, file] = state_->entries.at(index);
  return tree != nullptr ? name_in_tree(*file) : file->name;
}

Tensor PictureList::read(int64_t index) const {
  const auto [tree, file] = state_->entries.at(index);
  const Bytes bytes = tree != nullptr ? tree->read(*file) : read_bytes(path(index));
  return naming_file(path(index), [&] { return decode_image(bytes.view()); });
}

}  // namespace transom
