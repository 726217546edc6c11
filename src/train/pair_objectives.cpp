#include "train/pair_objectives.hpp"

#include <algorithm>
#include <cmath>

#include "io/datasets/nearest.hpp"
#include "io/messages.hpp"
#include "io/picture.hpp"
#include "runtime/parallel.hpp"
#include "transom/picture_results.hpp"

namespace transom::training {
namespace {

// For one value, in the loops that count.
constexpr double kCyclesPerValue = 3;

/// A class for each pixel. One channel stands for the second of two.
class Segmentation final : public Objective {
 public:
  Segmentation(int64_t channels, Layout layout)
      : Objective(Loss::cross_entropy), channels_(channels), layout_(layout) {}

  int64_t classes() const override { return std::max<int64_t>(channels_, 2); }
  int64_t outputs_for(int64_t classes) const override {
    return channels_ == 1 && classes == 2 ? 1 : classes;
  }
  bool prefers_logits() const override { return true; }
  void check_classes(const Dataset& data) const override {
    const std::vector<std::string>& names = data.class_names();
    if (channels_ > 1 || names.size() <= 2) return;
    fail(
        "the masks have {} classes, but the network's one channel tells only two apart: end it in "
        "{} channels, without a sigmoid. The classes are: {}",
        names.size(), names.size(), excerpt_list(names));
  }
  Metrics metrics(const Tally& tally) const override {
    double sum = 0;
    int64_t count = 0;
    for (const std::optional<double>& iou : class_iou(tally)) {
      sum += iou.value_or(0);
      count += iou ? 1 : 0;
    }
    return {.loss = tally.loss / tally.images, .iou = count > 0 ? sum / count : 0};
  }

 private:
  double score_batch(const Scoring& scoring, Tally& tally) override {
    if (channels_ == 1 && scoring.ending == FinalActivation::softmax)
      fail("a softmax over one channel is always 1: end the network in a sigmoid");
    count_overlaps(scoring, tally);
    Tensor scores = as_nchw(scoring.output, layout_);
    // Several sigmoids do not add up to 1. Training leaves them out, and so must evaluation.
    const bool has_sigmoids = channels_ > 1 && scoring.ending == FinalActivation::sigmoid;
    if (has_sigmoids && !scoring.gradient.defined()) scores = logits_of(scores);
    return segmentation_loss(
        scores, in_size_of(scores, scoring.batch.targets),
        scoring.gradient.defined() ? as_nchw(scoring.gradient, layout_) : Tensor(),
        scoring.ending == FinalActivation::none || has_sigmoids ? Scores::logits
                                                                : Scores::probabilities);
  }

  /// Some networks give their scores at a fraction of the input's size.
  static Tensor in_size_of(const Tensor& scores, const Tensor& masks) {
    const ImageSize size{scores.shape()[2], scores.shape()[3]};
    if (size == ImageSize{masks.shape()[1], masks.shape()[2]}) return masks;
    return resize_nearest<int64_t>(masks.permute({1, 2, 0}), size).permute({2, 0, 1});
  }

  /// Of the label maps that `transom run` would write.
  void count_overlaps(const Scoring& scoring, Tally& tally) const {
    const Tensor& masks = scoring.batch.targets;
    const ImageSize size{masks.shape()[1], masks.shape()[2]};
    const int64_t area = size.height * size.width;
    std::vector<std::vector<int64_t>> counts(masks.shape()[0], std::vector<int64_t>(2 * classes()));
    const double cycles = kCyclesPerValue * static_cast<double>(masks.elements() * classes());
    parallel_for(std::ssize(counts), threads_for(cycles), [&](int64_t image, int /*worker*/) {
      const Tensor map = label_map(image_of(scoring.output, image, layout_), scoring.ending, size);
      const auto* guessed = map.data<const uint16_t>();
      const int64_t* truth = masks.data<const int64_t>() + image * area;
      int64_t* own = counts[image].data();
      for (int64_t at = 0; at < area; ++at) {
        if (truth[at] < 0) continue;
        ++own[2 * truth[at] + 1];
        ++own[guessed[at] == truth[at] ? 2 * truth[at] : 2 * int64_t{guessed[at]} + 1];
      }
    });
    tally.overlaps.resize(2 * classes());
    for (const std::vector<int64_t>& own : counts) {
      for (size_t i = 0; i < own.size(); ++i) tally.overlaps[i] += own[i];
    }
  }

  int64_t channels_;
  Layout layout_;
};

/// A picture for each picture.
class Translation final : public Objective {
 public:
  Translation() : Objective(Loss::mean_squared_error) {}

  Metrics metrics(const Tally& tally) const override {
    return {.loss = tally.loss / tally.images, .psnr = tally.psnr / tally.images};
  }

 private:
  double score_batch(const Scoring& scoring, Tally& tally) override {
    // 100 dB, so that one perfect picture does not make the mean infinite.
    constexpr double kLeastError = 1e-10;
    const Tensor& targets = scoring.batch.targets;
    if (scoring.output.shape() != targets.shape()) {
      fail("the network gives {}, but the targets are {}", to_string(scoring.output.shape()),
           to_string(targets.shape()));
    }
    const Tensor output = scoring.output.to(DType::float32).contiguous();
    const int64_t values = targets.elements() / targets.shape()[0];
    std::vector<double> errors(targets.shape()[0]);
    const double cycles = kCyclesPerValue * static_cast<double>(targets.elements());
    parallel_for(std::ssize(errors), threads_for(cycles), [&](int64_t image, int /*worker*/) {
      const float* actual = output.data<const float>() + image * values;
      const float* wanted = targets.data<const float>() + image * values;
      double sum = 0;
      for (int64_t at = 0; at < values; ++at) {
        const double error = std::clamp(actual[at], 0.0F, 1.0F) - wanted[at];
        sum += error * error;
      }
      errors[image] = sum / values;
    });
    for (const double error : errors) tally.psnr -= 10 * std::log10(std::max(error, kLeastError));
    return mean_squared_error(output, targets, scoring.gradient);
  }
};

/// Whether strides alone could have made `part` of `whole`. A network that loses its edges instead
/// would be held to the wrong pixels.
bool is_fraction_of(ImageSize part, ImageSize whole) {
  constexpr int64_t kLargestStride = 32;
  for (int64_t stride = 1; stride <= kLargestStride; stride *= 2) {
    if (std::abs(part.height * stride - whole.height) < stride &&
        std::abs(part.width * stride - whole.width) < stride)
      return true;
  }
  return false;
}

}  // namespace

std::unique_ptr<Objective> make_pair_objective(const Shape& input, const Shape& output,
                                               Layout layout, const Dataset& data,
                                               std::optional<Loss> loss) {
  const bool has_masks = data.targets() == Targets::masks;
  if (loss && loss != (has_masks ? Loss::cross_entropy : Loss::mean_squared_error)) {
    fail("{} are learnt with {}: leave out `loss`", has_masks ? "masks" : "target pictures",
         has_masks ? "cross-entropy and Dice" : "mean squared error");
  }
  const ImageSize wanted = data.target_size();
  const int height = layout == Layout::nchw ? 2 : 1;
  const bool is_image = output.rank() == 4 && output[0] == input[0];
  const ImageSize size = is_image ? ImageSize{output[height], output[height + 1]} : ImageSize{};
  if (!is_image || (has_masks ? !is_fraction_of(size, wanted) : size != wanted)) {
    fail("the network turns {} into {}, but the {} are {}x{}: {}", to_string(input),
         to_string(output), has_masks ? "masks" : "targets", wanted.height, wanted.width,
         wanted == data.image_size()
             ? "it must keep the height and width, as padded convolutions do"
             : fmt::format("it must enlarge {} times", wanted.height / data.image_size().height));
  }
  if (!has_masks) return std::make_unique<Translation>();
  return std::make_unique<Segmentation>(output[layout == Layout::nchw ? 1 : 3], layout);
}

std::vector<std::optional<double>> class_iou(const Tally& tally) {
  std::vector<std::optional<double>> ious(tally.overlaps.size() / 2);
  for (size_t i = 0; i < ious.size(); ++i) {
    if (const int64_t either = tally.overlaps[2 * i + 1]; either > 0)
      ious[i] = static_cast<double>(tally.overlaps[2 * i]) / static_cast<double>(either);
  }
  return ious;
}

Tensor image_of(const Tensor& batch, int64_t index, Layout layout) {
  const Tensor image = as_nchw(batch, layout).slice(0, index, index + 1).permute({0, 2, 3, 1});
  const Shape& shape = image.shape();
  return image.reshape({shape[1], shape[2], shape[3]});
}

}  // namespace transom::training
