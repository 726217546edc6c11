// MNIST and Fashion-MNIST, as IDX files or as Keras's arrays.

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "io/datasets/readers.hpp"
#include "io/formats.hpp"
#include "io/messages.hpp"
#include "io/strings.hpp"
#include "transom/tensor_files.hpp"

namespace transom {
namespace {

constexpr int64_t kClasses = 10;

/// The two sets have the same file names and sizes. Their first labels tell them apart, or for a
/// rearranged copy the folder's name.
bool is_fashion(const std::filesystem::path& file, const std::vector<int64_t>& labels) {
  constexpr std::array<int64_t, 10> kTrainStart{9, 0, 0, 3, 0, 2, 7, 2, 5, 5};
  constexpr std::array<int64_t, 10> kTestStart{9, 2, 1, 1, 6, 1, 4, 6, 5, 7};
  const auto starts_with = [&](const auto& start) {
    return labels.size() >= start.size() && std::equal(start.begin(), start.end(), labels.begin());
  };
  const std::string path = strings::lower(file.string());
  return starts_with(kTrainStart) || starts_with(kTestStart) ||
         strings::contains(path, "fashionmnist") || strings::contains(path, "fashion-mnist");
}

void name_mnist(Dataset::Source& source, const std::filesystem::path& file) {
  if (is_fashion(file, source.labels)) {
    source.name = "Fashion-MNIST";
    source.class_names = {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
                          "Sandal",      "Shirt",   "Sneaker",  "Bag",   "Ankle boot"};
  } else {
    source.name = "MNIST";
    source.class_names = numbered_classes(kClasses);
  }
}

/// Of the plain file and the gzipped one, the first that is not empty: an unpacking that was cut
/// off leaves an empty one.
const FileTree::File& choose(const FileTree& tree, const Files& files, Role::Content content) {
  const FileTree::File* chosen = nullptr;
  for (const FileTree::File* file : files) {
    if (role_of(file->name).content == content && (chosen == nullptr || tree.is_empty(*chosen))) {
      chosen = file;
    }
  }
  if (chosen == nullptr) {
    fail("{}: the file with the {} is missing beside it", tree.path_of(*files.front()),
         content == Role::Content::images ? "images" : "labels");
  }
  return *chosen;
}

}  // namespace

std::vector<int64_t> labels_in(const Tensor& tensor) {
  if (is_floating(tensor.dtype()) || tensor.rank() == 0 || tensor.elements() != tensor.shape()[0]) {
    fail("labels must be whole numbers, one an image, but these are {} {}",
         to_string(tensor.shape()), name_of(tensor.dtype()));
  }
  return tensor.to_vector<int64_t>();
}

Dataset::Source read_idx_set(const FileTree& tree, const Files& files) {
  const FileTree::File& image_file = choose(tree, files, Role::Content::images);
  const FileTree::File& label_file = choose(tree, files, Role::Content::labels);
  const std::string image_path = tree.path_of(image_file);
  const std::string label_path = tree.path_of(label_file);
  const Bytes image_bytes = tree.read(image_file);
  const Bytes label_bytes = tree.read(label_file);

  Dataset::Source source;
  source.parts = {naming_file(image_path, [&] { return checked_images(parse_idx(image_bytes)); })};
  source.labels = naming_file(label_path, [&] { return labels_in(parse_idx(label_bytes)); });
  const int64_t images = source.parts.front().shape()[0];
  if (images != std::ssize(source.labels)) {
    fail("{} has {} images, but {} has {} labels", image_path, images, label_path,
         source.labels.size());
  }
  naming_file(label_path, [&] { check_labels(source.labels, images, kClasses); });
  name_mnist(source, image_path);
  return source;
}

Dataset::Source read_npz_set(const std::filesystem::path& path, std::string_view split) {
  const std::string x = fmt::format("x_{}", split);
  const std::string y = fmt::format("y_{}", split);
  std::set<std::string> names;
  const auto is_needed = [&](const std::string& name) {
    names.insert(excerpt(name));
    return name == x || name == y;
  };
  const std::map<std::string, Tensor> arrays = read_npz(path, is_needed).tensors;
  const auto images = arrays.find(x);
  const auto labels = arrays.find(y);
  if (images == arrays.end() || labels == arrays.end()) {
    fail("{}: the {} split needs the arrays {} and {}, but there are: {}", path.string(), split, x,
         y, fmt::join(names, ", "));
  }
  return naming_file(path.native(), [&] {
    Dataset::Source source{.split = std::string(split),
                           .labels = labels_in(labels->second),
                           .parts = {checked_images(images->second)}};
    for (const std::string other : {"train", "test", "val"}) {
      if (names.contains("x_" + other) && names.contains("y_" + other))
        source.splits.push_back(other);
    }
    // EMNIST and others of its kin have more classes.
    const int64_t classes = count_classes(source.labels);
    if (classes <= kClasses && strings::contains(strings::lower(path.stem().string()), "mnist")) {
      name_mnist(source, path);
    } else {
      source.name = path.filename().string();
      source.class_names = numbered_classes(classes);
    }
    check_labels(source.labels, images->second.shape()[0], std::ssize(source.class_names));
    return source;
  });
}

}  // namespace transom
