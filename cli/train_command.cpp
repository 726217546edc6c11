#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <utility>

#include "commands.hpp"
#include "output.hpp"
#include "output_file.hpp"
#include "transom/classes.hpp"

namespace transom::cli {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<int> stop_signal{0};

/// While it lives, Ctrl-C, `kill` and a closed terminal ask for a stop after the current step.
/// Signals often come in pairs, so a second does no more than the first.
class StopRequests {
 public:
  StopRequests() {
    for (size_t i = 0; i < kSignals.size(); ++i) {
      before_[i] = std::signal(kSignals[i], [](int caught) { stop_signal = caught; });
      // As under nohup.
      if (kSignals[i] == SIGHUP && before_[i] == SIG_IGN) std::signal(SIGHUP, SIG_IGN);
    }
  }
  ~StopRequests() {
    for (size_t i = 0; i < kSignals.size(); ++i) std::signal(kSignals[i], before_[i]);
  }
  StopRequests(const StopRequests&) = delete;
  StopRequests& operator=(const StopRequests&) = delete;

 private:
  static constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP};

  std::array<void (*)(int), kSignals.size()> before_{};
};

std::string in_words(const Metrics& metrics) {
  if (metrics.iou)
    return fmt::format("loss {:.4f}, mean IoU {:.2f}%", metrics.loss, 100 * *metrics.iou);
  if (metrics.psnr) return fmt::format("loss {:.6f}, PSNR {:.2f} dB", metrics.loss, *metrics.psnr);
  return fmt::format(
      "loss {:.4f}{}", metrics.loss,
      metrics.accuracy ? fmt::format(", accuracy {:.2f}%", 100 * *metrics.accuracy) : "");
}

std::string duration_in_words(double seconds) {
  const auto whole = static_cast<int64_t>(std::min(seconds, 1e9));
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {} s", whole / 60, whole % 60);
  return fmt::format("{} h {} min", whole / 3600, whole / 60 % 60);
}

/// One line on standard error that is redrawn in a terminal. A log gets a line now and then.
class ProgressBar {
 public:
  ~ProgressBar() { clear(); }

  void show(const StepReport& step, int64_t epochs) {
    const Clock::time_point now = Clock::now();
    if (steps_++ == 0) start_ = drawn_ = now;
    if (now - drawn_ < (is_terminal_ ? kPause : kPauseInLogs)) return;
    drawn_ = now;
    // Of the whole run. The time so far includes validating and saving.
    const double steps_left =
        static_cast<double>(epochs - step.epoch + 1) * step.batches - step.batch;
    const std::string left = duration_in_words(std::chrono::duration<double>(now - start_).count() *
                                               steps_left / (steps_ - 1));
    if (!is_terminal_) {
      print_message("epoch {}/{}, batch {}/{}: {}, {} left\n", step.epoch, epochs, step.batch,
                    step.batches, in_words(step.training), left);
      return;
    }
    const int64_t filled = kWidth * step.batch / step.batches;
    print_message("\repoch {}/{} [{:=<{}}{: <{}}] {}, {} left\x1B[K", step.epoch, epochs, "",
                  filled, "", kWidth - filled, in_words(step.training), left);
    is_shown_ = true;
  }

  void clear() {
    if (std::exchange(is_shown_, false)) print_message("\r\x1B[K");
  }

 private:
  static constexpr std::chrono::milliseconds kPause{100};
  static constexpr std::chrono::milliseconds kPauseInLogs{10'000};
  // With its text, the line fits into 80 columns.
  static constexpr int64_t kWidth = 14;

  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  bool is_shown_ = false;
  int64_t steps_ = 0;
  Clock::time_point start_;
  Clock::time_point drawn_;
};

TrainResult train_with_reports(Model& model, const Dataset& data, TrainOptions options) {
  ProgressBar bar;
  // Until the first step there is nothing to save, and checking the files may take long.
  std::optional<StopRequests> requests;
  options.on_step = [&](const StepReport& step) {
    if (!requests) requests.emplace();
    bar.show(step, options.epochs);
    return stop_signal == 0;
  };
  options.on_epoch = [&](const EpochReport& report) {
    bar.clear();
    print_result(
        "epoch {}/{}: {}{} ({:.2f} s)\n", report.epoch, options.epochs, in_words(report.training),
        report.validation ? "; validation " + in_words(*report.validation) : "", report.seconds);
  };
  return train(model, data, options);
}

/// DATA's splits, as the model takes them.
class Splits {
 public:
  Splits(const InputArgument& data, InputRules rules) : data_(data), rules_(std::move(rules)) {}

  Dataset open_training() {
    Dataset images = open("train", print_note);
    if (images.split() == "test") fail("{} is a test split: name the folder", data_.text);
    present_ = images.splits();
    if (images.targets() == Targets::none) rules_.pairs.reset();
    if (rules_.pairs) rules_.pairs->class_names = images.class_names();
    rules_.card.image_size = images.image_size();
    rules_.card.channels = images.channels();
    return images;
  }

  /// The test split of a published set may not have been fetched yet.
  bool has(const std::string& split) const {
    return std::find(present_.begin(), present_.end(), split) != present_.end() ||
           (split == "test" && data_.is_published());
  }

  Dataset open(const std::string& split, const NoteHandler& on_note) const {
    return open_dataset(data_.located(split), split, rules_, {}, on_note);
  }

 private:
  const InputArgument& data_;
  InputRules rules_;
  std::vector<std::string> present_;
};

/// The test split is opened only now, when nothing is left for it to steer. Training has succeeded
/// without it, so a fault in it is only mentioned.
void report_test(Model& model, const Splits& splits, const TrainOptions& training) {
  Evaluation result;
  try {
    const Dataset test = splits.open("test", {});
    print_notes(test.notes());
    const int64_t usual =
        test.targets() == Targets::none ? EvaluateOptions().batch_size : kBatchSizeOfPairs;
    result = evaluate(model, readable_part(test, {}, print_note),
                      {training.batch_size.value_or(usual), training.loss,
                       /*confusion=*/false});
  } catch (const Error& error) {
    print_note(fmt::format("not tested: {}", error.what()));
    return;
  }
  if (!result.note.empty()) print_note(result.note);
  print_result("test: {}\n", in_words(result));
}

}  // namespace

void train_command(const CommandOptions& options, TrainOptions training) {
  std::variant<Call, Network> what = read_call_or_network(options.subject.what);
  const auto* given = std::get_if<Network>(&what);
  const Network network =
      configured(given != nullptr ? *given : Network::parse(options.subject.what), options.subject);
  print_notes(network.notes());
  Model model(network);
  InputRules rules = input_rules(network);
  if (!options.labels.empty()) model.card.class_names = read_class_names(options.labels);
  rules.card = model.card = amended(model.card, options.input.options.pictures);
  training.seed = options.subject.seed;
  training.augmentation = options.input.options.augmentation;
  training.on_note = print_note;
  rules.pairs = pairs_for_training(network, training);

  const std::string saved = (training.out / "model.safetensors").string();
  Splits splits(options.input, rules);
  const TrainResult result = [&] {
    const Dataset data = splits.open_training();
    TrainOptions with_validation = training;
    if (splits.has("val")) with_validation.validation_data = splits.open("val", print_note);
    // Resuming is the one case in which a run is meant to go on in the files that it reads.
    if (training.existing != ExistingRun::resume) {
      output_guard().check_unread(saved);
      output_guard().check_unread(training.out / "state.safetensors");
    }
    return train_with_reports(model, data, with_validation);
  }();

  if (result.end == TrainResult::End::interrupted) {
    print_message(
        result.saved
            ? fmt::format("stopped and saved {}; add --resume to continue\n", saved)
            : fmt::format("stopped in the first epoch; {} is still the earlier run's\n", saved));
    // Dying of the signal lets a shell script stop too.
    std::signal(stop_signal, SIG_DFL);
    std::raise(stop_signal);
  }
  if (result.best_epoch) {
    print_result("{}kept epoch {}, which had the lowest validation loss\n",
                 result.end == TrainResult::End::stopped_early ? "stopped early; " : "",
                 *result.best_epoch);
  }
  if (splits.has("test")) report_test(model, splits, training);
  print_message("saved {}; view the run with: tensorboard --logdir {}\n", saved,
                (training.out / "logs").string());
}

}  // namespace transom::cli
