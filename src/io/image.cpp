// From a file's bytes to an upright picture.

#include <libexif/exif-data.h>

#include <limits>

#include "io/formats.hpp"
#include "io/messages.hpp"
#include "io/picture.hpp"

namespace transom {
namespace {

/// EXIF's code from 1 to 8. As in viewers, a missing or damaged tag means 1, upright.
int orientation_of(const std::string& exif) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), exif_data_unref);
  if (!data) throw std::bad_alloc();
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  const std::string block = std::string(kExifMark) + exif;
  exif_data_load_data(data.get(), reinterpret_cast<const unsigned char*>(block.data()),
                      block.size());
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  const int code = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  return code >= 1 && code <= 8 ? code : 1;
}

template <class T>
Tensor turn_upright(const Tensor& stored, int orientation) {
  ImageView<const T> from =
      picture_view<const T>(orientation >= 5 ? stored.permute({1, 0, 2}) : stored);
  if (orientation == 2 || orientation == 3 || orientation == 6 || orientation == 7) {
    from.data = from.at(0, 0, from.columns - 1);
    from.column_stride = -from.column_stride;
  }
  if (orientation == 3 || orientation == 4 || orientation == 7 || orientation == 8) {
    from.data = from.at(0, from.rows - 1, 0);
    from.row_stride = -from.row_stride;
  }
  Tensor upright = Tensor::empty({from.rows, from.columns, from.channels}, stored.dtype());
  T* to = upright.data<T>();
  for (int64_t row = 0; row < from.rows; ++row) {
    for (int64_t column = 0; column < from.columns; ++column) {
      for (int64_t channel = 0; channel < from.channels; ++channel) {
        *to++ = *from.at(0, row, column, channel);
      }
    }
  }
  return upright;
}

/// A drawing in one ink on a transparent ground has all of its content in the alpha channel.
template <class T>
bool varies_only_in_alpha(std::span<const T> values, int channels, int tolerance) {
  bool alpha_varies = false;
  for (size_t pixel = 0; pixel < values.size(); pixel += channels) {
    for (int channel = 0; channel + 1 < channels; ++channel) {
      if (std::abs(values[pixel + channel] - values[channel]) > tolerance) return false;
    }
    alpha_varies = alpha_varies || values[pixel + channels - 1] != values[channels - 1];
  }
  return alpha_varies;
}

/// Drops the alpha, as torchvision does, unless nothing would be left: then the picture is laid on
/// white, or on black if its ink is white. Of such a mask, the alpha alone is kept.
template <class T>
Tensor without_alpha(const Tensor& stored, bool is_mask) {
  constexpr int64_t kWhite = std::numeric_limits<T>::max();
  const int channels = stored.shape()[2];
  if (channels % 2 == 1) return stored;
  const std::span values(stored.data<T>(), stored.elements());
  // Lossy formats let the ink vary by a few levels. In a mask, those would be classes.
  if (varies_only_in_alpha<T>(values, channels, is_mask ? 0 : kWhite / 32)) {
    if (is_mask) return stored.slice(2, channels - 1, channels).contiguous();
    const bool has_white_ink =
        *std::min_element(&values[0], &values[channels - 1]) > kWhite * 7 / 8;
    const int64_t ground = has_white_ink ? 0 : kWhite;
    for (size_t pixel = 0; pixel < values.size(); pixel += channels) {
      const int64_t alpha = values[pixel + channels - 1];
      for (T& value : values.subspan(pixel, channels - 1)) {
        value = (value * alpha + ground * (kWhite - alpha) + kWhite / 2) / kWhite;
      }
    }
  }
  return stored.slice(2, 0, channels - 1).contiguous();
}

StoredPicture decode_stored(std::string_view bytes, bool is_mask) {
  // clang-format off
  switch (format_of(bytes)) {
    case Format::png:  return decode_png(bytes, /*keeps_indices=*/is_mask);
    case Format::jpeg: return decode_jpeg(bytes);
    case Format::gif:  return decode_gif(bytes);
    case Format::webp: return decode_webp(bytes);
    case Format::tiff: return decode_tiff(bytes, is_mask);
    case Format::bmp:  return decode_bmp(bytes, is_mask);
    case Format::pnm:  return decode_pnm(bytes);
    default:           fail("this is no {} picture", kPictureFormats);
  }
  // clang-format on
}

}  // namespace

StoredPicture decode_unturned(std::string_view bytes, bool is_mask) {
  if (bytes.empty()) fail("the file is empty");
  StoredPicture stored = decode_stored(bytes, is_mask);
  stored.pixels = stored.pixels.dtype() == DType::uint8
                      ? without_alpha<uint8_t>(stored.pixels, is_mask)
                      : without_alpha<uint16_t>(stored.pixels, is_mask);
  if (!stored.exif.empty()) stored.orientation = orientation_of(stored.exif);
  return stored;
}

Tensor turned_upright(const Tensor& pixels, int orientation) {
  if (orientation == 1) return pixels;
  return pixels.dtype() == DType::uint8 ? turn_upright<uint8_t>(pixels, orientation)
                                        : turn_upright<uint16_t>(pixels, orientation);
}

Tensor decode_image(std::string_view bytes) {
  const StoredPicture stored = decode_unturned(bytes);
  return turned_upright(stored.pixels, stored.orientation);
}

Tensor read_image(const std::filesystem::path& path) {
  const Bytes bytes = read_bytes(path);
  return naming_file(path.native(), [&] { return decode_image(bytes.view()); });
}

}  // namespace transom
