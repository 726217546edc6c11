#include <deque>
#include <filesystem>
#include <optional>

#include "commands.hpp"
#include "output.hpp"
#include "output_file.hpp"
#include "transom/classes.hpp"
#include "transom/summary_writer.hpp"
#include "transom/tensor_text.hpp"

namespace transom::cli {
namespace {

// As many as ImageNet's usual measure counts.
constexpr int64_t kShownClasses = 5;

/// Where the batches and their results go.
class Report {
 public:
  Report(const RunOptions& options, const Subject& subject, const InputBatches& batches,
         std::vector<std::string> class_names)
      : logdir_(options.logdir),
        layout_(subject.layout()),
        subject_(subject),
        batches_(batches),
        in_parts_(batches.are_parts()),
        class_names_(std::move(class_names)),
        ports_(subject.output_ports()) {
    const int64_t count = batches.count();
    if (!options.output.empty())
      values_.emplace(options.output, layout_, count, subject.is_network());
    if (!options.save_indices.empty())
      indices_.emplace(options.save_indices, layout_, count, /*clips=*/false);
    if (!options.preview.empty()) preview_.emplace(options.preview, layout_, 1, /*clips=*/false);
    for (size_t i = 1; i < ports_.size() && values_; ++i) {
      std::filesystem::path path = options.output;
      path.replace_extension(fmt::format(".{}{}", i + 1, path.extension().string()));
      further_.emplace_back().emplace(path, layout_, count, /*clips=*/true);
    }
  }

  /// A run that fails leaves no log of its first batches.
  ~Report() {
    std::error_code ignored;
    if (writer_) std::filesystem::remove(writer_->path(), ignored);
  }
  Report(const Report&) = delete;
  Report& operator=(const Report&) = delete;

  /// Steps count from 1.
  void add(int64_t step, const Tensor& input, const ValuesAndIndices& result) {
    if (indices_ && !result.indices.defined()) {
      fail(
          "--save-indices needs a pooling that returns them: return_indices=True, or "
          "max_pool_with_argmax");
    }
    if (step == 1 && !class_names_.empty() && subject_.has_random_weights()) {
      fail(
          "--labels would name the guesses of random weights, as the model has no weights: name a "
          "checkpoint, or add --weights");
    }
    if (values_) values_->add(result.values);
    if (indices_) indices_->add(result.indices);
    // The next batch reuses the input's memory.
    if (preview_ && step == 1) preview_->add(input.clone());
    if (!logdir_.empty()) {
      log("input", input, step);
      log("output", result.values, step);
    }
    if (!class_names_.empty() && !(values_ && in_parts_)) return print_classes(step, result.values);
    if (in_parts_) {
      print_result("batch {}: {} -> {}\n", step, to_string(input.shape()),
                   to_string(result.values.shape()));
      return;
    }
    if (!values_ && ports_.size() > 1) print_result(ports_[0].name + ":\n");
    if (!values_) print_result(format_tensor(result.values, layout_));
    if (result.indices.defined() && !indices_) {
      print_result("indices:\n" + format_tensor(result.indices, layout_));
    }
  }

  /// All the outputs of a network, after `add` has had the first.
  void add_further(const std::vector<Tensor>& outputs) {
    for (size_t i = 1; i < outputs.size(); ++i) {
      if (values_) {
        further_[i - 1]->add(outputs[i]);
      } else if (!in_parts_ && class_names_.empty()) {
        print_result(ports_[i].name + ":\n" + format_tensor(outputs[i], layout_));
      }
    }
  }

  void finish() {
    std::vector files{&values_, &indices_, &preview_};
    for (std::optional<OutputFile>& file : further_) files.push_back(&file);
    for (std::optional<OutputFile>* file : files) {
      if (*file) (*file)->write();
    }
    for (std::optional<OutputFile>* file : files) {
      if (*file) (*file)->commit();
    }
    if (!writer_) return;
    writer_.reset();
    print_message("logged to {0}; view with: tensorboard --logdir {0}\n", logdir_);
  }

 private:
  void print_classes(int64_t step, const Tensor& scores) {
    if (step == 1) ending_ = subject_.final_activation();
    const std::vector<std::vector<Prediction>> images =
        likeliest_classes(scores, ending_, class_names_, kShownClasses);
    std::string text;
    if (images.size() == 1 && !in_parts_) {
      for (const Prediction& guess : images[0])
        text += fmt::format("{:5.1f}%  {}\n", 100 * guess.probability, printable(guess.name));
    } else {
      for (int64_t image = 0; image < std::ssize(images); ++image) {
        const Prediction& best = images[image].at(0);
        text += fmt::format("{}: {} ({:.1f}%)\n", printable(batches_.name_of(step - 1, image)),
                            printable(best.name), 100 * best.probability);
      }
    }
    print_result(text);
  }

  void log(std::string_view tag, const Tensor& tensor, int64_t step) {
    // Opened late, so that a call which is refused leaves no empty log.
    if (!writer_) writer_.emplace(logdir_);
    if (tensor.rank() >= 3 && tensor.rank() <= 4 && tensor.elements() > 0) {
      writer_->add_images(tag, tensor, step, layout_);
    } else {
      writer_->add_histogram(tag, tensor, step);
    }
  }

  std::string logdir_;
  Layout layout_;
  const Subject& subject_;
  const InputBatches& batches_;
  bool in_parts_;
  std::vector<std::string> class_names_;
  FinalActivation ending_ = FinalActivation::none;
  std::vector<Port> ports_;
  std::optional<OutputFile> values_;
  /// For a network's outputs after the first: out.2.npy, out.3.npy and so on.
  std::deque<std::optional<OutputFile>> further_;
  std::optional<OutputFile> indices_;
  std::optional<OutputFile> preview_;
  std::optional<SummaryWriter> writer_;
};

}  // namespace

void run_command(const CommandOptions& options, const RunOptions& files) {
  Subject subject(options.subject);
  const InputRules rules = subject.input_rules();
  const std::vector<std::string> class_names =
      options.labels.empty() ? rules.card.class_names : read_class_names(options.labels);
  InputOptions reading = options.input.options;
  reading.in_batches = !files.logdir.empty();
  // Each prediction has its file's name, but the rows of an array would shift unseen.
  if (!class_names.empty() && files.output.empty()) reading.skip_bad_files = true;
  InputBatches batches(options.input.located(), rules, reading);
  Report report(files, subject, batches, class_names);
  for (int64_t index = 0; index < batches.count(); ++index) {
    const Tensor input = batches.get(index);
    const ValuesAndIndices result = subject.run(input.to(subject.device()));
    report.add(index + 1, input,
               {result.values.to(Device::cpu()), result.indices.to(Device::cpu())});
    report.add_further(subject.outputs());
  }
  report.finish();
}

}  // namespace transom::cli
