#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "transom/augmentation.hpp"
#include "transom/dataset.hpp"
#include "transom/messages.hpp"
#include "transom/model.hpp"
#include "transom/optimizer.hpp"

namespace transom {

/// A network with a score for each class is a classifier, and one whose output has the shape of its
/// input is an autoencoder. Mean squared error holds the first to one-hot labels. A single score
/// tells two classes apart, and its cross-entropy is the binary one. Masks are learnt with
/// cross-entropy, to which Dice's loss is added, and target pictures with mean squared error.
enum class Loss : uint8_t { cross_entropy, mean_squared_error };

struct Metrics {
  /// The mean over the images, without penalties.
  double loss = 0;
  /// From 0 to 1; only a classifier has one.
  std::optional<double> accuracy;
  /// For masks: the mean of intersection over union, among the classes that occur or are predicted.
  std::optional<double> iou;
  /// For target pictures: the mean of their peak signal-to-noise ratios, in decibels.
  std::optional<double> psnr;
};

struct StepReport {
  /// Both count from 1.
  int64_t epoch = 0;
  int64_t batch = 0;
  int64_t batches = 0;
  /// Of this batch, and of the epoch so far.
  double loss = 0;
  Metrics training;
};

struct EpochReport {
  /// Counts from 1.
  int64_t epoch = 0;
  /// Gathered while the weights changed, with dropout and augmentation.
  Metrics training;
  std::optional<Metrics> validation;
  /// Spent on its training steps since the run was started or resumed.
  double seconds = 0;
};

/// What to do if the folder holds a run already. A model that is overwritten stays until the new
/// run has finished an epoch; until then nothing is saved.
enum class ExistingRun : uint8_t { refuse, resume, overwrite };

/// Each pair has a target for every pixel, and takes much memory.
constexpr int64_t kBatchSizeOfPairs = 8;

struct TrainOptions {
  int64_t epochs = 5;
  /// 64, or 32 in fine-tuning, or `kBatchSizeOfPairs`.
  std::optional<int64_t> batch_size;
  /// Cross-entropy for a classifier, mean squared error for an autoencoder.
  std::optional<Loss> loss;
  OptimizerOptions optimizer;
  RateSchedule schedule;
  /// For shuffling, augmentation, dropout and the choice of validation images.
  uint64_t seed = 0;
  Augmentation augmentation;
  /// Use only this many of the images, chosen at random; 0 for all.
  int64_t limit = 0;
  /// The share of those that is held out. Without one, `validation_data` validates; without that
  /// too, the share is 0.1 with `patience` and else 0.
  std::optional<double> validation;
  /// Stop when the validation loss has not fallen for this many epochs, and end with the weights
  /// at which it was lowest. 0 trains on.
  int64_t patience = 0;

  /// A folder for model.safetensors, the state that resuming needs and TensorBoard's logs. Without
  /// one, nothing is written.
  std::filesystem::path out;
  ExistingRun existing = ExistingRun::refuse;

  /// Called after each step. If it returns false, the run is saved and `train` returns.
  std::function<bool(const StepReport&)> on_step;
  /// Called when an epoch has been saved.
  std::function<void(const EpochReport&)> on_epoch;
  /// Hears how classes were matched, and which files cannot be read and are left out.
  NoteHandler on_note;

  /// Such as the data's "val" split, in the same size and channels.
  std::optional<Dataset> validation_data;

  /// Names as `Model::freeze` takes them.
  std::vector<std::string> freeze;
  /// For all but the last layer. In fine-tuning it is lower than the optimiser's, and else the
  /// same.
  std::optional<double> body_learning_rate;
};

struct TrainResult {
  enum class End : uint8_t { finished, stopped_early, interrupted };

  End end = End::finished;
  /// The whole epochs that lie behind the run, and those of them that this call finished.
  int64_t epochs = 0;
  std::vector<EpochReport> history;
  /// With `patience`: the epoch whose weights were kept.
  std::optional<int64_t> best_epoch;
  /// Whether the folder holds this run.
  bool saved = false;
};

/// Pixels are normalised as `model.card` says, and the rest of the card is filled in. Classes
/// get their outputs from `match_classes`, after a model with weights has got a new last layer if
/// `needs_other_outputs`; docs/training.md says how such a model is fine-tuned. Every file is read
/// once before the first step. The result has the same bits on any number of threads, however often
/// the run was resumed. Throws if the loss stops being finite, and leaves the last checkpoint as it
/// was.
TrainResult train(Model& model, const Dataset& data, const TrainOptions& options = {});

/// What `DatasetOptions::pairs` should be for this network. Nothing unless it gives an image, or if
/// the run that is resumed is an autoencoder's.
std::optional<PairOptions> pairs_for_training(const Network& network, const TrainOptions& options);
/// The same, and nothing for a network that was trained as an autoencoder.
std::optional<PairOptions> pairs_for_evaluation(const Network& network);

struct EvaluateOptions {
  int64_t batch_size = 64;
  /// As in `TrainOptions`.
  std::optional<Loss> loss;
  /// Whether to fill in `Evaluation::confusion`, whose size is the square of the classes.
  bool confusion = true;
};

struct Evaluation : Metrics {
  int64_t images = 0;
  /// Of a classifier or segmenter, one for each output that is not spare.
  std::vector<std::string> class_names;
  /// int64: row `i`, column `j` counts the images of class `i` that were taken for class `j`.
  Tensor confusion;
  /// As `ClassMatch::note`.
  std::string note;
  /// For masks, one for each class. A class that neither occurs nor is predicted has none.
  std::vector<std::optional<double>> class_iou;
};

/// Pixels are normalised as the card says. Classes get their outputs from `match_classes`.
Evaluation evaluate(Model& model, const Dataset& data, const EvaluateOptions& options = {});
Evaluation evaluate(const Network& network, const Dataset& data,
                    const EvaluateOptions& options = {});
Evaluation evaluate(const Network& network, const ModelCard& card, const Dataset& data,
                    const EvaluateOptions& options = {});

}  // namespace transom
