#include "transom/loader.hpp"

#include <fmt/ranges.h>

#include <bit>
#include <cmath>
#include <exception>
#include <utility>

#include "io/datasets/distortion.hpp"
#include "io/picture.hpp"
#include "runtime/parallel.hpp"
#include "runtime/random.hpp"

namespace transom {
namespace {

constexpr int kLevels = 256;

/// Where `position` goes in a seeded permutation of [0, size), without building it: a Feistel
/// network permutes the next power of four, and is applied until the result is in range.
int64_t shuffled(int64_t position, int64_t size, uint64_t seed) {
  // Four rounds would do for large sets. Small ones need more to be even.
  constexpr int kRounds = 12;
  const int half_bits = std::max<int>(std::bit_width(static_cast<uint64_t>(size - 1)) + 1, 4) / 2;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  do {
    uint64_t left = position >> half_bits;
    uint64_t right = position & mask;
    for (int round = 0; round < kRounds; ++round) {
      left = std::exchange(right, (left + random_bits(seed, right * kRounds + round)) & mask);
    }
    position = static_cast<int64_t>(left << half_bits | right);
  } while (position >= size);
  return position;
}

/// One number for each channel.
std::vector<float> per_channel(std::string_view name, std::vector<float> values, int64_t channels) {
  if (values.size() == 1) values.resize(channels, values.front());
  if (std::ssize(values) != channels) {
    fail("loader: {} has {} numbers, but needs one, or one for each of {} channels", name,
         values.size(), channels);
  }
  for (const float value : values) {
    if (!std::isfinite(value)) fail("loader: {} must be finite, but is {}", name, value);
  }
  return values;
}

void look_up(ImageView<const uint8_t> from, const float* levels, ImageView<float> to) {
  for (int64_t channel = 0; channel < to.channels; ++channel, levels += kLevels) {
    for (int64_t row = 0; row < to.rows; ++row) {
      const uint8_t* pixels = from.at(0, row, 0, channel);
      float* values = to.at(0, row, 0, channel);
#pragma GCC unroll 4
      for (int64_t column = 0; column < to.columns; ++column) {
        values[column * to.column_stride] = levels[pixels[column * from.column_stride]];
      }
    }
  }
}

void normalise(ImageView<float> image, const LoaderOptions& options) {
  for (int64_t channel = 0; channel < image.channels; ++channel) {
    const float mean = options.mean[channel];
    const float deviation = options.deviation[channel];
    if (mean == 0 && deviation == 1) continue;
    for (int64_t row = 0; row < image.rows; ++row) {
      for (int64_t column = 0; column < image.columns; ++column) {
        float& value = *image.at(0, row, column, channel);
        value = (value - mean) / deviation;
      }
    }
  }
}

void renew_unless_fitting(Tensor& tensor, const Shape& shape, DType dtype) {
  if (!tensor.defined() || tensor.shape() != shape || tensor.dtype() != dtype ||
      !tensor.device().is_cpu() || tensor.read_only()) {
    tensor = Tensor::empty(shape, dtype);
  }
}

/// Returns the batch with its channels last.
Tensor renew_pictures(Tensor& batch, int64_t count, ImageSize size, int64_t channels,
                      Layout layout) {
  const bool nhwc = layout == Layout::nhwc;
  renew_unless_fitting(batch,
                       nhwc ? Shape{count, size.height, size.width, channels}
                            : Shape{count, channels, size.height, size.width},
                       DType::float32);
  return nhwc ? batch : batch.permute({0, 2, 3, 1});
}

/// Returns them with four axes, the channels last.
Tensor renew_targets(Tensor& targets, int64_t count, const Dataset& data, Layout layout) {
  if (data.targets() == Targets::none) return targets = Tensor();
  const ImageSize size = data.target_size();
  if (data.targets() == Targets::pictures)
    return renew_pictures(targets, count, size, data.target_channels(), layout);
  renew_unless_fitting(targets, {count, size.height, size.width}, DType::int64);
  return targets.reshape({count, size.height, size.width, 1});
}

void distort(const Tensor& picture, const Distortion& change, ImageView<float> to,
             std::vector<float>& scratch) {
  scratch.resize(picture.elements());
  picture.dtype() == DType::uint16
      ? change.apply(picture_view<const uint16_t>(picture), to, scratch)
      : change.apply(picture_view<const uint8_t>(picture), to, scratch);
}

/// `to` is a batch of one.
void distort_target(const Pair& pair, Distortion change, const Tensor& to,
                    std::vector<float>& scratch) {
  if (to.dtype() == DType::int64)
    return change.move_mask(picture_view<const uint16_t>(pair.target), image_view<int64_t>(to));
  const int64_t scale = pair.target.shape()[0] / pair.image.shape()[0];
  change.shift_rows *= scale;
  change.shift_columns *= scale;
  distort(pair.target, change, image_view<float>(to), scratch);
}

}  // namespace

void check_normalisation(const std::vector<float>& mean, const std::vector<float>& deviation) {
  // No mean of pixels from 0 to 1 is above 1, and no deviation above 0.5. Dividing by 2 or so may
  // still be meant.
  constexpr float kMaxDeviation = 4;
  const auto has_above = [](const std::vector<float>& values, float most) {
    return std::any_of(values.begin(), values.end(),
                       [&](float value) { return std::abs(value) > most; });
  };
  if (!has_above(mean, 1) && !has_above(deviation, kMaxDeviation)) return;
  const auto divided = [](std::vector<float> values) {
    for (float& value : values) value /= 255;
    return fmt::format("{:.4g}", fmt::join(values, ","));
  };
  fail(
      "`mean` {} and `deviation` {} are for pixels from 0 to 255, but here pixels go from 0 to 1. "
      "Divided by 255, they are `mean` {} and `deviation` {}",
      fmt::join(mean, ","), fmt::join(deviation, ","), divided(mean), divided(deviation));
}

Loader::Loader(Dataset dataset, LoaderOptions options)
    : dataset_(std::move(dataset)), options_(std::move(options)) {
  if (options_.batch_size < 1) {
    fail("loader: batch_size must be 1 or more, but is {}", options_.batch_size);
  }
  check_augmentation(options_.augmentation);
  options_.mean = per_channel("the mean", options_.mean, dataset_.channels());
  options_.deviation = per_channel("the deviation", options_.deviation, dataset_.channels());
  for (int64_t channel = 0; channel < dataset_.channels(); ++channel) {
    const float deviation = options_.deviation[channel];
    if (deviation <= 0) fail("loader: the deviation must be above 0, but is {}", deviation);
    // The steps of torchvision's ToTensor and Normalize, for the same bits.
    for (int level = 0; level < kLevels; ++level) {
      levels_.push_back((level / 255.0F - options_.mean[channel]) / deviation);
    }
  }
}

int64_t Loader::batches() const {
  return (options_.drop_last ? floor_div : ceil_div)(dataset_.size(), options_.batch_size);
}

int64_t Loader::image_at(int64_t position, int64_t epoch) const {
  if (position < 0 || position >= dataset_.size()) {
    fail("loader: no position {} among {}", position, dataset_.size());
  }
  if (!options_.shuffle) return position;
  return shuffled(position, dataset_.size(),
                  random_bits(options_.seed, 2 * static_cast<uint64_t>(epoch)));
}

Batch Loader::batch(int64_t index, int64_t epoch) const {
  Batch batch;
  fill(batch, index, epoch);
  return batch;
}

void Loader::fill(Batch& batch, int64_t index, int64_t epoch) const {
  if (index < 0 || index >= batches()) fail("loader: no batch {} among {}", index, batches());
  const int64_t first = index * options_.batch_size;
  const int64_t count = std::min(options_.batch_size, dataset_.size() - first);
  const ImageSize size = dataset_.image_size();
  const int64_t channels = dataset_.channels();
  const auto images =
      image_view<float>(renew_pictures(batch.images, count, size, channels, options_.layout));
  const Tensor targets = renew_targets(batch.targets, count, dataset_, options_.layout);
  renew_unless_fitting(batch.labels, {count}, DType::int64);
  int64_t* labels = batch.labels.data<int64_t>();

  const uint64_t change_seed = random_bits(options_.seed, 2 * static_cast<uint64_t>(epoch) + 1);
  const bool augments = options_.augmentation != Augmentation{};
  const int64_t values = size.height * size.width * channels;
  const auto load = [&](int64_t slot, std::vector<float>& scratch) {
    const int64_t sample = image_at(first + slot, epoch);
    labels[slot * batch.labels.strides()[0]] = dataset_.label(sample);
    const uint64_t seed = random_bits(change_seed, sample);
    // A stream of its own: a distortion's amounts are numbered from 0.
    const auto crop_seed =
        options_.random_crops ? std::optional(random_bits(seed, UINT64_MAX)) : std::nullopt;
    const Pair pair =
        targets.defined() ? dataset_.pair(sample, crop_seed) : Pair{dataset_.image(sample)};
    const Distortion change =
        augments ? Distortion::draw(options_.augmentation, seed) : Distortion();
    if (targets.defined()) distort_target(pair, change, targets.slice(0, slot, slot + 1), scratch);
    ImageView<float> image = images;
    image.data = images.at(slot, 0, 0);
    if (!augments && pair.image.dtype() == DType::uint8)
      return look_up(picture_view<const uint8_t>(pair.image), levels_.data(), image);
    distort(pair.image, change, image, scratch);
    normalise(image, options_);
  };

  // Looking a value up takes about two cycles, and augmenting or decoding ten or more. Overstating
  // the first costs little, as a batch of small images is still too little for many threads.
  constexpr double kCyclesPerValue = 4;
  // Kept by position, so that the first bad image is named whichever thread meets one first.
  std::vector<std::exception_ptr> failures(count);
  parallel_ranges(count, kCyclesPerValue * values, [&](int64_t begin, int64_t end) {
    std::vector<float> scratch;
    try {
      for (int64_t slot = begin; slot < end; ++slot) load(slot, scratch);
    } catch (const Error&) {
      failures[begin] = std::current_exception();
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace transom
