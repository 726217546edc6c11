// `transom run` on tensors: batches of one shape, whose results are printed, joined or logged.

#include "run_batches.hpp"

#include <deque>
#include <filesystem>
#include <optional>

#include "output.hpp"
#include "output_file.hpp"
#include "output_predictions.hpp"
#include "run_tally.hpp"
#include "transom/summary_writer.hpp"
#include "transom/tensor_text.hpp"
#include "transom/tiles.hpp"

namespace transom::cli {
namespace {

/// Where the batches and their results go.
class Report {
 public:
  Report(const BatchJob& job, const RunOptions& options, const Subject& subject,
         const InputBatches& batches)
      : job_(job),
        logdir_(options.logdir),
        layout_(subject.layout()),
        subject_(subject),
        batches_(batches),
        in_parts_(batches.are_parts()),
        ports_(subject.output_ports()) {
    const int64_t count = batches.count();
    const bool is_asked = options.top > 0 || !options.predictions.empty();
    if (is_asked || (job.classifies && (options.output.empty() || !in_parts_)))
      predictions_.emplace(options, job.class_names, !in_parts_);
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
    if (step == 1 && job_.classifies) check_has_weights(subject_);
    if (values_) values_->add(result.values);
    if (indices_) indices_->add(result.indices);
    // The next batch reuses the input's memory.
    if (preview_ && step == 1) preview_->add(input.clone());
    if (!logdir_.empty()) {
      log("input", input, step);
      log("output", result.values, step);
    }
    if (predictions_) return predict(step, result.values);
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
      } else if (!in_parts_ && !predictions_) {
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
    if (predictions_) predictions_->write();
    for (std::optional<OutputFile>* file : files) {
      if (*file) (*file)->commit();
    }
    if (predictions_) predictions_->commit();
    if (!writer_) return;
    writer_.reset();
    print_message("logged to {0}; view with: tensorboard --logdir {0}\n", logdir_);
  }

 private:
  void predict(int64_t step, const Tensor& scores) {
    std::vector<std::string> names(scores.rank() < 2 ? 1 : scores.shape()[0]);
    for (int64_t image = 0; image < std::ssize(names); ++image)
      names[image] =
          job_.lone_picture.empty() ? batches_.name_of(step - 1, image) : job_.lone_picture;
    predictions_->add(subject_, scores, names);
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

  const BatchJob& job_;
  std::string logdir_;
  Layout layout_;
  const Subject& subject_;
  const InputBatches& batches_;
  bool in_parts_;
  std::optional<Predictions> predictions_;
  std::vector<Port> ports_;
  std::optional<OutputFile> values_;
  /// For a network's outputs after the first: out.2.npy, out.3.npy and so on.
  std::deque<std::optional<OutputFile>> further_;
  std::optional<OutputFile> indices_;
  std::optional<OutputFile> preview_;
  std::optional<SummaryWriter> writer_;
};

}  // namespace

void run_batches(const BatchJob& job, const RunOptions& options, Subject& subject,
                 InputBatches& batches) {
  Report report(job, options, subject, batches);
  Tally tally(batches.count(), "batches");
  std::optional<TiledPlan> tiled;
  for (int64_t index = 0; index < batches.count(); ++index) {
    const Tensor input = batches.get(index);
    ValuesAndIndices result;
    if (job.may_tile) {
      if (!tiled || tiled->output_shape()[0] != input.shape()[0])
        tiled.emplace(*subject.network(), input.shape(), options.tile);
      if (index == 0 && tiled->tiles() > 1) {
        print_message("running in {} {} tiles\n", tiled->tiles(),
                      tiled->method() == TiledPlan::Method::exact ? "exact" : "blended");
      }
      result.values = (*tiled)(
          input, [&](double share) { tally.show_progress(static_cast<double>(index) + share); });
    } else {
      result = subject.run(input.to(subject.device()));
    }
    report.add(index + 1, input,
               {result.values.to(Device::cpu()), result.indices.to(Device::cpu())});
    report.add_further(subject.outputs());
    tally.show_progress(static_cast<double>(index + 1));
  }
  report.finish();
}

}  // namespace transom::cli
