#include <webp/demux.h>

#include <memory>

#include "io/picture.hpp"
#include "runtime/fail.hpp"

namespace transom {
namespace {

[[noreturn]] void refuse() {
  fail("cannot decode the WebP: the file is cut short or damaged");
}

/// From its TIFF header on. Some writers keep JPEG's mark in front of that.
std::string exif_in(const WebPDemuxer* file) {
  WebPChunkIterator found{};
  if (WebPDemuxGetChunk(file, "EXIF", 1, &found) == 0) return {};
  const std::string_view block(reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size);
  WebPDemuxReleaseChunkIterator(&found);
  return std::string(block.substr(block.starts_with(kExifMark) ? kExifMark.size() : 0));
}

}  // namespace

StoredPicture decode_webp(std::string_view bytes) {
  const WebPData data{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> file(WebPDemux(&data),
                                                                  WebPDemuxDelete);
  if (!file) refuse();
  const int64_t height = WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_HEIGHT);
  const int64_t width = WebPDemuxGetI(file.get(), WEBP_FF_CANVAS_WIDTH);
  check_picture_size(height, width);
  const Tensor pixels = Tensor::empty({height, width, 4}, DType::uint8);

  // To this decoder, a still picture is an animation of one frame. Its default is RGBA.
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  uint8_t* frame = nullptr;
  int milliseconds = 0;
  if (!decoder || WebPAnimDecoderGetNext(decoder.get(), &frame, &milliseconds) == 0) refuse();
  std::copy_n(frame, pixels.elements(), pixels.data<uint8_t>());
  return {pixels, exif_in(file.get())};
}

}  // namespace transom
