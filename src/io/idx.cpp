// IDX: two zero bytes, a type, a rank, the sizes and the elements, all big-endian.

#define ZLIB_CONST
#include <zlib.h>

#include <limits>

#include "io/formats.hpp"
#include "io/messages.hpp"
#include "runtime/integer_math.hpp"
#include "transom/tensor_files.hpp"

namespace transom {
namespace {

class GzipReader {
 public:
  explicit GzipReader(std::string_view packed) : rest_(packed) {
    constexpr int kGzipOnly = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kGzipOnly) != Z_OK) throw std::bad_alloc();
  }
  ~GzipReader() { inflateEnd(&stream_); }
  GzipReader(const GzipReader&) = delete;
  GzipReader& operator=(const GzipReader&) = delete;

  /// Fills `destination` unless the stream ends first, and returns the number of bytes.
  int64_t operator()(char* destination, int64_t room) {
    constexpr int64_t kMostAtOnce = std::numeric_limits<uInt>::max();
    stream_.next_out = reinterpret_cast<Bytef*>(destination);
    stream_.avail_out = std::min(room, kMostAtOnce);
    while (!ended_ && stream_.avail_out > 0) {
      stream_.next_in = reinterpret_cast<const Bytef*>(rest_.data());
      stream_.avail_in = std::min<int64_t>(std::ssize(rest_), kMostAtOnce);
      const int status = inflate(&stream_, Z_NO_FLUSH);
      rest_.remove_prefix(reinterpret_cast<const char*>(stream_.next_in) - rest_.data());
      if (status == Z_STREAM_END) {
        // Parallel compressors write one stream after another.
        ended_ = format_of(rest_) != Format::gzip || inflateReset(&stream_) != Z_OK;
      } else if (status == Z_BUF_ERROR) {
        fail("the gzip data is cut short");
      } else if (status != Z_OK) {
        fail("the gzip data is damaged ({})", stream_.msg ? stream_.msg : zError(status));
      }
    }
    return reinterpret_cast<char*>(stream_.next_out) - destination;
  }

 private:
  z_stream stream_{};
  std::string_view rest_;
  bool ended_ = false;
};

constexpr int64_t header_bytes(int64_t rank) {
  return 4 + 4 * rank;
}

struct Header {
  DType dtype;
  Shape shape;

  int64_t bytes() const { return header_bytes(shape.rank()); }
};

DType idx_dtype(char code) {
  // clang-format off
  switch (code) {
    case 0x08: return DType::uint8;
    case 0x09: return DType::int8;
    case 0x0B: return DType::int16;
    case 0x0C: return DType::int32;
    case 0x0D: return DType::float32;
    case 0x0E: return DType::float64;
    default:   fail("IDX has no type 0x{:02X}", static_cast<uint8_t>(code));
  }
  // clang-format on
}

Header parse_header(std::string_view start) {
  if (start.empty()) fail("the file is empty");
  if (start.size() < 4) fail("the file is cut short inside its header");
  if (!start.starts_with(std::string_view("\0\0", 2))) {
    fail("this is not an IDX file, which starts with two zero bytes");
  }
  Header header{idx_dtype(start[2])};
  const int rank = static_cast<uint8_t>(start[3]);
  if (rank > Shape::kMaxRank) fail("{} axes are past the limit of {}", rank, Shape::kMaxRank);
  if (std::ssize(start) < header_bytes(rank)) fail("the file is cut short inside its header");
  for (int axis = 0; axis < rank; ++axis) {
    header.shape.push_back(
        __builtin_bswap32(little_endian<uint32_t>(start.substr(header_bytes(axis)))));
  }
  return header;
}

/// Unpacks no more than the header promises.
Bytes gunzip_idx(std::string_view packed) {
  std::string start(header_bytes(Shape::kMaxRank), '\0');
  start.resize(GzipReader(packed)(start.data(), std::ssize(start)));
  if (!start.empty() && start.front() != '\0') fail("only IDX is read from gzip: gunzip it first");
  const Header header = parse_header(start);
  const int64_t claimed =
      checked_add(header.bytes(), checked_mul(header.shape.elements(), size_of(header.dtype)));
  if (claimed / kMaxDeflateRatio > std::ssize(packed)) {
    fail("its header promises {} {} ({} bytes), which {} bytes of gzip data cannot hold",
         to_string(header.shape), name_of(header.dtype), claimed, packed.size());
  }
  if (claimed > kMaxUnpackedBytes) {
    fail("it unpacks to more than the limit of {} GiB: gunzip it first", kMaxUnpackedBytes >> 30);
  }
  Bytes bytes;
  bytes.reserve(claimed + 1);
  GzipReader reader(packed);
  bytes.fill(claimed, [&](char* destination, int64_t room) { return reader(destination, room); });
  if (bytes.size() > claimed) {
    fail("the file is too long: it holds more than the {} {} that its header promises",
         to_string(header.shape), name_of(header.dtype));
  }
  return bytes;
}

}  // namespace

Tensor parse_idx(const Bytes& bytes) {
  const Bytes plain = format_of(bytes.view()) == Format::gzip ? gunzip_idx(bytes.view()) : bytes;
  const Header header = parse_header(plain.view());
  check_data_size(header.dtype, header.shape, plain.size() - header.bytes());
  return plain.tensor(header.bytes(), header.dtype, header.shape, std::endian::big);
}

Tensor read_idx(const std::filesystem::path& path) {
  const Bytes bytes = read_bytes(path);
  return naming_file(path.native(), [&] { return parse_idx(bytes); });
}

}  // namespace transom
