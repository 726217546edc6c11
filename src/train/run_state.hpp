#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <string>

#include "train/objective.hpp"
#include "transom/train.hpp"

namespace transom::training {

/// Everything that decides the course of a run, in words, so that a resumed run can be held to it.
using Settings = std::map<std::string, std::string>;

struct RunData;

/// `options` has its defaults filled in.
Settings settings_of(const Model& model, const RunData& data, const TrainOptions& options,
                     bool has_new_head);

/// These ask how a saved run began. All are false for no settings, which stand for a new run.
bool matched_by_position(const Settings& saved);
bool held_out_a_share(const Settings& saved);
bool began_with_new_head(const Settings& saved);
bool learns_from_pairs(const Settings& saved);
/// False for a run that began when every model kept its head and learnt at one rate.
bool records_fine_tuning(const Settings& saved);

/// Where a run stands. Shuffling, augmentation and dropout follow from the seed and these counts.
struct Progress {
  int64_t epochs = 0;
  /// Of the epoch that has begun.
  int64_t batches = 0;
  Tally tally;
  /// For early stopping: the epoch with the lowest validation loss, counted from 1, and its
  /// weights.
  int64_t best_epoch = 0;
  double best_loss = HUGE_VAL;
  NamedTensors best;
};

NamedTensors pack_state(const Settings& settings, const Progress& progress, const Model& model,
                        const Optimizer& optimizer);

/// Throws if the state is damaged and, naming the difference, if it was saved under other settings.
Progress unpack_state(const NamedTensors& state, const Settings& settings,
                      int64_t batches_per_epoch, Model& model, Optimizer& optimizer);

}  // namespace transom::training
