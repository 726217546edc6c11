#include "train/fine_tuning.hpp"

#include <algorithm>

#include "io/messages.hpp"
#include "transom/classes.hpp"

namespace transom::training {
namespace {

constexpr int64_t kBatchSize = 64;
// Small data sets need the steps, and large pictures the memory.
constexpr int64_t kFineTuningBatchSize = 32;
// A head has only a few hundred steps in which to get from nothing to its final size.
constexpr double kAdamHeadRate = 3e-3;
// The body's rate as a share of the head's default. An export has had its batch norms folded into
// the weights, so nothing makes up for a change in their scale.
constexpr double kBodyShare = 0.1;
constexpr double kExportedBodyShare = 0.01;
// A new head for pixels has only a few hundred weights, so the body has more to learn.
constexpr double kExportedBodyShareForPairs = 1.0 / 30;
// An export without class names does not show whether it was trained. Nobody would train one of
// this size from the start without its batch norms.
constexpr int64_t kWeightsOfPretrained = 1'000'000;

void tell(const TrainOptions& options, const std::string& note) {
  if (options.on_note) options.on_note(note);
}

int64_t count_weights(const Model& model) {
  int64_t count = 0;
  for (const Variable& variable : model.variables()) count += variable.value.elements();
  return count;
}

bool is_pretrained_export(const Model& model) {
  return model.text().empty() &&
         (!model.card.class_names.empty() || count_weights(model) >= kWeightsOfPretrained);
}

/// Returns whether it did.
bool replace_head_if_needed(Model& model, const Objective& objective, const Dataset& data,
                            const TrainOptions& options) {
  const int64_t classes = std::ssize(data.class_names());
  if (!model.has_weights() || objective.classes() == 0 || classes < 2 ||
      !needs_other_outputs(data, model.card.class_names, objective.classes()))
    return false;
  if (model.final_activation() == FinalActivation::sigmoid) objective.check_classes(data);
  const int64_t outputs = objective.outputs_for(classes);
  const std::string layer = model.replace_head(outputs);
  model.card.class_names.clear();
  tell(options, fmt::format("the model does not name the data's classes, so its last layer, {}, is "
                            "replaced by a new one with {}",
                            excerpt(layer), count_in_words(outputs, "output")));
  return true;
}

/// Pairs say how many channels the last layer needs, even in a network that has no weights yet.
/// Returns whether it got others.
bool fit_head_to_pairs(Model& model, const Objective& objective, const Dataset& data,
                       const Shape& output, const TrainOptions& options) {
  const bool has_masks = data.targets() == Targets::masks;
  if (has_masks && model.has_weights())
    return replace_head_if_needed(model, objective, data, options);
  const int64_t channels =
      has_masks ? objective.outputs_for(std::ssize(data.class_names())) : data.target_channels();
  if (output[model.layout() == Layout::nchw ? 1 : 3] == channels) return false;
  if (model.final_activation() == FinalActivation::sigmoid) objective.check_classes(data);
  const std::string layer = model.replace_head(channels);
  model.card.class_names.clear();
  tell(options,
       fmt::format("the last layer, {}, is replaced by one with {}, to suit the {}", excerpt(layer),
                   count_in_words(channels, "channel"), has_masks ? "masks" : "targets"));
  return true;
}

bool body_learns(const Model& model) {
  return std::ranges::any_of(model.variables(), [](const Variable& variable) {
    return variable.gradient.defined() && !variable.in_head;
  });
}

void choose_settings(const Model& model, bool has_pairs, bool has_new_head, bool fine_tunes,
                     TrainOptions& options) {
  options.batch_size = options.batch_size.value_or(fine_tunes ? kFineTuningBatchSize : kBatchSize);
  OptimizerOptions& optimizer = options.optimizer;
  const double usual = *Optimizer({.kind = optimizer.kind}).options().learning_rate;
  const double head = fine_tunes && optimizer.kind != OptimizerKind::sgd ? kAdamHeadRate : usual;
  const double rate = optimizer.learning_rate.value_or(head);
  const double exported_share =
      has_pairs && has_new_head ? kExportedBodyShareForPairs : kExportedBodyShare;
  const double body = head * (model.text().empty() ? exported_share : kBodyShare);
  optimizer.learning_rate = rate;
  optimizer = Optimizer(optimizer).options();
  options.body_learning_rate =
      options.body_learning_rate.value_or(fine_tunes ? std::min(rate, body) : rate);
  // At a constant rate, the last few batches decide a short run's accuracy. Restarts calm each
  // epoch's end, and unlike one long cosine they let a run be resumed for more epochs.
  using Schedule = RateSchedule::Kind;
  if (options.schedule.kind == Schedule::usual)
    options.schedule.kind = fine_tunes ? Schedule::restarts : Schedule::constant;
  if (!fine_tunes) return;
  tell(options,
       fmt::format("fine-tuning in batches of {}: the last layer learns at a rate of {:g}, and {}",
                   *options.batch_size, rate,
                   body_learns(model) ? fmt::format("the body at {:g}", *options.body_learning_rate)
                                      : "the body is frozen"));
  const ModelCard plain;
  if (has_new_head && model.text().empty() && model.card.channels == 0 &&
      model.card.mean == plain.mean && model.card.deviation == plain.deviation) {
    tell(options,
         "pixels go in from 0 to 1. Most ImageNet models need `preprocess` imagenet, and some "
         "their own `mean` and `deviation`");
  }
}

}  // namespace

Adaptation adapt(Model& model, const Dataset& data, TrainOptions options, const Settings& resumed) {
  const bool has_pairs = data.targets() != Targets::none;
  if (has_pairs) options.batch_size = options.batch_size.value_or(kBatchSizeOfPairs);
  const Shape input = batch_shape(
      data, std::min(options.batch_size.value_or(kBatchSize), data.size()), model.layout());
  const auto current_objective = [&] {
    return make_objective(input, model.make_parameters(input), model.layout(), data, options.loss);
  };
  std::unique_ptr<Objective> objective = current_objective();
  check_keeps_its_task(*objective, model.card, data);
  if (!has_pairs && objective->classes() == 0 && data.class_names().size() >= 2) {
    tell(options,
         "the labels are not used: the output has the input's shape, so this is an autoencoder");
  }
  const bool may_adapt = resumed.empty() || records_fine_tuning(resumed);
  const bool is_replaced =
      has_pairs ? fit_head_to_pairs(model, *objective, data, model.make_parameters(input), options)
                : may_adapt && replace_head_if_needed(model, *objective, data, options);
  if (is_replaced) objective = current_objective();
  objective->check_classes(data);
  if (!options.freeze.empty()) model.freeze(options.freeze);
  const auto learns = [](const Variable& variable) { return variable.gradient.defined(); };
  if (std::ranges::none_of(model.variables(), learns)) {
    fail("train: the network has no parameters to learn{}",
         std::ranges::any_of(model.variables(), &Variable::frozen) ? ", as all are frozen" : "");
  }
  if (options.body_learning_rate && !options.freeze.empty() && !body_learns(model))
    fail("train: `freeze` holds the whole body, so `body_lr` would do nothing: give one of them");
  // A run may be resumed from its own checkpoint, which has the new head already.
  const bool has_new_head = (is_replaced && model.has_weights()) || began_with_new_head(resumed);
  const bool fine_tunes = has_new_head || (may_adapt && is_pretrained_export(model) &&
                                           !options.optimizer.learning_rate);
  choose_settings(model, has_pairs, has_new_head, fine_tunes, options);
  options.loss = objective->loss();
  return {std::move(objective), std::move(options), has_new_head};
}

std::vector<Variable> variables_with_rates(const Model& model, const TrainOptions& options) {
  std::vector<Variable> variables(model.variables().begin(), model.variables().end());
  for (Variable& variable : variables) {
    if (!variable.in_head) variable.learning_rate = options.body_learning_rate;
  }
  return variables;
}

}  // namespace transom::training
