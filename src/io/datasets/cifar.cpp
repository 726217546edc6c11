// CIFAR-10 and CIFAR-100, binary and pickled. Both store 32x32 planes of red, green and blue.

#include "io/class_names.hpp"
#include "io/datasets/pickle.hpp"
#include "io/datasets/readers.hpp"
#include "io/messages.hpp"

namespace transom {
namespace {

constexpr int64_t kSide = 32;
constexpr int64_t kImageBytes = 3 * kSide * kSide;

struct Version {
  bool binary;
  bool hundred;

  int64_t classes() const { return hundred ? 100 : 10; }
};

struct Rows {
  Tensor pixels;  ///< A row for each image.
  std::vector<int64_t> labels;
};

/// Each record starts with its label; in CIFAR-100, with a coarse one before that.
Rows parse_binary(const Bytes& bytes, Version version) {
  const int64_t label_bytes = version.hundred ? 2 : 1;
  const int64_t record_bytes = label_bytes + kImageBytes;
  if (bytes.size() == 0) fail("the file is empty");
  if (bytes.size() % record_bytes != 0) {
    fail(
        "the file is cut short or of another kind: {} bytes are no whole number of {}-byte records",
        bytes.size(), record_bytes);
  }
  const Tensor records = bytes.tensor(0, DType::uint8, {bytes.size() / record_bytes, record_bytes});
  return {records.slice(1, label_bytes, record_bytes),
          labels_in(records.slice(1, label_bytes - 1, label_bytes))};
}

Rows parse_pickled(const Bytes& bytes, Version version) {
  const PickledDict dict(bytes);
  const Tensor pixels = dict.array("data");
  if (pixels.dtype() != DType::uint8 || pixels.rank() != 2 || pixels.shape()[1] != kImageBytes) {
    fail("'data' must be uint8 with {} values an image, but is {} {}", kImageBytes,
         to_string(pixels.shape()), name_of(pixels.dtype()));
  }
  return {pixels, labels_in(dict.array(version.hundred ? "fine_labels" : "labels"))};
}

std::vector<std::string> class_names_in(const Bytes& bytes, Version version) {
  std::vector<std::string> names =
      version.binary
          ? parse_class_names(bytes.view())
          : PickledDict(bytes).strings(version.hundred ? "fine_label_names" : "label_names");
  if (std::ssize(names) != version.classes()) {
    fail("it names {} classes, not {}", names.size(), version.classes());
  }
  return names;
}

void add_batch(Dataset::Source& source, const Bytes& bytes, Version version) {
  const Rows rows = version.binary ? parse_binary(bytes, version) : parse_pickled(bytes, version);
  const int64_t images = rows.pixels.shape()[0];
  check_labels(rows.labels, images, version.classes());
  source.labels.insert(source.labels.end(), rows.labels.begin(), rows.labels.end());
  source.parts.push_back(
      checked_images(rows.pixels.reshape({images, 3, kSide, kSide}).permute({0, 2, 3, 1})));
}

}  // namespace

Dataset::Source read_cifar(const FileTree& tree, const Files& files, Family family) {
  const Version version{
      .binary = family == Family::cifar10_binary || family == Family::cifar100_binary,
      .hundred = family == Family::cifar100_binary || family == Family::cifar100_python};
  Dataset::Source source{.name = fmt::format("CIFAR-{}", version.classes()),
                         .class_names = numbered_classes(version.classes())};
  for (const FileTree::File* file : files) {
    const Bytes bytes = tree.read(*file);
    naming_file(tree.path_of(*file), [&] {
      if (role_of(file->name).content == Role::Content::class_names) {
        source.class_names = class_names_in(bytes, version);
      } else {
        add_batch(source, bytes, version);
      }
    });
  }
  return source;
}

}  // namespace transom
