#pragma once

#include <functional>
#include <string>
#include <vector>

#include "transom/dataset.hpp"

namespace transom {

struct Dataset::Source {
  std::string name;
  std::string split;
  std::vector<std::string> splits;
  std::vector<std::string> notes;
  std::string why_unlabelled;
  std::vector<std::string> class_names;
  /// One an image; -1 where there are no classes.
  std::vector<int64_t> labels;

  /// Images in memory: tensors of pixels with the axes N, H, W, C and any strides, end to end.
  std::vector<Tensor> parts;
  /// Or, if there are no parts, images in files.
  std::function<Tensor(int64_t)> decode;
  std::function<std::string(int64_t)> file_name;

  Targets targets = Targets::none;
  /// In their stored sizes. Throws unless the target's is `target_scale` times the image's.
  std::function<Pair(int64_t)> read_pair;
  int64_t target_scale = 1;
  int64_t target_channels = 1;
};

/// Throws unless the tensor is a batch of uint8 or uint16 with 1 or 3 channels last. Adds an absent
/// channel axis.
Tensor checked_pixels(const Tensor& images);

/// Throws unless `images` is a uint8 batch with 1 or 3 channels last. Adds an absent channel axis.
Tensor checked_images(const Tensor& images);

/// Throws unless there is a label from 0 to `classes` - 1 for each image.
void check_labels(const std::vector<int64_t>& labels, int64_t images, int64_t classes);

/// "0", "1" and so on.
std::vector<std::string> numbered_classes(int64_t count);

/// As many as the largest label needs.
int64_t count_classes(const std::vector<int64_t>& labels);

}  // namespace transom
