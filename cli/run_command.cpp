// Chooses between the runs of `transom run`, and refuses the flags that the chosen one cannot obey.

#include "output.hpp"
#include "output_file.hpp"
#include "output_folder.hpp"
#include "result_plan.hpp"
#include "run_batches.hpp"
#include "run_photos.hpp"
#include "transom/classes.hpp"

namespace transom::cli {
namespace {

/// The first flag given that needs the input as batches of one shape.
std::string_view batch_flag(const InputOptions& input, const RunOptions& options) {
  if (input.augmentation != Augmentation{}) return "--augment";
  if (input.shuffle) return "--shuffle";
  if (input.batches > 0) return "--batches";
  if (!options.logdir.empty()) return "--logdir";
  if (!options.preview.empty()) return "--preview";
  return options.save_indices.empty() ? "" : "--save-indices";
}

class Run {
 public:
  Run(const CommandOptions& command, const RunOptions& options)
      : command_(command),
        options_(options),
        input_(command.input.options),
        subject_(command.subject),
        rules_(subject_.input_rules()),
        class_names_(command.labels.empty() ? rules_.card.class_names
                                            : read_class_names(command.labels)),
        paths_(located_inputs()),
        wants_classes_(options.top > 0 || !options.predictions.empty()),
        image_(find_image()),
        classifies_(wants_classes_ || (!class_names_.empty() && !image_)) {}

  void run() {
    const bool into_folder = names_folder(options_.output);
    const std::string_view flag = batch_flag(input_, options_);
    if (!options_.ending.empty() && !into_folder) fail("--format is for -o DIR/");
    if (wants_classes_ && image_)
      fail("--predictions and --top are for a classifier, but the network gives an image: use -o");
    const bool gives_no_image = classifies_ || (subject_.is_network() && gives_scores());
    if (gives_no_image && (into_folder || options_.tile > 0)) {
      fail("{} is for a model that gives an image; a classifier's answers go to --predictions",
           into_folder ? "-o DIR/" : "--tile");
    }
    if (into_folder) {
      if (!flag.empty() || input_.batch_size > 0)
        fail("-o DIR/ takes each picture on its own, so not {}",
             flag.empty() ? "--batch-size" : flag);
      const std::optional<PictureList> pictures = find_pictures();
      if (!pictures) {
        fail("-o DIR/ needs picture files, but finds none in {}{}", paths_[0],
             input_.split.empty() ? "" : " for that --split");
      }
      return convert_photos(job_for(*pictures), plan(), into_folder);
    }
    if (flag.empty() && classifies_ && options_.output.empty() && input_.split.empty()) {
      if (const std::optional<PictureList> pictures = find_pictures()) {
        plan();
        return classify_photos(job_for(*pictures));
      }
    }
    // A folder's results make one grid, as a batch does.
    const bool is_one_file = paths_.size() == 1 && !Dataset::recognises(paths_[0]);
    const std::optional<PictureList> lone = is_one_file ? find_pictures() : std::nullopt;
    if (lone && writes_picture() && flag.empty() && input_.batch_size == 0) {
      if (const ResultPlan result = plan(); result.kind != ResultKind::maps)
        return convert_photos(job_for(*lone), result, into_folder);
    }
    if (options_.kind.value_or(ResultKind::maps) != ResultKind::maps || options_.range)
      fail("--as and --range need -o DIR/, or one picture file and -o FILE.png or FILE.jpg");
    run_in_batches(lone.has_value());
  }

 private:
  std::vector<std::string> located_inputs() const {
    std::vector<std::string> paths{command_.input.located()};
    paths.insert(paths.end(), options_.more_inputs.begin(), options_.more_inputs.end());
    const auto exists = [](const std::string& path) {
      std::error_code absent;
      return std::filesystem::exists(path, absent);
    };
    if (paths.size() > 1 && std::none_of(paths.begin(), paths.end(), exists)) {
      throw UsageError(fmt::format(
          "several inputs must be pictures or folders, but there is no '{}' or '{}': put quotes "
          "around a call or numbers with spaces",
          paths[0], paths[1]));
    }
    return paths;
  }

  bool writes_picture() const {
    return ending_of(options_.output) == ".png" || is_jpeg_name(options_.output);
  }

  std::optional<ImageOutput> find_image() const {
    // A classifier of convolutions alone gives an image too, for pictures larger than its own.
    const bool may_be_classifier = (wants_classes_ || !class_names_.empty()) &&
                                   !rules_.card.image_size && !writes_picture() &&
                                   !names_folder(options_.output);
    return may_be_classifier ? std::nullopt : image_output(subject_, rules_, input_.pictures);
  }

  bool gives_scores() const {
    const std::optional<Shape> declared = subject_.output_ports()[0].shape;
    return declared && declared->rank() < 3;
  }

  std::optional<PictureList> find_pictures() const {
    return PictureList::find(paths_, input_.split, print_note);
  }

  ResultPlan plan() const {
    return plan_result(command_, options_, subject_, image_, class_names_);
  }

  PhotoJob job_for(const PictureList& pictures) {
    return {input_,
            options_,
            subject_,
            rules_,
            class_names_,
            pictures,
            paths_.size() > 1 || pictures.path(0) != paths_[0]};
  }

  void run_in_batches(bool is_lone_picture) {
    BatchJob job{classifies_, class_names_, is_lone_picture ? paths_[0] : ""};
    InputOptions reading = input_;
    InputRules rules = rules_;
    const bool has_one_output = subject_.output_ports().size() == 1;
    if (options_.tile > 0 && subject_.output_ports().size() > 1)
      fail("--tile computes a network's first output only, so it needs a picture for -o");
    if (options_.tile > 0 || (is_lone_picture && has_one_output && !input_.pictures.imagenet)) {
      const ResultPlan result = plan();
      job.may_tile = options_.tile > 0 || (result.may_tile && result.kind == ResultKind::picture);
      rules = result.rules;
      reading.pictures = result.pictures;
    }
    if (!command_.labels.empty() && image_)
      fail(
          "--labels names the classes of a label map: give one picture and -o FILE.png, or -o "
          "DIR/");
    reading.in_batches = !options_.logdir.empty();
    // Each prediction has its file's name, but the rows of an array would shift unseen.
    if (classifies_ && options_.output.empty()) reading.skip_bad_files = true;
    InputBatches batches = paths_.size() > 1 ? InputBatches(*find_pictures(), rules, reading)
                                             : InputBatches(paths_[0], rules, reading);
    run_batches(job, options_, subject_, batches);
    if (batches.has_skipped_files() && !input_.skip_bad_files)
      fail("passed over the pictures that cannot be read");
  }

  const CommandOptions& command_;
  const RunOptions& options_;
  const InputOptions& input_;
  Subject subject_;
  InputRules rules_;
  std::vector<std::string> class_names_;
  std::vector<std::string> paths_;
  bool wants_classes_;
  std::optional<ImageOutput> image_;
  bool classifies_;
};

}  // namespace

void run_command(const CommandOptions& options, const RunOptions& files) {
  Run(options, files).run();
}

}  // namespace transom::cli
