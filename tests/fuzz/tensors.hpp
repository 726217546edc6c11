#pragma once

#include "fuzz/target.hpp"
#include "io/bytes.hpp"
#include "transom/error.hpp"
#include "transom/tensor_text.hpp"

// What the targets of the file readers share.

namespace transom::fuzz {

/// A copy without spare room, so that the sanitizer sees a read far past its end.
inline Bytes as_bytes(std::string_view rest) {
  Bytes bytes;
  bytes.reserve(std::ssize(rest) + 1);
  bytes.fill(std::ssize(rest), [&](char* destination, int64_t room) {
    const size_t count = rest.copy(destination, room);
    rest.remove_prefix(count);
    return static_cast<int64_t>(count);
  });
  return bytes;
}

inline bool have_same_bits(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         bytes_of(a.contiguous()) == bytes_of(b.contiguous());
}

/// Reads the elements, as the command does to print them.
inline void show(const Tensor& tensor) {
  constexpr int64_t kMostShown = 1 << 14;  // More take the time of many inputs.
  if (tensor.elements() <= kMostShown) require(!format_tensor(tensor).empty(), "a tensor has text");
}

/// What `read` returns. A refusal is a finding, as for what the library has just written.
template <class Read>
auto accepted(const Read& read) {
  try {
    return read();
  } catch (const Error& refusal) {
    require(false, refusal.what());
    throw;
  }
}

}  // namespace transom::fuzz
