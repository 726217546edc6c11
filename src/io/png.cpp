#include <png.h>

#include <array>
#include <csetjmp>
#include <cstdio>

#include "io/bytes.hpp"
#include "io/picture.hpp"
#include "runtime/fail.hpp"

namespace transom {
namespace {

/// libpng's state for reading one file.
class Png {
 public:
  Png()
      : png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error,
                                    [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {
    if (info_ == nullptr) throw std::bad_alloc();
    png_set_user_limits(png_, kMaxPixels, kMaxPixels);
  }
  ~Png() { png_destroy_read_struct(&png_, &info_, nullptr); }
  Png(const Png&) = delete;
  Png& operator=(const Png&) = delete;

  /// Calls `steps(png, info)`. libpng reports errors by longjmp, so the steps must own nothing.
  template <class Steps>
  void run(const Steps& steps) {
    if (setjmp(png_jmpbuf(png_)) != 0) fail("cannot decode the PNG: {}", message_.data());
    steps(png_, info_);
  }

 private:
  static void on_error(png_structp png, png_const_charp message) {
    auto& kept = static_cast<Png*>(png_get_error_ptr(png))->message_;
    std::snprintf(kept.data(), kept.size(), "%s", message);
    png_longjmp(png, 1);
  }

  std::array<char, 200> message_{};
  png_structp png_;
  png_infop info_;
};

void take_bytes(png_structp png, png_bytep destination, size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (count > rest.size()) png_error(png, "the file is cut short");
  std::memcpy(destination, rest.data(), count);
  rest.remove_prefix(count);
  // libpng takes memory for a whole chunk on the word of its header.
  const bool is_chunk_header = (png_get_io_state(png) & PNG_IO_CHUNK_HDR) != 0;
  if (is_chunk_header && png_get_uint_32(destination) > rest.size()) {
    png_error(png, "the file is cut short");
  }
}

png_bytep row_of(const Tensor& picture, int64_t row) {
  return static_cast<png_bytep>(picture.raw_data()) +
         row * picture.shape()[1] * picture.shape()[2] * size_of(picture.dtype());
}

}  // namespace

StoredPicture decode_png(std::string_view bytes, bool keeps_indices) {
  Png file;
  std::string_view rest = bytes;
  Shape shape;
  DType dtype = DType::uint8;
  int64_t stored_row_bytes = 0;
  png_colorp entries = nullptr;
  int entry_count = 0;
  file.run([&](png_structp png, png_infop info) {
    png_set_read_fn(png, &rest, take_bytes);
    // Texts and profiles are not used, and each of a thousand small ones may unpack to 8 MB.
    constexpr int kAllThatHoldNoPixels = -1;
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, kAllThatHoldNoPixels);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(png, info);
    const bool colour = (png_get_color_type(png, info) & PNG_COLOR_MASK_COLOR) != 0;
    const bool alpha = (png_get_color_type(png, info) & PNG_COLOR_MASK_ALPHA) != 0 ||
                       png_get_valid(png, info, PNG_INFO_tRNS) != 0;
    shape = {png_get_image_height(png, info), png_get_image_width(png, info),
             (colour ? 3 : 1) + (alpha ? 1 : 0)};
    if (png_get_bit_depth(png, info) == 16) dtype = DType::uint16;
    if (keeps_indices && png_get_color_type(png, info) == PNG_COLOR_TYPE_PALETTE &&
        png_get_PLTE(png, info, &entries, &entry_count) != 0 && entry_count > 0)
      shape[2] = 1;
    stored_row_bytes = static_cast<int64_t>(png_get_rowbytes(png, info));
  });
  check_picture_size(shape[0], shape[1]);
  check_can_hold(bytes, shape[0] * stored_row_bytes / kMaxDeflateRatio, {shape[0], shape[1]});

  std::vector<Colour> palette;
  for (const png_color& entry : std::span(entries, entry_count))
    palette.push_back({entry.red, entry.green, entry.blue});
  const Tensor pixels = Tensor::empty(shape, dtype);
  png_bytep exif = nullptr;
  png_uint_32 exif_bytes = 0;
  file.run([&](png_structp png, png_infop info) {
    palette.empty() ? png_set_expand(png) : png_set_packing(png);
    png_set_swap(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    if (png_get_channels(png, info) != shape[2]) png_error(png, "its transparency is damaged");
    for (int pass = 0; pass < passes; ++pass) {
      for (int64_t row = 0; row < shape[0]; ++row) png_read_row(png, row_of(pixels, row), nullptr);
    }
    png_read_end(png, info);
    png_get_eXIf_1(png, info, &exif_bytes, &exif);
  });
  return {.pixels = pixels, .exif = std::string(exif, exif + exif_bytes), .palette = palette};
}

}  // namespace transom
