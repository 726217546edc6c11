// Recognising a data set from the names of the files below a path.

#include <algorithm>
#include <array>
#include <map>

#include "io/archive.hpp"
#include "io/datasets/label_tables.hpp"
#include "io/datasets/mask_classes.hpp"
#include "io/datasets/readers.hpp"
#include "io/formats.hpp"
#include "io/messages.hpp"
#include "io/strings.hpp"

namespace transom {
namespace {

namespace fs = std::filesystem;
using Content = Role::Content;
using strings::contains;

/// Such as "t10k-images-idx3-ubyte.gz", with any punctuation.
Role idx_role(std::string_view name) {
  const std::vector<std::string_view> words = strings::split(name, "-_.");
  const bool ends_well = words.size() == 4 || (words.size() == 5 && words[4] == "gz");
  if (!ends_well || words[3] != "ubyte" || standard_split(words[0]).empty()) return {};
  if (words[1] != "images" && words[1] != "labels") return {};
  return {Family::idx, standard_split(words[0]),
          words[1] == "images" ? Content::images : Content::labels};
}

Role cifar_role(std::string_view name) {
  if (name == "batches.meta.txt") return {Family::cifar10_binary, "", Content::class_names};
  if (name == "batches.meta") return {Family::cifar10_python, "", Content::class_names};
  if (name == "fine_label_names.txt") return {Family::cifar100_binary, "", Content::class_names};
  if (name == "meta") return {Family::cifar100_python, "", Content::class_names};
  const bool binary = name.ends_with(".bin");
  if (binary) name.remove_suffix(4);
  const Family ten = binary ? Family::cifar10_binary : Family::cifar10_python;
  if (name == "test_batch") return {ten, "test"};
  if (name.starts_with("data_batch_") && strings::to_number<int>(name.substr(11))) {
    return {ten, "train"};
  }
  if (name == "train" || name == "test") {
    return {binary ? Family::cifar100_binary : Family::cifar100_python, standard_split(name)};
  }
  return {};
}

bool ends_with_any(std::string_view name, std::initializer_list<std::string_view> endings) {
  return std::any_of(endings.begin(), endings.end(),
                     [&](std::string_view ending) { return name.ends_with(ending); });
}

bool has_archive_ending(std::string_view name) {
  return ends_with_any(name, {".tar.gz", ".tgz", ".tar", ".zip"});
}

/// Versions of one data set have the same title.
std::string_view title_of(Family family) {
  // clang-format off
  switch (family) {
    case Family::idx:             return "MNIST-style IDX files";
    case Family::npz:             return "Keras's arrays";
    case Family::cifar10_binary:
    case Family::cifar10_python:
    case Family::cifar10_archive: return "CIFAR-10";
    case Family::image:           return "a folder of images";
    default:                      return "CIFAR-100";
  }
  // clang-format on
}

struct Candidate {
  Family family;
  /// Its folder or, if it is one file, that file.
  std::string place;
  Files files;

  std::vector<std::string> splits() const {
    std::vector<std::string> names;
    for (const std::string_view split : {"train", "test", "val"}) {
      const auto serves = [&](const auto* file) { return role_of(file->name).split == split; };
      if (std::any_of(files.begin(), files.end(), serves)) names.emplace_back(split);
    }
    return names;
  }
  bool is_one_file() const { return family == Family::npz || family >= Family::cifar10_archive; }
  bool has(std::string_view split) const {
    const std::vector<std::string> names = splits();
    return is_one_file() || std::find(names.begin(), names.end(), split) != names.end();
  }

  /// The folder that was given to torchvision or Keras, where the versions of CIFAR lie together.
  std::string home() const {
    const FileTree::File above = split_last_part(split_last_part(place).folder);
    return above.name.ends_with("-target") ? above.folder : split_last_part(place).folder;
  }
};

/// CIFAR-100's files have such common names that they need company to count.
bool is_convincing(const FileTree& tree, const Candidate& candidate) {
  if (candidate.is_one_file()) return !tree.is_archive();
  if (candidate.splits().empty()) return false;
  if (title_of(candidate.family) != "CIFAR-100") return true;
  const auto names_classes = [](const auto* file) { return role_of(file->name).split.empty(); };
  const std::string folder = fs::absolute(tree.root() / candidate.place / ".").string();
  return contains(strings::lower(folder), "cifar") ||
         std::any_of(candidate.files.begin(), candidate.files.end(), names_classes);
}

std::vector<Candidate> find_candidates(const FileTree& tree, std::string_view split) {
  std::map<std::pair<Family, std::string>, Files> groups;
  for (const FileTree::File& file : tree.files()) {
    const Family family = role_of(file.name).family;
    if (family == Family::none || family == Family::image) continue;
    std::string place = file.folder;
    if (Candidate{family}.is_one_file()) place = (fs::path(place) / file.name).string();
    // Some unpackers put each IDX file in a folder of its own name.
    const FileTree::File folder = split_last_part(place);
    if (role_of(folder.name).family == Family::idx) place = folder.folder;
    groups[{family, place}].push_back(&file);
  }
  std::vector<Candidate> candidates;
  std::map<std::pair<std::string_view, std::string>, size_t> first_at_home;
  for (const auto& [key, files] : groups) {
    const Candidate found{key.first, key.second, files};
    if (!is_convincing(tree, found)) continue;
    // Of the versions of CIFAR, the quickest to read comes first and wins if it has the split.
    const auto [first, is_new] =
        first_at_home.try_emplace({title_of(found.family), found.home()}, candidates.size());
    if (is_new || candidates[first->second].family == found.family) {
      candidates.push_back(found);
    } else if (Candidate& twin = candidates[first->second]; !twin.has(split) && found.has(split)) {
      twin = found;
    }
  }
  return candidates;
}

/// The folder with two classes of images or more, which sets a data set apart from stray pictures.
std::optional<std::string> find_class_folders(const Files& images) {
  for (size_t i = 1; i < images.size(); ++i) {
    const std::string& a = images[i - 1]->folder;
    const std::string& b = images[i]->folder;
    if (a != b && !a.empty() && split_last_part(a).folder == split_last_part(b).folder) {
      return split_last_part(a).folder;
    }
  }
  return std::nullopt;
}

[[noreturn]] void fail_with_several(const FileTree& tree, const std::vector<Candidate>& found) {
  std::string list;
  for (const Candidate& each : found) {
    list += fmt::format("\n  {} ({})", (tree.root() / each.place).string(), title_of(each.family));
  }
  fail("{} holds {} data sets; name one of them:{}", tree.root().string(), found.size(), list);
}

[[noreturn]] void fail_with_none(const FileTree& tree) {
  std::vector<std::string> names;
  names.reserve(tree.files().size());
  for (const FileTree::File& file : tree.files())
    names.push_back((fs::path(file.folder) / file.name).string());
  fail(
      "no data set in {}: expected MNIST, Fashion-MNIST, CIFAR-10, CIFAR-100, or {} images, but "
      "found {}",
      tree.root().string(), kPictureFormats, names.empty() ? "no files" : excerpt_list(names));
}

Dataset::Source open_path(const fs::path& path, const DatasetOptions& options);

Dataset::Source read_candidate(const FileTree& tree, Candidate candidate,
                               const DatasetOptions& options) {
  const std::string& split = options.split;
  const fs::path place = candidate.place.empty() ? tree.root() : tree.root() / candidate.place;
  if (candidate.is_one_file()) return open_path(place, options);
  std::vector<std::string> splits = candidate.splits();
  if (!candidate.has(split)) fail_without_split(place.string(), split, splits);
  std::erase_if(candidate.files, [&](const FileTree::File* file) {
    const std::string_view served = role_of(file->name).split;
    return !served.empty() && served != split;
  });
  Dataset::Source source = candidate.family == Family::idx
                               ? read_idx_set(tree, candidate.files)
                               : read_cifar(tree, candidate.files, candidate.family);
  source.split = split;
  source.splits = std::move(splits);
  return source;
}

Dataset::Source open_tree(FileTree files, const DatasetOptions& options) {
  const auto tree = std::make_shared<const FileTree>(std::move(files));
  if (options.pairs) {
    if (auto pairs = read_pair_folders(tree, options)) return std::move(*pairs);
  }
  Files images;
  for (const FileTree::File& file : tree->files()) {
    if (role_of(file.name).family == Family::image) images.push_back(&file);
  }
  std::vector<Candidate> found = find_candidates(*tree, options.split);
  if (found.empty() && images.empty()) fail_with_none(*tree);
  if (found.empty()) return read_image_folder(tree, options);
  if (const auto folder = find_class_folders(images)) found.push_back({Family::image, *folder});
  if (found.size() > 1) fail_with_several(*tree, found);
  return read_candidate(*tree, found.front(), options);
}

/// One file of images, with the labels or class names that lie beside it.
Dataset::Source open_member(const fs::path& path) {
  const std::string given = path.filename().string();
  const Role role = role_of(given);
  const FileTree tree =
      FileTree::of_folder(path.parent_path(), false, [&](const std::string& name) {
        const Role other = role_of(name);
        return name == given || (other.family == role.family && other.content != role.content);
      });
  Candidate candidate{role.family};
  for (const FileTree::File& file : tree.files()) candidate.files.push_back(&file);
  return read_candidate(tree, candidate, {.split = std::string(role.split)});
}

Dataset::Source open_path(const fs::path& path, const DatasetOptions& options) {
  const std::string& split = options.split;
  std::error_code left_to_reading;
  if (fs::is_directory(path, left_to_reading)) {
    return open_tree(FileTree::of_folder(path, true, [](const std::string&) { return true; }),
                     options);
  }
  constexpr size_t kTarHeaderBytes = 512;
  const std::string start = read_start(path, kTarHeaderBytes);
  const std::string name = strings::lower(path.filename().string());
  if (name.ends_with(".npz")) return read_npz_set(path, split);
  if (!role_of(name).split.empty()) return open_member(path);
  const Format format = format_of(start);
  if (!has_archive_ending(name) && format != Format::zip && format != Format::gzip &&
      !contains(start, "ustar")) {
    fail(
        "{} is no data set: give a folder with a sub-folder for each class, its archive, or an "
        ".npz with x_train and y_train",
        path.string());
  }
  const auto wanted = [&](const std::string& member) {
    const Role role = role_of(member);
    if (role.family == Family::none) return may_hold_labels(member) || names_mask_classes(member);
    return role.split.empty() || role.split == split;
  };
  return open_tree(FileTree::of_archive(path, wanted), options);
}

}  // namespace

Role role_of(std::string_view file_name) {
  const std::string name = strings::lower(file_name);
  if (has_picture_ending(name)) return {Family::image};
  if (name.ends_with(".npz") && contains(name, "mnist")) return {Family::npz};
  if (name.starts_with("cifar") && has_archive_ending(name)) {
    return {contains(name, "100") ? Family::cifar100_archive : Family::cifar10_archive};
  }
  return contains(name, "ubyte") ? idx_role(name) : cifar_role(name);
}

void fail_without_split(const std::string& place, std::string_view split,
                        const std::vector<std::string>& present) {
  fail("{} has no {} split, only: {}{}", place, split, excerpt_list(present),
       // Whoever asks for another split than the usual one has found the option.
       split == "test" ? ". Choose one with `split`" : "");
}

bool Dataset::recognises(const fs::path& path) {
  std::error_code absent;
  if (!fs::is_regular_file(path, absent)) return fs::is_directory(path, absent);
  const std::string name = strings::lower(path.filename().string());
  const std::string start = read_start(path, kFormatMarkBytes);
  if (name.ends_with(".npz")) {
    const std::vector<ArchiveMember> arrays = read_archive(path, [](const auto&) { return false; });
    return std::any_of(arrays.begin(), arrays.end(), [](const ArchiveMember& array) {
      return array.name == "x_train.npy" || array.name == "x_test.npy";
    });
  }
  if (has_archive_ending(name)) return true;
  // A file that is just called "train" or "test" is CIFAR-100's only if it starts as a pickle.
  const Role role = role_of(name);
  return role.family != Family::idx && !role.split.empty() &&
         (role.family != Family::cifar100_python || start.starts_with('\x80'));
}

Dataset Dataset::open(const fs::path& path, const DatasetOptions& options) {
  const std::string_view split = standard_split(options.split);
  if (split.empty()) fail("the split must be train, test or val, but is '{}'", options.split);
  DatasetOptions standard = options;
  standard.split = split;
  return {open_path(path, standard), options};
}

}  // namespace transom
