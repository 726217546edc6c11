#pragma once

#include <optional>
#include <string>
#include <vector>

#include "datasets.hpp"
#include "subject.hpp"
#include "transom/explain.hpp"
#include "transom/port.hpp"
#include "transom/train.hpp"

// Each command prints its result, and throws `Error` for bad input. In options, an empty string
// means "not given".

namespace transom::cli {

/// What the commands share.
struct CommandOptions {
  SubjectOptions subject;
  InputArgument input;
  bool json = false;
  /// A file of class names.
  std::string labels;
};

/// What an image that a network gives is written as.
enum class ResultKind : uint8_t { picture, labels, overlay, maps };
/// The values of such an image that are black and white.
enum class ResultRange : uint8_t { unit, bytes, signed_unit, input };

struct RunOptions {
  /// Those after the first.
  std::vector<std::string> more_inputs;
  std::string output;
  /// Of the files in a folder of results, with its dot.
  std::string ending;
  std::optional<ResultKind> kind;
  std::optional<ResultRange> range;
  /// 0 means "not given" for these two.
  int64_t tile = 0;
  int64_t top = 0;
  std::string predictions;
  std::string save_indices;
  std::string preview;
  std::string logdir;
};
void run_command(const CommandOptions& options, const RunOptions& files);

/// Repeats the call for about `seconds`.
void bench_command(const CommandOptions& options, double seconds);

struct ExplainCommandOptions {
  std::optional<Shape> at;
  std::string html;
  /// Also time each layer of a network.
  bool timed = false;
  /// Print a network's graph after this stage of its compilation instead.
  std::string graph_stage;
};
void explain_command(const CommandOptions& options, const ExplainCommandOptions& view);

struct PortOptions {
  PortTarget target = PortTarget::torch;
  /// Without one, the code is printed.
  std::string folder;
  bool overwrite = false;
};
void port_command(const CommandOptions& options, const PortOptions& porting);

/// A signal that asks it to stop ends the process, once the run is saved.
void train_command(const CommandOptions& options, TrainOptions training);
void eval_command(const CommandOptions& options, const EvaluateOptions& evaluation);

/// Without an input, the model must be a checkpoint, which knows its own.
void export_command(const CommandOptions& options, const std::string& file);
/// Calibrates on at most so many pictures.
void quantize_command(const CommandOptions& options, const std::string& file, int64_t samples);
void info_command(bool json);

}  // namespace transom::cli
