#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <cfloat>
#include <sstream>

#include "commands.hpp"
#include "flag_values.hpp"
#include "host.hpp"
#include "output.hpp"
#include "output_file.hpp"
#include "transom/runtime.hpp"

namespace transom::cli {
namespace {

constexpr int kBadInput = 1;
constexpr int kBadUsage = 2;

/// A decimal number in a range. CLI11's own reading takes 010 for eight and -1 for 2^64 - 1.
template <class T, class Target>
CLI::Option* add_number(CLI::App& command, const std::string& name, Target& target, T least, T most,
                        const std::string& help) {
  const auto read = [=, &target](const std::string& text) {
    const std::optional<T> number = parse_number<T>(text);
    if (!(number >= least && number <= most)) {
      const bool is_open = most >= static_cast<T>(INT32_MAX) && !(number > most);
      throw CLI::ValidationError(fmt::format(
          "{} must be a {}number {}, but is '{}'", name, std::is_integral_v<T> ? "whole " : "",
          is_open ? fmt::format("of {} or more", least) : fmt::format("from {} to {}", least, most),
          text));
    }
    target = *number;  // NOLINT(bugprone-optional-value-conversion): not every target is optional.
  };
  return command.add_option_function<std::string>(name, read, help)->type_name("N");
}

/// An empty value is refused, since it is usually a shell variable that was never set.
std::string unless_empty(const std::string& text) {
  return text.empty() ? "the value is empty" : "";
}

CLI::Option* add_text(CLI::App& command, const std::string& name, std::string& target,
                      const std::string& type, const std::string& help) {
  return command.add_option(name, target, help)->type_name(type)->check(unless_empty);
}

/// Text that `read` makes something of. What it throws is bad input, not bad usage.
CLI::Option* add_parsed(CLI::App& command, const std::string& name, const std::string& type,
                        const std::string& help,
                        const std::function<void(const std::string&)>& read) {
  return command.add_option_function<std::string>(name, read, help)
      ->type_name(type)
      ->check(unless_empty);
}

/// One of a few words, in any letter case, each of which stands for a value.
template <class T, class Target>
CLI::Option* add_choice(CLI::App& command, const std::string& name, Target& target,
                        const std::map<std::string, T>& choices, const std::string& help) {
  const auto read = [=, &target](const std::string& text) {
    const auto found = choices.find(lower_case(text));
    if (found == choices.end()) {
      throw CLI::ValidationError(fmt::format("{} cannot be '{}': {}", name, text, help));
    }
    target = found->second;
  };
  return command.add_option_function<std::string>(name, read, help)->type_name("NAME");
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", fmt::format("transom {}", version()));
    app_.require_subcommand(0, 1);
    app_.footer(
        "Examples:\n"
        "  transom run \"MaxPool2d(3, ceil_mode=True)\" 1x1x5x5\n"
        "  transom explain \"tf.nn.max_pool(x, 2, 3, 'SAME')\" 1x4x7x2 --at 0,2\n"
        "  transom port \"Conv2D(32, 3, strides=2, padding='same')\" 1x28x28x1 --to torch");
    add_run();
    add_bench();
    add_explain();
    add_port();
    add_train();
    add_eval();
    add_export();
    add_quantize();
    CLI::App& info = add_command("info", "Print the version, instruction set and thread count",
                                 [this] { info_command(options_.json); });
    info.add_flag("--json", options_.json, "Print JSON");
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ExtrasError&) {
      print_message("{}\nRun with --help for more information.\n", complaint_about_extras());
      return kBadUsage;
    } catch (const CLI::ParseError& error) {
      std::ostringstream help;
      const int status = app_.exit(error, help);
      print_result(help.str());
      if (status != 0 && options_.input.text.empty() &&
          app_.get_subcommand("train")->count("--freeze") > 0)
        print_message("--freeze takes the word after it for a layer's name: put it after DATA\n");
      return status == 0 ? 0 : kBadUsage;
    }
    if (!action_) {
      print_message(app_.help());
      return kBadUsage;
    }
    if (threads_ > 0) set_num_threads(threads_);
    std::set<std::string> flags;
    for (const CLI::Option* option : app_.get_subcommands().front()->get_options()) {
      flags.insert(option->get_lnames().begin(), option->get_lnames().end());
    }
    set_flags(std::move(flags));
    options_.input.options.seed = options_.subject.seed;
    options_.input.options.on_note = print_note;
    action_();
    return 0;
  }

 private:
  std::string complaint_about_extras() const {
    const std::vector<std::string> extras = app_.remaining(/*recurse=*/true);
    const std::string first = extras.empty() ? "" : extras.front();
    if (app_.get_subcommands().empty()) {
      std::vector<std::string> names;
      for (const CLI::App* command : app_.get_subcommands({})) names.push_back(command->get_name());
      return fmt::format("'{}' is no command: start with one of {}", first, fmt::join(names, ", "));
    }
    const std::string& command = app_.get_subcommands().front()->get_name();
    if (first.starts_with('-')) return fmt::format("{} has no option {}", command, first);
    return fmt::format(
        "'{}' is more than {} takes: put quotes around a call or numbers with spaces",
        fmt::join(extras, " "), command);
  }

  CLI::App& add_command(const std::string& name, const std::string& help,
                        const std::function<void()>& action) {
    CLI::App& command = *app_.add_subcommand(name, help);
    command.callback([this, action] { action_ = action; });
    constexpr int kMaxThreads = 256;  // The most that `set_num_threads` takes.
    add_number(command, "--threads", threads_, 1, kMaxThreads, "Use at most this many threads");
    return command;
  }

  void add_operands(CLI::App& command) {
    add_text(command, "WHAT", options_.subject.what, "",
             "A call such as \"F.conv2d(x, w, stride=2)\", a .py or .net file, a checkpoint or an "
             ".onnx file")
        ->required();
    add_text(command, "INPUT", options_.input.text, "",
             "A file, a folder, a data set, typed numbers, or a shape such as 1x4x7x2")
        ->required();
    add_text(command, "--weights", options_.subject.weights, "W",
             "A file, typed numbers or a shape; for a network, its state dict");
  }

  void add_subject(CLI::App& command) {
    SubjectOptions& subject = options_.subject;
    add_operands(command);
    add_text(command, "--bias", subject.bias, "B", "A file, typed numbers or a length");
    add_text(command, "--indices", subject.indices, "I", "The positions that max_unpool2d takes");
    command.add_flag("--exact", subject.exact, "Direct sums only: no Winograd");
    add_number<uint64_t>(command, "--seed", subject.seed, 0, UINT64_MAX,
                         "For random weights, dropout, shuffling and augmentation [0]");
  }

  void add_device(CLI::App& command) {
    add_text(command, "--device", options_.subject.device, "NAME", "cpu, cuda or cuda:N [cpu]");
  }

  /// These are for every command that reads pictures.
  void add_picture_flags(CLI::App& command) {
    PictureOptions& pictures = options_.input.options.pictures;
    command.add_flag("--download", options_.input.download,
                     "Fetch mnist, fashion-mnist, cifar10 or cifar100");
    add_parsed(command, "--resize", "SIZE", "Such as 32 or 48x64 (height x width)",
               [&pictures](const std::string& text) { pictures.resize = parse_image_size(text); });
    add_parsed(command, "--mean", "M", "Subtract from pixels in 0..1; one, or one a channel",
               [&pictures](const std::string& text) {
                 pictures.mean = parse_per_channel("--mean", text);
               });
    add_parsed(command, "--std", "S", "Then divide by this", [&pictures](const std::string& text) {
      pictures.deviation = parse_per_channel("--std", text);
    });
  }

  void add_split_and_preprocess(CLI::App& command) {
    add_text(command, "--split", options_.input.options.split, "NAME",
             "The part of a data set [test]");
    add_preprocess(command);
  }

  void add_preprocess(CLI::App& command) {
    add_choice<bool>(command, "--preprocess", options_.input.options.pictures.imagenet,
                     {{"imagenet", true}},
                     "imagenet: crop, resize and normalise pictures for such a model");
  }

  void add_augment(CLI::App& command) {
    add_parsed(command, "--augment", "LIST", "Such as flip,crop=4,rotate=15",
               [this](const std::string& text) {
                 options_.input.options.augmentation = Augmentation::parse(text);
               });
  }

  /// All that says what INPUT stands for. `run` takes every batch, and the others the first.
  void add_input_flags(CLI::App& command) {
    InputOptions& input = options_.input.options;
    command
        .add_option("--input", options_.subject.further_inputs,
                    "For each further input of a network")
        ->type_name("NAME=INPUT")
        ->allow_extra_args(false);
    add_number<int64_t>(command, "--batch-size", input.batch_size, 1, INT64_MAX,
                        fmt::format("Images at a time [{} for a data set, else all]",
                                    command.get_name() == "run" ? 64 : 1));
    add_number<int64_t>(command, "--batches", input.batches, 1, INT64_MAX, "Stop after this many");
    command.add_flag("--shuffle", input.shuffle, "Take the images in a seeded random order");
    command.add_flag("--skip-bad-files", input.skip_bad_files,
                     "Name the pictures that cannot be read, and go on");
    add_picture_flags(command);
    add_split_and_preprocess(command);
    add_augment(command);
  }

  void add_run() {
    CLI::App& command = add_command("run", "Run a call or a network on an input",
                                    [this] { run_command(options_, run_); });
    add_subject(command);
    add_input_flags(command);
    add_device(command);
    command.add_option("MORE", run_.more_inputs, "Further pictures, or folders of them")
        ->type_name("")
        ->check(unless_empty);
    add_text(command, "-o,--output", run_.output, "FILE|DIR/",
             "Write .npy, .png, .jpg, .txt, .csv or .tsv; into DIR/, a picture for each one");
    add_choice<std::string>(command, "--format", run_.ending,
                            {{"png", ".png"}, {"jpg", ".jpg"}, {"jpeg", ".jpg"}},
                            "png or jpg, for the pictures in DIR/ [png]");
    add_choice<ResultKind>(
        command, "--as", run_.kind,
        {{"picture", ResultKind::picture},
         {"labels", ResultKind::labels},
         {"overlay", ResultKind::overlay},
         {"maps", ResultKind::maps}},
        "picture, labels, overlay or maps: what a network's image is written as");
    add_choice<ResultRange>(command, "--range", run_.range,
                            {{"0..1", ResultRange::unit},
                             {"0..255", ResultRange::bytes},
                             {"-1..1", ResultRange::signed_unit},
                             {"input", ResultRange::input}},
                            "0..1, 0..255, -1..1 or input: black to white in a network's picture");
    add_number<int64_t>(command, "--tile", run_.tile, 1, INT32_MAX,
                        "Keep a picture's resolution, and run it in tiles of this side");
    add_text(command, "--predictions", run_.predictions, "FILE",
             "Write each picture's likeliest classes as .csv or .json");
    add_number<int64_t>(command, "--top", run_.top, 1, INT32_MAX,
                        "Classes for each picture [5; 1 when several are printed]");
    add_text(command, "--save-indices", run_.save_indices, "FILE",
             "Write the positions that a max pooling returns");
    add_text(command, "--logdir", run_.logdir, "DIR", "Log input and output for TensorBoard");
    add_text(command, "--labels", options_.labels, "FILE",
             "Class names, one a line: print the likeliest classes");
    add_text(command, "--preview", run_.preview, "FILE", "Write a PNG of the first batch of input");
  }

  void add_bench() {
    CLI::App& command = add_command("bench", "Time a call or a network, with its plan made first",
                                    [this] { bench_command(options_, seconds_); });
    add_subject(command);
    add_input_flags(command);
    add_device(command);
    add_number<double>(command, "--seconds", seconds_, 0, 3600, "How long to repeat it [0.5]");
    command.add_flag("--json", options_.json, "Print JSON");
  }

  void add_explain() {
    CLI::App& command = add_command("explain", "Show what a call or a network does to an input",
                                    [this] { explain_command(options_, explain_); });
    add_subject(command);
    command.get_option("INPUT")->required(false);
    add_input_flags(command);
    add_text(command, "--labels", options_.labels, "FILE",
             "Class names, one a line: name the prediction");
    command
        .add_option_function<std::string>(
            "--at", [this](const std::string& text) { explain_.at = read_cell(text); },
            "Mark one output's window and show its arithmetic; counts from 0. A signal "
            "has COL alone, and a volume PLANE,ROW,COL")
        ->type_name("ROW,COL[,CHANNEL]");
    command.add_flag("--time", explain_.timed, "Run a network, and add each layer's time");
    add_text(command, "--html", explain_.html, "FILE", "Also write an interactive page");
    command.add_flag("--json", options_.json, "Print the figures as JSON");
    command
        .add_option("--graph", explain_.graph_stage,
                    "Print a network's graph after a stage, such as lower, fuse or plan-memory")
        ->type_name("STAGE")
        ->excludes("--at", "--time", "--html", "--json", "--input", "--labels");
  }

  void add_port() {
    CLI::App& command = add_command("port", "Write a call or a model for another framework",
                                    [this] { port_command(options_, port_); });
    add_operands(command);
    command.get_option("INPUT")->required(false);
    add_choice<PortTarget>(command, "--to", port_.target,
                           {{"torch", PortTarget::torch},
                            {"keras", PortTarget::keras},
                            {"tf", PortTarget::tf},
                            {"onnx", PortTarget::onnx}},
                           "torch or keras; for a call also tf or onnx")
        ->required();
    add_text(command, "-o,--output", port_.folder, "DIR", "Write model.py and weights.npz here");
    command.add_flag("--overwrite", port_.overwrite, "Replace those two files if they exist")
        ->needs("--output");
  }

  /// What `train` and `eval` share, from their second operand on.
  template <class Size>
  void add_data(CLI::App& command, Size& batch_size, std::optional<Loss>& loss) {
    SubjectOptions& subject = options_.subject;
    add_text(command, "DATA", options_.input.text, "",
             "A data set, a folder with a sub-folder a class, or one of pairs")
        ->required();
    add_text(command, "--weights", subject.weights, "FILE", "A state dict for a .py or .net file");
    add_number<int64_t>(command, "--batch-size", batch_size, 1, INT64_MAX,
                        command.get_name() == "train"
                            ? "Images at a time [64; 32 in fine-tuning; 8 pairs]"
                            : "Images at a time [64]");
    add_text(command, "--labels", options_.labels, "FILE", "The outputs' class names, one a line");
    add_choice<Loss>(command, "--loss", loss,
                     {{"cross-entropy", Loss::cross_entropy}, {"mse", Loss::mean_squared_error}},
                     "cross-entropy or mse [mse for an autoencoder]");
    add_picture_flags(command);
    command.add_flag("--exact", subject.exact, "Direct sums only: no Winograd");
  }

  static void add_optimizer(CLI::App& command, OptimizerOptions& optimizer,
                            RateSchedule& schedule) {
    using Kind = RateSchedule::Kind;
    add_choice<OptimizerKind>(command, "--optimizer", optimizer.kind,
                              {{"sgd", OptimizerKind::sgd},
                               {"adam", OptimizerKind::adam},
                               {"adamw", OptimizerKind::adamw}},
                              "sgd, adam or adamw [adam]");
    add_number<double>(command, "--lr,--learning-rate", optimizer.learning_rate, 0, FLT_MAX,
                       "The learning rate [0.001; 0.003 in fine-tuning; 0.01 for sgd]");
    add_number<double>(command, "--momentum", optimizer.momentum, 0, 1,
                       "Of sgd; Adam's beta1 [0.9]");
    add_number<double>(command, "--weight-decay", optimizer.weight_decay, 0, FLT_MAX,
                       "As in PyTorch [0; 0.01 for adamw]");
    add_number<double>(command, "--l1", optimizer.l1, 0, FLT_MAX,
                       "Add this times sum(|w|) to the loss");
    add_number<double>(command, "--l2", optimizer.l2, 0, FLT_MAX,
                       "Add this times sum(w^2) to the loss");
    add_choice<Kind>(command, "--schedule", schedule.kind,
                     {{"constant", Kind::constant},
                      {"step", Kind::step},
                      {"cosine", Kind::cosine},
                      {"restarts", Kind::restarts}},
                     "constant, step, cosine or restarts [constant; restarts in fine-tuning]");
    // Options are taken in the order in which they are added, so the kind is known by then.
    const auto needs_steps = [&schedule](const std::string&) {
      if (schedule.kind != Kind::step) throw CLI::ValidationError("needs --schedule step");
    };
    add_number<int64_t>(command, "--step-size", schedule.period, 1, INT64_MAX,
                        "Epochs between the steps of --schedule step [10]")
        ->each(needs_steps);
    add_number<double>(command, "--gamma", schedule.gamma, 0, 1,
                       "What each such step multiplies the rate by [0.1]")
        ->each(needs_steps);
  }

  void add_train() {
    CLI::App& command = add_command("train", "Train a network on a data set",
                                    [this] { train_command(options_, training_); });
    TrainOptions& training = training_;
    add_text(command, "NET", options_.subject.what, "",
             "A .py or .net file, or a checkpoint or an .onnx file to start from")
        ->required();
    add_parsed(command, "--out", "DIR", "For model.safetensors and logs/",
               [this](const std::string& text) { training_.out = text; })
        ->required();
    add_number<int64_t>(command, "--epochs", training.epochs, 1, INT32_MAX, "In all [5]");
    CLI::Option* resume = command.add_flag_callback(
        "--resume", [this] { training_.existing = ExistingRun::resume; },
        "Continue the run in DIR");
    command
        .add_flag_callback(
            "--overwrite", [this] { training_.existing = ExistingRun::overwrite; },
            "Replace the run in DIR")
        ->excludes(resume);
    add_number<uint64_t>(command, "--seed", options_.subject.seed, 0, UINT64_MAX,
                         "For the first weights, dropout, shuffling and augmentation [0]");
    add_data(command, training.batch_size, training.loss);
    add_optimizer(command, training.optimizer, training.schedule);
    add_preprocess(command);
    add_number<double>(command, "--body-lr", training.body_learning_rate, 0, FLT_MAX,
                       "For all but the last layer [as --lr; lower in fine-tuning]");
    command
        .add_option("--freeze", training.freeze,
                    "Layers to hold as they are, such as conv1,layer1 [body: all but the last]")
        ->type_name("NAMES")
        ->expected(0, 1)
        ->default_str("body")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->take_all();
    add_augment(command);
    add_number<double>(command, "--validation", training.validation, 0, 1,
                       "The share of the training images to hold out, in place of a val split");
    add_number<int64_t>(
        command, "--patience", training.patience, 1, INT64_MAX,
        "Stop after this many epochs without a lower validation loss; keep the best");
    add_number<int64_t>(command, "--limit", training.limit, 1, INT64_MAX,
                        "Use only this many of the training images");
  }

  void add_eval() {
    CLI::App& command = add_command("eval", "Print a model's accuracy and confusion matrix",
                                    [this] { eval_command(options_, evaluation_); });
    add_text(command, "MODEL", options_.subject.what, "",
             "A checkpoint, an .onnx file, or a .py or .net file with --weights")
        ->required();
    add_data(command, evaluation_.batch_size, evaluation_.loss);
    add_split_and_preprocess(command);
    command.add_flag("--json", options_.json, "Print JSON");
  }

  void add_export() {
    CLI::App& command = add_command("export", "Write a trained network as ONNX",
                                    [this] { export_command(options_, exported_); });
    add_text(command, "MODEL", options_.subject.what, "",
             "A checkpoint, or a .py or .net file with --weights")
        ->required();
    add_text(command, "-o,--output", exported_, "FILE", "Such as model.onnx")->required();
    add_text(command, "--weights", options_.subject.weights, "FILE",
             "A state dict for a .py or .net file");
    add_text(command, "--shape", options_.input.text, "SHAPE",
             "Of the input, such as 1x3x32x32 [as in training]");
  }

  void add_quantize() {
    CLI::App& command = add_command("quantize", "Write a trained network as ONNX in 8 bits",
                                    [this] { quantize_command(options_, exported_, samples_); });
    add_text(command, "MODEL", options_.subject.what, "",
             "A checkpoint, an .onnx file, or a .py or .net file with --weights")
        ->required();
    add_text(command, "DATA", options_.input.text, "",
             "Typical inputs: a data set, a folder of pictures, or a batch in a .npy file")
        ->required();
    add_text(command, "-o,--output", exported_, "FILE", "Such as model.int8.onnx")->required();
    add_text(command, "--weights", options_.subject.weights, "FILE",
             "A state dict for a .py or .net file");
    add_number<int64_t>(command, "--samples", samples_, 1, INT32_MAX,
                        "Calibrate on this many pictures [128]");
    add_text(command, "--split", options_.input.options.split, "NAME",
             "The part of a data set [train]");
    add_picture_flags(command);
    add_preprocess(command);
  }

  static Shape read_cell(const std::string& text) {
    const std::vector<int64_t> numbers = parse_list<int64_t>(text);
    if (numbers.empty() || numbers.size() > kMaxSpatialAxes + 1) {
      throw CLI::ValidationError("--at must be ROW,COL or ROW,COL,CHANNEL for an image, but is '" +
                                 text + "'");
    }
    return Shape(numbers);
  }

  CLI::App app_{"Convolution, transposed convolution and pooling, with each framework's answer.",
                "transom"};
  std::function<void()> action_;
  CommandOptions options_;
  RunOptions run_;
  ExplainCommandOptions explain_;
  TrainOptions training_;
  EvaluateOptions evaluation_;
  int threads_ = 0;
  double seconds_ = 0.5;
  PortOptions port_;
  std::string exported_;
  int64_t samples_ = 128;
};

}  // namespace

int run_command_line(int argc, char** argv) {
  make_writes_report_failure();
  output_guard();
  try {
    return CommandLine().run(argc, argv);
  } catch (const UsageError& error) {
    print_message("{}\n", error.what());
    return kBadUsage;
  } catch (const std::bad_alloc&) {
    print_message("transom: {}\n", out_of_memory_message());
  } catch (const std::exception& error) {
    print_note(fmt::format("transom: {}", error.what()));
  }
  return kBadInput;
}

}  // namespace transom::cli
