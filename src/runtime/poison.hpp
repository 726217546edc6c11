#pragma once

#include <cstdint>

// AddressSanitizer knows only the ends of what malloc returns. These calls show it the ends of the
// pieces that such a block is cut into. In other builds they do nothing.

#if defined(__SANITIZE_ADDRESS__)
#define TRANSOM_ADDRESS_SANITIZER
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define TRANSOM_ADDRESS_SANITIZER
#endif
#endif

#ifdef TRANSOM_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

namespace transom {

#ifdef TRANSOM_ADDRESS_SANITIZER
constexpr bool kPoisonsMemory = true;
inline void poison(const void* start, int64_t bytes) {
  ASAN_POISON_MEMORY_REGION(start, bytes);
}
inline void unpoison(const void* start, int64_t bytes) {
  ASAN_UNPOISON_MEMORY_REGION(start, bytes);
}
#else
constexpr bool kPoisonsMemory = false;
inline void poison(const void* /*start*/, int64_t /*bytes*/) {}
inline void unpoison(const void* /*start*/, int64_t /*bytes*/) {}
#endif

}  // namespace transom
