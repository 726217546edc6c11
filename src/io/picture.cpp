// Changes to a picture's size, channels and range.

#include "io/picture.hpp"

#include <algorithm>

#include "io/resample.hpp"
#include "runtime/fail.hpp"

namespace transom {
namespace {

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
  return resample(picture, {size});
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
