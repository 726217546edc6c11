// From an argument to batches: data sets, pictures and tensors.

#include <algorithm>

#include "inputs/argument.hpp"
#include "inputs/pictures.hpp"
#include "io/datasets/source.hpp"
#include "io/messages.hpp"
#include "runtime/integer_math.hpp"

namespace transom {
namespace {

constexpr int64_t kDatasetBatchSize = 64;
// Of one picture, under augmentation. Far more than a preview can show.
constexpr int64_t kMaxVariations = 1'000'000;
// A few lines of a terminal.
constexpr size_t kMaxListedClasses = 100;

/// The first option given that needs pictures.
std::string_view picture_option(const InputOptions& options) {
  if (options.pictures.imagenet) return "preprocess";
  if (options.pictures.resize) return "resize";
  if (options.augmentation != Augmentation{}) return "augmentation";
  if (!options.pictures.mean.empty()) return "mean";
  if (!options.pictures.deviation.empty()) return "deviation";
  return options.shuffle ? "shuffle" : "";
}

void describe(const Dataset& data, const NoteHandler& on_note) {
  if (!on_note) return;
  const std::vector<std::string>& classes = data.class_names();
  on_note(fmt::format("{}{}: {} images of {}x{}{}", data.name(),
                      data.split().empty() ? "" : fmt::format(", {} split", data.split()),
                      data.size(), data.image_size().height, data.image_size().width,
                      classes.empty() ? "" : ", " + count_in_words(std::ssize(classes), "class")));
  // The classes of files were worked out from their folders, so the user must see them.
  if (!classes.empty() && !data.file_name(0).empty())
    on_note("classes: " + excerpt_list(classes, kMaxListedClasses));
  for (const std::string& note : data.notes()) on_note(note);
  if (data.targets() == Targets::pictures)
    on_note("larger pictures are cut to that size: at random in training, else in the middle");
}

Dataset open_with(const std::filesystem::path& path, const DatasetOptions& wanted,
                  const InputRules& rules, const PictureOptions& options,
                  const NoteHandler& on_note) {
  Dataset data = with_channels_for(Dataset::open(path, wanted), rules, options);
  describe(data, on_note);
  return data;
}

/// The images of the loader's first batches.
Dataset first_images(const Loader& loader, int64_t count) {
  if (count >= loader.dataset().size()) return loader.dataset();
  std::vector<int64_t> indices(count);
  for (int64_t position = 0; position < count; ++position)
    indices[position] = loader.image_at(position);
  return loader.dataset().subset(std::move(indices));
}

}  // namespace

bool InputOptions::changes_anything() const {
  return !picture_option(*this).empty() || !split.empty() || batch_size > 0;
}

Dataset open_dataset(const std::filesystem::path& path, const std::string& split,
                     const InputRules& rules, const PictureOptions& options,
                     const NoteHandler& on_note) {
  DatasetOptions wanted = dataset_options(rules, options);
  wanted.split = split;
  return open_with(path, wanted, rules, options, on_note);
}

Dataset make_dataset(const Pair& batches, Targets kind, const std::vector<std::string>& class_names,
                     const InputRules& rules, const NoteHandler& on_note) {
  Dataset data = with_channels_for(Dataset::of_pairs(batches.image, batches.target, kind,
                                                     class_names, dataset_options(rules, {})),
                                   rules, {});
  describe(data, on_note);
  return data;
}

InputBatches::InputBatches(const std::string& argument, const InputRules& rules,
                           const InputOptions& options)
    : batch_size_(options.batch_size), gives_bytes_(rules.takes_bytes) {
  if (options.batch_size < 0 || options.batches < 0) {
    fail("`batch_size` ({}) and `batches` ({}) must not be negative", options.batch_size,
         options.batches);
  }
  if (Dataset::recognises(argument)) {
    DatasetOptions wanted = dataset_options(rules, options.pictures);
    wanted.split = options.split.empty() ? "test" : options.split;
    wanted.keep_unlabelled = true;
    if (batch_size_ == 0) batch_size_ = kDatasetBatchSize;
    take_pictures(open_with(argument, wanted, rules, options.pictures, options.on_note), rules,
                  options);
    are_parts_ = true;
    return;
  }

  if (!options.split.empty()) fail("`split` needs a data set, but {} is none", excerpt(argument));
  const Argument found = read_sample(argument, rules.layout, rules.spatial_axes);
  if (found.kind == Argument::Kind::pictures) {
    const DatasetOptions wanted = dataset_options(rules, options.pictures);
    Dataset pictures =
        with_channels_for(Dataset(found.tensor, {}, {}, wanted), rules, options.pictures);
    if (pictures.size() == 1 && options.augmentation != Augmentation{} && batch_size_ > 1) {
      if (batch_size_ > kMaxVariations) {
        fail("`batch_size` {} is past the limit of {} variations of one picture", batch_size_,
             kMaxVariations);
      }
      pictures = pictures.subset(std::vector<int64_t>(batch_size_, 0));
    }
    const bool in_batches = options.in_batches || options.batches > 0;
    if (batch_size_ == 0) batch_size_ = in_batches ? kDatasetBatchSize : pictures.size();
    take_pictures(pictures, rules, options);
    return;
  }

  if (const std::string_view option = picture_option(options); !option.empty()) {
    fail("`{}` needs pictures or a data set, but {} is neither", option, excerpt(argument));
  }
  if (const std::string note = note_if_like_a_shape(argument, found);
      !note.empty() && rules.matrix_is_image && rules.spatial_axes > 1 && options.on_note) {
    options.on_note(note);
  }
  whole_ = as_input(found, rules);
  if (batch_size_ == 0) return;
  if (whole_.rank() < (rules.matrix_is_image ? rules.spatial_axes + 2 : 2)) {
    fail("{} is {}: it needs a batch axis in front to be taken in batches", excerpt(argument),
         to_string(whole_.shape()));
  }
  // An empty tensor may have any number of images.
  count_ = whole_.elements() == 0 ? 1 : ceil_div(whole_.shape()[0], batch_size_);
  are_parts_ = count_ > 1;
  if (options.batches > 0) count_ = std::min(count_, options.batches);
}

InputBatches::InputBatches(const PictureList& pictures, const InputRules& rules,
                           const InputOptions& options)
    : batch_size_(options.batch_size > 0 ? options.batch_size : kDatasetBatchSize),
      gives_bytes_(rules.takes_bytes) {
  const Dataset data({.name = "pictures",
                      .labels = std::vector<int64_t>(pictures.size(), -1),
                      .decode = [pictures](int64_t index) { return pictures.read(index); },
                      .file_name = [pictures](int64_t index) { return pictures.path(index); }},
                     dataset_options(rules, options.pictures));
  take_pictures(with_channels_for(data, rules, options.pictures), rules, options);
  are_parts_ = true;
}

void InputBatches::take_pictures(const Dataset& pictures, const InputRules& rules,
                                 const InputOptions& options) {
  LoaderOptions settings = loader_options(rules, options.pictures, batch_size_);
  settings.shuffle = options.shuffle;
  settings.seed = options.seed;
  settings.augmentation = options.augmentation;
  loader_.emplace(pictures, settings);

  const bool takes_all = options.batches == 0 || options.batches >= loader_->batches();
  DatasetSurvey survey =
      first_images(*loader_, takes_all ? pictures.size() : options.batches * batch_size_).survey();
  if (!survey.faults.empty()) {
    if (!options.skip_bad_files)
      fail("{}\nWith `skip_bad_files`, the rest is read without them", survey.faults);
    has_skipped_files_ = true;
    // Others move up into the first batches.
    if (!takes_all) survey = pictures.survey();
    loader_.emplace(survey.readable, settings);
  }
  report_survey(survey, options.pictures, options.on_note);
  are_parts_ = loader_->batches() > 1;
  count_ = takes_all ? loader_->batches() : std::min(options.batches, loader_->batches());
}

Tensor InputBatches::get(int64_t index) {
  if (index < 0 || index >= count_) fail("there is no batch {} among {}", index, count_);
  if (loader_) {
    loader_->fill(batch_, index);
    return gives_bytes_ ? batch_.images.to(DType::uint8) : batch_.images;
  }
  if (!are_parts_) return whole_;
  const int64_t first = index * batch_size_;
  return whole_.slice(0, first, std::min(first + batch_size_, whole_.shape()[0]));
}

std::string InputBatches::name_of(int64_t index, int64_t image) const {
  int64_t number = index * batch_size_ + image;
  if (loader_) number = loader_->image_at(number);
  const std::string file = loader_ ? loader_->dataset().file_name(number) : "";
  return file.empty() ? fmt::format("image {}", number) : file;
}

Tensor read_input(const std::string& argument, const InputRules& rules, InputOptions options) {
  if (Dataset::recognises(argument)) {
    options.batch_size = std::max<int64_t>(options.batch_size, 1);
    options.batches = 1;
  }
  return InputBatches(argument, rules, options).get(0);
}

std::vector<Tensor> read_further_inputs(const Network& network,
                                        const std::vector<std::string>& arguments) {
  const std::vector<Port>& ports = network.inputs();
  std::vector<Tensor> inputs(ports.size());
  for (const std::string& argument : arguments) {
    const auto port = std::find_if(ports.begin() + 1, ports.end(), [&](const Port& p) {
      return argument.starts_with(p.name + "=");
    });
    if (port == ports.end() || inputs[port - ports.begin()].defined()) {
      fail("`input` {}: write NAME=INPUT once for each of the network's inputs after '{}'",
           argument, ports[0].name);
    }
    const bool is_image = port->shape && port->shape->rank() == 4;
    Tensor& input = inputs[port - ports.begin()] =
        read_input(argument.substr(port->name.size() + 1),
                   {.layout = network.layout(),
                    .matrix_is_image = is_image,
                    .takes_bytes = port->dtype == DType::uint8 && !port->is_setting});
    // Typed numbers come as a matrix.
    if (port->shape && port->shape->rank() < 2 && input.rank() == 2 && input.shape()[0] == 1) {
      input = input.reshape(port->shape->rank() == 0 ? Shape{} : Shape{input.elements()});
    }
  }
  for (size_t i = 1; i < ports.size(); ++i) {
    if (!inputs[i].defined())
      fail("the network has another input: give `input` {}=INPUT", ports[i].name);
  }
  return inputs;
}

}  // namespace transom
