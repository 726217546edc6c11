#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "transom/image.hpp"
#include "transom/network.hpp"

// A checkpoint is a safetensors file: a state dict, with the network's text and a `ModelCard` as
// its metadata. `load` reads one.

namespace transom {

/// What a trained network takes, and what its outputs mean.
struct ModelCard {
  /// Of the images that it was trained on. 0 channels stands for "not known".
  std::optional<ImageSize> image_size;
  int64_t channels = 0;
  /// Pixels become (value / 255 - mean) / deviation. Each has one number, or one a channel.
  std::vector<float> mean = {0};
  std::vector<float> deviation = {1};
  /// One for each output of a classifier or segmenter, or two for a single output, which is the
  /// second's. Empty for other networks.
  std::vector<std::string> class_names;
  /// As `DatasetOptions::crop`. Without it, pictures are stretched to `image_size`.
  std::optional<double> crop;
  /// It learnt from pairs of pictures: its output goes from 0 to 1, and `image_size` is only that
  /// of the crops that it saw.
  bool gives_pictures = false;

  friend bool operator==(const ModelCard&, const ModelCard&) = default;
};

/// The card that came with the network's weights, else the default one.
ModelCard card_of(const Network& network);

/// All of a network but its `options()`, as plain data that can go to another process.
NamedTensors take_apart(const Network& network);
Network put_together(NamedTensors parts, NetworkOptions options);

}  // namespace transom
