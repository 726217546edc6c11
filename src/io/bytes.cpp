#include "io/bytes.hpp"

#include <algorithm>

#include "runtime/integer_math.hpp"
#include "tensor/memory.hpp"

namespace transom {

void Bytes::reserve(int64_t capacity) {
  if (capacity <= capacity_) return;
  std::shared_ptr<char> larger = std::static_pointer_cast<char>(allocate(capacity));
  std::copy_n(memory_.get(), size_, larger.get());
  memory_ = std::move(larger);
  capacity_ = capacity;
}

void Bytes::grow(int64_t limit) {
  constexpr int64_t kFirstCapacity = 4096;  // A page.
  const int64_t doubled = std::max(2 * capacity_, kFirstCapacity);
  reserve(doubled < limit ? doubled : limit + 1);
}

Tensor Bytes::tensor(int64_t offset, DType dtype, const Shape& shape, std::endian order) const {
  const int64_t width = size_of(dtype);
  const int64_t bytes = checked_mul(shape.elements(), width);
  if (bytes > size_ - offset) check_data_size(dtype, shape, size_ - offset);
  char* source = memory_.get() + offset;
  const bool swapped = order != std::endian::native && width > 1;
  if (!swapped && offset % width == 0) {
    return Tensor::wrap(source, dtype, shape, contiguous_strides(shape), Device::cpu(), memory_);
  }
  Tensor copy = Tensor::empty(shape, dtype);
  char* destination = static_cast<char*>(copy.raw_data());
  std::copy_n(source, bytes, destination);
  for (int64_t at = 0; swapped && at < bytes; at += width) {
    std::reverse(destination + at, destination + at + width);
  }
  return copy;
}

void check_data_size(DType dtype, const Shape& shape, int64_t bytes) {
  const int64_t claimed = checked_mul(shape.elements(), size_of(dtype));
  if (claimed == bytes) return;
  fail("{}: its header promises {} {} ({} bytes), but {} bytes follow",
       claimed > bytes ? "the file is cut short" : "the file is too long", to_string(shape),
       name_of(dtype), claimed, bytes);
}

}  // namespace transom
