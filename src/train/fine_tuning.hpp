#pragma once

#include <memory>
#include <vector>

#include "train/objective.hpp"
#include "train/run_state.hpp"

// What a run changes in a pretrained model, and the settings that suit one.

namespace transom::training {

struct Adaptation {
  std::unique_ptr<Objective> objective;
  /// With the batch size, loss and both learning rates filled in.
  TrainOptions options;
  bool has_new_head = false;
};

/// Gives the model a new last layer if the data needs one, and freezes what the options name.
/// `resumed` has the settings of the run that is continued, if one is.
Adaptation adapt(Model& model, const Dataset& data, TrainOptions options, const Settings& resumed);

/// The model's variables, with the body's learning rate where it applies.
std::vector<Variable> variables_with_rates(const Model& model, const TrainOptions& options);

}  // namespace transom::training
