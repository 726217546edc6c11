#include <gif_lib.h>

#include <array>
#include <memory>
#include <vector>

#include "io/picture.hpp"
#include "runtime/fail.hpp"

namespace transom {
namespace {

// A code of 12 bits stands for at most 4096 pixels.
constexpr int64_t kMaxPixelsPerByte = 2731;
// An animation's first frame may cover little of its canvas, so small canvases pass unchecked.
constexpr int64_t kSmallCanvasPixels = 1 << 24;

int take_bytes(GifFileType* gif, GifByteType* destination, int count) {
  auto& rest = *static_cast<std::string_view*>(gif->UserData);
  const size_t taken = rest.copy(reinterpret_cast<char*>(destination), count);
  rest.remove_prefix(taken);
  return static_cast<int>(taken);
}

[[noreturn]] void refuse(int error) {
  const char* reason =
      error == D_GIF_ERR_READ_FAILED ? "the file is cut short" : GifErrorString(error);
  fail("cannot decode the GIF: {}", reason != nullptr ? reason : "it is damaged");
}

void check(const GifFileType* gif, int status) {
  if (status != GIF_OK) refuse(gif->Error);
}

/// Reads up to the pixels of the first frame, and returns the index of its transparent colour.
int read_to_first_frame(GifFileType* gif) {
  GraphicsControlBlock control{.TransparentColor = NO_TRANSPARENT_COLOR};
  while (true) {
    GifRecordType record = UNDEFINED_RECORD_TYPE;
    check(gif, DGifGetRecordType(gif, &record));
    if (record == IMAGE_DESC_RECORD_TYPE) break;
    if (record != EXTENSION_RECORD_TYPE) fail("the GIF holds no picture");
    int code = 0;
    GifByteType* block = nullptr;
    check(gif, DGifGetExtension(gif, &code, &block));
    if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr) {
      DGifExtensionToGCB(block[0], block + 1, &control);
    }
    while (block != nullptr) check(gif, DGifGetExtensionNext(gif, &block));
  }
  check(gif, DGifGetImageDesc(gif));
  return control.TransparentColor;
}

/// The palette indices of the whole canvas, with `ground` around the frame.
Tensor read_indices(GifFileType* gif, int64_t height, int64_t width, int ground) {
  struct Pass {
    int first;
    int step;
  };
  const GifImageDesc& frame = gif->Image;
  const std::vector<Pass> passes = frame.Interlace
                                       ? std::vector<Pass>{{0, 8}, {4, 8}, {2, 4}, {1, 2}}
                                       : std::vector<Pass>{{0, 1}};
  Tensor indices = Tensor::full({height, width}, ground, DType::uint8);
  for (const Pass& pass : passes) {
    for (int64_t row = pass.first; row < frame.Height; row += pass.step) {
      uint8_t* line = indices.data<uint8_t>() + (frame.Top + row) * width + frame.Left;
      check(gif, DGifGetLine(gif, line, frame.Width));
    }
  }
  return indices;
}

}  // namespace

StoredPicture decode_gif(std::string_view bytes) {
  std::string_view rest = bytes;
  int error = 0;
  const auto close = [](GifFileType* file) { DGifCloseFile(file, nullptr); };
  const std::unique_ptr<GifFileType, decltype(close)> gif(DGifOpen(&rest, take_bytes, &error));
  if (!gif) refuse(error);
  const int transparent = read_to_first_frame(gif.get());
  const GifImageDesc& frame = gif->Image;
  const ColorMapObject* palette = frame.ColorMap != nullptr ? frame.ColorMap : gif->SColorMap;
  if (palette == nullptr) fail("the GIF has no palette");
  check_picture_size(frame.Height, frame.Width);
  const int64_t height = std::max(gif->SHeight, frame.Top + frame.Height);
  const int64_t width = std::max(gif->SWidth, frame.Left + frame.Width);
  check_picture_size(height, width);
  if (height * width > kSmallCanvasPixels) {
    check_can_hold(bytes, height * width / kMaxPixelsPerByte, {height, width});
  }

  const Tensor indices = read_indices(gif.get(), height, width, std::max(transparent, 0));
  const Tensor pixels = Tensor::empty({height, width, 4}, DType::uint8);
  uint8_t* to = pixels.data<uint8_t>();
  for (const uint8_t index : std::span(indices.data<const uint8_t>(), height * width)) {
    const GifColorType colour =
        index < palette->ColorCount ? palette->Colors[index] : GifColorType{};
    const uint8_t alpha = index == transparent ? 0 : 255;
    to = std::copy_n(std::array{colour.Red, colour.Green, colour.Blue, alpha}.data(), 4, to);
  }
  return {pixels};
}

}  // namespace transom
