#include "transom/dataset.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "io/datasets/nearest.hpp"
#include "io/datasets/source.hpp"
#include "io/messages.hpp"
#include "io/picture.hpp"
#include "io/resample.hpp"
#include "runtime/parallel.hpp"
#include "runtime/random.hpp"

namespace transom {
namespace {

/// The image as it is stored.
Tensor stored_image(const Dataset::Source& source, int64_t index) {
  for (const Tensor& part : source.parts) {
    const Shape& shape = part.shape();
    if (index < shape[0]) {
      return part.slice(0, index, index + 1).reshape({shape[1], shape[2], shape[3]});
    }
    index -= shape[0];
  }
  return source.decode(index);
}

ImageSize size_of_picture(const Tensor& picture) {
  return {picture.shape()[0], picture.shape()[1]};
}

/// Throws unless the tensor is a batch with 1 or 3 channels last. Adds an absent channel axis.
Tensor checked_batch(const Tensor& images, bool has_pixel_type) {
  Shape shape = images.shape();
  if (shape.rank() == 3) shape.push_back(1);
  if (!has_pixel_type || shape.rank() != 4 || (shape[3] != 1 && shape[3] != 3)) {
    fail("images must be uint8, count x height x width (x 1 or 3 channels), but these are {} {}",
         to_string(images.shape()), name_of(images.dtype()));
  }
  if (shape.elements() == 0) fail("there are no images ({})", to_string(images.shape()));
  return images.to(Device::cpu()).reshape(shape);
}

/// The size of the first image that can be read, and its index.
std::pair<ImageSize, int64_t> first_size(const Dataset::Source& source) {
  for (int64_t index = 0; index < std::ssize(source.labels); ++index) {
    try {
      return {size_of_picture(stored_image(source, index)), index};
    } catch (const Error&) {
      // It is named when it is asked for.
    }
  }
  return {size_of_picture(stored_image(source, 0)), 0};
}

Dataset::Source source_in_memory(const Tensor& images, std::vector<int64_t> labels,
                                 std::vector<std::string> class_names) {
  const Tensor batch = checked_pixels(images);
  if (labels.empty() && class_names.empty()) {
    labels.assign(batch.shape()[0], -1);
  } else {
    if (class_names.empty()) class_names = numbered_classes(count_classes(labels));
    check_labels(labels, batch.shape()[0], std::ssize(class_names));
  }
  return {.name = "images",
          .class_names = std::move(class_names),
          .labels = std::move(labels),
          .parts = {batch}};
}

bool covers(ImageSize picture, ImageSize part) {
  return picture.height >= part.height && picture.width >= part.width;
}

/// A picture that is too small is enlarged first, and keeps its proportions.
Pair cut_to_size(Pair pair, ImageSize size, int64_t scale, std::optional<uint64_t> seed) {
  ImageSize whole = size_of_picture(pair.image);
  if (!covers(whole, size)) {
    whole = {std::max(size.height, whole.height * size.width / whole.width),
             std::max(size.width, whole.width * size.height / whole.height)};
    check_picture_size(scale * whole.height, scale * whole.width);
    pair = {resize_picture(pair.image, whole),
            resize_picture(pair.target, {scale * whole.height, scale * whole.width})};
  }
  for (const int axis : {0, 1}) {
    const int64_t side = axis == 0 ? size.height : size.width;
    const int64_t room = pair.image.shape()[axis] - side;
    const int64_t start =
        seed ? static_cast<int64_t>(random_bits(*seed, axis) % (room + 1)) : room / 2;
    pair = {pair.image.slice(axis, start, start + side),
            pair.target.slice(axis, scale * start, scale * (start + side))};
  }
  return pair;
}

}  // namespace

Tensor checked_pixels(const Tensor& images) {
  return checked_batch(images, images.dtype() == DType::uint8 || images.dtype() == DType::uint16);
}

Tensor checked_images(const Tensor& images) {
  return checked_batch(images, images.dtype() == DType::uint8);
}

void check_labels(const std::vector<int64_t>& labels, int64_t images, int64_t classes) {
  if (std::ssize(labels) != images)
    fail("there are {} labels for {} images", labels.size(), images);
  for (int64_t index = 0; index < images; ++index) {
    if (labels[index] < 0 || labels[index] >= classes) {
      fail("image {} has the label {}, which is out of the range 0 to {}", index, labels[index],
           classes - 1);
    }
  }
}

std::vector<std::string> numbered_classes(int64_t count) {
  std::vector<std::string> names;
  while (std::ssize(names) < count) names.push_back(std::to_string(names.size()));
  return names;
}

int64_t count_classes(const std::vector<int64_t>& labels) {
  // The full ImageNet has 21,841. A larger label is then refused as out of range.
  constexpr int64_t kMaxClasses = 1'000'000;
  const int64_t largest = labels.empty() ? 0 : *std::max_element(labels.begin(), labels.end());
  return std::clamp<int64_t>(largest, 0, kMaxClasses - 1) + 1;
}

Dataset::Dataset(const Tensor& images, std::vector<int64_t> labels,
                 std::vector<std::string> class_names, const DatasetOptions& options)
    : Dataset(source_in_memory(images, std::move(labels), std::move(class_names)), options) {}

Dataset::Dataset(Source source, const DatasetOptions& options)
    : source_(std::make_shared<const Source>(std::move(source))),
      channels_(source_->decode ? 3 : source_->parts.front().shape()[3]),
      resizes_(options.resize.has_value()),
      crop_(options.crop) {
  std::tie(image_size_, sized_by_) =
      resizes_ ? std::pair(*options.resize, int64_t{0}) : first_size(*source_);
  if (targets() != Targets::none) choose_size_of_pairs(options);
  check_picture_size(image_size_.height, image_size_.width);
  if (crop_ && !(resizes_ && *crop_ > 0 && *crop_ <= 1)) {
    fail("crop needs resize, and must be above 0 and at most 1, but is {}", *crop_);
  }
}

void Dataset::choose_size_of_pairs(const DatasetOptions& options) {
  // A U-Net's step on a batch of these takes 1.4 GB.
  constexpr double kLongestSideWithMasks = 384;
  // The usual patch of denoisers and upscalers.
  constexpr int64_t kLongestCrop = 128;
  crop_.reset();
  if (std::exchange(resizes_, true)) return;
  const int64_t step = std::max<int64_t>(options.pairs ? options.pairs->size_step : 1, 1);
  const double shrinking =
      std::min(1.0, kLongestSideWithMasks /
                        static_cast<double>(std::max(image_size_.height, image_size_.width)));
  for (int64_t* side : {&image_size_.height, &image_size_.width}) {
    const int64_t steps =
        targets() == Targets::masks
            ? std::llround(static_cast<double>(*side) * shrinking / static_cast<double>(step))
            : std::min(*side, kLongestCrop) / step;
    *side = std::max<int64_t>(steps, 1) * step;
  }
}

Targets Dataset::targets() const {
  return source_->targets;
}

ImageSize Dataset::target_size() const {
  return {source_->target_scale * image_size_.height, source_->target_scale * image_size_.width};
}

int64_t Dataset::target_channels() const {
  return source_->target_channels;
}

Pair Dataset::pair(int64_t index, std::optional<uint64_t> crop_seed) const {
  if (targets() == Targets::none) fail("{} has no masks or target pictures", name());
  const Pair stored = source_->read_pair(source_index(index));
  if (targets() == Targets::pictures) {
    const Pair part = cut_to_size(stored, image_size_, source_->target_scale, crop_seed);
    return {transom::with_channels(part.image, channels_),
            transom::with_channels(part.target, target_channels())};
  }
  const Tensor mask = resize_nearest<uint16_t>(stored.target, image_size_);
  if (classes_) {
    for (uint16_t& label : std::span(mask.data<uint16_t>(), mask.elements())) {
      if (label != kIgnoredPixel) label = static_cast<uint16_t>(classes_->numbers[label]);
    }
  }
  return {transom::with_channels(resize_picture(stored.image, image_size_), channels_), mask};
}

const std::string& Dataset::name() const {
  return source_->name;
}

const std::string& Dataset::split() const {
  return source_->split;
}

const std::vector<std::string>& Dataset::splits() const {
  return source_->splits;
}

const std::vector<std::string>& Dataset::class_names() const {
  return classes_ ? classes_->names : source_->class_names;
}

const std::string& Dataset::why_unlabelled() const {
  return source_->why_unlabelled;
}

const std::vector<std::string>& Dataset::notes() const {
  return source_->notes;
}

int64_t Dataset::size() const {
  return std::ssize(selection_ ? *selection_ : source_->labels);
}

int64_t Dataset::source_index(int64_t index) const {
  if (index < 0 || index >= size()) fail("there is no image {} in a set of {}", index, size());
  return selection_ ? (*selection_)[index] : index;
}

void Dataset::check_size(int64_t source_index, ImageSize size) const {
  if (size == image_size_ || resizes_) return;
  fail("{} is {}x{}, but {} is {}x{}: give images of mixed sizes one size with `resize`",
       source_->file_name(source_index), size.height, size.width, source_->file_name(sized_by_),
       image_size_.height, image_size_.width);
}

Tensor Dataset::image(int64_t index) const {
  if (targets() != Targets::none) return pair(index).image;
  index = source_index(index);
  const Tensor stored = stored_image(*source_, index);
  check_size(index, size_of_picture(stored));
  const Tensor sized =
      crop_ ? resample(stored, middle_cutout(size_of_picture(stored), image_size_, *crop_))
                  .contiguous()
            : resize_picture(stored, image_size_);
  return transom::with_channels(sized, channels_);
}

std::string Dataset::file_name(int64_t index) const {
  index = source_index(index);
  return source_->file_name ? source_->file_name(index) : "";
}

int64_t Dataset::label(int64_t index) const {
  const int64_t own = source_->labels[source_index(index)];
  return classes_ && own >= 0 ? classes_->numbers[own] : own;
}

Dataset Dataset::subset(std::vector<int64_t> indices) const {
  for (int64_t& index : indices) index = source_index(index);
  Dataset part = *this;
  part.selection_ = std::make_shared<const std::vector<int64_t>>(std::move(indices));
  return part;
}

Dataset Dataset::with_channels(int64_t channels) const {
  if (channels != 1 && channels != 3) fail("images have 1 or 3 channels, not {}", channels);
  Dataset converted = *this;
  converted.channels_ = channels;
  return converted;
}

Dataset Dataset::with_classes(std::vector<std::string> names, std::vector<int64_t> numbers) const {
  const auto is_outside = [&](int64_t number) { return number < 0 || number >= std::ssize(names); };
  if (numbers.size() != class_names().size() ||
      std::any_of(numbers.begin(), numbers.end(), is_outside)) {
    fail("with_classes: each of the {} classes needs a number below {}", class_names().size(),
         names.size());
  }
  if (classes_) {
    std::vector<int64_t> composed = classes_->numbers;
    for (int64_t& number : composed) number = numbers[number];
    numbers = std::move(composed);
  }
  Dataset relabelled = *this;
  relabelled.classes_ =
      std::make_shared<const Classes>(Classes{std::move(names), std::move(numbers)});
  return relabelled;
}

DatasetSurvey Dataset::survey() const {
  // About a small JPEG's. Images in memory have one size, so the first stands for all.
  constexpr double kCyclesPerFile = 1e6;
  std::vector<ImageSize> sizes(source_->decode ? size() : std::min<int64_t>(size(), 1));
  std::vector<std::string> faults(sizes.size());
  parallel_ranges(std::ssize(sizes), kCyclesPerFile, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      try {
        sizes[index] = size_of_picture(stored_image(*source_, source_index(index)));
      } catch (const Error& error) {
        faults[index] = fmt::format("\n  {}", strings::printable(error.what()));
      }
    }
  });

  DatasetSurvey found{*this};
  std::vector<int64_t> good;
  std::vector<int64_t> stretched;
  for (int64_t index = 0; index < std::ssize(sizes); ++index) {
    found.faults += faults[index];
    if (!faults[index].empty()) continue;
    check_size(source_index(index), sizes[index]);
    good.push_back(index);
    const bool is_cut = targets() == Targets::pictures && covers(sizes[index], image_size_);
    if (sizes[index] != image_size_ && !crop_ && !is_cut) stretched.push_back(index);
  }
  if (!found.faults.empty()) {
    found.faults = fmt::format(
        "{} of {} cannot be read:{}", sizes.size() - good.size(),
        count_in_words(size(), targets() == Targets::none ? "picture" : "pair"), found.faults);
    if (good.empty()) fail("{}", found.faults);
    found.readable = subset(std::move(good));
  }
  if (!stretched.empty()) {
    const int64_t first = stretched.front();
    const std::string from = fmt::format("{}x{}", sizes[first].height, sizes[first].width);
    found.stretching = fmt::format(
        "resized {} to {}x{}, {}",
        count_in_words(source_->decode ? std::ssize(stretched) : size(), "picture"),
        image_size_.height, image_size_.width,
        source_->decode
            ? fmt::format("such as {} from {}", strings::printable(file_name(first)), from)
            : "from " + from);
  }
  return found;
}

}  // namespace transom
