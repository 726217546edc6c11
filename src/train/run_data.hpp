#pragma once

#include <cstdint>
#include <optional>

#include "train/run_state.hpp"
#include "transom/train.hpp"

namespace transom::training {

/// The images of a run. Those of a classifier have a class for each output.
struct RunData {
  /// Before any is held out or passed over.
  Dataset all;
  Dataset training;
  std::optional<Dataset> validation;
  /// Whether `validation` is a set of its own, not a share of `all`.
  bool has_own_validation = false;
  double validation_share = 0;
  /// True for a resumed run that began before classes were matched by name.
  bool by_position = false;
  int64_t unreadable = 0;
};

/// Matches the classes and splits the images, without reading them. `outputs` is 0 for an
/// autoencoder. `resumed` has the settings of the run that is continued, if one is.
RunData plan_data(const Dataset& data, const ModelCard& card, int64_t outputs,
                  const TrainOptions& options, const Settings& resumed);

/// Reads every file once, and goes on without the bad ones.
void drop_unreadable(RunData& data, bool classifies, const NoteHandler& on_note);

}  // namespace transom::training
