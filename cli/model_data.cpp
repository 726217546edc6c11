#include "model_data.hpp"

#include "datasets.hpp"
#include "input.hpp"
#include "io/strings.hpp"
#include "output.hpp"
#include "runtime/fail.hpp"

namespace transom::cli {
namespace {

/// Such as "0.5" or "(0.49, 0.48, 0.45)".
std::vector<float> parse_numbers(std::string_view flag, std::string_view text) {
  std::vector<float> numbers;
  for (const std::string_view word : strings::words(text, "[]() ,")) {
    const auto number = strings::to_number<float>(word);
    if (!number) fail("{} takes one number, or one a channel, but got '{}'", flag, text);
    numbers.push_back(*number);
  }
  return numbers;
}

}  // namespace

ModelCard amended(ModelCard card, const DataOptions& options) {
  if (options.imagenet) {
    card.image_size = card.image_size.value_or(ImageSize{224, 224});
    card.channels = 3;
    card.mean = {0.485F, 0.456F, 0.406F};
    card.deviation = {0.229F, 0.224F, 0.225F};
  }
  if (!options.resize.empty()) card.image_size = parse_image_size(options.resize);
  if (!options.mean.empty()) card.mean = parse_numbers("--mean", options.mean);
  if (!options.deviation.empty()) card.deviation = parse_numbers("--std", options.deviation);
  return card;
}

DatasetOptions dataset_options(const ModelCard& card, const DataOptions& options,
                               const std::string& split) {
  constexpr double kImageNetCrop = 224.0 / 256;
  return {split, card.image_size, options.imagenet ? std::optional(kImageNetCrop) : std::nullopt};
}

Dataset with_channels_for(const Dataset& dataset, const ModelCard& card,
                          std::optional<int64_t> channels) {
  return card.channels > 0 ? dataset.with_channels(card.channels)
                           : with_channels_for(dataset, channels);
}

Dataset open_for(const Network& network, const ModelCard& card, const DataOptions& options,
                 const std::string& split) {
  return with_channels_for(
      open_dataset(options.argument, dataset_options(card, options, split), options.download), card,
      network.input_channels());
}

void describe(const Dataset& dataset) {
  const size_t classes = dataset.class_names().size();
  print_message("{}{}: {} images of {}x{}{}\n", dataset.name(),
                dataset.split().empty() ? "" : fmt::format(", {} split", dataset.split()),
                dataset.size(), dataset.image_size().height, dataset.image_size().width,
                classes > 1 ? fmt::format(", {} classes", classes) : "");
}

}  // namespace transom::cli
