#pragma once

#include <memory>
#include <mutex>
#include <utility>

#include "tensor/memory.hpp"

namespace transom::cpu {

/// Keeps one large block from use to use, for weights that are packed again in every step. The C
/// library maps such a block afresh each time, and faulting it in takes longer than filling it.
class SpareMemory {
 public:
  /// The C library keeps smaller blocks itself.
  static constexpr int64_t kLeastBytes = 20 << 20;

  /// One for the process, which lives while somebody holds it.
  static std::shared_ptr<SpareMemory> shared() {
    static std::mutex mutex;
    static std::weak_ptr<SpareMemory> known;
    const std::lock_guard lock(mutex);
    std::shared_ptr<SpareMemory> spare = known.lock();
    if (!spare) known = spare = std::make_shared<SpareMemory>();
    return spare;
  }

  /// The block comes back when it is let go, which must be before this object ends.
  std::shared_ptr<void> take(int64_t bytes) {
    if (bytes <= kLeastBytes) return allocate(bytes);
    Block block = exchange({});
    if (block.bytes < bytes) {
      block = {};
      block = {allocate(bytes), bytes};
    }
    return {block.memory.get(), [this, block](void* /*memory*/) { exchange(block); }};
  }

 private:
  struct Block {
    std::shared_ptr<void> memory;
    int64_t bytes = 0;
  };

  Block exchange(Block block) {
    const std::lock_guard lock(mutex_);
    return std::exchange(kept_, std::move(block));
  }

  std::mutex mutex_;
  Block kept_;
};

}  // namespace transom::cpu
