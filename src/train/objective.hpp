#pragma once

#include <cstdint>
#include <memory>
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
  /// For masks, two counts a class: the pixels in both the masks and the results, and in either.
  std::vector<int64_t> overlaps;
  double psnr = 0;
};

/// A network's output for one batch, and what is to be made of it.
struct Scoring {
  const Tensor& output;
  FinalActivation ending;
  const Batch& batch;
  /// These two are written if they are defined. The first has the shape of the output.
  Tensor gradient;
  Tensor confusion;
};

/// What a network's output is held to: its targets, loss and metrics. Each kind of task derives
/// from it, and `make_objective` chooses among them.
class Objective {
 public:
  explicit Objective(Loss loss) : loss_(loss) {}
  virtual ~Objective() = default;

  Loss loss() const { return loss_; }
  /// How many it tells apart; 0 if it has no classes.
  virtual int64_t classes() const { return 0; }
  /// The network's outputs for so many classes.
  virtual int64_t outputs_for(int64_t classes) const { return classes; }
  /// Throws if the data has classes that no matching could give an output.
  virtual void check_classes(const Dataset& /*data*/) const {}
  /// Comes before `score`. A class without a name is never guessed, and has no place in the
  /// confusion matrix.
  virtual void name_classes(const std::vector<std::string>& /*names*/) {}
  /// Whether its loss is better off with what goes into a final sigmoid.
  virtual bool prefers_logits() const { return false; }

  /// Adds a batch to the tally, and returns its loss.
  double score(const Scoring& scoring, Tally& tally);
  virtual Metrics metrics(const Tally& tally) const { return {.loss = tally.loss / tally.images}; }

 private:
  /// Returns the mean loss, and counts whatever else `metrics` needs.
  virtual double score_batch(const Scoring& scoring, Tally& tally) = 0;

  Loss loss_;
};

/// Throws unless the shapes are those of a classifier or of an autoencoder, or suit the data's
/// targets.
std::unique_ptr<Objective> make_objective(const Shape& input, const Shape& output, Layout layout,
                                          const Dataset& data, std::optional<Loss> loss);

/// Throws if a model that has learnt classes would be held to its own input.
void check_keeps_its_task(const Objective& objective, const ModelCard& card, const Dataset& data);

/// While it lives, the model gives its output as the objective prefers it.
class OutputFor {
 public:
  OutputFor(const Objective& objective, Model& model)
      : model_(model), skipped_before_(model.skip_final_sigmoid(objective.prefers_logits())) {}
  ~OutputFor() { model_.skip_final_sigmoid(skipped_before_); }
  OutputFor(const OutputFor&) = delete;
  OutputFor& operator=(const OutputFor&) = delete;

 private:
  Model& model_;
  bool skipped_before_;
};

/// What went into these sigmoids, as far as their rounding lets it be told.
Tensor logits_of(const Tensor& sigmoids);

/// The shape of a batch of the data.
Shape batch_shape(const Dataset& data, int64_t images, Layout layout);

}  // namespace transom::training
