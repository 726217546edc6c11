#pragma once

#include "train/objective.hpp"

// The objectives of networks that give an image for each image.

namespace transom::training {

/// For data with targets. Throws unless the output has a size that suits them.
std::unique_ptr<Objective> make_pair_objective(const Shape& input, const Shape& output,
                                               Layout layout, const Dataset& data,
                                               std::optional<Loss> loss);

/// For each class, from a segmenter's tally; nothing for a class that is in no mask and no result.
std::vector<std::optional<double>> class_iou(const Tally& tally);

/// One image of a batch, as height x width x channels.
Tensor image_of(const Tensor& batch, int64_t index, Layout layout);

}  // namespace transom::training
