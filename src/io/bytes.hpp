#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "transom/tensor.hpp"

namespace transom {

static_assert(std::endian::native == std::endian::little, "The formats assume a little-endian CPU");

/// The most that one compressed file or archive may unpack to, as it is held in memory. CIFAR-10
/// takes 0.2 GiB.
constexpr int64_t kMaxUnpackedBytes = int64_t{4} << 30;

/// Deflate cannot pack more than this into a byte, so a header that claims more is wrong.
constexpr int64_t kMaxDeflateRatio = 1032;

/// A file's content, in memory that tensors can share, so that reading one copies nothing. Copies
/// of a Bytes share it too.
class Bytes {
 public:
  int64_t size() const { return size_; }
  std::string_view view() const { return {memory_.get(), static_cast<size_t>(size_)}; }

  void reserve(int64_t capacity);

  /// Appends until `read(destination, room)` returns 0 or there are more than `limit` bytes.
  template <class Read>
  void fill(int64_t limit, const Read& read) {
    while (size_ <= limit) {
      if (size_ == capacity_) grow(limit);
      const int64_t count = read(memory_.get() + size_, capacity_ - size_);
      if (count == 0) return;
      size_ += count;
    }
  }

  /// The row-major elements that start at `offset`. Throws if the bytes end before they do.
  Tensor tensor(int64_t offset, DType dtype, const Shape& shape,
                std::endian order = std::endian::little) const;

 private:
  void grow(int64_t limit);

  std::shared_ptr<char> memory_;
  int64_t size_ = 0;
  int64_t capacity_ = 0;
};

/// Tells this thread's `OutputGuard`, if it has one. The two readers below do so themselves.
void count_as_read(const std::string& path);

Bytes read_bytes(const std::filesystem::path& path);

/// Up to `count` bytes from the start of a file, to tell its format. Nothing from a pipe or a
/// device, which could not give them again.
std::string read_start(const std::filesystem::path& path, size_t count);

/// Throws unless a header's claim of a tensor accounts for exactly `bytes` of data.
void check_data_size(DType dtype, const Shape& shape, int64_t bytes);

/// The little-endian number at the start of `bytes`, which the caller knows to hold it.
template <class T>
T little_endian(std::string_view bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

/// The memory of a contiguous CPU tensor.
inline std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.raw_data()),
          static_cast<size_t>(tensor.elements() * size_of(tensor.dtype()))};
}

}  // namespace transom
