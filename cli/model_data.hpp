#pragma once

#include <string>

#include "transom/checkpoint.hpp"
#include "transom/dataset.hpp"

namespace transom::cli {

/// DATA, and the flags that say how its pixels reach a network. An empty string means "not given".
struct DataOptions {
  std::string argument;
  bool download = false;
  std::string resize;
  std::string mean;
  std::string deviation;
  /// --preprocess imagenet: the size, crop and normalisation that ImageNet models expect.
  bool imagenet = false;
};

/// The card with what the flags say in place of its own.
ModelCard amended(ModelCard card, const DataOptions& options);

DatasetOptions dataset_options(const ModelCard& card, const DataOptions& options,
                               const std::string& split);

/// A trained network gets the channels that it was trained on; any other, `with_channels_for`.
Dataset with_channels_for(const Dataset& dataset, const ModelCard& card,
                          std::optional<int64_t> channels);

/// A split of DATA, in the size and channels that the network and its card ask for.
Dataset open_for(const Network& network, const ModelCard& card, const DataOptions& options,
                 const std::string& split);

/// Says on standard error what was found.
void describe(const Dataset& dataset);

}  // namespace transom::cli
