#pragma once

#include <cstdint>
#include <vector>

#include "transom/augmentation.hpp"
#include "transom/dataset.hpp"
#include "transom/operation.hpp"
#include "transom/tensor.hpp"

namespace transom {

struct LoaderOptions {
  int64_t batch_size = 64;
  /// Take the images in another order each epoch.
  bool shuffle = false;
  /// For shuffling and augmentation.
  uint64_t seed = 0;
  /// Leave out the last batch if it is short.
  bool drop_last = false;
  Layout layout = Layout::nchw;
  /// Pixels from 0 to 1 become (pixel - mean) / deviation. Each has one number, or one a channel.
  std::vector<float> mean = {0};
  std::vector<float> deviation = {1};
  /// Masks move with their images. Target pictures also change colour with them.
  Augmentation augmentation;
  /// Cut pairs of pictures at another place each epoch, and not in the middle.
  bool random_crops = false;
};

/// Throws, with the right figures, if these were meant for pixels from 0 to 255.
void check_normalisation(const std::vector<float>& mean, const std::vector<float>& deviation);

struct Batch {
  Tensor images;  ///< float32, in the loader's layout.
  Tensor labels;  ///< int64, one an image.
  /// Of pairs. Masks are int64, images x height x width, with -1 where a pixel is ignored. Pictures
  /// are float32 from 0 to 1, in the loader's layout.
  Tensor targets;
};

/// Batches of a data set. A batch depends only on the options, its index and the epoch, so it is
/// the same on any number of threads and after resuming. Any number of threads may share a loader.
class Loader {
 public:
  explicit Loader(Dataset dataset, LoaderOptions options = {});

  const Dataset& dataset() const { return dataset_; }
  /// How many there are in an epoch.
  int64_t batches() const;

  /// The index in the data set of the image that comes at this position of an epoch.
  int64_t image_at(int64_t position, int64_t epoch = 0) const;

  Batch batch(int64_t index, int64_t epoch = 0) const;
  /// The same into the tensors of an earlier batch, unless they have another shape. They may have
  /// any strides, such as those of channels_last.
  void fill(Batch& batch, int64_t index, int64_t epoch = 0) const;

 private:
  Dataset dataset_;
  LoaderOptions options_;
  /// For each channel, what the 256 pixel values become.
  std::vector<float> levels_;
};

}  // namespace transom
