#include "inputs/pictures.hpp"
#include "io/class_names.hpp"
#include "runtime/fail.hpp"
#include "train/pair_objectives.hpp"
#include "transom/classes.hpp"
#include "transom/train.hpp"

namespace transom {
namespace {

Shape first_batch_shape(const Dataset& data, const EvaluateOptions& options, Layout layout) {
  if (options.batch_size < 1)
    fail("evaluate: batch_size must be 1 or more, but is {}", options.batch_size);
  return training::batch_shape(data, std::min(options.batch_size, data.size()), layout);
}

/// `forward(images)` gives the outputs, and `ending_of(images)` then says what they are.
template <class Forward, class Ending>
Evaluation evaluate_batches(training::Objective& objective, const Dataset& data,
                            const ModelCard& card, Layout layout, const EvaluateOptions& options,
                            const Forward& forward, const Ending& ending_of) {
  const LoaderOptions settings{.batch_size = options.batch_size,
                               .layout = layout,
                               .mean = card.mean,
                               .deviation = card.deviation};
  if (data.targets() == Targets::masks && card.gives_pictures)
    fail("the model has learnt target pictures, but the data has masks");
  if (data.targets() == Targets::pictures && !card.class_names.empty())
    fail("the model has learnt classes, but the data has target pictures");
  training::check_keeps_its_task(objective, card, data);
  Evaluation result;
  ClassMatch match{data};
  if (objective.classes() > 0) {
    objective.check_classes(data);
    match = match_classes(data, card.class_names, objective.classes(), MatchPurpose::evaluation);
    objective.name_classes(match.data.class_names());
    result.note = match.note;
    for (const std::string& name : match.data.class_names()) {
      if (!name.empty()) result.class_names.emplace_back(split_class_name(name).words);
    }
    const int64_t classes = std::ssize(result.class_names);
    if (options.confusion && data.targets() == Targets::none)
      result.confusion = Tensor::zeros({classes, classes}, DType::int64);
  }

  const Loader loader(match.data, settings);
  training::Tally tally;
  Batch batch;
  std::optional<FinalActivation> ending;
  for (int64_t index = 0; index < loader.batches(); ++index) {
    loader.fill(batch, index);
    const Tensor output = forward(batch.images);
    if (!ending) ending = ending_of(batch.images);
    objective.score({output, *ending, batch, {}, result.confusion}, tally);
  }
  static_cast<Metrics&>(result) = objective.metrics(tally);
  result.images = tally.images;
  result.class_iou = training::class_iou(tally);
  return result;
}

}  // namespace

Evaluation evaluate(Model& model, const Dataset& data, const EvaluateOptions& options) {
  const Shape input = first_batch_shape(data, options, model.layout());
  const auto objective = training::make_objective(input, model.make_parameters(input),
                                                  model.layout(), data, options.loss);
  const training::OutputFor preferred(*objective, model);
  return evaluate_batches(
      *objective, data, model.card, model.layout(), options,
      [&](const Tensor& images) { return model.forward(images); },
      [&](const Tensor&) { return model.final_activation(); });
}

Evaluation evaluate(const Network& network, const Dataset& data, const EvaluateOptions& options) {
  return evaluate(network, card_of(network), data, options);
}

Evaluation evaluate(const Network& network, const ModelCard& card, const Dataset& data,
                    const EvaluateOptions& options) {
  const bool takes_bytes = network.inputs()[0].dtype == DType::uint8;
  const auto as_input = [&](const Tensor& images) {
    return takes_bytes ? images.to(DType::uint8) : images;
  };
  const Shape input = first_batch_shape(data, options, network.layout());
  const auto objective = training::make_objective(input, network.output_shape(input),
                                                  network.layout(), data, options.loss);
  return evaluate_batches(
      *objective, data, takes_bytes ? with_byte_pixels(card) : card, network.layout(), options,
      [&](const Tensor& images) {
        const Tensor output = network(as_input(images));
        return is_floating(output.dtype()) ? output.to(DType::float32) : output;
      },
      [&](const Tensor& images) { return network.final_activation(std::array{as_input(images)}); });
}

}  // namespace transom
