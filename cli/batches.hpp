#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "input.hpp"
#include "run_command.hpp"
#include "transom/checkpoint.hpp"
#include "transom/loader.hpp"

namespace transom::cli {

/// The INPUT of `transom run`, a batch at a time.
class Batches {
 public:
  /// Says on standard error which data set it found.
  Batches(const RunOptions& options, InputRules rules, const ModelCard& card);

  /// No more than --batches asks for.
  int64_t count() const { return most_ > 0 ? std::min(count_, most_) : count_; }
  /// Whether the batches are parts of something, not one tensor or picture as it was given.
  bool are_parts() const { return are_parts_; }

  /// Its memory may be reused by the next call.
  Tensor get(int64_t index);
  /// What to call the first `images` images of a batch: by their files, else by their numbers.
  std::vector<std::string> names(int64_t index, int64_t images) const;

 private:
  void take_pictures(const Tensor& pixels, const DatasetOptions& wanted, const RunOptions& options,
                     const InputRules& rules);
  void take_dataset(const Dataset& dataset, const RunOptions& options, const InputRules& rules);
  void take_tensor(const Tensor& tensor, const RunOptions& options, const InputRules& rules);

  int64_t batch_size_;
  int64_t most_;
  ModelCard card_;
  int64_t count_ = 1;
  /// Whether the batches go through a data set from its start.
  bool is_in_order_ = false;
  bool are_parts_ = false;
  std::optional<Loader> loader_;
  Batch batch_;
  Tensor whole_;
};

}  // namespace transom::cli
