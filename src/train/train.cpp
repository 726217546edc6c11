#include "transom/train.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "io/messages.hpp"
#include "train/board.hpp"
#include "train/fine_tuning.hpp"
#include "train/run_data.hpp"
#include "train/run_folder.hpp"
#include "train/run_state.hpp"

namespace transom {
namespace training {
namespace {

using Clock = std::chrono::steady_clock;

// A long epoch is also saved on the way, so that a crash loses no more than this.
constexpr auto kTimeBetweenSaves = std::chrono::minutes(5);
constexpr int64_t kPicturedImages = 16;

TrainOptions checked(TrainOptions options) {
  if (options.epochs < 1) fail("train: epochs must be 1 or more, but is {}", options.epochs);
  if (options.batch_size.value_or(1) < 1) {
    fail("train: batch_size must be 1 or more, but is {}", *options.batch_size);
  }
  if (options.limit < 0 || options.patience < 0) {
    fail("train: limit ({}) and patience ({}) must not be negative", options.limit,
         options.patience);
  }
  if (const double share = options.validation.value_or(0); !(share >= 0 && share < 1)) {
    fail("train: the validation share must be 0 or more and below 1, but is {}", share);
  }
  if (options.validation == 0 && options.patience > 0)
    fail("train: early stopping needs a validation share");
  if (const double rate = options.body_learning_rate.value_or(0); !(rate >= 0 && rate < HUGE_VAL))
    fail("train: the body's learning rate must be 0 or more, but is {}", rate);
  const Optimizer checks_its_options(options.optimizer);
  options.schedule.factor(0, 1, options.epochs);
  return options;
}

/// A folder that is not there yet is made only once nothing can be refused any more.
std::optional<NamedTensors> open_if_present(std::optional<RunFolder>& folder,
                                            const TrainOptions& options) {
  if (std::error_code absent; !std::filesystem::exists(options.out, absent)) return std::nullopt;
  return folder.emplace(options.out, options.existing).read_state();
}

bool is_finite(const Variable& variable) {
  const auto* values = variable.value.data<const float>();
  return std::all_of(values, values + variable.value.elements(),
                     [](float value) { return std::isfinite(value); });
}

class Run {
 public:
  Run(Model& model, const Dataset& data, const TrainOptions& options)
      : model_(model),
        resumed_(open_if_present(folder_, checked(options))),
        adaptation_(adapt(model, data, options, resumed_ ? resumed_->metadata : Settings())),
        preferred_output_(objective_, model),
        data_(prepare_data(data)),
        loader_(make_loader()),
        optimizer_(options_.optimizer) {
    fill_card();
    if (!options_.out.empty()) start_in_folder();
    variables_ = variables_with_rates(model_, options_);
  }

  TrainResult run() {
    while (progress_.epochs < options_.epochs && !is_out_of_patience()) {
      if (!run_epoch()) return result(TrainResult::End::interrupted);
    }
    // A run that was complete already may have been killed between writing its two files.
    if (folder_ && history_.empty()) save();
    if (progress_.best_epoch > 0) model_.load_state_dict(progress_.best);
    return result(progress_.epochs < options_.epochs ? TrainResult::End::stopped_early
                                                     : TrainResult::End::finished);
  }

 private:
  RunData prepare_data(const Dataset& data) const {
    // What has no gradient is refused before any file is read.
    model_.build(batch_shape(data, std::min(*options_.batch_size, data.size()), model_.layout()));
    if (!resumed_) check_normalisation(model_.card.mean, model_.card.deviation);
    RunData prepared = plan_data(data, model_.card, objective_.classes(), options_,
                                 resumed_ ? resumed_->metadata : Settings());
    drop_unreadable(prepared, objective_.classes() > 0, options_.on_note);
    return prepared;
  }

  Loader make_loader() const {
    // Batch norm cannot take statistics from a last batch of one image.
    const auto is_statistic = [](const Variable& variable) {
      return !variable.gradient.defined() && !variable.frozen;
    };
    const int64_t images = data_.training.size();
    const bool drop_last =
        images > 1 && images % *options_.batch_size == 1 &&
        std::any_of(model_.variables().begin(), model_.variables().end(), is_statistic);
    return Loader(data_.training, {.batch_size = *options_.batch_size,
                                   .shuffle = true,
                                   .seed = options_.seed,
                                   .drop_last = drop_last,
                                   .layout = model_.layout(),
                                   .mean = model_.card.mean,
                                   .deviation = model_.card.deviation,
                                   .augmentation = options_.augmentation,
                                   .random_crops = true});
  }

  void fill_card() {
    ModelCard& card = model_.card;
    card.image_size = data_.all.image_size();
    card.channels = data_.all.channels();
    card.gives_pictures = data_.all.targets() == Targets::pictures;
    if (data_.all.targets() != Targets::none) card.crop.reset();
    card.class_names =
        objective_.classes() > 0 ? data_.all.class_names() : std::vector<std::string>();
    objective_.name_classes(card.class_names);
  }

  void start_in_folder() {
    settings_ = settings_of(model_, data_, options_, adaptation_.has_new_head);
    if (!folder_) resumed_ = folder_.emplace(options_.out, options_.existing).read_state();
    if (resumed_) {
      progress_ = naming_file("cannot resume from " + folder_->state().string(), [&] {
        return unpack_state(*resumed_, settings_, loader_.batches(), model_, optimizer_);
      });
      resumed_.reset();
      saved_ = position();
    } else if (options_.existing == ExistingRun::resume && options_.on_note) {
      options_.on_note(
          fmt::format("{} holds no run to resume, so this one starts anew", options_.out.string()));
    }
    board_.emplace(folder_->logs());
  }

  /// Returns false if it was interrupted.
  bool run_epoch() {
    const Clock::time_point start = Clock::now();
    while (progress_.batches < loader_.batches()) {
      const double loss = run_step();
      const bool goes_on =
          !options_.on_step ||
          options_.on_step({progress_.epochs + 1, progress_.batches, loader_.batches(), loss,
                            objective_.metrics(progress_.tally)});
      if (!goes_on || Clock::now() - last_save_ > kTimeBetweenSaves) save();
      if (!goes_on) return false;
    }
    finish_epoch(std::chrono::duration<double>(Clock::now() - start).count());
    return true;
  }

  double run_step() {
    const int64_t step = progress_.epochs * loader_.batches() + progress_.batches;
    try {
      loader_.fill(batch_, progress_.batches, progress_.epochs);
    } catch (const Error&) {
      // A file has gone bad since it was checked, as when a disk is unplugged.
      if (!history_.empty() || progress_.batches > 0) save();
      throw;
    }
    const Tensor output =
        model_.forward(batch_.images, {.training = true, .step = step, .seed = options_.seed});
    if (gradient_.shape() != output.shape()) gradient_ = Tensor::empty(output.shape());
    const double loss =
        objective_.score({output, model_.final_activation(), batch_, gradient_}, progress_.tally);
    ++progress_.batches;
    if (!std::isfinite(loss)) fail_for_divergence(fmt::format("the loss became {}", spelled(loss)));

    model_.backward(gradient_);
    const double factor = options_.schedule.factor(step, loader_.batches(), options_.epochs);
    optimizer_.step(variables_, factor);
    if (board_) board_->add_step(step + 1, loss, *options_.optimizer.learning_rate * factor);
    return loss;
  }

  void finish_epoch(double seconds) {
    EpochReport report{progress_.epochs + 1, objective_.metrics(progress_.tally), {}, seconds};
    if (data_.validation) {
      report.validation = evaluate(model_, *data_.validation,
                                   {*options_.batch_size, options_.loss, /*confusion=*/false});
      const double loss = report.validation->loss;
      if (!std::isfinite(loss)) {
        fail_for_divergence(fmt::format("the validation loss became {}", spelled(loss)));
      }
      if (options_.patience > 0 && loss < progress_.best_loss) keep_as_best(report);
    }
    check_weights();
    ++progress_.epochs;
    progress_.batches = 0;
    progress_.tally = {};
    if (board_) {
      board_->add_epoch(report);
      const bool has_pairs = data_.all.targets() != Targets::none;
      const Loader pictured(
          has_pairs ? data_.validation.value_or(data_.training) : data_.training,
          {.batch_size =
               has_pairs ? std::min(*options_.batch_size, kBatchSizeOfPairs) : kPicturedImages,
           .layout = model_.layout(),
           .mean = model_.card.mean,
           .deviation = model_.card.deviation});
      board_->add_pictures(report.epoch, model_, pictured.batch(0));
    }
    save();
    history_.push_back(report);
    if (options_.on_epoch) options_.on_epoch(report);
  }

  void keep_as_best(const EpochReport& report) {
    progress_.best_epoch = report.epoch;
    progress_.best_loss = report.validation->loss;
    for (const auto& [name, tensor] : model_.state_dict().tensors) {
      Tensor& copy = progress_.best.tensors[name];
      if (!copy.defined()) copy = Tensor::empty(tensor.shape(), tensor.dtype());
      copy.copy_from(tensor);
    }
  }

  bool is_out_of_patience() const {
    return options_.patience > 0 && progress_.epochs - progress_.best_epoch >= options_.patience;
  }

  /// The last step may have ruined the weights without a loss having shown it yet. So they must be
  /// finite, and so must what they make of that step's batch.
  void check_weights() {
    for (const Variable& variable : model_.variables()) {
      if (!is_finite(variable)) fail_for_divergence(variable.name + " stopped being finite");
    }
    if (batch_.images.defined() && !is_finite({.value = model_.forward(batch_.images)})) {
      fail_for_divergence("the output stopped being finite");
    }
  }

  void save() {
    last_save_ = Clock::now();
    // A finished model gives way only to one that has had a whole epoch.
    if (!folder_ || (folder_->holds_earlier_model() && progress_.epochs == 0)) return;
    if (progress_.batches > 0) check_weights();
    NamedTensors checkpoint = model_.state_dict();
    if (progress_.best_epoch > 0) checkpoint.tensors = progress_.best.tensors;
    folder_->save(pack_state(settings_, progress_, model_, optimizer_), checkpoint);
    saved_ = position();
  }

  std::string position() const {
    if (progress_.batches == 0) return fmt::format("epoch {}", progress_.epochs);
    return fmt::format("batch {} of epoch {}", progress_.batches, progress_.epochs + 1);
  }

  static std::string_view spelled(double loss) { return std::isnan(loss) ? "NaN" : "infinite"; }

  [[noreturn]] void fail_for_divergence(std::string_view what) const {
    std::string kept;
    if (folder_) {
      kept = saved_.empty()
                 ? " Nothing was saved."
                 : fmt::format(" {} is as it was after {}.", folder_->model().string(), saved_);
    }
    const double rate = *options_.optimizer.learning_rate;
    const double body = *options_.body_learning_rate;
    fail("{} at {}: try a learning rate below {}{}.{}", what, position(), rate,
         body == rate ? "" : fmt::format(", and one below {:g} for the body", body), kept);
  }

  TrainResult result(TrainResult::End end) {
    TrainResult result{end, progress_.epochs, std::move(history_)};
    result.saved = !saved_.empty();
    if (progress_.best_epoch > 0) result.best_epoch = progress_.best_epoch;
    return result;
  }

  Model& model_;
  std::optional<RunFolder> folder_;
  /// The state that the run goes on from, until it is unpacked.
  std::optional<NamedTensors> resumed_;
  Adaptation adaptation_;
  const TrainOptions& options_ = adaptation_.options;
  Objective& objective_ = *adaptation_.objective;
  OutputFor preferred_output_;
  RunData data_;
  Loader loader_;
  Optimizer optimizer_;
  std::vector<Variable> variables_;
  Progress progress_;
  std::vector<EpochReport> history_;
  Batch batch_;
  Tensor gradient_;

  /// These are for a run with a folder.
  Settings settings_;
  std::optional<Board> board_;
  /// The position at the last save.
  std::string saved_;
  Clock::time_point last_save_ = Clock::now();
};

}  // namespace
}  // namespace training

TrainResult train(Model& model, const Dataset& data, const TrainOptions& options) {
  return training::Run(model, data, options).run();
}

}  // namespace transom
