// `transom.train`. Its options arrive in one dict, under the names that users give them.

#include <fmt/ranges.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <exception>

#include "arguments.hpp"
#include "arrays.hpp"
#include "bindings.hpp"
#include "transom/error.hpp"
#include "transom/files.hpp"
#include "transom/inputs.hpp"
#include "transom/train.hpp"

namespace transom::python {
namespace {

constexpr Reader kRead{"train"};

class Options {
 public:
  explicit Options(nb::dict given) : given_(std::move(given)) {}

  /// Leaves `target` as it is for None.
  template <class T>
  void integer(const char* name, T& target) const {
    if (has(name)) target = kRead.integer(name, given_[name]);
  }
  template <class T>
  void number(const char* name, T& target) const {
    if (has(name)) target = kRead.number(name, given_[name]);
  }
  /// The words are in the order of the enumeration.
  template <class Enum>
  Enum choice(const char* name, std::initializer_list<std::string_view> words) const {
    const std::string word = kRead.text(name, given_[name]);
    const auto* found = std::find(words.begin(), words.end(), word);
    if (found != words.end()) return static_cast<Enum>(found - words.begin());
    throw Error(fmt::format("train: {} must be one of {}, but is '{:.60}'", name,
                            fmt::join(words, ", "), word));
  }
  template <class T>
  T get(const char* name) const {
    return has(name) ? nb::cast<T>(given_[name]) : T();
  }
  bool has(const char* name) const { return !given_[name].is_none(); }
  nb::object operator[](const char* name) const { return given_[name]; }

 private:
  nb::dict given_;
};

TrainOptions train_options(const Options& given) {
  TrainOptions options;
  given.integer("epochs", options.epochs);
  given.integer("batch_size", options.batch_size);
  given.integer("limit", options.limit);
  given.integer("patience", options.patience);
  given.number("validation", options.validation);
  given.number("body_lr", options.body_learning_rate);
  OptimizerOptions& optimizer = options.optimizer;
  optimizer.kind = given.choice<OptimizerKind>("optimizer", {"sgd", "adam", "adamw"});
  given.number("lr", optimizer.learning_rate);
  given.number("momentum", optimizer.momentum);
  given.number("weight_decay", optimizer.weight_decay);
  given.number("l1", optimizer.l1);
  given.number("l2", optimizer.l2);
  if (given.has("schedule")) {
    options.schedule.kind =
        given.choice<RateSchedule::Kind>("schedule", {"constant", "step", "cosine", "restarts"});
  }
  given.integer("step_size", options.schedule.period);
  given.number("gamma", options.schedule.gamma);
  if (given.has("loss")) options.loss = given.choice<Loss>("loss", {"cross-entropy", "mse"});
  if (given.has("augment"))
    options.augmentation = Augmentation::parse(kRead.text("augment", given["augment"]));
  options.seed = kRead.seed(given["seed"]).value_or(0);
  options.freeze = given.get<std::vector<std::string>>("freeze");
  if (given.has("out")) options.out = given.get<nb::bytes>("out").c_str();
  options.existing = given.choice<ExistingRun>("existing", {"refuse", "resume", "overwrite"});
  return options;
}

PictureOptions picture_options(const Options& given) {
  PictureOptions pictures{.mean = given.get<std::vector<float>>("mean"),
                          .deviation = given.get<std::vector<float>>("std")};
  if (given.has("preprocess"))
    pictures.imagenet = given.choice<int>("preprocess", {"imagenet"}) == 0;
  if (given.has("resize")) {
    const Ints size = kRead.ints("resize", given["resize"]);
    if (size.size() != 1 && size.size() != 2)
      throw Error("train: resize must be a size or (height, width)");
    pictures.resize = ImageSize{size[0], size[size.size() - 1]};
  }
  return pictures;
}

/// A path as bytes, or a tuple of pixels, labels and class names. Pairs have their targets in
/// place of the labels, and a fourth item that says whether those are masks.
Dataset open_split(nb::handle data, const std::string& split, const InputRules& rules,
                   const NoteHandler& on_note) {
  if (nb::isinstance<nb::bytes>(data)) {
    const std::string path = nb::borrow<nb::bytes>(data).c_str();
    const Unlocked unlocked;
    return open_dataset(path, split, rules, {}, on_note);
  }
  const nb::object pixels = data[0];
  if (nb::len(data) == 4) {
    const nb::object targets = data[1];
    const Pair batches{Arrays("train", {{"images", pixels}}).copy(0),
                       Arrays("train", {{"targets", targets}}).copy(0)};
    const Targets kind = nb::cast<bool>(data[3]) ? Targets::masks : Targets::pictures;
    const auto names = nb::cast<std::vector<std::string>>(data[2]);
    const Unlocked unlocked;
    return make_dataset(batches, kind, names, rules, on_note);
  }
  return make_dataset(Arrays("train", {{"images", pixels}}).copy(0),
                      nb::cast<std::vector<int64_t>>(data[1]),
                      nb::cast<std::vector<std::string>>(data[2]), rules);
}

bool has_split(const Dataset& data, const std::string& split) {
  return std::ranges::count(data.splits(), split) > 0;
}

/// Calls Python from work that runs without the interpreter lock. An exception there, such as
/// Ctrl-C's, is kept until the run has stopped and been saved.
class Listener {
 public:
  explicit Listener(nb::handle listener) : listener_(listener) {}

  /// False once an exception is waiting.
  template <class... Arguments>
  bool tell(const char* event, const Arguments&... arguments) {
    const nb::gil_scoped_acquire locked;
    try {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (!raised_) listener_.attr(event)(arguments...);
    } catch (const nb::python_error&) {
      raised_ = std::current_exception();
    }
    return !raised_;
  }

  /// Before the first step there is nothing to save.
  void note(const std::string& text) {
    const nb::gil_scoped_acquire locked;
    listener_.attr("note")(nb::bytes(text.data(), text.size()));
  }

  void rethrow() const {
    if (raised_) std::rethrow_exception(raised_);
  }

 private:
  nb::handle listener_;
  std::exception_ptr raised_;
};

/// As `_training.py` takes them.
std::vector<std::optional<double>> figures_of(const std::optional<Metrics>& metrics) {
  if (!metrics) return std::vector<std::optional<double>>(4);
  return {metrics->loss, metrics->accuracy, metrics->iou, metrics->psnr};
}

void listen(TrainOptions& options, Listener& listener) {
  options.on_note = [&](const std::string& note) { listener.note(note); };
  options.on_step = [&](const StepReport& step) {
    return listener.tell("step", step.epoch, step.batch, step.batches, figures_of(step.training));
  };
  options.on_epoch = [&](const EpochReport& report) {
    listener.tell("epoch", report.epoch, figures_of(report.training), figures_of(report.validation),
                  report.seconds);
  };
}

Network train_network(const Network& network, nb::handle data, nb::handle validation_data,
                      nb::dict keywords, nb::handle on_events) {
  const Options given(std::move(keywords));
  const PictureOptions pictures = picture_options(given);
  TrainOptions options = train_options(given);
  Listener listener(on_events);
  listen(options, listener);

  NetworkOptions settings = network.options();
  settings.seed = options.seed;
  settings.exact |= kRead.flag("exact", given["exact"]);
  Model model = [&] {
    const Unlocked unlocked;
    return Model(network.with(std::move(settings)));
  }();
  if (given.has("labels")) model.card.class_names = given.get<std::vector<std::string>>("labels");
  InputRules rules = input_rules(network);
  rules.card = model.card = amended(model.card, pictures);
  {
    const Unlocked unlocked;
    rules.pairs = pairs_for_training(network, options);
  }
  const Dataset images = open_split(data, "train", rules, options.on_note);
  if (images.split() == "test") throw Error("train: the data is a test split: name the folder");
  if (images.targets() == Targets::none) rules.pairs.reset();
  if (rules.pairs) rules.pairs->class_names = images.class_names();
  rules.card.image_size = images.image_size();
  rules.card.channels = images.channels();
  if (!validation_data.is_none() || has_split(images, "val")) {
    options.validation_data = open_split(validation_data.is_none() ? data : validation_data, "val",
                                         rules, options.on_note);
  }
  {
    const Unlocked unlocked;
    train(model, images, options);
  }
  listener.rethrow();
  const Unlocked unlocked;
  return model.network();
}

void save_network(const Network& network, const nb::bytes& path, nb::handle input_shape) {
  const Shape shape(Reader{"save"}.ints("input_shape", input_shape));
  const std::string file = path.c_str();
  const Unlocked unlocked;
  Model model(network);
  model.make_parameters(shape);
  model.save(file);
}

void export_network(const Network& network, const nb::bytes& path, nb::handle input_shape) {
  const Shape shape(Reader{"export"}.ints("input_shape", input_shape));
  const std::string file = path.c_str();
  const Unlocked unlocked;
  write_file(file, to_onnx(network, shape));
}

}  // namespace

void bind_training(nb::module_& module) {
  module.def("save", save_network);
  module.def("export", export_network);
  module.def("train", train_network, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
}

}  // namespace transom::python
