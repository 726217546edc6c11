#include "kernels/cpu/winograd/hand_made.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "runtime/random.hpp"

namespace transom::cpu::winograd {
namespace {

/// Follows whether numbers are all small multiples of one power of two.
class BinaryFractions {
 public:
  /// Returns false as soon as the numbers so far are not.
  bool add(float value) {
    if (value == 0) return true;
    const float steps = std::abs(value) * kStepsInOne;
    if (!(steps <= kMaxExactWhole * kStepsInOne)) return false;
    const auto whole = static_cast<int64_t>(steps);
    if (static_cast<float>(whole) != steps) return false;
    bits_ |= whole;
    const int finest = std::countr_zero(bits_);
    return finest >= kFreeBits || bits_ >> finest >> kFreeBits == 0;
  }

  bool all_zero() const { return bits_ == 0; }

 private:
  static constexpr float kMaxExactWhole = 0x1p24F;
  // Finer steps would take the dead filters of a float16 checkpoint for hand-made ones.
  static constexpr float kStepsInOne = 0x1p16F;
  // Multiples of 1/256 always pass, as in a 5x5 binomial filter. Finer fractions pass while the
  // numbers span this many bits, which learned weights exceed even if they were once bfloat16.
  static constexpr int kFreeBits = 8;

  uint64_t bits_ = 0;
};

bool is_hand_made(const Correlation& correlation, int64_t group, int64_t output) {
  BinaryFractions weights;
  for (int64_t plane = 0; plane < correlation.geometry.depth.kernel; ++plane) {
    const ImageView<const float> filter = correlation.filters(group, {output, output + 1}, plane);
    for (int64_t row = 0; row < filter.rows; ++row) {
      for (int64_t column = 0; column < filter.columns; ++column) {
        for (int64_t channel = 0; channel < filter.channels; ++channel) {
          if (!weights.add(*filter.at(0, row, column, channel))) return false;
        }
      }
    }
  }
  return !weights.all_zero();
}

}  // namespace

bool has_hand_made_filter(const Correlation& correlation) {
  for (int64_t group = 0; group < correlation.geometry.groups; ++group) {
    for (int64_t output = 0; output < correlation.group_outputs(); ++output) {
      if (is_hand_made(correlation, group, output)) return true;
    }
  }
  return false;
}

bool looks_hand_made(const ImageView<const float>& values) {
  // Enough to meet a fraction even where 99 values in 100 are zero.
  constexpr uint64_t kSamples = 512;
  BinaryFractions sample;
  for (uint64_t i = 0; i < kSamples; ++i) {
    const auto any = [&](uint64_t axis, int64_t size) {
      return static_cast<int64_t>(random_bits(axis, i) % size);
    };
    if (!sample.add(*values.at(any(0, values.images), any(1, values.rows), any(2, values.columns),
                               any(3, values.channels)))) {
      return false;
    }
  }
  return true;
}

}  // namespace transom::cpu::winograd
