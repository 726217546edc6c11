#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>

// libjpeg's headers need <cstdio> before them, and each other in this order.
#include <jpeglib.h>

#include <jerror.h>

#include "io/picture.hpp"
#include "runtime/fail.hpp"

namespace transom {
namespace {

constexpr int kExifMarker = JPEG_APP0 + 1;

// Encoders write about ten scans. Each is a pass over the picture, and may take just a few bytes.
constexpr int kMaxScans = 100;

/// libjpeg's state for reading one file.
class Jpeg {
 public:
  Jpeg() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    progress_.progress_monitor = on_progress;
    run([](j_decompress_ptr info) { jpeg_create_decompress(info); });
    info_.progress = &progress_;
    jpeg_set_marker_processor(&info_, kExifMarker, on_exif_marker);
  }
  ~Jpeg() { jpeg_destroy_decompress(&info_); }
  Jpeg(const Jpeg&) = delete;
  Jpeg& operator=(const Jpeg&) = delete;

  const jpeg_decompress_struct& info() const { return info_; }
  /// The first EXIF block so far, from its TIFF header on.
  std::string_view exif() const { return exif_; }

  /// Calls `steps(info)`. Errors come back by longjmp, so the steps must own nothing.
  template <class Steps>
  void run(const Steps& steps) {
    if (setjmp(escape_) != 0) {
      if (errors_.msg_code == JWRN_JPEG_EOF) fail("cannot decode the JPEG: the file is cut short");
      if (errors_.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
      if (info_.input_scan_number > kMaxScans) {
        fail("the JPEG is past the limit of {} scans", kMaxScans);
      }
      std::array<char, JMSG_LENGTH_MAX> message{};
      errors_.format_message(reinterpret_cast<j_common_ptr>(&info_), message.data());
      fail("cannot decode the JPEG: {}", message.data());
    }
    steps(&info_);
  }

 private:
  static Jpeg& owner(j_common_ptr info) { return *static_cast<Jpeg*>(info->client_data); }

  static void on_error(j_common_ptr info) { std::longjmp(owner(info).escape_, 1); }

  /// For these, libjpeg only warns, and makes up the pixels that are lost.
  static void on_message(j_common_ptr info, int /*level*/) {
    const int code = info->err->msg_code;
    if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
        code == JWRN_MUST_RESYNC) {
      on_error(info);
    }
  }

  static void on_progress(j_common_ptr info) {
    if (owner(info).info_.input_scan_number > kMaxScans) on_error(info);
  }

  /// `jpeg_save_markers` would keep every block, and walk through all of them to add the next.
  static boolean on_exif_marker(j_decompress_ptr info) {
    constexpr size_t kLengthBytes = 2;  // They count themselves.
    const JOCTET* start = info->src->next_input_byte;
    const std::string_view rest(reinterpret_cast<const char*>(start), info->src->bytes_in_buffer);
    const size_t stated = rest.size() < kLengthBytes ? 0 : start[0] << 8 | start[1];
    const size_t length = std::max(stated, kLengthBytes);
    info->src->skip_input_data(info, static_cast<long>(length));  // Fails if the file ends first.
    const std::string_view block = rest.substr(kLengthBytes, length - kLengthBytes);
    std::string_view& exif = owner(reinterpret_cast<j_common_ptr>(info)).exif_;
    if (exif.empty() && block.starts_with(kExifMark)) exif = block.substr(kExifMark.size());
    return TRUE;
  }

  std::string_view exif_;
  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
};

/// Files store the inks inverted, as Photoshop does: 255 is no ink.
Tensor rgb_from_cmyk(const Tensor& cmyk) {
  Tensor rgb = Tensor::empty({cmyk.shape()[0], cmyk.shape()[1], 3}, DType::uint8);
  const uint8_t* inks = cmyk.data<const uint8_t>();
  uint8_t* light = rgb.data<uint8_t>();
  for (int64_t pixels = cmyk.elements() / 4; pixels > 0; --pixels, inks += 4, light += 3) {
    for (int channel = 0; channel < 3; ++channel) {
      light[channel] = (inks[channel] * inks[3] + 127) / 255;
    }
  }
  return rgb;
}

}  // namespace

StoredPicture decode_jpeg(std::string_view bytes) {
  Jpeg file;
  file.run([&](j_decompress_ptr info) {
    jpeg_mem_src(info, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_read_header(info, TRUE);
  });
  const int64_t height = file.info().image_height;
  const int64_t width = file.info().image_width;
  const int64_t channels = file.info().num_components;
  check_picture_size(height, width);
  if (channels != 1 && channels != 3 && channels != 4) {
    fail("the JPEG has {} channels, so it is not grey, RGB or CMYK", channels);
  }
  // A Huffman code spends at least one bit on each block of 8x8 pixels. The rare arithmetic code
  // spends less only on a blank picture, and its decoder makes up whatever a file lacks.
  check_can_hold(bytes, height * width / 64 / 8, {height, width});

  std::string exif(file.exif());
  const Tensor pixels = Tensor::empty({height, width, channels}, DType::uint8);
  uint8_t* first = pixels.data<uint8_t>();
  file.run([&](j_decompress_ptr info) {
    jpeg_start_decompress(info);
    while (info->output_scanline < info->output_height) {
      JSAMPROW row = first + info->output_scanline * width * channels;
      jpeg_read_scanlines(info, &row, 1);
    }
  });
  return {channels == 4 ? rgb_from_cmyk(pixels) : pixels, std::move(exif)};
}

}  // namespace transom
