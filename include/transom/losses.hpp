#pragma once

#include "transom/tensor.hpp"

// Each loss returns its mean over the batch and, if `gradient` is given, writes there the gradient
// of that mean. Tensors are float32 and on the CPU; `gradient` is row-major.

namespace transom {

/// What a classifier's outputs are. Log-probabilities are logits too.
enum class Scores : uint8_t { logits, probabilities };

/// Probabilities if no score is negative and each sample's add up to 1. The first axis is the
/// batch.
Scores kind_of_scores(const Tensor& scores);

/// `scores` is samples x classes, and `labels` has an int64 for each sample.
double cross_entropy(const Tensor& scores, const Tensor& labels, const Tensor& gradient = {},
                     Scores kind = Scores::logits);

/// Each element of `scores` says how likely its target is to be 1 and not 0. The mean is over all.
double binary_cross_entropy(const Tensor& scores, const Tensor& targets,
                            const Tensor& gradient = {}, Scores kind = Scores::logits);

/// Cross-entropy plus Dice's loss. `scores` is images x classes x height x width; one channel is
/// the second of two classes. `masks` is int64, images x height x width, and negative where a pixel
/// is ignored. Dice's loss is 1 - 2 sum(p t) / sum(p + t) over the batch, averaged over the classes
/// in its masks. Here `gradient` may have any strides.
double segmentation_loss(const Tensor& scores, const Tensor& masks, const Tensor& gradient = {},
                         Scores kind = Scores::logits);

/// The mean is over all elements, as in PyTorch.
double mean_squared_error(const Tensor& output, const Tensor& target, const Tensor& gradient = {});

}  // namespace transom
