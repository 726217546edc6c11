#include "tensor/memory.hpp"

#include <sys/mman.h>

#include <cstdlib>

#include "runtime/fail.hpp"
#include "runtime/memory_limit.hpp"
#include "runtime/poison.hpp"
#include "transom/workspace.hpp"

namespace transom {

namespace {

/// Faulting in fresh memory page by page can take longer than the operator that fills it.
void ask_for_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kHugePage = 2 << 20;
  if (bytes >= 2 * kHugePage && std::align(kHugePage, kHugePage, start, bytes) != nullptr) {
    madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
#endif
}

/// Null if the block does not fit beside the others.
std::shared_ptr<void> try_allocate(int64_t bytes) {
  const std::optional<MemoryCharge> charge = MemoryCharge::make(bytes);
  if (!charge) return {};
  // Aligned by hand: glibc's aligned_alloc splits its blocks, so that a freed tensor is often too
  // small for the next one of the same size, whose pages then have to be faulted in afresh.
  size_t space = bytes + kCacheLineBytes;
  void* start = std::malloc(space);
  std::shared_ptr<void> block(start, [charge = *charge](void* memory) {
    std::free(memory);
    charge.refund();
  });
  if (start == nullptr) return {};
  ask_for_huge_pages(start, bytes);
  poison(start, bytes + kCacheLineBytes);
  std::align(kCacheLineBytes, bytes, start, space);
  unpoison(start, bytes);
  return {std::move(block), start};
}

}  // namespace

std::shared_ptr<void> allocate(int64_t bytes, Device device) {
  if (!device.is_cpu()) return cuda::allocate(bytes, device);
  std::shared_ptr<void> memory = try_allocate(bytes);
  if (!memory) refuse_memory("working memory", static_cast<double>(bytes));
  return memory;
}

std::shared_ptr<void> allocate(const Shape& shape, DType dtype, Device device) {
  int64_t bytes = 0;
  std::shared_ptr<void> memory;
  if (!__builtin_mul_overflow(shape.elements(), size_of(dtype), &bytes)) {
    if (!device.is_cpu()) return cuda::allocate(bytes, device);
    memory = try_allocate(bytes);
  }
  if (!memory) {
    refuse_memory(fmt::format("a {} tensor of {}", to_string(shape), name_of(dtype)),
                  static_cast<double>(shape.elements()) * size_of(dtype));
  }
  return memory;
}

std::byte* Workspace::reserve(int64_t bytes, Device device) {
  if (bytes > bytes_ || device != device_) {
    memory_.reset();
    bytes_ = 0;
    memory_ = allocate(bytes, device);
    bytes_ = bytes;
    device_ = device;
  }
  if (kPoisonsMemory && device.is_cpu()) {
    poison(memory_.get(), bytes_);
    unpoison(memory_.get(), bytes);
  }
  return static_cast<std::byte*>(memory_.get());
}

}  // namespace transom
