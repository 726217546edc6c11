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
  return fmt::format(
      "loss {:.4f}{}", metrics.loss,
      metrics.accuracy ? fmt::format(", accuracy {:.2f}%", 100 * *metrics.accuracy) : "");
}

/// One line on standard error, if that is a terminal.
class ProgressBar {
 public:
  ~ProgressBar() { clear(); }

  void show(const StepReport& step, int64_t epochs) {
    const Clock::time_point now = Clock::now();
    if (!is_terminal_) return;
    if (first_batch_ == 0) {
      first_batch_ = step.batch;
      start_ = drawn_ = now;
    }
    if (now - drawn_ < kPause) return;
    drawn_ = now;
    const double seconds = std::chrono::duration<double>(now - start_).count();
    const int64_t filled = kWidth * step.batch / step.batches;
    print_message("\repoch {}/{} [{:=<{}}{: <{}}] {}, {:.0f} s left\x1B[K", step.epoch, epochs, "",
                  filled, "", kWidth - filled, in_words(step.training),
                  seconds * (step.batches - step.batch) / (step.batch - first_batch_));
  }

  void clear() {
    if (std::exchange(first_batch_, 0) > 0) print_message("\r\x1B[K");
  }

 private:
  static constexpr auto kPause = std::chrono::milliseconds(100);
  // With its text, the line fits into 80 columns.
  static constexpr int64_t kWidth = 20;

  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  int64_t first_batch_ = 0;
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
    result = evaluate(model, readable_part(test, {}, print_note),
                      {training.batch_size, training.loss, /*confusion=*/false});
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
  rules.card = model.card = amended(model.card, options.input.options.pictures);
  training.seed = options.subject.seed;
  training.augmentation = options.input.options.augmentation;
  training.on_note = print_note;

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
