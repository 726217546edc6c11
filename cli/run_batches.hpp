#pragma once

#include "commands.hpp"

namespace transom::cli {

struct BatchJob {
  /// Whether the result is scores of classes, which may have no names.
  bool classifies = false;
  std::vector<std::string> class_names;
  /// The path of the input, if that is one picture.
  std::string lone_picture;
  /// Whether a `TiledPlan` runs the network.
  bool may_tile = false;
};

void run_batches(const BatchJob& job, const RunOptions& options, Subject& subject,
                 InputBatches& batches);

}  // namespace transom::cli
