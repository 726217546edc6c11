#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace transom {

/// Sets, while it lives, whether this thread treats denormal numbers as zero. One denormal operand
/// costs some CPUs over a hundred cycles.
class DenormalMode {
 public:
  explicit DenormalMode(bool flush)
      : saved_(read()), changes_((saved_ & kFlushBits) != (flush ? kFlushBits : 0)) {
    if (changes_) write(flush ? saved_ | kFlushBits : saved_ & ~kFlushBits);
  }
  ~DenormalMode() {
    if (changes_) write(saved_);
  }
  DenormalMode(const DenormalMode&) = delete;
  DenormalMode& operator=(const DenormalMode&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlushBits = 0x8040;  // MXCSR: flush to zero, denormals are zero.
  static uint64_t read() {
    return _mm_getcsr();
  }
  static void write(uint64_t bits) {
    _mm_setcsr(static_cast<unsigned>(bits));
  }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlushBits = 1 << 24;  // FPCR: flush to zero.
  static uint64_t read() {
    uint64_t bits = 0;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void write(uint64_t bits) {
    asm volatile("msr fpcr, %0" : : "r"(bits));
  }
#else
  static constexpr uint64_t kFlushBits = 0;
  static uint64_t read() {
    return 0;
  }
  static void write(uint64_t /*bits*/) {}
#endif

  uint64_t saved_;
  bool changes_;
};

}  // namespace transom
