#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>

#include "runtime/integer_math.hpp"
#include "runtime/poison.hpp"
#include "tensor/memory.hpp"

namespace transom::cpu {

/// Hands out one thread's scratch memory in pieces aligned to cache lines. An arena without memory
/// only counts, so the code that lays out a kernel's scratch also sizes it.
class Arena {
 public:
  Arena() = default;
  Arena(std::byte* memory, int64_t capacity) : memory_(memory), capacity_(capacity) {}

  template <class T>
  T* take(int64_t count) {
    const int64_t start = used_;
    const int64_t bytes = count * int64_t{sizeof(T)};
    used_ += round_up(bytes, kCacheLineBytes) + (kPoisonsMemory ? kCacheLineBytes : 0);
    if (memory_ == nullptr) return nullptr;
    if (used_ > capacity_) throw std::logic_error("a kernel outgrew its planned scratch memory");
    unpoison(memory_ + start, bytes);
    poison(memory_ + start + bytes, used_ - start - bytes);
    return reinterpret_cast<T*>(memory_ + start);
  }

  int64_t used() const { return used_; }

 private:
  std::byte* memory_ = nullptr;
  int64_t capacity_ = 0;
  int64_t used_ = 0;
};

}  // namespace transom::cpu
