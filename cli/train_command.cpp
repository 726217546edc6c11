#include "train_command.hpp"

#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <utility>

#include "output.hpp"
#include "runtime/fail.hpp"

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
  options.on_step = [&](const StepReport& step) {
    bar.show(step, options.epochs);
    return stop_signal == 0;
  };
  options.on_epoch = [&](const EpochReport& report) {
    bar.clear();
    print_result(
        "epoch {}/{}: {}{} ({:.2f} s)\n", report.epoch, options.epochs, in_words(report.training),
        report.validation ? "; validation " + in_words(*report.validation) : "", report.seconds);
  };
  const StopRequests requests;
  return train(model, data, options);
}

/// The test split is opened only now, when nothing is left for it to steer. Training has succeeded
/// without it, so a fault in it is only mentioned.
void report_test(Model& model, const Network& network, const TrainCommandOptions& options) {
  Evaluation result;
  try {
    const Dataset test = open_for(network, model.card, options.data, "test");
    if (test.split() != "test") return;
    result = evaluate(model, test,
                      {options.training.batch_size, options.training.loss, /*confusion=*/false});
  } catch (const Error& error) {
    print_message("not tested: {}\n", error.what());
    return;
  }
  print_result("test: {}\n", in_words(result));
}

}  // namespace

void train_command(const TrainCommandOptions& options) {
  std::variant<Call, Network> what = read_call_or_network(options.subject.what);
  const auto* given = std::get_if<Network>(&what);
  const Network network =
      configured(given != nullptr ? *given : Network::parse(options.subject.what), options.subject);
  for (const std::string& note : network.notes()) print_message(note + "\n");
  Model model(network);
  model.card = amended(model.card, options.data);

  TrainOptions training = options.training;
  training.seed = options.subject.seed;
  training.augmentation = Augmentation::parse(options.augment);
  training.out = options.out;
  if (options.resume) training.existing = ExistingRun::resume;
  if (options.overwrite) training.existing = ExistingRun::overwrite;
  const TrainResult result = [&] {
    const Dataset data = open_for(network, model.card, options.data, "train");
    if (data.split() == "test") fail("{} is a test split: name the folder", options.data.argument);
    describe(data);
    return train_with_reports(model, data, training);
  }();

  const std::string saved = (training.out / "model.safetensors").string();
  if (result.end == TrainResult::End::interrupted) {
    print_message("stopped and saved {}; add --resume to continue\n", saved);
    // Dying of the signal lets a shell script stop too.
    std::signal(stop_signal, SIG_DFL);
    std::raise(stop_signal);
  }
  if (result.best_epoch) {
    print_result("{}kept epoch {}, which had the lowest validation loss\n",
                 result.end == TrainResult::End::stopped_early ? "stopped early; " : "",
                 *result.best_epoch);
  }
  report_test(model, network, options);
  print_message("saved {}; view the run with: tensorboard --logdir {}\n", saved,
                (training.out / "logs").string());
}

}  // namespace transom::cli
