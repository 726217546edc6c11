#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transom/image.hpp"
#include "transom/tensor.hpp"

namespace transom {

/// "train", "test" or "val" for any usual spelling of them; else empty.
std::string_view standard_split(std::string_view name);

/// What each image is paired with, in place of a label.
enum class Targets : uint8_t { none, masks, pictures };

/// In a mask, a pixel that counts for no class.
constexpr uint16_t kIgnoredPixel = 0xFFFF;

/// What pairs must suit in a network that gives an image.
struct PairOptions {
  /// Of its output. Target pictures get as many, if that is 1 or 3.
  int64_t channels = 0;
  /// It takes heights and widths that are multiples of this.
  int64_t size_step = 1;
  /// It could be an autoencoder, so folders that are not plainly pairs are just pictures.
  bool may_reconstruct = false;
  /// Those that it has learnt, if it is only to be scored. The masks may then lack some of them.
  std::vector<std::string> class_names;
};

struct Pair {
  Tensor image;
  /// A picture, or a mask: height x width x 1 of uint16, with a class for each pixel.
  Tensor target;
};

struct DatasetOptions {
  /// "train", "test" or "val".
  std::string split = "train";
  /// The size that every image is brought to. Without it, all must have one size.
  std::optional<ImageSize> resize;
  /// With `resize`: keep each image's proportions and cut out its middle, which takes up this share
  /// of its shorter side. ImageNet models are evaluated with 0.875.
  std::optional<double> crop;
  /// Keep the pictures that a table of labels leaves out, with the label -1: for predicting.
  bool keep_unlabelled = false;
  /// Look for folders such as images/ and masks/ first. Pairs get a size even without `resize`, and
  /// `crop` does not apply. Pairs of pictures are cut to that size, not shrunk.
  std::optional<PairOptions> pairs;
};

struct DatasetSurvey;

/// Labelled images of one size. It is immutable: copies share the pixels, and any number of
/// threads may read it.
class Dataset {
 public:
  /// Finds MNIST, Fashion-MNIST, CIFAR-10, CIFAR-100 or a folder of images, labelled by sub-folders
  /// or by a table, as docs/data.md describes. The path may be a folder above it, its own folder,
  /// one of its files or its archive. Image files are decoded when they are asked for.
  static Dataset open(const std::filesystem::path& path, const DatasetOptions& options = {});

  /// Whether the path is of a kind that `open` takes, not a file with one tensor or picture.
  static bool recognises(const std::filesystem::path& path);

  /// Shares a uint8 or uint16 tensor of images x height x width x 1 or 3 channels. `labels` has a
  /// number for each image, or none at all. Classes without names are called by their numbers.
  explicit Dataset(const Tensor& images, std::vector<int64_t> labels = {},
                   std::vector<std::string> class_names = {}, const DatasetOptions& options = {});

  /// Shares images and a target for each, both as above. Masks are read as those in files are,
  /// but `kIgnoredPixel` is always ignored.
  static Dataset of_pairs(const Tensor& images, const Tensor& targets, Targets kind,
                          const std::vector<std::string>& class_names = {},
                          const DatasetOptions& options = {});

  /// Such as "CIFAR-10".
  const std::string& name() const;
  /// The split that was read. Empty if the data has none: then every split is all of it.
  const std::string& split() const;
  /// The splits that the data has.
  const std::vector<std::string>& splits() const;
  /// Empty if the images have no labels. A class may have no images.
  const std::vector<std::string>& class_names() const;
  /// If there are no labels: what was found in their place, where anything was.
  const std::string& why_unlabelled() const;
  /// What was passed over in finding the images, a sentence each.
  const std::vector<std::string>& notes() const;

  int64_t size() const;
  ImageSize image_size() const { return image_size_; }
  /// What the data set stores; 3 for a folder of images.
  int64_t channels() const { return channels_; }

  /// A height x width x channels view of uint8, or of uint16 from a 16-bit file. An error names
  /// the image's file.
  Tensor image(int64_t index) const;
  /// The image's own file; empty if it has none.
  std::string file_name(int64_t index) const;
  /// An index into `class_names()`, or -1 if there are none.
  int64_t label(int64_t index) const;

  Targets targets() const;
  /// Of a target. Its sides are a whole multiple of the image's.
  ImageSize target_size() const;
  int64_t target_channels() const;
  /// Of pictures that are larger than `image_size()`, it has the part that the seed chooses, or
  /// else the middle.
  Pair pair(int64_t index, std::optional<uint64_t> crop_seed = {}) const;

  /// The given images, in that order: for a validation split, say. No pixels are copied.
  Dataset subset(std::vector<int64_t> indices) const;
  /// The same images in grey (1) or RGB (3).
  Dataset with_channels(int64_t channels) const;
  /// The same images among other classes: class `i` becomes `names[numbers[i]]`.
  Dataset with_classes(std::vector<std::string> names, std::vector<int64_t> numbers) const;

  /// Decodes every file once, on all threads, so that a bad one shows before any work is done.
  /// Throws if none is good, or if their sizes are mixed without `resize`.
  DatasetSurvey survey() const;

  /// What a reader of some format fills in.
  struct Source;
  Dataset(Source source, const DatasetOptions& options);

 private:
  int64_t source_index(int64_t index) const;
  void choose_size_of_pairs(const DatasetOptions& options);
  void check_size(int64_t source_index, ImageSize size) const;

  struct Classes {
    std::vector<std::string> names;
    std::vector<int64_t> numbers;
  };

  std::shared_ptr<const Source> source_;
  std::shared_ptr<const std::vector<int64_t>> selection_;
  std::shared_ptr<const Classes> classes_;
  /// Without `resize`: the first readable image, which gave the size.
  int64_t sized_by_ = 0;
  ImageSize image_size_;
  int64_t channels_ = 0;
  bool resizes_ = false;
  std::optional<double> crop_;
};

struct DatasetSurvey {
  /// Without the files that cannot be read.
  Dataset readable;
  /// Names each of those with its fault, a line each; empty if there are none.
  std::string faults;
  /// Says which images are stretched to `image_size()`; empty if none is.
  std::string stretching;
};

}  // namespace transom
