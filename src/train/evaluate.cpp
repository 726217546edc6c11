#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "io/messages.hpp"
#include "train/objective.hpp"
#include "transom/train.hpp"

namespace transom {
namespace {

using Names = std::vector<std::string>;

bool is_numbering(const Names& names) {
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] != std::to_string(i)) return false;
  }
  return true;
}

/// For each of the data's classes, the output that stands for it. A folder may hold only some of
/// the classes, and sorts them by name.
std::vector<int64_t> outputs_for(const Names& classes, const Names& outputs) {
  std::map<std::string_view, int64_t> positions;
  for (int64_t i = 0; i < std::ssize(outputs); ++i) positions.emplace(outputs[i], i);
  const bool both_are_named = !is_numbering(classes) && !is_numbering(outputs);
  std::vector<int64_t> matches;
  for (const std::string& name : classes) {
    if (const auto found = positions.find(name); found != positions.end()) {
      matches.push_back(found->second);
    } else if (both_are_named) {
      fail("the data has the class '{}', which the model does not know; its first is '{}'",
           excerpt(name), excerpt(outputs.front()));
    }
  }
  if (matches.size() < classes.size()) {
    matches.resize(classes.size());
    std::iota(matches.begin(), matches.end(), 0);
  }
  return matches;
}

/// The model's names where it has them, else the data's, else numbers.
Names names_of_outputs(int64_t outputs, const Names& own, const Names& data) {
  // A name that is missing would shift all those after it.
  if (std::ssize(own) > outputs || (std::ssize(own) < outputs && !is_numbering(own))) {
    fail("there are {} class names, but the network has {} outputs", own.size(), outputs);
  }
  Names names = is_numbering(own) && !is_numbering(data) && own.size() <= data.size() ? data : own;
  while (std::ssize(names) < outputs) names.push_back(std::to_string(names.size()));
  return names;
}

/// `forward(images)` gives the outputs, and `kind_of(outputs)` says what they are.
template <class Forward, class Kind>
Evaluation evaluate_batches(const Dataset& data, const ModelCard& card, Layout layout,
                            const EvaluateOptions& options, const Forward& forward,
                            const Kind& kind_of) {
  const Loader loader(data, {.batch_size = options.batch_size,
                             .layout = layout,
                             .mean = card.mean,
                             .deviation = card.deviation});
  if (data.size() == 0) fail("{} has no images", data.name());
  Batch batch = loader.batch(0);
  Tensor output = forward(batch.images);
  training::Objective objective(batch.images.shape(), output.shape(), data, options.loss);
  const Scores kind = kind_of(output);
  Evaluation result;
  std::vector<int64_t> outputs;
  if (const int64_t classes = objective.classes(); classes > 0) {
    result.class_names = names_of_outputs(classes, card.class_names, data.class_names());
    if (options.confusion) result.confusion = Tensor::zeros({classes, classes}, DType::int64);
    outputs = outputs_for(data.class_names(), card.class_names);
  }

  training::Tally tally;
  for (int64_t index = 0; index < loader.batches(); ++index) {
    if (index > 0) {
      loader.fill(batch, index);
      output = forward(batch.images);
    }
    auto* labels = batch.labels.data<int64_t>();
    for (int64_t i = 0; !outputs.empty() && i < batch.labels.elements(); ++i) {
      labels[i] = outputs[labels[i]];
    }
    objective.score(output, kind, batch, tally, {}, result.confusion);
  }
  static_cast<Metrics&>(result) = objective.metrics(tally);
  result.images = tally.images;
  return result;
}

}  // namespace

Evaluation evaluate(Model& model, const Dataset& data, const EvaluateOptions& options) {
  return evaluate_batches(
      data, model.card, model.layout(), options,
      [&](const Tensor& images) { return model.forward(images); },
      [&](const Tensor&) {
        return model.gives_probabilities() ? Scores::probabilities : Scores::logits;
      });
}

Evaluation evaluate(const Network& network, const Dataset& data, const EvaluateOptions& options) {
  return evaluate(network, card_of(network), data, options);
}

Evaluation evaluate(const Network& network, const ModelCard& card, const Dataset& data,
                    const EvaluateOptions& options) {
  return evaluate_batches(data, card, network.layout(), options, network, kind_of_scores);
}

}  // namespace transom
