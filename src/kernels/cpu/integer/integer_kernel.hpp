#pragma once

#include <vector>

#include "kernels/cpu/conv/staging.hpp"
#include "kernels/cpu/convert.hpp"

namespace transom::cpu {

/// An algorithm for a quantised layer. Its sums are exact, so all give the same results.
class IntegerKernel : public BlockKernel {
 public:
  using BlockKernel::BlockKernel;

  /// For the whole layer, once the weights are packed. Its arrays outlive the kernel.
  virtual void set_requantisation(const Requantisation& requantisation) {
    requantisation_ = requantisation;
  }

  /// Computes a block from its whole stack `input`. The strides of `results` count bytes, and the
  /// channels of both are consecutive.
  virtual void compute(const Block& block, const ImageView<const uint8_t>& input,
                       const ImageView<std::byte>& results, Arena& scratch) const = 0;

 protected:
  const Requantisation& requantisation() const { return requantisation_; }
  int32_t zero_point() const { return task().codes->input_zero_point; }

  /// What staging does with a box of codes or of padding. Codes stay codes. As any other type they
  /// have their zero point taken away.
  template <class T>
  auto stage_codes() const {
    return [this](const Source& box, const ImageView<T>& to) {
      if (box.bytes.data == nullptr)
        return fill(to, static_cast<T>(std::is_same_v<T, uint8_t> ? zero_point() : 0));
      const auto from = view_as<const uint8_t>(box.bytes);
      for_each_runs(to, from, from, [&](const Runs& runs) {
        if constexpr (std::is_same_v<T, uint8_t>) {
          copy_codes(runs);
        } else if constexpr (std::is_same_v<T, int16_t>) {
          simd().conversions.centre(runs, zero_point());
        } else {
          simd().conversions.dequantise(runs, {1, zero_point()});
        }
      });
    };
  }

  /// The cycles for one vector of results, from sums in registers.
  static constexpr double kFinishCycles = 4;

 private:
  static void copy_codes(const Runs& runs) {
    for (int64_t row = 0; row < runs.outer.size; ++row) {
      auto* to = static_cast<uint8_t*>(runs.to) + row * runs.outer.strides[0];
      const auto* from = static_cast<const uint8_t*>(runs.from) + row * runs.outer.strides[1];
      if (runs.inner.strides[0] == 1 && runs.inner.strides[1] == 1) {
        std::copy_n(from, runs.inner.size, to);
        continue;
      }
      for (int64_t i = 0; i < runs.inner.size; ++i)
        to[i * runs.inner.strides[0]] = from[i * runs.inner.strides[1]];
    }
  }

  /// For scratch memory, whose gaps between pixels may be written too.
  template <class T>
  static void fill(const ImageView<T>& view, T value) {
    for (int64_t image = 0; image < view.images; ++image) {
      for (int64_t row = 0; row < view.rows; ++row)
        std::fill_n(view.at(image, row, 0), view.columns * view.column_stride, value);
    }
  }

  Requantisation requantisation_{};
};

/// The elements from one staged pixel to the next. As for floats, a multiple of 512 bytes gets
/// another cache line.
template <class T>
constexpr int64_t code_pitch(int64_t channels) {
  return channels * sizeof(T) % 512 == 0 ? channels + kCacheLineBytes / sizeof(T) : channels;
}

}  // namespace transom::cpu
