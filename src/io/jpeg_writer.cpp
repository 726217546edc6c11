#include <csetjmp>
#include <cstdio>
#include <cstdlib>

// libjpeg's headers need <cstdio> before them.
#include <jpeglib.h>

#include "io/picture.hpp"
#include "runtime/fail.hpp"

namespace transom {
namespace {

// A network's result is looked at closely, and at this quality the format does not show.
constexpr int kQuality = 95;

/// libjpeg's state for writing one file.
class JpegWriter {
 public:
  JpegWriter() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = [](j_common_ptr info) {
      std::longjmp(static_cast<JpegWriter*>(info->client_data)->escape_, 1);
    };
  }
  ~JpegWriter() { jpeg_destroy_compress(&info_); }
  JpegWriter(const JpegWriter&) = delete;
  JpegWriter& operator=(const JpegWriter&) = delete;

  std::string encode(const Tensor& pixels) {
    // The picture has been checked, so only memory can fail.
    if (setjmp(escape_) != 0) throw std::bad_alloc();
    jpeg_create_compress(&info_);
    info_.dest = &destination_;
    info_.image_height = pixels.shape()[0];
    info_.image_width = pixels.shape()[1];
    info_.input_components = static_cast<int>(pixels.shape()[2]);
    info_.in_color_space = info_.input_components == 3 ? JCS_RGB : JCS_GRAYSCALE;
    jpeg_set_defaults(&info_);
    jpeg_set_quality(&info_, kQuality, TRUE);
    info_.comp_info[0].h_samp_factor = info_.comp_info[0].v_samp_factor = 1;
    jpeg_start_compress(&info_, TRUE);
    for (int64_t row = 0; row < pixels.shape()[0]; ++row) {
      auto* line =
          static_cast<JSAMPROW>(pixels.raw_data()) + row * pixels.shape()[1] * pixels.shape()[2];
      jpeg_write_scanlines(&info_, &line, 1);
    }
    jpeg_finish_compress(&info_);
    bytes_.resize(bytes_.size() - destination_.free_in_buffer);
    return std::move(bytes_);
  }

 private:
  static boolean give_room(j_compress_ptr info) {
    constexpr size_t kStepBytes = 1 << 16;
    std::string& bytes = static_cast<JpegWriter*>(info->client_data)->bytes_;
    try {
      bytes.resize(bytes.size() + kStepBytes);
    } catch (const std::bad_alloc&) {
      return FALSE;  // libjpeg then stops with an error.
    }
    info->dest->next_output_byte = reinterpret_cast<JOCTET*>(&bytes[bytes.size() - kStepBytes]);
    info->dest->free_in_buffer = kStepBytes;
    return TRUE;
  }

  jpeg_compress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_destination_mgr destination_{
      .init_destination =
          [](j_compress_ptr info) {
            if (give_room(info) == FALSE)
              info->err->error_exit(reinterpret_cast<j_common_ptr>(info));
          },
      .empty_output_buffer = give_room,
      .term_destination = [](j_compress_ptr) {}};
  std::jmp_buf escape_{};
  std::string bytes_;
};

}  // namespace

std::string encode_jpeg(const Tensor& picture) {
  check_picture("encode_jpeg", picture);
  if (picture.dtype() != DType::uint8) fail<TypeError>("a JPEG cannot hold 16 bits: write a PNG");
  if (std::max(picture.shape()[0], picture.shape()[1]) > JPEG_MAX_DIMENSION) {
    fail("a picture of {}x{} is past JPEG's limit of {} pixels a side: write a PNG",
         picture.shape()[0], picture.shape()[1], JPEG_MAX_DIMENSION);
  }
  return JpegWriter().encode(picture.contiguous());
}

}  // namespace transom
