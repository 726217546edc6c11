#include "kernels/cpu/simd/tiles.hpp"

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/tiles.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace transom::cpu::HWY_NAMESPACE {
namespace {

// Three quarters of the registers hold sums; the rest hold the operands of one step.
constexpr int kSums = kRegisters * 3 / 4;
// Each pixel of a tile needs a general register for its address. Eight sums already hide the
// latency of two multiply-add units.
constexpr int kMostPixels = 8;
// Weights stream from the outer caches. This many floats ahead covers that latency.
constexpr int kPrefetchFloats = 512;

constexpr int tile_pixels(int vectors) {
  return std::min(kMostPixels, kSums / vectors);
}

// Elsewhere masked stores are slow (AMD's AVX2), or touch the memory beyond the mask (Arm).
constexpr bool kMasksLastVector = HWY_TARGET == HWY_AVX3;

/// The slow way out of a tile, for a partial vector.
HWY_NOINLINE void store_spilled(const float* sums, const PixelProduct& p, int64_t offset) {
  for_each_vector_once(p.channels, [&](auto d, int64_t i) TRANSOM_VECTOR_LAMBDA {
    auto sum = hn::LoadU(d, sums + i);
    if (p.addend != nullptr) sum = hn::Add(sum, hn::LoadU(d, p.addend + offset + i));
    if (p.bounds != nullptr) sum = clamp(d, sum, p.bounds->min, p.bounds->max);
    hn::StoreU(sum, d, p.output + offset + i);
  });
}

/// `tiles` tiles of `kPixels` pixels by `kVectors` vectors of channels, from pixel `first` on.
template <int kVectors, int kPixels, bool kPacked>
void panel_tiles(const PixelProduct& product, int64_t first, int64_t tiles) {
  const Floats d;
  const PixelProduct p = product;  // A copy, which the stores below cannot alias.
  const int64_t input_step = kPacked ? 1 : p.input_step;
  const int64_t weight_step = kPacked ? int64_t{kVectors} * kLanes : p.weight_step;
  const auto in_last_vector = hn::FirstN(d, p.channels - (kVectors - 1) * kLanes);
  // A tile has one step for each row of the weights, and fetches a pixel's share for each pixel.
  // That share is counted in 256ths of a byte.
  constexpr int64_t kRowBytes = sizeof(Vector) * kVectors;
  const int64_t bytes_per_pixel = p.next_weights != nullptr ? (kRowBytes << 8) / p.pixels : 0;
  const int64_t ahead_step = std::min<int64_t>((bytes_per_pixel * kPixels + 255) >> 8, 64);
  const char* ahead = reinterpret_cast<const char*>(p.next_weights);
  const char* also_ahead =
      p.next_inputs != nullptr ? reinterpret_cast<const char*>(p.next_inputs) : ahead;
  if (ahead != nullptr) ahead += first * bytes_per_pixel * p.runs * p.run_length >> 8;
  if (also_ahead != nullptr) also_ahead += first * bytes_per_pixel * p.runs * p.run_length >> 8;
  for (; tiles > 0; --tiles, first += kPixels) {
    Vector sums[kPixels][kVectors];
    const float* inputs[kPixels];
    TRANSOM_UNROLL for (int i = 0; i < kPixels; ++i) {
      inputs[i] = p.input + p.input_offsets[first + i];
      TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) sums[i][v] = hn::Zero(d);
    }

    if (kPacked && p.addend != nullptr) {
      // A residual comes from the outer caches, and the sums below give it time to.
      TRANSOM_UNROLL for (int i = 0; i < kPixels; ++i) {
        TRANSOM_UNROLL for (int lane = 0; lane < kVectors * kLanes; lane += kLineFloats)
            hwy::Prefetch(p.addend + p.output_offsets[first + i] + lane);
      }
    }

    const float* weights = p.weights;
    const int64_t* run = p.run_offsets;
    do {
      int64_t k = *run;
      const int64_t end = k + p.run_length * input_step;
      do {
        Vector column[kVectors];
        TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
          column[v] = hn::Load(d, weights + v * kLanes);
          if (kPacked && v * kLanes % kLineFloats == 0)
            hwy::Prefetch(weights + v * kLanes + kPrefetchFloats);
        }
        TRANSOM_UNROLL for (int i = 0; i < kPixels; ++i) {
          const Vector value = hn::Set(d, inputs[i][k]);
          TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
            sums[i][v] = hn::MulAdd(value, column[v], sums[i][v]);
          }
        }
        if (ahead_step != 0) {
          prefetch_outer(std::exchange(ahead, ahead + ahead_step));
          if (!kPacked) prefetch_outer(std::exchange(also_ahead, also_ahead + ahead_step));
        }
        weights += weight_step;
        k += input_step;
      } while (k != end);
    } while (++run != p.run_offsets + p.runs);

    if (p.bias != nullptr) {
      TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vector bias = hn::LoadU(d, p.bias + v * kLanes);
        TRANSOM_UNROLL for (int i = 0; i < kPixels; ++i) sums[i][v] = hn::Add(sums[i][v], bias);
      }
    }
    if (HWY_LIKELY(kMasksLastVector || p.channels == kVectors * kLanes)) {
      const auto is_masked = [](int v) { return kMasksLastVector && v == kVectors - 1; };
      if (p.addend != nullptr) {
        TRANSOM_UNROLL for (int i = 0; i < kPixels; ++i) {
          const float* addend = p.addend + p.output_offsets[first + i];
          TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
            sums[i][v] = hn::Add(
                sums[i][v], is_masked(v) ? hn::MaskedLoad(in_last_vector, d, addend + v * kLanes)
                                         : hn::LoadU(d, addend + v * kLanes));
          }
        }
      }
      if (kPacked && p.bounds != nullptr) {
        TRANSOM_UNROLL for (int i = 0; i < kPixels; ++i) {
          TRANSOM_UNROLL for (Vector& sum : sums[i]) sum =
              clamp(d, sum, p.bounds->min, p.bounds->max);
        }
      }
      TRANSOM_UNROLL for (int i = 0; i < kPixels; ++i) {
        float* output = p.output + p.output_offsets[first + i];
        TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
          if (is_masked(v)) {
            hn::BlendedStore(sums[i][v], in_last_vector, d, output + v * kLanes);
          } else {
            hn::StoreU(sums[i][v], d, output + v * kLanes);
          }
        }
      }
      continue;
    }
    HWY_ALIGN float spilled[kPixels][kVectors * kLanes];
    TRANSOM_UNROLL for (int i = 0; i < kPixels; ++i) {
      TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
        hn::Store(sums[i][v], d, spilled[i] + v * kLanes);
      }
    }
    for (int i = 0; i < kPixels; ++i) {
      store_spilled(spilled[i], product, p.output_offsets[first + i]);
    }
  }
}

/// `tiles` tiles of `kPixels` pixels by `kChannels` channels, each sum spread over a vector.
template <int kChannels, int kPixels>
void narrow_tiles(const PixelProduct& p, int64_t first, int64_t tiles) {
  const Floats d;
  // A run's last vector overlaps the one before; the lanes that were already summed are cleared.
  const int64_t whole = p.run_length / kLanes * kLanes;
  const int64_t last = p.run_length - kLanes;
  const auto summed = hn::FirstN(d, static_cast<size_t>(whole - last));
  // A 1x1 layer waits for memory, which serves several streams faster than one, so its tiles take
  // pixels that lie far apart. Under larger filters, neighbours share their inputs.
  const int64_t apart = p.runs == 1 ? tiles : 1;
  for (; tiles > 0; --tiles, first += p.runs == 1 ? 1 : kPixels) {
    Vector sums[kPixels][kChannels];
    const float* inputs[kPixels];
    TRANSOM_UNROLL for (int i = 0; i < kPixels; ++i) {
      inputs[i] = p.input + p.input_offsets[first + i * apart];
      TRANSOM_UNROLL for (int c = 0; c < kChannels; ++c) sums[i][c] = hn::Zero(d);
    }
    for (int64_t run = 0; run < p.runs; ++run) {
      const float* weights = p.weights + run * kChannels * p.run_length;
      const int64_t start = p.run_offsets[run];
      const auto step = [&](int64_t k, bool overlaps) TRANSOM_VECTOR_LAMBDA {
        Vector filters[kChannels];
        TRANSOM_UNROLL for (int c = 0; c < kChannels; ++c) {
          filters[c] = hn::LoadU(d, weights + c * p.run_length + k);
          if (overlaps) filters[c] = hn::IfThenZeroElse(summed, filters[c]);
        }
        TRANSOM_UNROLL for (int i = 0; i < kPixels; ++i) {
          Vector values = hn::LoadU(d, inputs[i] + start + k);
          if (overlaps) values = hn::IfThenZeroElse(summed, values);
          TRANSOM_UNROLL for (int c = 0; c < kChannels; ++c) {
            sums[i][c] = hn::MulAdd(values, filters[c], sums[i][c]);
          }
        }
      };
      for (int64_t k = 0; k < whole; k += kLanes) step(k, false);
      if (whole != p.run_length) step(last, true);
    }
    TRANSOM_UNROLL for (int i = 0; i < kPixels; ++i) {
      float* output = p.output + p.output_offsets[first + i * apart];
      TRANSOM_UNROLL for (int c = 0; c < kChannels; ++c) {
        const float sum = hn::GetLane(hn::SumOfLanes(d, sums[i][c]));
        output[c] = p.bias != nullptr ? sum + p.bias[c] : sum;
      }
    }
  }
}

/// `tiles` tiles of `kChannels` channels by `kVectors` vectors of pixels, from vector `first` on.
template <int kChannels, int kVectors>
void plane_tiles(const PlaneProduct& p, int64_t first, int64_t tiles) {
  const Floats d;
  for (; tiles > 0; --tiles, first += kVectors) {
    Vector sums[kChannels][kVectors];
    TRANSOM_UNROLL for (int c = 0; c < kChannels; ++c) {
      TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) sums[c][v] = hn::Zero(d);
    }
    for (int64_t tap = 0; tap < p.taps; ++tap) {
      const float* input = p.input + p.tap_offsets[tap] + first * kLanes;
      Vector weights[kChannels];
      TRANSOM_UNROLL for (int c = 0; c < kChannels; ++c) {
        weights[c] = hn::Set(d, p.weights[tap * kChannels + c]);
      }
      TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vector values = hn::LoadU(d, input + v * kLanes);
        TRANSOM_UNROLL for (int c = 0; c < kChannels; ++c) {
          sums[c][v] = hn::MulAdd(values, weights[c], sums[c][v]);
        }
      }
    }
    const bool accumulate = p.accumulate;
    TRANSOM_UNROLL for (int c = 0; c < kChannels; ++c) {
      float* output = p.output + c * p.output_stride + first * kLanes;
      const Vector bias = hn::Set(d, p.bias[c]);
      TRANSOM_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vector base = accumulate ? hn::LoadU(d, output + v * kLanes) : bias;
        hn::StoreU(hn::Add(sums[c][v], base), d, output + v * kLanes);
      }
    }
  }
}

// The three families, for the tables below. `kWidth` counts vectors of channels, or channels.
template <bool kPacked>
struct PanelFamily {
  using Product = PixelProduct;
  static constexpr int kMostWidth = kPanelVectors + (kPacked ? 1 : 0);
  static constexpr int height(int width) { return tile_pixels(width); }
  template <int kWidth, int kHeight>
  static constexpr auto kTiles = &panel_tiles<kWidth, kHeight, kPacked>;
};

/// Beside the sums, these tiles hold one operand for each channel and one more.
constexpr int few_channel_height(int channels) {
  return std::min(tile_pixels(channels), (kRegisters - channels - 1) / channels);
}

struct NarrowFamily {
  using Product = PixelProduct;
  static constexpr int kMostWidth = kFewChannels;
  static constexpr int height(int width) { return std::min(few_channel_height(width), 4); }
  template <int kWidth, int kHeight>
  static constexpr auto kTiles = &narrow_tiles<kWidth, kHeight>;
};

struct PlaneFamily {
  using Product = PlaneProduct;
  static constexpr int kMostWidth = kFewChannels;
  static constexpr int height(int width) { return few_channel_height(width); }
  template <int kWidth, int kHeight>
  static constexpr auto kTiles = &plane_tiles<kWidth, kHeight>;
};

/// Covers `items` with tiles of a family. The tiles' heights differ by one at most, because a
/// short last tile would run at a fraction of the speed.
template <class Family>
void cover(const typename Family::Product& product, int width, int64_t items) {
  using Tiles = void (*)(const typename Family::Product&, int64_t, int64_t);
  static constexpr auto kTable = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array<Tiles, sizeof...(kIndex)>{
        Family::template kTiles<kIndex / kMostPixels + 1,
                                std::min(kIndex % kMostPixels + 1,
                                         Family::height(kIndex / kMostPixels + 1))>...};
  }
  (std::make_integer_sequence<int, Family::kMostWidth * kMostPixels>());
  const Tiles* by_height = &kTable[(width - 1) * kMostPixels];

  // Items fit a block's scratch memory, and a division of 32 bits takes half the time.
  const auto count = static_cast<uint32_t>(items);
  const uint32_t most = Family::height(width);
  const uint32_t tiles = (count + most - 1) / most;
  const int64_t height = count / tiles;
  const int64_t taller = count % tiles;
  if (taller > 0) by_height[height](product, 0, taller);
  by_height[height - 1](product, taller * (height + 1), tiles - taller);
}

template <bool kPacked>
void multiply_panel(const PixelProduct& product) {
  cover<PanelFamily<kPacked>>(product, (product.channels + kLanes - 1) / kLanes, product.pixels);
}

void multiply_narrow(const PixelProduct& product) {
  cover<NarrowFamily>(product, product.channels, product.pixels);
}

void multiply_planes(const PlaneProduct& product) {
  cover<PlaneFamily>(product, product.channels, product.length / kLanes);
}

}  // namespace

TileKernels compiled_tile_kernels() {
  return {kLanes,
          kPanelVectors * kLanes,
          kSums,
          &multiply_panel<true>,
          &multiply_panel<false>,
          &multiply_narrow,
          &multiply_planes};
}

}  // namespace transom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
transom::cpu::TileKernels transom::cpu::tile_kernels(int64_t target) {
  return TRANSOM_FOR_TARGET(target, compiled_tile_kernels)();
}
#endif
