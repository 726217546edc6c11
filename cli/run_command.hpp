#pragma once

#include <cstdint>
#include <string>

#include "model_data.hpp"
#include "subject.hpp"

namespace transom::cli {

/// The arguments of `transom run`. An empty string, or a count of 0, means "not given".
struct RunOptions {
  SubjectOptions subject;
  /// INPUT, and what becomes of its pictures.
  DataOptions input;
  std::string split;
  bool shuffle = false;
  std::string augment;
  int64_t batch_size = 0;
  int64_t batches = 0;

  std::string output;
  std::string save_indices;
  std::string preview;
  std::string logdir;
  std::string labels;
};

/// Throws `Error` for bad input.
void run_command(const RunOptions& options);

}  // namespace transom::cli
