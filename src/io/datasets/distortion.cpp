#include "io/datasets/distortion.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "io/messages.hpp"
#include "io/strings.hpp"
#include "runtime/random.hpp"
#include "transom/dataset.hpp"

namespace transom {
namespace {

struct Amount {
  std::string_view name;
  double Augmentation::*field;
  double usual;
  double most;
};

// A factor of 1 - amount must not turn negative, nor a magnification zero.
constexpr std::array<Amount, 6> kAmounts{{
    {"rotate", &Augmentation::rotate, 15, 180},
    {"zoom", &Augmentation::zoom, 0.1, 0.9},
    {"brightness", &Augmentation::brightness, 0.2, 1},
    {"contrast", &Augmentation::contrast, 0.2, 1},
    {"saturation", &Augmentation::saturation, 0.2, 1},
    {"hue", &Augmentation::hue, 0.05, 0.5},
}};
constexpr int64_t kUsualCrop = 4;
constexpr int64_t kMostCrop = 1 << 14;  // The side of the largest square picture.

template <class T>
T amount_in(std::string_view item, T usual) {
  const size_t equals = item.find('=');
  if (equals == std::string_view::npos) return usual;
  const auto amount = strings::to_number<T>(strings::trim(item.substr(equals + 1)));
  if (!amount) fail("augmentation: '{}' needs a number, such as {}", excerpt(item), usual);
  return *amount;
}

/// The values of one image from 0 to 1, plane after plane.
struct Planes {
  std::span<float> values;
  int64_t rows;
  int64_t columns;
  int64_t channels;

  int64_t area() const { return rows * columns; }
  float& at(int64_t channel, int64_t pixel) const { return values[channel * area() + pixel]; }

  /// With torchvision's weights.
  float grey(int64_t pixel) const {
    if (channels == 1) return values[pixel];
    return 0.2989F * at(0, pixel) + 0.587F * at(1, pixel) + 0.114F * at(2, pixel);
  }
};

/// Moves a value away from `centre`, or towards it for a factor below 1.
float spread(float value, float centre, float factor) {
  return std::min(std::max(factor * value + (1 - factor) * centre, 0.0F), 1.0F);
}

void change_contrast(const Planes& image, float factor) {
  double sum = 0;
  for (int64_t pixel = 0; pixel < image.area(); ++pixel) sum += image.grey(pixel);
  const auto mean = static_cast<float>(sum / static_cast<double>(image.area()));
  for (float& value : image.values) value = spread(value, mean, factor);
}

void change_saturation(const Planes& image, float factor) {
  for (int64_t pixel = 0; pixel < image.area(); ++pixel) {
    const float grey = image.grey(pixel);
    for (int channel = 0; channel < 3; ++channel) {
      image.at(channel, pixel) = spread(image.at(channel, pixel), grey, factor);
    }
  }
}

/// Turns the hue of HSV, counted here in sixths of the circle from red, and keeps S and V.
void change_hue(const Planes& image, float turn) {
  for (int64_t pixel = 0; pixel < image.area(); ++pixel) {
    const float red = image.at(0, pixel);
    const float green = image.at(1, pixel);
    const float blue = image.at(2, pixel);
    const float high = std::max({red, green, blue});
    const float chroma = high - std::min({red, green, blue});
    if (chroma == 0) continue;
    const float hue = 6 * turn + (high == red     ? (green - blue) / chroma
                                  : high == green ? (blue - red) / chroma + 2
                                                  : (red - green) / chroma + 4);
    for (int channel = 0; channel < 3; ++channel) {
      // A channel is full within one sixth of its own hue, and gone beyond two.
      const float apart = std::abs(hue - 2.0F * channel);
      const float distance = std::min(apart, std::abs(apart - 6));
      image.at(channel, pixel) = high - chroma * std::min(std::max(distance - 1, 0.0F), 1.0F);
    }
  }
}

/// Flipping and shifting alone move whole pixels.
void move_pixels(const Planes& image, const Distortion& change, ImageView<float> to) {
  for (int64_t channel = 0; channel < to.channels; ++channel) {
    for (int64_t row = 0; row < to.rows; ++row) {
      const int64_t y = row - change.shift_rows;
      for (int64_t column = 0; column < to.columns; ++column) {
        const int64_t shifted = column - change.shift_columns;
        const int64_t x = change.flip ? to.columns - 1 - shifted : shifted;
        const bool inside = y >= 0 && y < to.rows && x >= 0 && x < to.columns;
        *to.at(0, row, column, channel) = inside ? image.at(channel, y * to.columns + x) : 0;
      }
    }
  }
}

/// Bilinear, with black around the image.
std::array<float, 3> sample(const Planes& image, double y, double x) {
  std::array<float, 3> colour{};
  if (y <= -1 || x <= -1) return colour;
  const int64_t top = static_cast<int64_t>(y + 1) - 1;
  const int64_t left = static_cast<int64_t>(x + 1) - 1;
  for (int64_t row = std::max<int64_t>(top, 0); row < std::min(top + 2, image.rows); ++row) {
    for (int64_t column = std::max<int64_t>(left, 0); column < std::min(left + 2, image.columns);
         ++column) {
      const auto weight = static_cast<float>((1 - std::abs(y - row)) * (1 - std::abs(x - column)));
      for (int64_t channel = 0; channel < image.channels; ++channel) {
        colour[channel] += weight * image.at(channel, row * image.columns + column);
      }
    }
  }
  return colour;
}

/// Follows each new pixel back through the shift, the turn, the zoom and the flip, and calls
/// `visit(row, column, y, x)` with the place that it comes from.
template <class Visit>
void trace_back(const Distortion& change, int64_t rows, int64_t columns, const Visit& visit) {
  const double angle = change.degrees * std::numbers::pi / 180;
  const double cosine = std::cos(angle) / change.magnification;
  const double sine = std::sin(angle) / change.magnification;
  const double middle_row = static_cast<double>(rows - 1) / 2;
  const double middle_column = static_cast<double>(columns - 1) / 2;
  for (int64_t row = 0; row < rows; ++row) {
    const double down = static_cast<double>(row - change.shift_rows) - middle_row;
    for (int64_t column = 0; column < columns; ++column) {
      const double right = static_cast<double>(column - change.shift_columns) - middle_column;
      const double across = cosine * right + sine * down;
      visit(row, column, middle_row + cosine * down - sine * right,
            middle_column + (change.flip ? -across : across));
    }
  }
}

void resample(const Planes& image, const Distortion& change, ImageView<float> to) {
  trace_back(change, to.rows, to.columns, [&](int64_t row, int64_t column, double y, double x) {
    const std::array<float, 3> colour = sample(image, y, x);
    for (int64_t channel = 0; channel < to.channels; ++channel) {
      *to.at(0, row, column, channel) = colour[channel];
    }
  });
}

}  // namespace

Augmentation Augmentation::parse(std::string_view text) {
  Augmentation augmentation;
  for (const std::string_view item : strings::split(text, ",;")) {
    const std::string name = strings::lower(strings::trim(item.substr(0, item.find('='))));
    const auto* amount = std::find_if(kAmounts.begin(), kAmounts.end(),
                                      [&](const Amount& each) { return each.name == name; });
    if (amount != kAmounts.end()) {
      augmentation.*amount->field = amount_in(item, amount->usual);
    } else if (name == "crop") {
      augmentation.crop = amount_in(item, kUsualCrop);
    } else if (name == "flip" && !strings::contains(item, "=")) {
      augmentation.flip = true;
    } else if (!strings::trim(item).empty()) {
      fail(
          "augmentation: '{}' is unknown; join with commas any of flip, crop=4, rotate=15, "
          "zoom=0.1, brightness=0.2, contrast=0.2, saturation=0.2, hue=0.05",
          excerpt(strings::trim(item)));
    }
  }
  check_augmentation(augmentation);
  return augmentation;
}

void check_augmentation(const Augmentation& augmentation) {
  if (augmentation.crop < 0 || augmentation.crop > kMostCrop) {
    fail("augmentation: crop must be from 0 to {}, but is {}", kMostCrop, augmentation.crop);
  }
  for (const Amount& amount : kAmounts) {
    const double value = augmentation.*amount.field;
    if (!(value >= 0 && value <= amount.most)) {
      fail("augmentation: {} must be from 0 to {}, but is {}", amount.name, amount.most, value);
    }
  }
}

Distortion Distortion::draw(const Augmentation& augmentation, uint64_t seed) {
  // Every amount has its own place in the stream, so turning one on leaves the others as they were.
  uint64_t place = 0;
  const auto within = [&](double most) { return most * (2 * random_unit(seed, place++) - 1); };
  const auto shift = [&] {
    const uint64_t choices = 2 * augmentation.crop + 1;
    return static_cast<int64_t>(random_bits(seed, place++) % choices) - augmentation.crop;
  };
  return {.flip = within(1) < 0 && augmentation.flip,
          .shift_rows = shift(),
          .shift_columns = shift(),
          .degrees = within(augmentation.rotate),
          .magnification = 1 + within(augmentation.zoom),
          .brightness = static_cast<float>(1 + within(augmentation.brightness)),
          .contrast = static_cast<float>(1 + within(augmentation.contrast)),
          .saturation = static_cast<float>(1 + within(augmentation.saturation)),
          .hue = static_cast<float>(within(augmentation.hue))};
}

template <class T>
void Distortion::apply(ImageView<const T> from, ImageView<float> to,
                       std::span<float> scratch) const {
  const auto brightened = [&](float value) {
    return spread(value / std::numeric_limits<T>::max(), 0, brightness);
  };
  // A table of all 16-bit levels would cost more than it saves.
  std::array<float, 256> levels{};
  for (int level = 0; level < 256; ++level) levels[level] = brightened(level);
  float* next = scratch.data();
  for (int64_t channel = 0; channel < from.channels; ++channel) {
    for (int64_t row = 0; row < from.rows; ++row) {
      for (int64_t column = 0; column < from.columns; ++column) {
        const T value = *from.at(0, row, column, channel);
        *next++ = sizeof(T) == 1 ? levels[value] : brightened(value);
      }
    }
  }
  const Planes image{scratch, from.rows, from.columns, from.channels};
  if (contrast != 1) change_contrast(image, contrast);
  if (saturation != 1 && image.channels == 3) change_saturation(image, saturation);
  if (hue != 0 && image.channels == 3) change_hue(image, hue);
  (degrees == 0 && magnification == 1 ? move_pixels : resample)(image, *this, to);
}

void Distortion::move_mask(ImageView<const uint16_t> from, ImageView<int64_t> to) const {
  trace_back(*this, to.rows, to.columns, [&](int64_t row, int64_t column, double y, double x) {
    const auto top = static_cast<int64_t>(std::floor(y + 0.5));
    const auto left = static_cast<int64_t>(std::floor(x + 0.5));
    const bool inside = top >= 0 && top < from.rows && left >= 0 && left < from.columns;
    const uint16_t label = inside ? *from.at(0, top, left) : kIgnoredPixel;
    *to.at(0, row, column) = label == kIgnoredPixel ? -1 : label;
  });
}

template void Distortion::apply(ImageView<const uint8_t>, ImageView<float>, std::span<float>) const;
template void Distortion::apply(ImageView<const uint16_t>, ImageView<float>,
                                std::span<float>) const;

}  // namespace transom
