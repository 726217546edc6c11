#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/datasets/file_tree.hpp"
#include "io/datasets/source.hpp"

// Each reader turns the files of one data set and one split into a source.

namespace transom {

enum class Family : uint8_t {
  none,
  idx,
  npz,
  cifar10_binary,
  cifar10_python,
  cifar100_binary,
  cifar100_python,
  cifar10_archive,
  cifar100_archive,
  image,
};

/// What a file's name says about it.
struct Role {
  enum class Content : uint8_t { images, labels, class_names };

  Family family = Family::none;
  /// Empty if the file serves every split.
  std::string_view split;
  Content content = Content::images;
};

Role role_of(std::string_view file_name);

[[noreturn]] void fail_without_split(const std::string& place, std::string_view split,
                                     const std::vector<std::string>& present);

using Files = std::vector<const FileTree::File*>;

Dataset::Source read_idx_set(const FileTree& tree, const Files& files);
Dataset::Source read_npz_set(const std::filesystem::path& path, std::string_view split);
Dataset::Source read_cifar(const FileTree& tree, const Files& files, Family family);
/// `options.split` is a standard name.
Dataset::Source read_image_folder(const std::shared_ptr<const FileTree>& tree,
                                  const DatasetOptions& options);

/// Nothing if the tree has no folders of pairs.
std::optional<Dataset::Source> read_pair_folders(const std::shared_ptr<const FileTree>& tree,
                                                 const DatasetOptions& options);

/// The numbers of an integer tensor with one for each image.
std::vector<int64_t> labels_in(const Tensor& tensor);

}  // namespace transom
