#pragma once

#include <filesystem>

#include "transom/loader.hpp"
#include "transom/summary_writer.hpp"
#include "transom/train.hpp"

namespace transom::training {

/// What TensorBoard shows of a run. Curves of batches count steps; all else counts epochs.
class Board {
 public:
  explicit Board(const std::filesystem::path& folder) : writer_(folder) {}

  /// `step` counts from 1.
  void add_step(int64_t step, double loss, double learning_rate);
  void add_epoch(const EpochReport& report);
  /// Runs the model on a batch, and shows its filters, its weights and what it makes of them.
  void add_pictures(int64_t epoch, Model& model, const Batch& batch);

 private:
  void add_metrics(std::string_view split, const Metrics& metrics, int64_t epoch);
  void add_maps(int64_t epoch, Model& model, const Tensor& images);
  void add_pairs(int64_t epoch, Model& model, const Batch& batch);
  void add_filters(const Variable& weights, Layout layout, int64_t epoch);

  SummaryWriter writer_;
};

}  // namespace transom::training
