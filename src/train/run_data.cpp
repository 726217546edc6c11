#include "train/run_data.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "io/messages.hpp"
#include "runtime/random.hpp"
#include "transom/classes.hpp"
#include "transom/inputs.hpp"

namespace transom::training {
namespace {

// Enough to tell a better epoch from a worse one, at little cost to training.
constexpr double kShareForEarlyStopping = 0.1;

void tell(const NoteHandler& on_note, const std::string& note) {
  if (on_note && !note.empty()) on_note(note);
}

void check_has_several_classes(const Dataset& data) {
  std::set<int64_t> labels;
  for (int64_t image = 0; image < data.size() && labels.size() < 2; ++image)
    labels.insert(data.label(image));
  if (labels.size() != 1 || *labels.begin() < 0) return;
  fail(
      "a classifier needs two classes or more, but {} has images of '{}' alone: put each class's "
      "images in a sub-folder, or add a labels.csv",
      data.name(), excerpt(data.class_names()[*labels.begin()]));
}

void note_empty_classes(const Dataset& data, const NoteHandler& on_note) {
  if (data.targets() != Targets::none) return;
  std::vector<std::string> empty = data.class_names();
  for (int64_t image = 0; image < data.size(); ++image) {
    if (data.label(image) >= 0) empty[data.label(image)].clear();
  }
  std::erase(empty, "");
  if (empty.empty()) return;
  tell(on_note,
       fmt::format("no training picture is of {}, so the model cannot learn {}",
                   excerpt_list(empty), empty.size() == 1 ? "that class" : "those classes"));
}

/// Runs that record no class order gave class i output i, and called further outputs by number.
Dataset by_position(const Dataset& data, int64_t outputs) {
  std::vector<std::string> names = data.class_names();
  std::vector<int64_t> numbers(names.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  while (std::ssize(names) < outputs) names.push_back(std::to_string(names.size()));
  return data.with_classes(std::move(names), std::move(numbers));
}

/// Nothing, with a note, if the data's own validation images cannot judge this network.
std::optional<Dataset> own_validation(const Dataset& all, int64_t outputs,
                                      const TrainOptions& options) {
  if (options.validation_data && options.validation_data->targets() != all.targets()) {
    tell(options.on_note, "the validation split is not used, as its targets are of another kind");
    return std::nullopt;
  }
  if (!options.validation_data || outputs == 0) return options.validation_data;
  try {
    const ClassMatch match = match_classes(*options.validation_data, all.class_names(), outputs,
                                           MatchPurpose::evaluation);
    tell(options.on_note, match.note);
    return match.data;
  } catch (const Error& error) {
    tell(options.on_note, fmt::format("the validation split is not used: {}", error.what()));
    return std::nullopt;
  }
}

void hold_out(RunData& data, const TrainOptions& options) {
  const int64_t size = data.all.size();
  const int64_t used = options.limit > 0 ? std::min(options.limit, size) : size;
  if (used == size && data.validation_share == 0) return;
  // A stream of its own: the loader's are numbered from 0.
  const uint64_t seed = random_bits(options.seed, UINT64_MAX);
  std::vector<int64_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](int64_t a, int64_t b) { return random_bits(seed, a) < random_bits(seed, b); });
  order.resize(used);
  if (data.validation_share > 0) {
    const int64_t held_out = std::max<int64_t>(std::llround(used * data.validation_share), 1);
    if (held_out >= used) {
      fail("train: a validation share of {} leaves none of {} images to train on",
           data.validation_share, used);
    }
    data.validation = data.all.subset({order.end() - held_out, order.end()});
    order.resize(used - held_out);
  }
  data.training = data.all.subset(order);
}

}  // namespace

RunData plan_data(const Dataset& data, const ModelCard& card, int64_t outputs,
                  const TrainOptions& options, const Settings& resumed) {
  RunData planned{data, data};
  planned.by_position = matched_by_position(resumed) && !data.class_names().empty() &&
                        std::ssize(data.class_names()) <= outputs;
  if (planned.by_position) {
    planned.all = by_position(data, outputs);
  } else if (outputs > 0) {
    check_has_several_classes(data);
    const ClassMatch match = match_classes(data, card.class_names, outputs, MatchPurpose::training);
    tell(options.on_note, match.note);
    note_empty_classes(data, options.on_note);
    planned.all = match.data;
  }
  planned.training = planned.all;

  // A run that began by holding out a share goes on so.
  if (!options.validation && !held_out_a_share(resumed))
    planned.validation = own_validation(planned.all, outputs, options);
  planned.has_own_validation = planned.validation.has_value();
  const bool needs_share = options.patience > 0 && !planned.has_own_validation;
  planned.validation_share = options.validation.value_or(needs_share ? kShareForEarlyStopping : 0);
  if (options.validation_data && (options.validation || held_out_a_share(resumed))) {
    tell(options.on_note,
         fmt::format("the validation split is not used, as a share of {} is held out",
                     planned.validation_share));
  }
  hold_out(planned, options);
  return planned;
}

void drop_unreadable(RunData& data, bool classifies, const NoteHandler& on_note) {
  const auto keep_readable = [&](Dataset& part) {
    const int64_t before = part.size();
    part = readable_part(part, {}, on_note);
    data.unreadable += before - part.size();
  };
  keep_readable(data.training);
  if (classifies && data.unreadable > 0) check_has_several_classes(data.training);
  if (data.validation) keep_readable(*data.validation);
}

}  // namespace transom::training
