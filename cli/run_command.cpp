#include "run_command.hpp"

#include <deque>
#include <filesystem>
#include <optional>

#include "batches.hpp"
#include "classes.hpp"
#include "io/class_names.hpp"
#include "output.hpp"
#include "runtime/fail.hpp"
#include "subject.hpp"
#include "transom/summary_writer.hpp"
#include "transom/tensor_text.hpp"

namespace transom::cli {
namespace {

/// Where the batches and their results go.
class Report {
 public:
  Report(const RunOptions& options, Layout layout, const Batches& batches,
         std::vector<std::string> class_names, std::vector<Port> ports)
      : logdir_(options.logdir),
        layout_(layout),
        batches_(batches),
        in_parts_(batches.are_parts()),
        class_names_(std::move(class_names)),
        ports_(std::move(ports)) {
    std::vector<std::filesystem::path> taken;
    const auto open = [&](std::optional<OutputFile>& file, const std::string& path, int64_t parts) {
      if (path.empty()) return;
      file.emplace(path, layout, parts);
      taken.push_back(std::filesystem::weakly_canonical(std::filesystem::absolute(path)));
      if (std::count(taken.begin(), taken.end(), taken.back()) > 1) {
        fail("{} is named for two outputs", path);
      }
    };
    open(values_, options.output, batches.count());
    open(indices_, options.save_indices, batches.count());
    open(preview_, options.preview, 1);
    for (size_t i = 1; i < ports_.size() && values_; ++i) {
      std::filesystem::path path = options.output;
      path.replace_extension(fmt::format(".{}{}", i + 1, path.extension().string()));
      open(further_.emplace_back(), path, batches.count());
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
  void print_classes(int64_t step, const Tensor& scores) const {
    const int64_t images = images_in(scores);
    print_result(
        images == 1 && !in_parts_
            ? likeliest_classes(scores, class_names_)
            : likeliest_class_of_each(scores, class_names_, batches_.names(step - 1, images)));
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
  const Batches& batches_;
  bool in_parts_;
  std::vector<std::string> class_names_;
  std::vector<Port> ports_;
  std::optional<OutputFile> values_;
  /// For a network's outputs after the first: out.2.npy, out.3.npy and so on.
  std::deque<std::optional<OutputFile>> further_;
  std::optional<OutputFile> indices_;
  std::optional<OutputFile> preview_;
  std::optional<SummaryWriter> writer_;
};

}  // namespace

void run_command(const RunOptions& options) {
  Subject subject(options.subject);
  const ModelCard card = subject.card();
  Batches batches(options, subject.input_rules(), card);
  Report report(options, subject.layout(), batches,
                options.labels.empty() ? card.class_names : read_class_names(options.labels),
                subject.output_ports());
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
