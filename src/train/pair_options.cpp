// Whether a network learns from pairs, which its output decides before any data is opened.

#include "geometry/layout.hpp"
#include "train/run_state.hpp"
#include "transom/error.hpp"
#include "transom/tensor_files.hpp"

namespace transom {
namespace {

// For a network that names no size. Every usual stride divides it.
constexpr int64_t kTrialSide = 256;

/// What loses a picture's edges, or shrinks it more than four times, may be a classifier whose
/// output is 1x1 on its own pictures.
bool keeps_whole_picture(int64_t trial_height) {
  return trial_height % (kTrialSide / 4) == 0;
}

/// As images, channels, height and width. Nothing if the layers refuse the input or give no image.
std::optional<Shape> image_from(const Network& network, ImageSize size, int64_t channels) {
  const Shape declared = network.inputs()[0].shape.value_or(Shape{});
  const int64_t images = declared.rank() > 0 && declared[0] > 0 ? declared[0] : 1;
  try {
    const Shape shape = network.output_shape(
        order_axes({images, size.height, size.width, channels}, network.layout(), 2));
    if (shape.rank() != 4) return std::nullopt;
    return network.layout() == Layout::nchw ? shape : Shape{shape[0], shape[3], shape[1], shape[2]};
  } catch (const Error&) {
    return std::nullopt;
  }
}

int64_t size_step_of(const Network& network, int64_t channels, int64_t trial_height) {
  int64_t step = 1;
  for (; step < kTrialSide / 2; step *= 2) {
    const int64_t side = kTrialSide + step;
    const std::optional<Shape> output = image_from(network, {side, side}, channels);
    if (output && (*output)[2] * kTrialSide == trial_height * side) break;
  }
  return step;
}

std::optional<PairOptions> pairs_for(const Network& network) {
  if (network.inputs().size() != 1) return std::nullopt;
  const ModelCard card = card_of(network);
  const ImageSize size = card.image_size.value_or(ImageSize{kTrialSide, kTrialSide});
  for (const int64_t channels : {3, 1}) {
    const std::optional<Shape> output = image_from(network, size, channels);
    if (!output) continue;
    const int64_t height = (*output)[2];
    if (card.image_size ? height * (*output)[3] == 1 : !keeps_whole_picture(height)) break;
    const int64_t outputs = (*output)[1];
    return PairOptions{.channels = outputs,
                       .size_step = card.image_size ? 1 : size_step_of(network, channels, height),
                       .may_reconstruct = (outputs == 1 || outputs == 3) && height <= size.height &&
                                          card.class_names.empty() && !card.gives_pictures};
  }
  return std::nullopt;
}

}  // namespace

std::optional<PairOptions> pairs_for_training(const Network& network, const TrainOptions& options) {
  std::optional<PairOptions> pairs = pairs_for(network);
  if (!pairs || options.existing != ExistingRun::resume) return pairs;
  try {
    const NamedTensors state = read_safetensors(options.out / "state.safetensors");
    return training::learns_from_pairs(state.metadata) ? pairs : std::nullopt;
  } catch (const Error&) {
    return pairs;  // The run itself deals with a state that is absent or damaged.
  }
}

std::optional<PairOptions> pairs_for_evaluation(const Network& network) {
  std::optional<PairOptions> pairs = pairs_for(network);
  if (pairs) pairs->class_names = card_of(network).class_names;
  const bool was_trained_here = card_of(network).channels > 0;
  return pairs && pairs->may_reconstruct && was_trained_here ? std::nullopt : pairs;
}

}  // namespace transom
