#include "inputs/pixels.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "inputs/pictures.hpp"
#include "io/picture.hpp"
#include "io/resample.hpp"
#include "runtime/fail.hpp"

namespace transom {
namespace {

void check_pixels(const Tensor& pixels) {
  if (!pixels.defined() || !pixels.device().is_cpu()) {
    fail("prepare_pixels: the pixels must be a tensor on the CPU");
  }
  if (pixels.dtype() != DType::uint8) {
    fail<TypeError>("prepare_pixels: pixels must be uint8, but are {}", name_of(pixels.dtype()));
  }
  const Shape& shape = pixels.shape();
  if (shape.rank() != 3 || (shape[2] != 1 && shape[2] != 3 && shape[2] != 4)) {
    fail("prepare_pixels: pixels are height x width x 1, 3 or 4 channels, but these are {}",
         to_string(shape));
  }
  check_picture_size(shape[0], shape[1]);
}

Fit fit_of(const PixelOptions& options, bool crops_by_default) {
  const std::optional<double>& share = options.crop_share;
  const Fit fit = options.fit.value_or(share || crops_by_default ? Fit::crop : Fit::stretch);
  if (share && fit != Fit::crop) fail("prepare_pixels: `crop_share` applies only to a crop");
  if (share && !(*share > 0 && *share <= 1)) {
    fail("prepare_pixels: `crop_share` must be above 0 and at most 1, but is {}", *share);
  }
  return fit;
}

/// The largest size with the picture's proportions that fits, rounded as Ultralytics rounds it.
ImageSize size_within(ImageSize picture, ImageSize size) {
  const double scale = std::min(static_cast<double>(size.height) / picture.height,
                                static_cast<double>(size.width) / picture.width);
  const auto scaled = [&](int64_t side) { return std::max<int64_t>(std::llrint(side * scale), 1); };
  return {scaled(picture.height), scaled(picture.width)};
}

Tensor with_borders(const Tensor& picture, ImageSize size, int64_t top, int64_t left,
                    uint8_t border) {
  const Tensor dense = picture.contiguous();
  const ImageView<const uint8_t> from = picture_view<const uint8_t>(dense);
  Tensor framed = Tensor::empty({size.height, size.width, from.channels}, DType::uint8);
  const ImageView<uint8_t> to = picture_view<uint8_t>(framed);
  std::memset(to.data, border, framed.elements());
  for (int64_t row = 0; row < from.rows; ++row) {
    std::memcpy(to.at(0, top + row, left), from.at(0, row, 0), from.columns * from.channels);
  }
  return framed;
}

/// A view, which lives no longer than the picture.
Tensor with_channels_reversed(const Tensor& picture) {
  Strides strides = picture.strides();
  const uint8_t* last = picture.data<const uint8_t>() + (picture.shape()[2] - 1) * strides[2];
  strides[2] = -strides[2];
  return Tensor::borrow(last, picture.shape(), strides);
}

}  // namespace

int64_t prepared_channels(int64_t given, const InputRules& rules, const PictureOptions& options) {
  const int64_t trained = amended(rules.card, options).channels;
  const int64_t channels = trained > 0 ? trained : rules.channels.value_or(given == 1 ? 1 : 3);
  if (channels != 1 && channels != 3) {
    fail("prepare_pixels: a picture gives 1 or 3 channels, but the model takes {}", channels);
  }
  return channels;
}

PreparedPixels prepare_pixels(const Tensor& pixels, const InputRules& rules,
                              const PixelOptions& options) {
  check_pixels(pixels);
  const DatasetOptions wanted = dataset_options(rules, options.pictures);
  const Fit fit = fit_of(options, wanted.crop.has_value());
  if (fit != Fit::stretch && !wanted.resize) {
    fail("prepare_pixels: a crop or a letterbox needs a size, and the model declares none");
  }
  const ImageSize own{pixels.shape()[0], pixels.shape()[1]};
  const ImageSize size = wanted.resize.value_or(own);
  check_picture_size(size.height, size.width);

  Cutout cutout{fit == Fit::letterbox ? size_within(own, size) : size};
  if (fit == Fit::crop) {
    cutout = middle_cutout(own, size, options.crop_share.value_or(wanted.crop.value_or(1)));
  }
  // NumPy's frame[..., ::-1] is resized as it lies in memory, which saves a copy.
  const bool is_reversed = pixels.shape()[2] == 3 && pixels.strides()[2] == -1;
  Tensor fitted = resample(is_reversed ? with_channels_reversed(pixels) : pixels, cutout,
                           options.antialias.value_or(fit != Fit::letterbox));
  const int64_t top = (size.height - cutout.size.height) / 2;
  const int64_t left = (size.width - cutout.size.width) / 2;
  if (cutout.size != size) fitted = with_borders(fitted, size, top, left, options.border);
  if (fitted.shape()[2] == 4) fitted = fitted.slice(2, 0, 3);

  // What is left is what any picture of the right size goes through.
  InputRules rest = rules;
  rest.card = amended(rules.card, options.pictures);
  rest.card.crop.reset();
  rest.card.channels = prepared_channels(pixels.shape()[2], rules, options.pictures);
  const ChannelOrder needed = rest.card.channels == 1 ? ChannelOrder::rgb : options.model_order;
  const bool swaps = (options.order != needed) != is_reversed;
  return {prepare_pictures(swaps ? with_channels_reversed(fitted) : fitted, rest),
          {.scale_x = static_cast<double>(cutout.scaled.width) / own.width,
           .scale_y = static_cast<double>(cutout.scaled.height) / own.height,
           .offset_x = static_cast<double>(left - cutout.left),
           .offset_y = static_cast<double>(top - cutout.top)}};
}

}  // namespace transom
