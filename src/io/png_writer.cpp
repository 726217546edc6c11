// libpng writes on one thread, and takes half a minute for what a 4x upscaler makes of a photo.
// Here each band of rows is deflated by itself, and the bands join into one stream.

#include <zlib.h>

#include <array>
#include <cstring>
#include <vector>

#include "io/picture.hpp"
#include "runtime/parallel.hpp"
#include "transom/files.hpp"
#include "transom/runtime.hpp"

namespace transom {
namespace {

// Deflate looks back 32 KiB, so bands of this size pack as well as the whole.
constexpr int64_t kBandBytes = 1 << 20;
// The last of zlib's fast levels: a training loop should not wait for its log.
constexpr int kCompressionLevel = 3;

void append_number(std::string& bytes, uint32_t number) {
  for (int shift = 24; shift >= 0; shift -= 8) bytes += static_cast<char>(number >> shift);
}

std::string chunk(std::string_view type, std::string_view data) {
  std::string bytes;
  append_number(bytes, data.size());
  bytes.append(type).append(data);
  append_number(bytes, crc32_z(0, reinterpret_cast<const Bytef*>(&bytes[4]), bytes.size() - 4));
  return bytes;
}

/// Paeth's filter: each byte less that neighbour which is nearest to left + above - corner.
void filter_row(const uint8_t* row, const uint8_t* above, int64_t bytes, int64_t pixel_bytes,
                uint8_t* filtered) {
  for (int64_t i = 0; i < pixel_bytes; ++i) filtered[i] = row[i] - above[i];
  // In whole blocks that alias nothing, GCC vectorises it at -O2 too.
  constexpr int64_t kBlock = 16;
  const auto filter = [&](int64_t i) {
    const int16_t left = row[i - pixel_bytes];
    const int16_t up = above[i];
    const int16_t corner = above[i - pixel_bytes];
    const auto distance = [](int16_t x) { return static_cast<int16_t>(x < 0 ? -x : x); };
    const int16_t to_left = distance(static_cast<int16_t>(up - corner));
    const int16_t to_up = distance(static_cast<int16_t>(left - corner));
    const int16_t to_corner = distance(static_cast<int16_t>(left + up - 2 * corner));
    const int16_t other = to_up <= to_corner ? up : corner;
    const int16_t to_other = to_up <= to_corner ? to_up : to_corner;
    return static_cast<uint8_t>(row[i] - (to_left <= to_other ? left : other));
  };
  int64_t i = pixel_bytes;
  for (; i + kBlock <= bytes; i += kBlock) {
    std::array<uint8_t, kBlock> block{};
    for (int64_t lane = 0; lane < kBlock; ++lane) block[lane] = filter(i + lane);
    std::memcpy(filtered + i, block.data(), kBlock);
  }
  for (; i < bytes; ++i) filtered[i] = filter(i);
}

struct Band {
  std::string chunk;
  uLong checksum = 0;
  z_off_t raw_bytes = 0;
};

Band pack_band(const Tensor& pixels, int64_t begin, int64_t end, int strategy) {
  constexpr uint8_t kPaeth = 4;
  const int64_t value_bytes = size_of(pixels.dtype());
  const int64_t pixel_bytes = pixels.shape()[2] * value_bytes;
  const int64_t row_bytes = pixels.shape()[1] * pixel_bytes;
  const std::vector<uint8_t> blank(begin == 0 ? row_bytes : 0);
  std::vector<uint8_t> raw((end - begin) * (row_bytes + 1), kPaeth);
  for (int64_t row = begin; row < end; ++row) {
    const uint8_t* from = static_cast<const uint8_t*>(pixels.raw_data()) + row * row_bytes;
    uint8_t* to = &raw[(row - begin) * (row_bytes + 1) + 1];
    filter_row(from, row == 0 ? blank.data() : from - row_bytes, row_bytes, pixel_bytes, to);
    // PNG is big-endian. The filter treats each byte alone, so they can be swapped after it.
    for (int64_t i = 0; value_bytes == 2 && i < row_bytes; i += 2) std::swap(to[i], to[i + 1]);
  }

  constexpr int kMemoryLevel = 8;    // zlib's default.
  constexpr size_t kFlushBytes = 6;  // The empty block that ends a band on a whole byte.
  std::string packed(raw.size() + raw.size() / 8 + 64 + kFlushBytes, '\0');
  z_stream stream{.next_in = raw.data(),
                  .avail_in = static_cast<uInt>(raw.size()),
                  .next_out = reinterpret_cast<Bytef*>(packed.data()),
                  .avail_out = static_cast<uInt>(packed.size())};
  if (deflateInit2(&stream, kCompressionLevel, Z_DEFLATED, -MAX_WBITS, kMemoryLevel, strategy) !=
      Z_OK)
    throw std::bad_alloc();
  deflate(&stream, end == pixels.shape()[0] ? Z_FINISH : Z_SYNC_FLUSH);
  deflateEnd(&stream);
  if (stream.avail_out == 0) fail("cannot encode the PNG: deflate grew it past its bound");
  packed.resize(stream.total_out);
  return {chunk("IDAT", packed), adler32_z(1, raw.data(), raw.size()),
          static_cast<z_off_t>(raw.size())};
}

std::string header_of(const Tensor& pixels, std::span<const Colour> palette) {
  constexpr char kGrey = 0;
  constexpr char kRgb = 2;
  constexpr char kIndexed = 3;
  std::string fields;
  append_number(fields, pixels.shape()[1]);
  append_number(fields, pixels.shape()[0]);
  fields += static_cast<char>(8 * size_of(pixels.dtype()));
  fields += pixels.shape()[2] == 3 ? kRgb : palette.empty() ? kGrey : kIndexed;
  fields.append(3, '\0');  // Deflate, a filter for each row, and no interlacing.
  std::string bytes = "\x89PNG\r\n\x1A\n" + chunk("IHDR", fields);
  if (!palette.empty())
    bytes += chunk("PLTE", {reinterpret_cast<const char*>(palette.data()), palette.size_bytes()});
  return bytes;
}

}  // namespace

void encode_png(const Tensor& picture, std::span<const Colour> palette,
                const std::function<void(std::string_view)>& write) {
  check_picture("encode_png", picture);
  const Tensor pixels = picture.contiguous();
  if (!palette.empty() &&
      (palette.size() > 256 || pixels.shape()[2] != 1 || pixels.dtype() != DType::uint8))
    fail("encode_png: a palette has up to 256 colours, and needs one channel of uint8");
  const int64_t rows = pixels.shape()[0];
  const int64_t bytes = pixels.elements() * size_of(pixels.dtype());
  const int64_t band_rows = ceil_div(kBandBytes, bytes / rows);
  const int64_t bands = ceil_div(rows, band_rows);
  // Looking for runs alone packs a photo as well, and several times faster. Small pictures are
  // often drawings, which repeat themselves.
  const int strategy = bytes > 2 * kBandBytes ? Z_RLE : Z_DEFAULT_STRATEGY;

  constexpr std::string_view kZlibHeader = "\x78\x01";
  write(header_of(pixels, palette) + chunk("IDAT", kZlibHeader));
  uLong checksum = 1;
  constexpr int64_t kBandsPerThread = 8;  // Enough that none waits long for the last.
  std::vector<Band> wave;
  for (int64_t first = 0; first < bands; first += std::ssize(wave)) {
    wave.resize(std::min(bands - first, kBandsPerThread * num_threads()));
    const int threads = static_cast<int>(std::min<int64_t>(num_threads(), std::ssize(wave)));
    parallel_for(std::ssize(wave), threads, [&](int64_t task, int /*worker*/) {
      const int64_t begin = (first + task) * band_rows;
      wave[task] = pack_band(pixels, begin, std::min(begin + band_rows, rows), strategy);
    });
    for (const Band& band : wave) {
      write(band.chunk);
      checksum = adler32_combine(checksum, band.checksum, band.raw_bytes);
    }
  }
  std::string trailer;
  append_number(trailer, checksum);
  write(chunk("IDAT", trailer) + chunk("IEND", {}));
}

std::string encode_png(const Tensor& picture) {
  std::string bytes;
  encode_png(picture, {}, [&](std::string_view piece) { bytes += piece; });
  return bytes;
}

void write_png(const std::filesystem::path& path, const Tensor& picture) {
  write_file(path, encode_png(picture));
}

}  // namespace transom
