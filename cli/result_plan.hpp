#pragma once

#include "commands.hpp"

// What a network's result is taken for, from the flags and from what the model says of itself.

namespace transom::cli {

/// A network's first output, if that is an image. It is found from shapes alone.
struct ImageOutput {
  int64_t channels = 0;
  DType dtype = DType::float32;
  FinalActivation ending = FinalActivation::none;
  /// It holds class numbers, and no scores.
  bool is_labels = false;
  bool is_fully_convolutional = false;
};
/// Nothing for a call, or if the result of a picture of the usual size is no image.
std::optional<ImageOutput> image_output(const Subject& subject, const InputRules& rules,
                                        const PictureOptions& pictures);

struct ResultPlan {
  ResultKind kind = ResultKind::maps;
  ImageOutput output;
  /// What becomes of pictures on their way in.
  InputRules rules;
  PictureOptions pictures;
  /// Whether a `TiledPlan` runs them.
  bool may_tile = false;
  /// For a picture: value * deviation + mean goes from 0 to 1.
  std::vector<float> mean = {0};
  std::vector<float> deviation = {1};
  /// Says what was assumed, and how to say otherwise; empty if the flags left nothing open.
  std::string note;
  /// Ends the note on pictures that were resized.
  std::string advice_on_resizing;
};

/// Throws for flags that do not fit the model.
ResultPlan plan_result(const CommandOptions& command, const RunOptions& options,
                       const Subject& subject, const std::optional<ImageOutput>& output,
                       const std::vector<std::string>& class_names);

}  // namespace transom::cli
