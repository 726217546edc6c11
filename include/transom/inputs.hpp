#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transom/checkpoint.hpp"
#include "transom/loader.hpp"
#include "transom/messages.hpp"
#include "transom/picture_list.hpp"

// The one way from what a user has to what a call or a network takes. An *argument* is the path of
// a file or a data set, "-" for standard input, a shape such as 1x4x7x2, or typed numbers;
// docs/command.md says what each stands for.

namespace transom {

/// What a call or a network makes of its input.
struct InputRules {
  Layout layout = Layout::nchw;
  /// Shapes and typed whole numbers are int64, not float32: for max pooling.
  bool keep_whole_numbers = false;
  /// The channels that the weights ask for, if known. Grey pictures are repeated to make three.
  std::optional<int64_t> channels;
  /// A shape stands for seeded random float32 values, not for a count from 1: for timing.
  bool random = false;
  /// Two axes are one image with one channel. False where they are samples and features.
  bool matrix_is_image = true;
  /// Pictures get its size, channels and normalisation. Any other tensor goes in as it is.
  ModelCard card;
  /// The network takes uint8 and scales it itself, so pictures and shapes give such pixels.
  bool takes_bytes = false;
  /// For training or evaluating a network that gives an image; see `pairs_for_training`.
  std::optional<PairOptions> pairs;
  /// With 1, a row of numbers is a signal. With 3, three axes are a volume with one channel.
  int spatial_axes = 2;
};

InputRules input_rules(const Network& network);
InputRules input_rules(const Call& call, const Shape& weights = {});

/// What becomes of pictures, in place of what the model's card says.
struct PictureOptions {
  std::optional<ImageSize> resize;
  /// As in `LoaderOptions`; empty for the card's.
  std::vector<float> mean;
  std::vector<float> deviation;
  /// The crop, size and normalisation that ImageNet models expect.
  bool imagenet = false;
};

ModelCard amended(ModelCard card, const PictureOptions& options);

/// A batch as the rules ask for it, from uint8 or uint16 pixels with the axes H, W, C or
/// N, H, W, C. It needs no picture or archive library.
Tensor prepare_pictures(const Tensor& pixels, const InputRules& rules,
                        const PictureOptions& options = {}, const NoteHandler& on_note = {});

/// One split of a data set, in the size and channels that the rules and options ask for. What was
/// found goes to `on_note`. `amended(rules.card, options)` has the normalisation for it.
Dataset open_dataset(const std::filesystem::path& path, const std::string& split,
                     const InputRules& rules, const PictureOptions& options = {},
                     const NoteHandler& on_note = {});

/// The same for pixels in memory, as the constructor of `Dataset` takes them.
Dataset make_dataset(const Tensor& pixels, std::vector<int64_t> labels,
                     std::vector<std::string> class_names, const InputRules& rules,
                     const PictureOptions& options = {});

Dataset make_dataset(const Pair& batches, Targets kind, const std::vector<std::string>& class_names,
                     const InputRules& rules, const NoteHandler& on_note = {});

/// Reads every file once, and goes on without those that are bad. It names them to `on_note`, and
/// tells of pictures that are stretched although `options` do not ask for it.
Dataset readable_part(const Dataset& data, const PictureOptions& options,
                      const NoteHandler& on_note);

struct InputOptions {
  PictureOptions pictures;
  /// Of a data set; "test" if it is empty.
  std::string split;
  bool shuffle = false;
  Augmentation augmentation;
  uint64_t seed = 0;
  /// 0 is 64 images of a data set, and all of anything else.
  int64_t batch_size = 0;
  /// Stop after this many; 0 for all.
  int64_t batches = 0;
  /// Take even the pictures of one file 64 at a time, as `batches` does too.
  bool in_batches = false;
  /// Go on without the files that cannot be read, and name them. Otherwise they are an error.
  bool skip_bad_files = false;
  NoteHandler on_note;

  /// Whether any option is set that changes or selects values.
  bool changes_anything() const;
};

/// An argument as input, a batch at a time. Bad files are found before the first batch.
class InputBatches {
 public:
  InputBatches(const std::string& argument, const InputRules& rules,
               const InputOptions& options = {});
  InputBatches(const PictureList& pictures, const InputRules& rules,
               const InputOptions& options = {});

  int64_t count() const { return count_; }
  /// Whether files that cannot be read were left out.
  bool has_skipped_files() const { return has_skipped_files_; }
  /// Whether the batches are parts of something, not one tensor or picture as it was given.
  bool are_parts() const { return are_parts_; }

  /// Its memory may be reused by the next call.
  Tensor get(int64_t index);
  /// What to call an image of a batch: by its file, else by its number in the input.
  std::string name_of(int64_t index, int64_t image) const;

 private:
  void take_pictures(const Dataset& pictures, const InputRules& rules, const InputOptions& options);

  int64_t batch_size_ = 0;
  int64_t count_ = 1;
  bool are_parts_ = false;
  bool gives_bytes_ = false;
  bool has_skipped_files_ = false;
  std::optional<Loader> loader_;
  Batch batch_;
  Tensor whole_;
};

/// The first of those batches. Of a data set, that is one image unless a batch size is given.
Tensor read_input(const std::string& argument, const InputRules& rules, InputOptions options = {});

/// The shape of `read_input`'s result. For a shape, however large, nothing is allocated.
Shape input_shape(const std::string& argument, const InputRules& rules);

/// A network's inputs from NAME=ARGUMENT for each but the first, which is left undefined.
std::vector<Tensor> read_further_inputs(const Network& network,
                                        const std::vector<std::string>& arguments);

/// The shape that text such as "1x4x7x2" spells, with two axes or more; else nothing.
std::optional<Shape> parse_shape(std::string_view text);
/// The same, unless a file has that name.
std::optional<Shape> shape_argument(const std::string& text);

/// A shape gives seeded random values, and a matrix is one filter with one channel, or all the
/// weights of a dense layer. Shapes and typed numbers are float32; a .npy file keeps its type.
Tensor read_weights(const std::string& argument, const Call& call, uint64_t seed = 0);

/// With one axis. A lone whole number above 1 is a length, for seeded random values.
Tensor read_bias(const std::string& argument, uint64_t seed = 0);

/// The int64 positions for unpooling. A matrix is one image with one channel.
Tensor read_indices(const std::string& argument, Layout layout = Layout::nchw,
                    int spatial_axes = 2);

}  // namespace transom
