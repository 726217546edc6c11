// Changes to a picture's size, channels and range.

#include "io/picture.hpp"

#include <cmath>
#include <vector>

#include "runtime/fail.hpp"

namespace transom {
namespace {

/// The weights with which a run of old pixels makes one new pixel.
struct Blend {
  int64_t first;
  std::vector<float> weights;
};

/// A triangle about the new pixel's centre. It widens when shrinking, so that every pixel counts.
Blend blend_for(int64_t index, int64_t old_size, int64_t new_size) {
  const double scale = static_cast<double>(old_size) / static_cast<double>(new_size);
  const double reach = std::max(scale, 1.0);
  const double centre = (static_cast<double>(index) + 0.5) * scale;
  Blend blend{std::max<int64_t>(std::llround(centre - reach), 0)};
  const int64_t end = std::min<int64_t>(std::llround(centre + reach), old_size);
  double total = 0;
  for (int64_t old = blend.first; old < end; ++old) {
    const double distance = std::abs(static_cast<double>(old) + 0.5 - centre) / reach;
    total += blend.weights.emplace_back(static_cast<float>(std::max(1 - distance, 0.0)));
  }
  for (float& weight : blend.weights) weight = static_cast<float>(weight / total);
  return blend;
}

/// Gives the rows a new width and writes them as columns, so that two calls resize both axes.
template <class T>
Tensor resize_and_transpose(const Tensor& picture, int64_t width) {
  const ImageView<const T> from = picture_view<const T>(picture);
  std::vector<Blend> blends;
  blends.reserve(width);
  for (int64_t column = 0; column < width; ++column) {
    blends.push_back(blend_for(column, from.columns, width));
  }
  Tensor result = Tensor::empty({width, from.rows, from.channels}, picture.dtype());
  const ImageView<T> to = picture_view<T>(result);
  for (int64_t row = 0; row < from.rows; ++row) {
    for (int64_t column = 0; column < width; ++column) {
      for (int64_t channel = 0; channel < from.channels; ++channel) {
        const T* old = from.at(0, row, blends[column].first, channel);
        float sum = 0.5F;  // Makes the conversion round.
        for (int64_t tap = 0; const float weight : blends[column].weights) {
          sum += weight * old[tap++ * from.column_stride];
        }
        *to.at(0, column, row, channel) = std::min<float>(sum, std::numeric_limits<T>::max());
      }
    }
  }
  return result;
}

template <class T>
Tensor swap_grey_and_rgb(const Tensor& picture) {
  const ImageView<const T> from = picture_view<const T>(picture);
  Tensor result = Tensor::empty({from.rows, from.columns, 4 - from.channels}, picture.dtype());
  T* to = result.data<T>();
  for (int64_t row = 0; row < from.rows; ++row) {
    for (int64_t column = 0; column < from.columns; ++column) {
      const auto channel = [&](int index) { return int64_t{*from.at(0, row, column, index)}; };
      if (from.channels == 1) {
        to = std::fill_n(to, 3, channel(0));
      } else {
        // 0.299, 0.587 and 0.114 in 16-bit fixed point.
        *to++ = (19595 * channel(0) + 38470 * channel(1) + 7471 * channel(2) + 0x8000) >> 16;
      }
    }
  }
  return result;
}

void check_pixel_type(std::string_view function, const Tensor& pixels) {
  if (!pixels.defined() || !pixels.device().is_cpu()) {
    fail("{}: the picture must be a tensor on the CPU", function);
  }
  if (pixels.dtype() != DType::uint8 && pixels.dtype() != DType::uint16) {
    fail<TypeError>(
        "{}: pixels must be uint8 or uint16, but are {}; picture_grid makes a picture "
        "of any tensor",
        function, name_of(pixels.dtype()));
  }
}

}  // namespace

void check_picture_size(int64_t height, int64_t width) {
  if (height < 1 || width < 1) fail("a picture cannot have {}x{} pixels", height, width);
  if (height > kMaxPixels / width) {
    fail("a picture of {}x{} is past the limit of {} pixels", height, width, kMaxPixels);
  }
}

void check_can_hold(std::string_view file, int64_t least, ImageSize size) {
  if (least <= std::ssize(file)) return;
  fail("the file is cut short: {} bytes cannot hold {}x{} pixels", file.size(), size.height,
       size.width);
}

void check_picture(std::string_view function, const Tensor& picture) {
  check_pixel_type(function, picture);
  const Shape& shape = picture.shape();
  if (shape.rank() != 3 || (shape[2] != 1 && shape[2] != 3)) {
    fail("{}: a picture is height x width x 1 or 3 channels, but this is {}", function,
         to_string(shape));
  }
  check_picture_size(shape[0], shape[1]);
}

Tensor as_nchw(const Tensor& tensor, Layout layout) {
  if (!tensor.defined()) fail("the tensor is undefined");
  if (tensor.rank() > 4) {
    fail("only up to four axes can be shown, but the tensor is {}", to_string(tensor.shape()));
  }
  Shape shape;
  while (shape.rank() + tensor.rank() < 4) shape.push_back(1);
  for (const int64_t size : tensor.shape()) shape.push_back(size);
  const Tensor batch = tensor.reshape(shape);
  return layout == Layout::nhwc && tensor.rank() >= 3 ? batch.permute({0, 3, 1, 2}) : batch;
}

Tensor resize_picture(const Tensor& picture, ImageSize size) {
  check_picture("resize_picture", picture);
  check_picture_size(size.height, size.width);
  if (size == ImageSize{picture.shape()[0], picture.shape()[1]}) return picture;
  const auto pass = picture.dtype() == DType::uint8 ? resize_and_transpose<uint8_t>
                                                    : resize_and_transpose<uint16_t>;
  return pass(pass(picture, size.width), size.height);
}

Tensor with_channels(const Tensor& picture, int64_t channels) {
  check_picture("with_channels", picture);
  if (channels != 1 && channels != 3) {
    fail("with_channels: a picture has 1 or 3 channels, not {}", channels);
  }
  if (channels == picture.shape()[2]) return picture;
  return picture.dtype() == DType::uint8 ? swap_grey_and_rgb<uint8_t>(picture)
                                         : swap_grey_and_rgb<uint16_t>(picture);
}

Tensor to_unit_range(const Tensor& pixels) {
  check_pixel_type("to_unit_range", pixels);
  const float white = pixels.dtype() == DType::uint8 ? 255 : 65535;
  Tensor result = Tensor::empty(pixels.shape());
  result.copy_from(pixels);
  // A division, as in torchvision: multiplying by the reciprocal gives other bits.
  for (float& value : std::span(result.data<float>(), result.elements())) value /= white;
  return result;
}

}  // namespace transom
