#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "runtime/random.hpp"

namespace transom::test {

/// Seeded choices. A fuzzer steers them with `script`, whose bytes make the first ones.
class Dice {
 public:
  explicit Dice(uint64_t seed, std::string_view script = {}) : seed_(seed), script_(script) {}

  /// A seed for other generators. It takes nothing of the script.
  uint64_t seed() { return random_bits(seed_, draws_++); }
  /// Both ends included.
  int64_t between(int64_t low, int64_t high) {
    const uint64_t choices = high - low + 1;
    return low + static_cast<int64_t>((script_.empty() ? seed() : scripted(choices)) % choices);
  }
  bool one_in(int64_t count) { return between(1, count) == 1; }
  template <class T>
  T one_of(std::initializer_list<T> values) {
    return values.begin()[between(0, static_cast<int64_t>(values.size()) - 1)];
  }

 private:
  uint64_t scripted(uint64_t choices) {
    uint64_t bits = 0;
    for (uint64_t open = choices - 1; open > 0 && !script_.empty(); open >>= 8) {
      bits = bits << 8 | static_cast<unsigned char>(script_.front());
      script_.remove_prefix(1);
    }
    return bits;
  }

  uint64_t seed_;
  uint64_t draws_ = 0;
  std::string_view script_;
};

}  // namespace transom::test
