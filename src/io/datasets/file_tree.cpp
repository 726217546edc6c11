#include "io/datasets/file_tree.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "io/messages.hpp"
#include "io/strings.hpp"

namespace transom {
namespace {

namespace fs = std::filesystem;

// The full ImageNet has 14 million files, four folders down. Past these, the path is a whole disk.
constexpr int64_t kMaxEntries = 20'000'000;
constexpr size_t kMaxDepth = 32;

bool is_hidden(std::string_view name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "lost+found" ||
         name == "Thumbs.db" || name == "desktop.ini" || name == "@eaDir";
}

bool comes_before(const FileTree::File& a, const FileTree::File& b) {
  return std::tie(a.folder, a.name) < std::tie(b.folder, b.name);
}

std::string join_path(const std::string& folder, std::string_view name) {
  return folder.empty() ? std::string(name) : fmt::format("{}/{}", folder, name);
}

[[noreturn]] void fail_too_deep(std::string_view place) {
  fail("{} is past the limit of {} folders in depth", place, kMaxDepth);
}

struct FolderWalk {
  bool deep;
  const NameFilter& listed;
  std::vector<FileTree::File> files;
  std::vector<std::string> folders;
  std::vector<fs::path> ancestors;
  int64_t entries = 0;

  void visit(const fs::path& path, const std::string& folder) {
    // Links are followed, as class folders are often links, but not round in a circle.
    const auto is_same = [&](const fs::path& ancestor) { return fs::equivalent(ancestor, path); };
    if (fs::is_symlink(path) && std::any_of(ancestors.begin(), ancestors.end(), is_same)) return;
    if (ancestors.size() == kMaxDepth) fail_too_deep(path.string());
    ancestors.push_back(path);
    folders.push_back(folder);
    for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
      if (++entries > kMaxEntries) {
        fail("{} holds more than the limit of {} files", ancestors.front().string(), kMaxEntries);
      }
      std::string name = entry.path().filename().string();
      std::error_code dangling;  // Such a link is listed, so that reading it names it.
      if (is_hidden(name) || entry.is_other(dangling)) continue;
      if (entry.is_directory(dangling)) {
        if (deep) visit(entry.path(), join_path(folder, name));
      } else if (listed(name)) {
        files.push_back({folder, std::move(name)});
      }
    }
    ancestors.pop_back();
  }
};

/// A member's name without "." and empty parts; nothing if a part is hidden.
std::string visible_path(std::string_view name) {
  std::string path;
  for (const std::string_view part : strings::split(name, "/\\")) {
    if (part.empty() || part == ".") continue;
    if (is_hidden(part)) return {};
    path.append(path.empty() ? "" : "/").append(part);
  }
  return path;
}

}  // namespace

FileTree::File split_last_part(std::string_view path) {
  const size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return {"", std::string(path)};
  return {std::string(path.substr(0, slash)), std::string(path.substr(slash + 1))};
}

FileTree FileTree::of_folder(const fs::path& folder, bool deep, const NameFilter& listed) {
  FolderWalk walk{deep, listed};
  try {
    walk.visit(folder.empty() ? "." : folder, "");
  } catch (const fs::filesystem_error& error) {
    fail("cannot read {}: {}", (error.path1().empty() ? folder : error.path1()).string(),
         error.code().message());
  }
  FileTree tree;
  tree.root_ = folder;
  tree.files_ = std::move(walk.files);
  tree.folders_ = std::move(walk.folders);
  std::sort(tree.files_.begin(), tree.files_.end(), comes_before);
  return tree;
}

FileTree FileTree::of_archive(const fs::path& archive, const NameFilter& wanted) {
  const std::vector<ArchiveMember> members = read_archive(archive, [&](const std::string& name) {
    return wanted(split_last_part(visible_path(name)).name);
  });
  std::vector<File> files;
  files.reserve(members.size());
  FileTree tree;
  for (const ArchiveMember& member : members) {
    const std::string path = visible_path(member.name);
    if (static_cast<size_t>(std::count(path.begin(), path.end(), '/')) >= kMaxDepth) {
      fail_too_deep(fmt::format("{}: {}", archive.string(), excerpt(path)));
    }
    const bool is_folder = member.name.ends_with('/');
    if (is_folder) tree.folders_.push_back(path);
    files.push_back(is_folder ? File() : split_last_part(path));
  }
  std::vector<size_t> order(files.size());
  // Updating a tar file appends a member with the same name. As in unpacking, the last one wins.
  std::iota(order.rbegin(), order.rend(), 0);
  const auto before = [&](size_t a, size_t b) { return comes_before(files[a], files[b]); };
  std::stable_sort(order.begin(), order.end(), before);
  order.erase(std::unique(order.begin(), order.end(), std::not_fn(before)), order.end());

  tree.root_ = archive;
  tree.is_archive_ = true;
  for (const size_t index : order) {
    if (files[index].name.empty()) continue;
    tree.files_.push_back(std::move(files[index]));
    tree.contents_.push_back(members[index].bytes);
  }
  return tree;
}

std::string FileTree::path_of(const File& file) const {
  return (root_ / join_path(file.folder, file.name)).string();
}

Bytes FileTree::read(const File& file) const {
  return is_archive_ ? contents_[&file - files_.data()] : read_bytes(path_of(file));
}

bool FileTree::is_empty(const File& file) const {
  std::error_code left_to_reading;
  return is_archive_ ? read(file).size() == 0 : fs::is_empty(path_of(file), left_to_reading);
}

}  // namespace transom
