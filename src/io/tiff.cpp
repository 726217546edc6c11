#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>

#include "io/messages.hpp"
#include "io/picture.hpp"

namespace transom {
namespace {

/// libtiff's state for reading the first page of a file in memory.
class Tiff {
 public:
  explicit Tiff(std::string_view bytes) : bytes_(bytes) {
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(
        TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
    if (!options) throw std::bad_alloc();
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), on_error, this);
    TIFFOpenOptionsSetWarningHandlerExtR(
        options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
    // The largest picture in one strip of 16-bit RGBA.
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), 8 * kMaxPixels);
    tiff_.reset(TIFFClientOpenExt(
        "the file", "rm", this, on_read, [](thandle_t, void*, tmsize_t) { return tmsize_t{0}; },
        on_seek, [](thandle_t) { return 0; },
        [](thandle_t self) { return toff_t{static_cast<Tiff*>(self)->bytes_.size()}; }, nullptr,
        nullptr, options.get()));
    check(tiff_ != nullptr);
  }
  Tiff(const Tiff&) = delete;
  Tiff& operator=(const Tiff&) = delete;

  TIFF* get() const { return tiff_.get(); }

  /// T is the type that libtiff documents for the tag.
  template <class T>
  int64_t field(uint32_t tag) const {
    T value = 0;
    TIFFGetFieldDefaulted(get(), tag, &value);
    return value;
  }

  void check(bool succeeded) const {
    if (succeeded) return;
    fail("cannot decode the TIFF: it is cut short, damaged or of a rare kind ({})",
         excerpt(message_.data()));
  }

 private:
  static int on_error(TIFF* /*file*/, void* self, const char* /*module*/, const char* format,
                      va_list values) {
    auto& message = static_cast<Tiff*>(self)->message_;
    std::vsnprintf(message.data(), message.size(), format, values);
    return 1;
  }

  static tmsize_t on_read(thandle_t handle, void* destination, tmsize_t count) {
    Tiff& self = *static_cast<Tiff*>(handle);
    if (self.position_ > self.bytes_.size()) return 0;
    const size_t taken = self.bytes_.copy(static_cast<char*>(destination), count, self.position_);
    self.position_ += taken;
    return static_cast<tmsize_t>(taken);
  }

  static toff_t on_seek(thandle_t handle, toff_t offset, int whence) {
    Tiff& self = *static_cast<Tiff*>(handle);
    const toff_t from = whence == SEEK_SET   ? 0
                        : whence == SEEK_CUR ? self.position_
                                             : self.bytes_.size();
    return self.position_ = from + offset;
  }

  std::string_view bytes_;
  toff_t position_ = 0;
  std::array<char, 200> message_{};
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_{nullptr, TIFFClose};
};

/// Fills `pixels` with the samples as they are stored: in strips or tiles, together or in planes.
void read_samples(const Tiff& file, const Tensor& pixels) {
  TIFF* tiff = file.get();
  const Shape& shape = pixels.shape();
  const bool tiled = TIFFIsTiled(tiff) != 0;
  const bool in_planes = file.field<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
  const Shape part{tiled ? file.field<uint32_t>(TIFFTAG_TILELENGTH)
                         : std::min(file.field<uint32_t>(TIFFTAG_ROWSPERSTRIP), shape[0]),
                   tiled ? file.field<uint32_t>(TIFFTAG_TILEWIDTH) : shape[1],
                   in_planes ? 1 : shape[2]};
  check_picture_size(part[0], part[1]);
  const Tensor block = Tensor::empty(part, pixels.dtype());
  const int64_t row_bytes = part[1] * part[2] * size_of(pixels.dtype());
  for (int64_t channel = 0; channel < shape[2]; channel += part[2]) {
    for (int64_t top = 0; top < shape[0]; top += part[0]) {
      for (int64_t left = 0; left < shape[1]; left += part[1]) {
        const int64_t rows = std::min(part[0], shape[0] - top);
        const int64_t columns = std::min(part[1], shape[1] - left);
        const int64_t read =
            tiled ? TIFFReadEncodedTile(tiff, TIFFComputeTile(tiff, left, top, 0, channel),
                                        block.raw_data(), part[0] * row_bytes)
                  : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, channel),
                                         block.raw_data(), part[0] * row_bytes);
        file.check(read >= rows * row_bytes);
        pixels.slice(0, top, top + rows)
            .slice(1, left, left + columns)
            .slice(2, channel, channel + part[2])
            .copy_from(block.slice(0, 0, rows).slice(1, 0, columns));
      }
    }
  }
}

/// Returns the palette, and leaves a grey ramp in its place, so that libtiff's colours are indices.
std::vector<Colour> take_palette(const Tiff& file, int64_t bits) {
  uint16_t* red = nullptr;
  uint16_t* green = nullptr;
  uint16_t* blue = nullptr;
  file.check(TIFFGetField(file.get(), TIFFTAG_COLORMAP, &red, &green, &blue) != 0);
  std::vector<Colour> palette(size_t{1} << bits);
  const std::array channels{red, green, blue};
  // Some writers store 8 bits where the format has 16.
  const bool is_deep = std::ranges::any_of(channels, [&](const uint16_t* values) {
    return *std::max_element(values, values + palette.size()) > UINT8_MAX;
  });
  for (size_t index = 0; index < palette.size(); ++index) {
    for (size_t channel = 0; channel < channels.size(); ++channel) {
      palette[index][channel] = static_cast<uint8_t>(channels[channel][index] >> (is_deep ? 8 : 0));
      channels[channel][index] = static_cast<uint16_t>(index * 0x101);
    }
  }
  return palette;
}

}  // namespace

StoredPicture decode_tiff(std::string_view bytes, bool keeps_indices) {
  const Tiff file(bytes);
  const int64_t height = file.field<uint32_t>(TIFFTAG_IMAGELENGTH);
  const int64_t width = file.field<uint32_t>(TIFFTAG_IMAGEWIDTH);
  check_picture_size(height, width);
  const int64_t bits = file.field<uint16_t>(TIFFTAG_BITSPERSAMPLE);
  const int64_t samples = file.field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
  const int64_t colours = file.field<uint16_t>(TIFFTAG_PHOTOMETRIC);
  const int orientation = file.field<uint16_t>(TIFFTAG_ORIENTATION);
  const bool is_grey = colours == PHOTOMETRIC_MINISBLACK || colours == PHOTOMETRIC_MINISWHITE;
  if (bits > 16 || file.field<uint16_t>(TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_UINT) {
    fail(
        "the TIFF holds signed, fractional or {}-bit numbers, which have no black and white: save "
        "it with numpy.save",
        std::max<int64_t>(bits, 32));
  }
  if (samples > (is_grey ? 2 : 4)) {
    fail("the TIFF has {} bands, so it is not grey, RGB or CMYK: save it with numpy.save", samples);
  }

  // Its decoder is under the GPL, so the wheel carries none.
  if (file.field<uint16_t>(TIFFTAG_COMPRESSION) == COMPRESSION_JBIG) {
    fail("the TIFF is compressed with JBIG: save it as PNG");
  }

  const bool is_plain =
      colours == PHOTOMETRIC_MINISBLACK || (colours == PHOTOMETRIC_RGB && samples >= 3);
  if (is_plain && (bits == 8 || bits == 16)) {
    const Tensor pixels =
        Tensor::empty({height, width, samples}, bits == 8 ? DType::uint8 : DType::uint16);
    read_samples(file, pixels);
    return {.pixels = pixels, .orientation = orientation};
  }
  if (bits == 16 && is_grey) fail("the TIFF has 16 bits with 0 as white: save it as PNG");
  const bool gives_indices = keeps_indices && colours == PHOTOMETRIC_PALETTE && bits <= 8;
  const std::vector<Colour> palette =
      gives_indices ? take_palette(file, bits) : std::vector<Colour>();
  // libtiff converts the other kinds to 8-bit RGBA. Asked for the file's own orientation, it
  // leaves the rows as they are stored.
  const Tensor pixels = Tensor::empty({height, width, 4}, DType::uint8);
  file.check(TIFFReadRGBAImageOriented(file.get(), width, height,
                                       static_cast<uint32_t*>(pixels.raw_data()), orientation,
                                       /*stop=*/1) != 0);
  return {.pixels = is_grey || gives_indices ? pixels.slice(2, 0, 1).contiguous() : pixels,
          .orientation = orientation,
          .palette = palette};
}

}  // namespace transom
