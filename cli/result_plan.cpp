#include "result_plan.hpp"

#include "output.hpp"
#include "output_file.hpp"
#include "transom/picture_results.hpp"
#include "transom/tiles.hpp"

namespace transom::cli {
namespace {

// For a model that names no size. Every usual stride divides it.
constexpr ImageSize kTrialSize{512, 512};

/// With the reason, as the end of a sentence.
std::pair<ResultKind, std::string> assumed_kind(const ImageOutput& output, const Network& network,
                                                bool has_class_names) {
  if (output.is_labels) return {ResultKind::labels, "it holds whole numbers"};
  if (has_class_names) return {ResultKind::labels, "its classes have names"};
  if (output.ending == FinalActivation::softmax)
    return {ResultKind::labels, "it comes from a softmax"};
  const std::string reason = "it has " + counted(output.channels, "channel");
  if (output.channels == 1 || output.channels == 3) return {ResultKind::picture, reason};
  return {network.has_weights() ? ResultKind::labels : ResultKind::maps, reason};
}

ResultRange assumed_range(const ImageOutput& output, const ModelCard& card) {
  if (!is_floating(output.dtype)) return ResultRange::bytes;
  if (card.gives_pictures) return ResultRange::unit;
  // Training teaches an autoencoder its input as it is after the normalisation.
  const bool was_normalised =
      card.mean != ModelCard().mean || card.deviation != ModelCard().deviation;
  return was_normalised && output.channels == card.channels ? ResultRange::input
                                                            : ResultRange::unit;
}

/// Returns the range in words.
std::string set_range(ResultPlan& plan, ResultRange range) {
  if (range == ResultRange::input && plan.rules.takes_bytes) range = ResultRange::bytes;
  switch (range) {
    case ResultRange::unit:
      break;
    case ResultRange::bytes:
      plan.deviation = {1.0F / 255};
      return "from 0 to 255";
    case ResultRange::signed_unit:
      plan.mean = plan.deviation = {0.5F};
      return "from -1 to 1";
    case ResultRange::input:
      const ModelCard card = amended(plan.rules.card, plan.pictures);
      plan.mean = card.mean;
      plan.deviation = card.deviation;
      return "normalised as its input";
  }
  return "from 0 to 1";
}

void plan_input(ResultPlan& plan, const CommandOptions& command, int64_t tile,
                const Network& network) {
  const bool is_onnx = ending_of(command.subject.what) == ".onnx";
  const bool tiles_unasked = (is_onnx || plan.rules.card.gives_pictures) &&
                             plan.output.is_fully_convolutional && network.inputs().size() == 1;
  // A segmenter knows things at the scale that it was trained on, so it gets its own size.
  if (tile > 0 || (tiles_unasked && plan.kind == ResultKind::picture))
    plan.rules.card.image_size.reset();
  plan.may_tile = tile > 0 || tiles_unasked;
  if (!plan.pictures.imagenet) return;
  // A crop would leave the result without the picture's edges, so only the normalisation is taken.
  const std::optional<ImageSize> size = plan.rules.card.image_size;
  plan.rules.card = amended(plan.rules.card, {.imagenet = true});
  plan.rules.card.image_size = size;
  plan.rules.card.crop.reset();
  plan.pictures.imagenet = false;
}

}  // namespace

std::optional<ImageOutput> image_output(const Subject& subject, const InputRules& rules,
                                        const PictureOptions& pictures) {
  const Network* network = subject.network();
  if (network == nullptr || !network->takes_images()) return std::nullopt;
  const ImageSize size =
      rules.card.image_size.value_or(amended({}, pictures).image_size.value_or(kTrialSize));
  const int64_t channels =
      rules.card.channels > 0 ? rules.card.channels : rules.channels.value_or(3);
  const bool is_nchw = rules.layout == Layout::nchw;
  const Shape input = is_nchw ? Shape{1, channels, size.height, size.width}
                              : Shape{1, size.height, size.width, channels};
  Shape shape;
  try {
    shape = network->output_shape(input);
  } catch (const Error&) {
    return std::nullopt;  // The run itself says what is wrong with the real input.
  }
  // A detector's list of boxes has three axes too, but not the picture's proportions.
  const bool is_plane = shape.rank() == 3 && shape[1] * size.width == shape[2] * size.height;
  if ((shape.rank() != 4 && !is_plane) || shape[0] != 1) return std::nullopt;
  ImageOutput output{.channels = is_plane ? 1 : shape[is_nchw ? 1 : 3],
                     .dtype = network->outputs()[0].dtype};
  // A classifier may end in a global pooling.
  if (shape.elements() == output.channels && size != ImageSize{1, 1}) return std::nullopt;
  const OutputEnding ending = transom::ending_of(*network, input);
  output.ending = ending.activation;
  output.is_labels = output.channels == 1 && (!is_floating(output.dtype) || ending.is_argmax);
  output.is_fully_convolutional = is_fully_convolutional(*network, input);
  return output;
}

ResultPlan plan_result(const CommandOptions& command, const RunOptions& options,
                       const Subject& subject, const std::optional<ImageOutput>& output,
                       const std::vector<std::string>& class_names) {
  ResultPlan plan{.rules = subject.input_rules(), .pictures = command.input.options.pictures};
  if (!output) {
    if (options.kind.value_or(ResultKind::maps) != ResultKind::maps || options.range)
      fail("--as and --range are for a network that gives an image");
    if (options.tile > 0 && subject.network() == nullptr) fail("--tile is for a network");
    plan.may_tile = options.tile > 0;
    return plan;
  }
  plan.output = *output;
  const Network& network = *subject.network();
  const auto [assumed, reason] = assumed_kind(*output, network, !class_names.empty());
  plan.kind = options.kind.value_or(options.range ? ResultKind::picture : assumed);
  const ModelCard card = plan.rules.card;
  if (plan.kind != ResultKind::maps || options.tile > 0)
    plan_input(plan, command, options.tile, network);

  if (plan.kind != ResultKind::picture) {
    if (options.range) fail("--range is for --as picture");
    if (!options.kind && plan.kind == ResultKind::labels) {
      plan.note = fmt::format(
          "took the result for classes, as {}; --as overlay shows them on the picture, and --as "
          "maps the channels",
          reason);
    }
    return plan;
  }
  if (output->channels != 1 && output->channels != 3) {
    fail("a picture has 1 or 3 channels, but the result has {}: give --as labels, overlay or maps",
         output->channels);
  }
  const std::string range = set_range(plan, options.range.value_or(assumed_range(*output, card)));
  if (!options.range && !card.gives_pictures) {
    plan.note = fmt::format("took the result for a picture {}; --range says otherwise{}", range,
                            options.kind ? "" : ", and --as labels or overlay reads it as classes");
  }
  if (plan.rules.card.image_size && !plan.pictures.resize && output->is_fully_convolutional)
    plan.advice_on_resizing = "; --tile keeps the resolution";
  return plan;
}

}  // namespace transom::cli
