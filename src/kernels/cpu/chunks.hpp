#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/denormals.hpp"
#include "runtime/parallel.hpp"

namespace transom::cpu {

/// Work cut into chunks by its size alone, so that no result depends on the number of threads.
class Chunks {
 public:
  Chunks(int64_t items, int64_t floats_per_item)
      : items_(items),
        floats_per_item_(floats_per_item),
        size_(ceil_div(kChunkFloats, std::max<int64_t>(floats_per_item, 1))) {}

  int64_t count() const { return ceil_div(items_, size_); }

  /// Calls `body(chunk, first item, items)` for each chunk, with denormals flushed: the moments of
  /// a unit that no longer fires decay into them.
  template <class Body>
  void run(const Body& body) const {
    // These passes wait for memory, at about a cycle a float.
    const int threads = threads_for(static_cast<double>(items_) * floats_per_item_);
    parallel_for(count(), threads, [&](int64_t chunk, int /*worker*/) {
      const DenormalMode flushing(true);
      body(chunk, chunk * size_, std::min(size_, items_ - chunk * size_));
    });
  }

 private:
  // Large enough to hide the cost of a task, and small enough to be read twice from the L2 cache.
  static constexpr int64_t kChunkFloats = 16384;

  int64_t items_;
  int64_t floats_per_item_;
  int64_t size_;
};

}  // namespace transom::cpu
