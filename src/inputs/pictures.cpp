#include "inputs/pictures.hpp"

#include "dialects/call/signature.hpp"
#include "network/definition.hpp"

#include "io/bytes.hpp"
#include "runtime/fail.hpp"

namespace transom {
namespace {

/// Judges by the first image that can be read.
bool is_grey(const Dataset& data) {
  for (int64_t index = 0; index < data.size(); ++index) {
    try {
      const Tensor first = data.image(index).contiguous();
      return bytes_of(first) == bytes_of(with_channels(with_channels(first, 1), 3));
    } catch (const Error&) {
      // A survey names it.
    }
  }
  return false;
}

}  // namespace

InputRules input_rules(const Network& network) {
  return {
      .layout = network.layout(),
      .channels = network.input_channels(),
      .matrix_is_image = network.takes_images(),
      .card = card_of(network),
      .takes_bytes = network.inputs()[0].dtype == DType::uint8 && !network.inputs()[0].is_setting,
      .spatial_axes = network.definition().spatial_axes()};
}

InputRules input_rules(const Call& call, const Shape& weights) {
  return {.layout = call.layout(),
          .keep_whole_numbers = call.is_max_pooling(),
          .channels = call.input_channels(weights),
          .matrix_is_image = call.takes_images(),
          .spatial_axes = call.bound().spatial_axes()};
}

ModelCard amended(ModelCard card, const PictureOptions& options) {
  if (options.imagenet) {
    card.image_size = card.image_size.value_or(ImageSize{224, 224});
    card.channels = 3;
    card.crop = 224.0 / 256;
    card.mean = {0.485F, 0.456F, 0.406F};
    card.deviation = {0.229F, 0.224F, 0.225F};
  }
  if (options.resize) card.image_size = options.resize;
  if (!options.mean.empty()) card.mean = options.mean;
  if (!options.deviation.empty()) card.deviation = options.deviation;
  return card;
}

DatasetOptions dataset_options(const InputRules& rules, const PictureOptions& options) {
  // A card's own figures are right for its model, whatever they are.
  const ModelCard given = amended({}, options);
  check_normalisation(given.mean, given.deviation);
  if (rules.takes_bytes && !(options.mean.empty() && options.deviation.empty()))
    fail(
        "`mean` and `deviation` do not apply: the network takes uint8 pixels, and scales them "
        "itself");
  const ModelCard card = amended(rules.card, options);
  return {.resize = card.image_size,
          .crop = card.image_size ? card.crop : std::nullopt,
          .pairs = rules.pairs};
}

Dataset with_channels_for(const Dataset& data, const InputRules& rules,
                          const PictureOptions& options) {
  if (const int64_t trained = amended(rules.card, options).channels; trained > 0)
    return data.with_channels(trained);
  if (rules.channels == 3) return data.with_channels(3);
  return rules.channels == 1 && data.channels() == 3 && is_grey(data) ? data.with_channels(1)
                                                                      : data;
}

ModelCard with_byte_pixels(ModelCard card) {
  card.mean = {-0.5F / 255};
  card.deviation = {1.0F / 255};
  return card;
}

LoaderOptions loader_options(const InputRules& rules, const PictureOptions& options,
                             int64_t batch_size) {
  ModelCard card = amended(rules.card, options);
  if (rules.takes_bytes) card = with_byte_pixels(std::move(card));
  return {.batch_size = batch_size,
          .layout = rules.layout,
          .mean = card.mean,
          .deviation = card.deviation};
}

void report_survey(const DatasetSurvey& survey, const PictureOptions& options,
                   const NoteHandler& on_note) {
  if (!on_note) return;
  if (!survey.faults.empty()) on_note(survey.faults + "\ngoing on with the rest");
  if (survey.stretching.empty()) return;
  if (survey.readable.targets() == Targets::pictures) {
    on_note(survey.stretching + ", by enlarging and cutting; a smaller `resize` avoids that");
  } else if (!options.resize) {
    on_note(survey.stretching + ", to fit the model; proportions are not kept");
  }
}

Dataset readable_part(const Dataset& data, const PictureOptions& options,
                      const NoteHandler& on_note) {
  const DatasetSurvey survey = data.survey();
  report_survey(survey, options, on_note);
  return survey.readable;
}

Dataset make_dataset(const Tensor& pixels, std::vector<int64_t> labels,
                     std::vector<std::string> class_names, const InputRules& rules,
                     const PictureOptions& options) {
  return with_channels_for(
      Dataset(pixels, std::move(labels), std::move(class_names), dataset_options(rules, options)),
      rules, options);
}

Tensor prepare_pictures(const Tensor& pixels, const InputRules& rules,
                        const PictureOptions& options, const NoteHandler& on_note) {
  const Shape& shape = pixels.shape();
  if (pixels.dtype() != DType::uint8 && pixels.dtype() != DType::uint16) {
    fail<TypeError>("pictures must be uint8 or uint16, but are {}", name_of(pixels.dtype()));
  }
  if (shape.rank() != 3 && shape.rank() != 4) {
    fail(
        "pictures are height x width x channels, with or without a batch in front, but these are "
        "{}",
        to_string(shape));
  }
  const Dataset given(
      shape.rank() == 3 ? pixels.reshape({1, shape[0], shape[1], shape[2]}) : pixels, {}, {},
      dataset_options(rules, options));
  const Dataset data = readable_part(with_channels_for(given, rules, options), options, on_note);
  const Tensor batch = Loader(data, loader_options(rules, options, data.size())).batch(0).images;
  return rules.takes_bytes ? batch.to(DType::uint8) : batch;
}

}  // namespace transom
