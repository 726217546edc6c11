#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "transom/loader.hpp"
#include "transom/losses.hpp"
#include "transom/train.hpp"

namespace transom::training {

/// Sums over the images seen so far.
struct Tally {
  double loss = 0;
  int64_t correct = 0;
  int64_t images = 0;
};

/// What a network's output is held to: the labels, or its own input.
class Objective {
 public:
  /// Throws unless the shapes are those of a classifier or of an autoencoder.
  Objective(const Shape& input, const Shape& output, const Dataset& data, std::optional<Loss> loss);

  Loss loss() const { return loss_; }
  /// The outputs for an image; 0 for an autoencoder.
  int64_t outputs() const { return outputs_; }
  /// A classifier needs this before `score`. An output without a name is never its guess, and has
  /// no place in `confusion`.
  void name_outputs(const std::vector<std::string>& names);

  /// Adds a batch to the tally, and to a classifier's `confusion` if that is given. Returns its
  /// loss.
  double score(const Tensor& output, Scores kind, const Batch& batch, Tally& tally,
               const Tensor& gradient = {}, const Tensor& confusion = {});
  Metrics metrics(const Tally& tally) const;

 private:
  Loss loss_;
  int64_t outputs_ = 0;
  /// The outputs that have a name, in order.
  std::vector<int64_t> named_;
  std::vector<float> one_hot_;
};

/// The shape of a batch of the data.
Shape batch_shape(const Dataset& data, int64_t images, Layout layout);

}  // namespace transom::training
